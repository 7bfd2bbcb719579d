// A compiled Python function: its cache, and the course of one call.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "capture/effects.h"
#include "capture/tracker.h"
#include "compile/history.h"

namespace plait::python {

class Compiled {
 public:
  /// `state` is the pair (inputs, outputs).
  Compiled(nb::object function, nb::object state, bool shapeless, bool strict);

  nb::object call(const nb::tuple& args, const nb::dict& kwargs);
  Explanation explain(std::optional<int> threads) const;

  const nb::object& function() const { return function_; }
  const nb::object& state() const { return state_; }

  /// For the garbage collector.
  int traverse(visitproc visit, void* arg) const;
  void clear();

 private:
  using Roots = Tracker::Roots;

  struct Entry {
    Key key;
    std::vector<std::weak_ptr<nb::list>> graph_references;
    Effects effects{};
    std::optional<Specialization> specialization{};  // None if the function runs uncompiled.
    bool runs_at_once = false;
  };

  std::shared_ptr<const Entry> find(const Roots& roots, PlaceValues& current);
  void report_type_mismatches(const Entry& entry, const PlaceValues& current);
  void note_trace(const Roots& roots);
  nb::object trace(const Roots& roots);
  nb::object run(const Entry& entry, PlaceValues& current);
  void remember(std::shared_ptr<const Entry> entry);

  nb::object function_;
  nb::object state_;
  bool shapeless_;
  History history_;
  std::list<std::shared_ptr<const Entry>> entries_;  // Most recently used first.
  Arrays substitutes_;  // The closed-over arrays of the first entry's last call.
  std::optional<std::string> why_not_kept_;  // Why the latest trace was not cached.
  std::unordered_set<std::string> reported_mismatches_;
};

}  // namespace plait::python
