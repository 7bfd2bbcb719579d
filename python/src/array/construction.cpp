// What `mx.array(object)` makes of numbers, nested lists, buffers and other arrays.
#include <algorithm>
#include <array>
#include <span>

#include "array/rounding.h"
#include "bindings.h"
#include "core/error.h"
#include "exchange/exchange.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/shapes.h"

namespace plait::python {
namespace {

/// Converting an item can run Python code that changes the list, so each access is checked.
nb::object item_of(nb::handle sequence, std::int64_t position) {
  if (position >= PySequence_Fast_GET_SIZE(sequence.ptr())) {
    fail("array", "a list changed size while it was being read");
  }
  return nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), position));
}

std::int64_t length_of(nb::handle sequence) { return PySequence_Fast_GET_SIZE(sequence.ptr()); }

void require_shallow(std::size_t depth) {
  if (depth < max_nesting) return;
  fail("array", "the lists are nested more than ", max_nesting, " deep. Does one contain itself?");
}

/// The lengths met on the way to the first element.
Shape leading_shape(nb::handle sequence) {
  Shape shape;
  for (nb::object level = nb::borrow(sequence); is_list_or_tuple(level);
       level = item_of(level, 0)) {
    require_shallow(shape.size());
    shape.push_back(length_of(level));
    if (shape.back() == 0) break;
  }
  return shape;
}

std::optional<Scalar> number_for(nb::handle object, std::optional<Dtype> dtype) {
  if (!dtype || !is_inexact(*dtype) || !PyLong_CheckExact(object.ptr())) return to_scalar(object);
  // As a float, an integer may be wider than 64 bits.
  const double value = PyLong_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

/// Appends the numbers in row-major order. Gives false on meeting anything but numbers and lists.
bool collect_numbers(nb::handle object, std::span<const std::int64_t> shape,
                     std::optional<Dtype> dtype, std::vector<Scalar>& numbers) {
  if (!is_list_or_tuple(object)) {
    const auto number = number_for(object, dtype);
    if (!number) return false;
    if (!shape.empty()) fail("array", "the lists are ragged: a number stands beside a list");
    numbers.push_back(*number);
    return true;
  }
  if (shape.empty()) fail("array", "the lists are ragged: a list stands beside a number");
  if (length_of(object) != shape[0]) {
    fail("array", "the lists are ragged: one has length ", shape[0], " and another ",
         length_of(object));
  }
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    if (!collect_numbers(item_of(object, i), shape.subspan(1), dtype, numbers)) return false;
  }
  return true;
}

/// The first of the dtypes that Python numbers take which holds them all.
Dtype common_dtype(const std::vector<Scalar>& numbers) {
  static constexpr std::array promotion_order = {Dtype::Bool,   Dtype::Int32,   Dtype::Int64,
                                                 Dtype::UInt64, Dtype::Float32, Dtype::Complex64};
  if (numbers.empty()) return Dtype::Float32;
  auto widest = promotion_order.begin();
  for (const Scalar& number : numbers) {
    widest = std::max(widest, std::ranges::find(promotion_order, number.default_dtype()));
  }
  const auto is_negative = [](const Scalar& number) { return number.to_double() < 0; };
  if (*widest == Dtype::UInt64 && std::ranges::any_of(numbers, is_negative)) {
    fail("array", "no integer dtype holds both negative numbers and those from 2**63 up");
  }
  return *widest;
}

Scalar ready_to_store(const Scalar& number, Dtype dtype) {
  return is_half(dtype) ? Scalar(safe_to_round(number.to_double(), dtype)) : number;
}

Array from_numbers(const std::vector<Scalar>& numbers, const Shape& shape, Dtype dtype) {
  return Array::filled_by({shape, dtype}, [&](std::byte* element) {
    const std::int64_t width = size_of(dtype);
    for (const Scalar& number : numbers) {
      ready_to_store(number, dtype).store(element, dtype);
      element += width;
    }
  });
}

Array from_object(nb::handle object, std::optional<Dtype> dtype, std::size_t depth);

Array from_sequence(nb::handle sequence, std::optional<Dtype> dtype, std::size_t depth) {
  require_shallow(depth);
  const Shape shape = leading_shape(sequence);
  std::vector<Scalar> numbers;
  numbers.reserve(element_count(shape));
  if (collect_numbers(sequence, shape, dtype, numbers)) {
    return from_numbers(numbers, shape, dtype ? *dtype : common_dtype(numbers));
  }
  // Arrays in a list are stacked and not read, so that transforms see through the list.
  Arrays rows;
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    rows.push_back(from_object(item_of(sequence, i), dtype, depth + 1));
    if (rows.back().shape() != rows.front().shape()) {
      fail("array", "the lists are ragged: one item has the shape ",
           to_string(rows.front().shape()), " and another ", to_string(rows.back().shape()));
    }
  }
  return stack(rows);
}

Array from_object(nb::handle object, std::optional<Dtype> dtype, std::size_t depth) {
  if (const Array* array = array_in(object)) return dtype ? astype(*array, *dtype) : *array;
  if (is_list_or_tuple(object)) return from_sequence(object, dtype, depth);
  if (PyObject_CheckBuffer(object.ptr())) return copy_buffer(object, dtype);
  if (const auto number = number_for(object, dtype)) {
    const Dtype chosen = dtype.value_or(number->default_dtype());
    return {ready_to_store(*number, chosen), chosen};
  }
  if (nb::hasattr(object, "__mlx_array__")) {
    const nb::object converted = object.attr("__mlx_array__")();
    if (array_in(converted) != nullptr) return from_object(converted, dtype, depth);
    fail("array", "__mlx_array__ must return an array, not ", class_name(converted));
  }
  if (offers_dlpack(object)) return import_dlpack(object, dtype);
  if (nb::hasattr(object, "__array__")) return copy_buffer(object.attr("__array__")(), dtype);
  fail("array", "cannot make an array from an object of type ", class_name(object),
       ". Give numbers, lists of them, arrays or buffers");
}

}  // namespace

Array to_array(nb::handle object, std::optional<Dtype> dtype) {
  return from_object(object, dtype, 0);
}

}  // namespace plait::python
