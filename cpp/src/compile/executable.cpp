// The cache of an executable's plans.
#include "compile/executable.h"

#include <unordered_map>

#include "compile/profile.h"
#include "core/locking.h"
#include "ops/positions.h"

namespace plait {
namespace {

/// A training step typically has two: one while the caller still holds the first state, and one
/// that updates it in place.
constexpr std::size_t most_plans = 8;

}  // namespace

Executable::Executable(std::shared_ptr<const Graph> graph, PreviousValues previous)
    : graph_(std::move(graph)), previous_(std::move(previous)) {}

const Schedule& Executable::schedule() {
  if (is_scheduled_) return schedule_.value();
  const std::scoped_lock lock(evaluation_mutex());
  if (!is_scheduled_) {
    const auto event = time_planning();
    schedule_ = make_schedule(*graph_, OptimizationLevel::Thorough);
    find_input_checks();
    is_scheduled_ = true;
  }
  return schedule_.value();
}

void Executable::find_input_checks() {
  const Schedule& schedule = schedule_.value();
  std::vector<bool> shows_input(graph_->input_count, true);
  shows_input.resize(schedule.graph.types.size());
  Graph checks;
  for (const Task& task : schedule.tasks) {
    const auto* primitive = std::get_if<Primitive>(&task.work);
    if (primitive == nullptr || task.inputs.empty() || !shows_input[task.inputs[0]]) continue;
    if (is_view(*primitive)) {
      shows_input[task.outputs[0]] = true;
    } else if (std::holds_alternative<CheckIndex>(*primitive)) {
      checks.outputs.push_back(task.outputs[0]);
    } else {
      continue;
    }
    input_checks_.push_back({*primitive, task.inputs, task.outputs, task.device});
  }
  checks.types = schedule.graph.types;
  eliminate_dead_code(input_checks_, checks);
}

void Executable::check_indices(const Arrays& inputs) {
  schedule();
  std::unordered_map<ValueId, Array> views;
  for (const Equation& step : input_checks_) {
    const ValueId source = step.inputs[0];
    const Array indices = source < inputs.size() ? inputs[source] : views.at(source);
    if (const auto* check = std::get_if<CheckIndex>(&step.primitive)) {
      checked_positions(indices, *check);
    } else {
      views.emplace(step.outputs[0], emit(step.primitive, {indices}));
    }
  }
}

std::shared_ptr<const Plan> Executable::plan_for(const Arrays& inputs,
                                                 const std::vector<bool>& donated) {
  const std::scoped_lock lock(evaluation_mutex());
  const auto strides_of = [&](std::size_t input) -> const Strides& {
    return inputs[input].value()->storage()->strides;
  };
  // Most calls repeat the latest, and need not copy the strides of every weight to find that out.
  bool is_latest = !plans_.empty();
  // The weights have pushed their own strides out of the cache, and these misses can overlap.
  for (std::size_t input = 0; is_latest && input < inputs.size(); ++input) {
    __builtin_prefetch(strides_of(input).data());
    __builtin_prefetch(plans_.front().inputs[input].strides.data());
  }
  for (std::size_t input = 0; is_latest && input < inputs.size(); ++input) {
    const PlanInput& latest = plans_.front().inputs[input];
    is_latest = latest.donated == donated[input] && latest.strides == strides_of(input);
  }
  if (is_latest) return plans_.front().plan;
  std::vector<PlanInput> layouts;
  layouts.reserve(inputs.size());
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    layouts.push_back({strides_of(input), donated[input]});
  }
  return plan_for(std::move(layouts));
}

std::shared_ptr<const Plan> Executable::plan_for(std::vector<PlanInput> inputs) {
  const std::scoped_lock lock(evaluation_mutex());
  const auto known = std::ranges::find(plans_, inputs, &Entry::inputs);
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
  } else {
    const auto event = time_planning();
    auto plan = std::make_shared<const Plan>(make_plan(schedule(), inputs));
    plans_.push_front({std::move(inputs), std::move(plan)});
    if (plans_.size() > most_plans) plans_.pop_back();
  }
  return plans_.front().plan;
}

std::shared_ptr<const Plan> Executable::typical_plan(std::optional<int> threads) {
  const std::scoped_lock lock(evaluation_mutex());
  std::vector<PlanInput> inputs;
  for (std::size_t input = 0; input < graph_->input_count; ++input) {
    inputs.push_back(plans_.empty() ? PlanInput{row_major_strides(graph_->types[input].shape)}
                                    : plans_.front().inputs[input]);
  }
  if (!threads) return plan_for(std::move(inputs));
  const Schedule& steps = schedule();
  const AssumedThreads assumed(*threads);
  return std::make_shared<const Plan>(make_plan(steps, inputs));
}

bool Executable::can_fail() {
  return std::ranges::any_of(schedule().tasks, [](const Task& task) {
    const auto* primitive = std::get_if<Primitive>(&task.work);
    return primitive != nullptr && plait::can_fail(*primitive);
  });
}

}  // namespace plait
