// The class `mx.array`: its construction, its properties, and its conversions to Python values.
//
// A function that evaluates takes its array by value: while it waits, another thread may repoint
// the Python object.
#include <nanobind/stl/complex.h>

#include <algorithm>

#include "array/printing.h"
#include "bindings.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/memory_reservation.h"
#include "exchange/exchange.h"
#include "io/block.h"
#include "plait/ops.h"

namespace plait::python {
namespace {

[[noreturn]] void fail_on_type(const char* operation, const char* expected, const Array& array) {
  throw nb::type_error(text("[", operation, "] needs ", expected, ", not ", array.type()).c_str());
}

std::int64_t length_of(const char* operation, const Array& array) {
  if (array.ndim() == 0) fail_on_type(operation, "an array with an axis", array);
  return array.shape(0);
}

nb::object item_of(Array array) { return to_python(array.item()); }

nb::object lists_of(const io::Block& block) {
  if (block.is_element()) return to_python(block.element());
  nb::object list = nb::steal(PyList_New(block.extent()));
  if (!list.is_valid()) throw nb::python_error();
  for (std::int64_t i = 0; i < block.extent(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, lists_of(block[i]).release().ptr());
  }
  return list;
}

nb::object to_lists(Array array) {
  if (array.ndim() > max_nesting) {
    fail("tolist", "the array has ", array.ndim(), " axes, and the limit is ", max_nesting);
  }
  // A broadcast or an empty array takes no memory, but each entry of its lists does.
  const auto empty_axis = std::ranges::find(array.shape(), 0);
  require_memory("tolist", element_count({array.shape().begin(), empty_axis}), sizeof(PyObject*));
  const ArrayData data = array.data();
  return lists_of({array.type(), data.strides, data.first});
}

/// Walks the first axis of the value that the array had when the walk began.
struct ArrayIterator {
  Array array;
  std::int64_t length;
  std::int64_t position = 0;

  Array next() {
    if (position == length) throw nb::stop_iteration();
    return index(array, {position++});
  }
};

void bind_properties(ArrayClass& array) {
  array
      .def_prop_ro(
          "shape", [](const Array& a) { return to_tuple(a.shape()); }, "The extent of each axis.")
      .def_prop_ro("dtype", &Array::dtype, "The type of the elements.")
      .def_prop_ro("ndim", &Array::ndim, "The number of axes.")
      .def_prop_ro("size", &Array::size, "The number of elements.")
      .def_prop_ro(
          "itemsize", [](const Array& a) { return size_of(a.dtype()); },
          "The bytes that one element takes.")
      .def_prop_ro("nbytes", &Array::nbytes, "The bytes that all the elements take.")
      .def_prop_ro(
          "T", [](const Array& a) { return transpose(a); },
          "The array with its axes in reverse order.")
      .def_prop_ro(
          "mT", [](const Array& a) { return matrix_transpose(a); },
          "The array with its last two axes swapped.")
      .def_prop_ro(
          "real", [](const Array& a) { return real(a); }, "The real parts.")
      .def_prop_ro("imag", [](const Array& a) { return imag(a); }, "The imaginary parts.");
}

void bind_sequence(nb::module_& module, ArrayClass& array) {
  nb::class_<ArrayIterator>(module, "ArrayIterator", "Walks the first axis of an array.")
      .def(
          "__iter__", [](ArrayIterator& self) { return &self; }, nb::rv_policy::none)
      .def("__next__", &ArrayIterator::next);
  array.def("__len__", [](const Array& a) { return length_of("len", a); })
      .def("__iter__", [](const Array& a) { return ArrayIterator{a, length_of("iter", a)}; });
}

void bind_conversions(ArrayClass& array) {
  array
      .def("item", item_of, nb::sig("def item(self) -> typing.Any"),
           "The only element, as a Python number.")
      .def("tolist", to_lists, nb::sig("def tolist(self) -> typing.Any"),
           "The elements as nested lists of Python numbers, or one number if there are no axes.")
      .def("__bool__", [](const Array& a) { return nb::bool_(item_of(a)); })
      .def("__int__", [](const Array& a) { return nb::int_(item_of(a)); })
      .def("__float__", [](const Array& a) { return nb::float_(item_of(a)); })
      .def("__complex__", [](const Array& a) { return nb::cast<std::complex<double>>(item_of(a)); })
      .def("__index__",
           [](const Array& a) {
             if (a.ndim() > 0 || !is_integer(a.dtype())) {
               fail_on_type("index", "an integer array with no axes", a);
             }
             return nb::int_(item_of(a));
           })
      .def("__repr__", to_text)
      .def("__format__", [](const Array& a, const nb::str& specification) {
        if (a.ndim() == 0) return nb::str(item_of(a).attr("__format__")(specification));
        if (nb::len(specification) > 0) fail_on_type("format", "an array with no axes", a);
        return nb::str(to_text(a).c_str());
      });
}

nb::bytes bytes_of(Array array) {
  nb::bytes bytes(static_cast<const void*>(nullptr), array.nbytes());
  array.copy_to(reinterpret_cast<std::byte*>(PyBytes_AS_STRING(bytes.ptr())));
  return bytes;
}

void restore_pickled(Array* self, const nb::tuple& state) {
  ArrayType type;
  if (state.size() != 3 || !nb::try_cast(state[0], type.dtype) ||
      !nb::try_cast(state[1], type.shape) || !nb::isinstance<nb::bytes>(state[2]) ||
      std::cmp_not_equal(nb::len(nb::handle(state[2])), byte_count(type))) {
    fail("array", "the pickled state is not a dtype, a shape and the bytes that they call for");
  }
  const Array bytes = copy_buffer(state[2], {});
  const bool is_bool = type.dtype == Dtype::Bool;
  new (self)
      Array(reshape(is_bool ? astype(bytes, type.dtype) : view(bytes, type.dtype), type.shape));
}

void bind_copying(ArrayClass& array) {
  array.def("__copy__", [](const Array& a) { return a; })
      .def(
          "__deepcopy__", [](const Array& a, const nb::object&) { return a; }, "memo"_a.none())
      .def("__bytes__", bytes_of)
      .def(
          "__reduce__",
          [](Array a) {
            return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"),
                                  nb::make_tuple(nb::type<Array>()),
                                  nb::make_tuple(a.dtype(), to_tuple(a.shape()), bytes_of(a)));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__setstate__", restore_pickled,
           nb::sig("def __setstate__(self, state: tuple[typing.Any, ...], /) -> None"));
}

}  // namespace

ArrayClass bind_array(nb::module_& module) {
  ArrayClass array(module, "array", nb::type_slots(array_buffer_slots), nb::is_weak_referenceable(),
                   "An n-dimensional array, whose values are computed when they are first needed.");
  array.def(
      "__init__",
      [](Array* self, nb::handle value, std::optional<Dtype> dtype) {
        new (self) Array(to_array(value, dtype));
      },
      "val"_a, "dtype"_a = nb::none(),
      "Copies a number, nested lists of numbers or arrays, an array, a buffer or a DLPack "
      "tensor.\n\n"
      "Without a dtype, Python integers become int32 (int64 if they must), and Python floats and\n"
      "float64 buffers become float32.");
  bind_properties(array);
  bind_sequence(module, array);
  bind_conversions(array);
  bind_copying(array);
  return array;
}

}  // namespace plait::python
