// Reading and writing places, for each call and for the search in plait/_capture.
#include "capture/places.h"

#include "capture/effects.h"
#include "capture/key.h"
#include "core/error.h"
#include "graph/trace.h"

namespace plait::python {
namespace {

/// Clears Python's error, if there is one. What is no `Exception`, such as Ctrl-C, is thrown.
void ignore_ordinary_error() {
  if (PyErr_Occurred() == nullptr) return;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
}

nb::object entry_of(nb::handle dict, nb::handle key) {
  return nb::borrow(PyDict_GetItemWithError(dict.ptr(), key.ptr()));
}

void set_entry(nb::handle dict, nb::handle key, nb::handle value) {
  const auto set_item = is_plain_dict(dict) ? PyDict_SetItem : PyObject_SetItem;
  checked(value ? set_item(dict.ptr(), key.ptr(), value.ptr())
                : PyDict_DelItem(dict.ptr(), key.ptr()));
}

nb::object read_or_fail(nb::handle owner, Access access, nb::handle key) {
  switch (access) {
    case Access::Item:
    case Access::Member: return entry_of(members_of(owner), key);
    case Access::Fixed: return nb::borrow(key);
    case Access::Variable: return entry_of(owner, key);
    case Access::ClassMember:
      return entry_of(reinterpret_cast<PyTypeObject*>(owner.ptr())->tp_dict, key);
    case Access::Attribute: return nb::steal(PyObject_GenericGetAttr(owner.ptr(), key.ptr()));
    case Access::Call: return nb::steal(PyObject_CallOneArg(key.ptr(), owner.ptr()));
  }
  return {};
}

}  // namespace

nb::object read_place(nb::handle owner, Access access, nb::handle key) {
  nb::object value = read_or_fail(owner, access, key);
  if (!value) ignore_ordinary_error();
  return value;
}

void write_place(nb::handle owner, Access access, nb::handle key, nb::handle value) {
  // One variable may be reached both as a global and as an attribute of its module.
  if (!value && !read_place(owner, access, key)) return;
  if (access == Access::Attribute) {
    checked(PyObject_GenericSetAttr(owner.ptr(), key.ptr(), value.ptr()));
  } else if (access == Access::ClassMember) {
    checked(PyType_Type.tp_setattro(owner.ptr(), key.ptr(), value.ptr()));
  } else if (access == Access::Member) {
    set_entry(members_of(owner), key, value);
  } else if (PyList_Check(owner.ptr())) {
    checked(PyList_SetItem(owner.ptr(), nb::cast<Py_ssize_t>(key), value.inc_ref().ptr()));
  } else {
    set_entry(owner, key, value);
  }
}

void write_items(nb::handle container, const nb::list& keys, const nb::list& values) {
  Objects old;  // Held to the end, so that no destructor runs on a half-written container.
  visit_items(container, [&](PyObject* /*key*/, PyObject* value) {
    old.push_back(nb::borrow(value));
    return true;
  });
  if (PyList_Check(container.ptr())) {
    checked(PyList_SetSlice(container.ptr(), 0, PY_SSIZE_T_MAX, values.ptr()));
  } else if (is_plain_dict(container)) {
    PyDict_Clear(container.ptr());
  } else {
    container.attr("clear")();
  }
  if (PyDict_Check(container.ptr())) {
    for (std::size_t item = 0; item < values.size(); ++item) {
      set_entry(container, keys[item], values[item]);
    }
  } else if (!PyList_Check(container.ptr())) {
    container.attr(PySet_Check(container.ptr()) ? "update" : "extend")(values);
  }
}

bool same_value(nb::handle left, nb::handle right) {
  if (left.is(right)) return true;
  if (!left || !right || !left.type().is(right.type())) return false;
  if (PyFloat_Check(left.ptr())) {
    return Scalar(PyFloat_AS_DOUBLE(left.ptr())) == Scalar(PyFloat_AS_DOUBLE(right.ptr()));
  }
  const nb::object held = nb::borrow(right);  // Its `__eq__` may take it out of its container.
  const int equal = PyObject_RichCompareBool(left.ptr(), held.ptr(), Py_EQ);
  if (equal < 0) ignore_ordinary_error();  // What cannot be compared is taken to differ.
  return equal > 0;
}

std::string describe(nb::handle object) {
  if (const Array* array = array_in(object)) return text(array->type());
  return nb::cast<std::string>(capture_helper("kinds", "describe")(object));
}

nb::object capture_helper(const char* module, const char* name) {
  return nb::module_::import_(text("plait._capture.", module).c_str()).attr(name);
}

void bind_places(nb::module_& module) {
  nb::enum_<Access>(module, "_Access")
      .value("ITEM", Access::Item)
      .value("MEMBER", Access::Member)
      .value("FIXED", Access::Fixed)
      .value("VARIABLE", Access::Variable)
      .value("CLASS_MEMBER", Access::ClassMember)
      .value("ATTRIBUTE", Access::Attribute)
      .value("CALL", Access::Call);
  nb::enum_<Check>(module, "_Check")
      .value("ABSENT", Check::Absent)
      .value("VALUE", Check::Value)
      .value("IDENTITY", Check::Identity)
      .value("ALIAS", Check::Alias)
      .value("CLASS", Check::Class)
      .value("TYPE", Check::Type)
      .value("TUPLE", Check::Tuple)
      .value("CONTAINER", Check::Container)
      .value("OBJECT", Check::Object)
      .value("FUNCTION", Check::Function)
      .value("CONTENT", Check::Content)
      .value("ARRAY", Check::Array);
  nb::enum_<Action>(module, "_Action")
      .value("CONSTANT", Action::Constant)
      .value("OUTPUT", Action::Output)
      .value("CALL", Action::Call)
      .value("WRITE", Action::Write)
      .value("FILL", Action::Fill)
      .value("ASSIGN", Action::Assign);

  // In Python an empty place holds this.
  static const nb::handle absent = nb::handle(&PyBaseObject_Type)().release();
  module.attr("_absent") = absent;
  module.def(
      "_read_place",
      [](nb::handle owner, Access access, nb::handle key) {
        nb::object value = read_place(owner, access, key);
        return value ? value : nb::borrow(absent);
      },
      nb::arg().none(), nb::arg(), nb::arg().none());
  module.def(
      "_write_place",
      [](nb::handle owner, Access access, nb::handle key, nb::handle value) {
        write_place(owner, access, key, value.is(absent) ? nb::handle() : value);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("_read_items", [](nb::handle container) {
    nb::list keys;
    nb::list values;
    visit_items(container, [&](PyObject* key, PyObject* value) {
      keys.append(key != nullptr ? nb::borrow(key) : nb::int_(values.size()));
      values.append(nb::handle(value));
      return true;
    });
    return nb::typed<nb::tuple, nb::list, nb::list>(nb::make_tuple(keys, values));
  });
  module.def("_write_items", write_items);
  module.def("_same_value", same_value, nb::arg().none(), nb::arg().none());
  module.def("_is_traced", is_traced);
  module.def("_describe", describe, nb::arg().none());
}

}  // namespace plait::python
