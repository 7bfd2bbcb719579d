// A compiled graph, with a plan for each way its inputs have been laid out.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "compile/plan.h"

namespace plait {

/// For each output that is state, the input that holds its value from before the call.
using PreviousValues = std::vector<std::optional<std::size_t>>;

/// Threads may share it: what it makes on demand, it makes under the evaluation mutex.
class Executable {
 public:
  Executable(std::shared_ptr<const Graph> graph, PreviousValues previous);

  const PreviousValues& previous() const { return previous_; }
  /// Made at the first use: a graph that is only ever inlined needs none.
  const Schedule& schedule();
  /// For evaluated inputs.
  std::shared_ptr<const Plan> plan_for(const Arrays& inputs, const std::vector<bool>& donated);
  /// The plan that ran last, or else the one for row-major inputs that are kept. With a count
  /// of `threads` it is made anew for so many, and not to be run.
  std::shared_ptr<const Plan> typical_plan(std::optional<int> threads = {});
  /// Whether a run can throw for its inputs' values.
  bool can_fail();
  /// Checks now, as the plain function would, the indices that are mere views of evaluated inputs.
  void check_indices(const Arrays& inputs);

 private:
  struct Entry {
    std::vector<PlanInput> inputs;
    std::shared_ptr<const Plan> plan;
  };

  void find_input_checks();
  std::shared_ptr<const Plan> plan_for(std::vector<PlanInput> inputs);

  std::shared_ptr<const Graph> graph_;
  PreviousValues previous_;
  std::atomic<bool> is_scheduled_ = false;
  std::optional<Schedule> schedule_;
  std::vector<Equation> input_checks_;  // The checks of inputs, and the views that lead to them.
  std::list<Entry> plans_;              // Most recently used first.
};

}  // namespace plait
