// Turning Python objects into numbers, shapes and operands, and numbers back into Python objects.
#include <nanobind/stl/complex.h>

#include <utility>

#include "bindings.h"
#include "core/error.h"
#include "exchange/exchange.h"
#include "plait/ops/elementwise.h"

namespace plait::python {
namespace {

Scalar integer_value(nb::handle integer) {
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return value;
  const unsigned long long large = PyLong_AsUnsignedLongLong(integer.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  fail("array", "an integer does not fit in 64 bits. Convert it with float() first");
}

std::optional<Scalar> python_number(nb::handle object) {
  PyObject* pointer = object.ptr();
  if (PyBool_Check(pointer)) return pointer == Py_True;
  if (PyLong_Check(pointer)) return integer_value(object);
  if (PyFloat_Check(pointer)) return PyFloat_AS_DOUBLE(pointer);
  if (PyComplex_Check(pointer)) return nb::cast<std::complex<double>>(object);
  return {};
}

/// Known by its behaviour, because the core does not import NumPy.
bool is_numpy_scalar(nb::handle object) {
  return PyObject_CheckBuffer(object.ptr()) && !PySequence_Check(object.ptr()) &&
         !nb::isinstance<Array>(object) && nb::hasattr(object, "item");
}

std::int64_t to_integer(nb::handle object) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), PyExc_ValueError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

/// An array of no axes counts as a number, although its type is a sequence.
bool has_length(nb::handle object) {
  if (!PySequence_Check(object.ptr())) return false;
  if (PySequence_Size(object.ptr()) >= 0) return true;
  PyErr_Clear();
  return false;
}

}  // namespace

std::string class_name(nb::handle object) { return nb::inst_name(object).c_str(); }

Array* array_in(nb::handle object) {
  Array* array = nullptr;
  return nb::try_cast(object, array, false) ? array : nullptr;
}

std::optional<Scalar> to_scalar(nb::handle object) {
  if (auto number = python_number(object)) return number;
  if (is_numpy_scalar(object)) return python_number(object.attr("item")());
  return {};
}

nb::object to_python(const Scalar& scalar) {
  return std::visit([](auto number) { return nb::cast(number); }, scalar.number());
}

bool is_operand(nb::handle object) {
  PyObject* pointer = object.ptr();
  // An `mx.array` is a buffer too.
  return PyObject_CheckBuffer(pointer) || PyLong_Check(pointer) || PyFloat_Check(pointer) ||
         PyComplex_Check(pointer) || nb::hasattr(object.type(), "__mlx_array__") ||
         offers_dlpack(object);
}

bool is_meant_as_operand(nb::handle object) {
  return is_operand(object) || is_list_or_tuple(object) || PyUnicode_Check(object.ptr());
}

Operand to_operand(nb::handle object) {
  if (const Array* array = array_in(object)) return *array;
  if (const auto scalar = to_scalar(object)) return *scalar;
  if (!is_operand(object)) {
    fail("array", "an operand is an array or a number, not a ", class_name(object),
         ". Convert it with mx.array");
  }
  return to_array(object);
}

Operand OtherOperand::beside(Dtype dtype) const {
  Operand operand = to_operand(object);
  const Array* own = operand.array();
  if (own == nullptr || own->dtype() == dtype || array_in(object) != nullptr ||
      !PyObject_CheckBuffer(object.ptr())) {
    return operand;
  }
  // It is read again, because float64 lost digits the first time.
  if (is_inexact(dtype) && !is_complex(own->dtype())) return to_array(object, dtype);
  if (!is_integer(dtype) || !is_integer(own->dtype())) return operand;
  Array narrow = astype(*own, dtype);
  return array_equal(narrow, *own).item().to_int64() != 0 ? narrow : *own;
}

Operand OtherOperand::alone() const {
  const bool is_typed = !PyFloat_Check(object.ptr()) && is_numpy_scalar(object);
  return is_typed ? to_array(object) : to_operand(object);
}

std::pair<Operand, Operand> to_operands(OtherOperand a, OtherOperand b) {
  if (const Array* left = array_in(a.object)) return {*left, b.beside(left->dtype())};
  if (const Array* right = array_in(b.object)) return {a.beside(right->dtype()), *right};
  return {a.alone(), b.alone()};
}

Axes Integers::axes() const {
  Axes narrow;
  for (const std::int64_t axis : values) {
    if (!std::in_range<int>(axis)) fail<std::out_of_range>("array", "no array has an axis ", axis);
    narrow.push_back(static_cast<int>(axis));
  }
  return narrow;
}

bool is_integers(nb::handle object) {
  PyObject* pointer = object.ptr();
  return PyIndex_Check(pointer) || (PySequence_Check(pointer) && !PyUnicode_Check(pointer));
}

Integers to_integers(nb::handle object) {
  if (!has_length(object)) return {{to_integer(object)}, true};
  const nb::tuple items(object);
  Integers integers;
  integers.values.reserve(items.size());
  for (const nb::handle item : items) integers.values.push_back(to_integer(item));
  return integers;
}

std::optional<Axes> axes_of(const std::optional<Integers>& integers) {
  if (!integers) return {};
  return integers->axes();
}

Arrays to_arrays(const char* operation, const nb::args& arguments) {
  Arrays arrays;
  for (const nb::handle argument : arguments) {
    const Array* array = array_in(argument);
    if (array == nullptr) {
      const auto message = text("[", operation, "] expected arrays, not ", class_name(argument));
      throw nb::type_error(message.c_str());
    }
    arrays.push_back(*array);
  }
  return arrays;
}

}  // namespace plait::python
