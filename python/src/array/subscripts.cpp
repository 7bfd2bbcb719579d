// `a[...]`, `a[...] = v` and `a.at[...]`: Python's subscripts, translated to the C++ `Index`.
#include <algorithm>
#include <limits>

#include "bindings.h"
#include "core/error.h"
#include "plait/ops.h"

namespace plait::python {
namespace {

/// A huge integer raises `overflow`, or is clipped if that is null.
std::int64_t integer_of(nb::handle object, PyObject* overflow) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), overflow);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  // The most negative integer has no opposite.
  return std::max<std::int64_t>(value, -std::numeric_limits<std::int64_t>::max());
}

std::optional<std::int64_t> slice_field(nb::handle field) {
  if (field.is_none()) return {};
  const Array* array = array_in(field);
  if (array != nullptr && (array->ndim() > 0 || !is_integer(array->dtype()))) {
    fail("index", "a slice takes integers or None, not an array of ", array->type());
  }
  if (!PyIndex_Check(field.ptr())) {
    fail("index", "a slice takes integers or None, not ", class_name(field));
  }
  return integer_of(field, nullptr);
}

Index to_index(nb::handle entry) {
  PyObject* pointer = entry.ptr();
  if (PyLong_CheckExact(pointer)) return integer_of(entry, PyExc_IndexError);
  if (PySlice_Check(pointer)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(pointer);
    return Range{slice_field(slice->start), slice_field(slice->stop),
                 slice_field(slice->step).value_or(1)};
  }
  if (entry.is_none()) return NewAxis{};
  if (pointer == Py_Ellipsis) return Ellipsis{};
  if (const Array* array = array_in(entry)) return *array;
  if (is_list_or_tuple(entry)) {
    // An empty list has no numbers to say that it is a list of integers.
    const Array array = to_array(entry);
    return array.size() == 0 ? astype(array, Dtype::Int32) : array;
  }
  // Before NumPy 2.3, its booleans also pass for integers.
  const bool is_numpy_bool = std::string_view(Py_TYPE(pointer)->tp_name).starts_with("numpy.bool");
  if (PyBool_Check(pointer) || is_numpy_bool) return to_array(entry);
  if (PyIndex_Check(pointer) && !PySequence_Check(pointer)) {
    return integer_of(entry, PyExc_IndexError);
  }
  if (PyObject_CheckBuffer(pointer)) return to_array(entry);
  fail("index", "an index is an integer, a slice, None, ..., a list or an array, not ",
       class_name(entry));
}

Indices to_indices(nb::handle subscript) {
  if (!PyTuple_Check(subscript.ptr())) return {to_index(subscript)};
  Indices indices;
  for (const nb::handle entry : nb::borrow<nb::tuple>(subscript)) {
    indices.push_back(to_index(entry));
  }
  return indices;
}

void assign(Array& array, nb::handle subscript, nb::handle value) {
  const Indices indices = to_indices(subscript);
  const auto scalar = to_scalar(value);
  const Operand operand = scalar ? Operand(*scalar) : Operand(to_array(value, array.dtype()));
  // Reading a mask lets other threads run, and they may repoint the array too.
  const Array before = array;
  array = index_assign(before, indices, operand);
}

/// `a.at`, and once it has indices, `a.at[...]`.
struct ArrayAt {
  Array array;
  std::optional<Indices> indices;
};

struct UpdateMethod {
  const char* name;
  Update update;
  const char* doc;
};

constexpr UpdateMethod update_methods[] = {
    {"add", Update::Add, "The array with `value` added at the indices."},
    {"subtract", Update::Subtract, "The array with `value` subtracted at the indices."},
    {"multiply", Update::Multiply, "The array, multiplied by `value` at the indices."},
    {"divide", Update::Divide, "The array, divided by `value` at the indices."},
    {"maximum", Update::Maximum, "The array, raised to at least `value` at the indices."},
    {"minimum", Update::Minimum, "The array, lowered to at most `value` at the indices."},
};

void bind_at(nb::module_& module) {
  nb::class_<ArrayAt> at(module, "ArrayAt", "The updates of an array: `a.at[indices].add(value)`.");
  at.def(
      "__getitem__",
      [](const ArrayAt& self, nb::handle subscript) {
        if (self.indices) fail("at", "takes one subscript: write a.at[i, j], not a.at[i][j]");
        return ArrayAt{self.array, to_indices(subscript)};
      },
      "indices"_a.none());
  for (const UpdateMethod& method : update_methods) {
    at.def(
        method.name,
        [&method](const ArrayAt& self, OtherOperand value) {
          if (!self.indices) fail("at", "needs indices: write a.at[indices].", method.name, "(v)");
          return index_update(self.array, *self.indices, method.update,
                              value.beside(self.array.dtype()));
        },
        "value"_a, method.doc);
  }
}

}  // namespace

void bind_subscripts(nb::module_& module, ArrayClass& array) {
  bind_at(module);
  array
      .def(
          "__getitem__",
          [](Array a, nb::handle subscript) { return index(a, to_indices(subscript)); },
          nb::arg().none())
      .def("__setitem__", assign, nb::arg().none(), nb::arg())
      .def_prop_ro(
          "at", [](const Array& a) { return ArrayAt{a, {}}; },
          "Updates that give a new array. Unlike `a[i] += v`, `a.at[i].add(v)` applies `v` once\n"
          "for each time that an index is repeated.");
}

}  // namespace plait::python
