// The places in which Python keeps a value, read and written past any hook that a class defines.
#pragma once

#include <cstdint>
#include <span>

#include "transforms/tree.h"

namespace plait::python {

/// How a place is reached from its owner, by a key.
enum class Access : std::uint8_t {
  Item,         ///< In a container. Read with all the others, by `visit_items`.
  Member,       ///< In the owner's `__dict__`.
  Fixed,        ///< The key itself, which has no owner.
  Variable,     ///< In a dict of globals.
  ClassMember,  ///< In the dict of a class.
  Attribute,    ///< A slot, or an attribute of a native object.
  Call,         ///< What the key, a function, gives for the owner.
};

/// Null if the place is empty. Not for an item.
nb::object read_place(nb::handle owner, Access access, nb::handle key);
/// A null value empties the place. The key of a list's item is its position.
void write_place(nb::handle owner, Access access, nb::handle key, nb::handle value);

/// Replaces all of a container's items. Only a dict has use for the keys.
void write_items(nb::handle container, const nb::list& keys, const nb::list& values);

inline nb::object members_of(nb::handle object) {
  return owned(PyObject_GenericGetDict(object.ptr(), nullptr));
}

/// An ordered dict keeps a list of its own beside the hash table, so the PyDict functions must not
/// be used on it.
inline bool is_plain_dict(nb::handle object) {
  PyObject* const raw = object.ptr();
  return PyDict_Check(raw) && (Py_TYPE(raw)->tp_iter == PyDict_Type.tp_iter || !PyODict_Check(raw));
}

/// Calls `visit(key, value)` for each item while that gives true. Only a dict gives keys.
template <class Visit>
bool visit_items(nb::handle container, const Visit& visit) {
  PyObject* const raw = container.ptr();
  if (is_plain_dict(container)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(raw, &position, &key, &value) != 0;) {
      if (!visit(key, value)) return false;
    }
  } else if (PyDict_Check(raw)) {
    for (const nb::handle item : owned(PyMapping_Items(raw))) {
      if (!visit(PyTuple_GetItem(item.ptr(), 0), PyTuple_GetItem(item.ptr(), 1))) return false;
    }
  } else if (PyList_Check(raw) || PyTuple_Check(raw)) {
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(raw); ++index) {
      if (!visit(nullptr, PySequence_Fast_GET_ITEM(raw, index))) return false;
    }
  } else if (!PyAnySet_Check(raw) || PySet_GET_SIZE(raw) > 0) {
    for (const nb::handle item : container) {
      if (!visit(nullptr, item.ptr())) return false;
    }
  }
  return true;
}

/// Equality that tells 1 from 1.0 and True, and 0.0 from -0.0, and takes NaN for itself.
bool same_value(nb::handle left, nb::handle right);

/// A few words on an object, for messages.
std::string describe(nb::handle object);

/// A function or class of the Python package plait._capture.
nb::object capture_helper(const char* module, const char* name);

/// Gives these, and the enums of capture, to that package.
void bind_places(nb::module_& module);

}  // namespace plait::python
