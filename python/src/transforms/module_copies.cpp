// The bridge to the Python that compares a module with its copy.
#include "transforms/module_copies.h"

namespace plait::python {
namespace {

/// False for arrays in plain lists, tuples and dicts, which then cost no call into Python.
bool may_hold_module(nb::handle rebuilt) {
  const auto any_of = [](nb::handle items) {
    for (const nb::handle item : items) {
      if (may_hold_module(item)) return true;
    }
    return false;
  };
  if (array_in(rebuilt) != nullptr) return false;
  if (PyDict_CheckExact(rebuilt.ptr())) return any_of(owned(PyDict_Values(rebuilt.ptr())));
  if (is_list_or_tuple(rebuilt)) return any_of(rebuilt);
  return PyDict_Check(rebuilt.ptr()) || nb::hasattr(rebuilt.type(), "__dataclass_fields__");
}

}  // namespace

ModuleCopies::ModuleCopies(nb::handle originals, const Tree& tree, const Arrays& tracers)
    : arguments_(tree.with_arrays(tracers)) {
  if (!may_hold_module(arguments_)) return;
  copies_ = nb::module_::import_("plait._transforms.module_copies")
                .attr("ModuleCopies")(originals, arguments_);
}

std::vector<ModuleCopies::NewArray> ModuleCopies::find_changes() const {
  std::vector<NewArray> found;
  if (!copies_) return found;
  for (const nb::handle pair : copies_.attr("find_changes")()) {
    const nb::object tracer = pair[1];
    const Array* replaced = array_in(tracer);
    found.push_back({pair[0], replaced != nullptr ? std::optional(*replaced) : std::nullopt});
  }
  return found;
}

void ModuleCopies::write_back() const {
  if (copies_) copies_.attr("write_back")();
}

}  // namespace plait::python
