// Letting a module's state advance although a transform gives the function a copy of it.
#pragma once

#include <optional>

#include "transforms/tree.h"

namespace plait::python {

/// A transform's arguments around its tracers. `plait/_transforms/module_copies.py` does the work.
class ModuleCopies {
 public:
  /// An array that the function stored in a module, and the tracer that was in its place.
  struct NewArray {
    nb::object object;
    std::optional<Array> replaced;
  };

  /// `tree` is that of `originals`.
  ModuleCopies(nb::handle originals, const Tree& tree, const Arrays& tracers);

  /// What the function is given.
  const nb::object& arguments() const { return arguments_; }

  /// To be called once, when the function has returned. The objects may be repointed.
  std::vector<NewArray> find_changes() const;
  void write_back() const;

  /// Both of those, for a transform whose tracers keep their values.
  void keep_changes() const {
    find_changes();
    write_back();
  }

 private:
  nb::object arguments_;
  nb::object copies_;  // Null if there can be no module.
};

}  // namespace plait::python
