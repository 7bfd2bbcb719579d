// Turning Python objects into numbers, shapes and arrays, and numbers back into Python objects.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <utility>

#include "plait/array.h"
#include "plait/ops/arguments.h"

namespace plait::python {

namespace nb = nanobind;

/// The most axes that nested lists, buffers and printed arrays can have, as in NumPy.
inline constexpr int max_nesting = 64;

/// The name of the object's type, for messages.
std::string class_name(nb::handle object);

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// The handle inside an `mx.array`, or null for any other object.
Array* array_in(nb::handle object);

/// The value of a Python or NumPy number, or nothing for any other object.
std::optional<Scalar> to_scalar(nb::handle object);
nb::object to_python(const Scalar& scalar);

/// Whether it can stand beside an array in an op: an `mx.array`, a number, a buffer, or an object
/// with a method `__mlx_array__`.
bool is_operand(nb::handle object);
/// Whether it is an operand, or a list, a tuple or a string, for which `to_operand` has an error.
bool is_meant_as_operand(nb::handle object);
Operand to_operand(nb::handle object);

/// An operand that is converted once it is known what stands beside it.
struct OtherOperand {
  nb::handle object;

  /// A buffer is weakly typed, as a number is: it takes an array's dtype if that can hold it.
  Operand beside(Dtype dtype) const;
  /// With no array beside it, a NumPy scalar keeps its own dtype.
  Operand alone() const;
};

/// Two operands of one op, each converted beside the other.
std::pair<Operand, Operand> to_operands(OtherOperand a, OtherOperand b);

/// What `mx.array(object, dtype)` gives.
Array to_array(nb::handle object, std::optional<Dtype> dtype = {});

/// An argument that is one integer or a sequence of them, such as a shape or some axes.
struct Integers {
  Shape values;
  bool is_single = false;

  Axes axes() const;
};

bool is_integers(nb::handle object);
Integers to_integers(nb::handle object);

/// The axes, or nothing for `None`.
std::optional<Axes> axes_of(const std::optional<Integers>& integers);

/// The arguments, which must all be arrays.
Arrays to_arrays(const char* operation, const nb::args& arguments);

/// A tuple of the elements of a C++ container.
template <class Container>
nb::typed<nb::tuple, typename Container::value_type, nb::ellipsis> to_tuple(const Container& all) {
  const auto size = static_cast<Py_ssize_t>(all.size());
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(size));
  if (!tuple.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < size; ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::cast(all[i], nb::rv_policy::copy).release().ptr());
  }
  return tuple;
}

}  // namespace plait::python
