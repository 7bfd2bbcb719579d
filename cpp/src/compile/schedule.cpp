// Turning groups of equations into tasks, and ordering them.
#include "compile/schedule.h"

#include <queue>

#include "compile/fuse.h"

namespace plait {
namespace {

/// Whether the op's half-precision result, worked out in float32, needs no rounding.
bool is_exact(ElementOp op) {
  using enum ElementOp;
  constexpr std::array exact = {Copy,  Cast, Select, Negative, Abs,    Sign,
                                Floor, Ceil, Rint,   Maximum,  Minimum};
  return std::ranges::count(exact, op) > 0;
}

/// Whether the equation's result must be rounded before its group goes on with it. A program holds
/// half precision in float32, but each op has to see what it would if its operands were stored.
bool must_be_rounded(const Graph& graph, const Group& group, const Equation& equation) {
  const Map& map = std::get<Map>(equation.primitive);
  return is_half(map.dtype) && !is_exact(map.op) &&
         std::ranges::any_of(group, [&](std::size_t member) {
           return std::ranges::count(graph.equations[member].inputs, equation.outputs[0]) > 0;
         });
}

/// The task for a group of Map equations. `is_shared` marks the values that leave their group.
Task program_task(const Graph& graph, const Group& group, const Uniforms& uniforms,
                  const std::vector<bool>& is_shared) {
  ValueIds inputs;
  ValueIds constants;
  ValueIds results;
  for (const std::size_t member : group) {
    for (const ValueId operand : graph.equations[member].inputs) {
      ValueIds& sources = uniforms[operand] ? constants : inputs;
      if (std::ranges::count(results, operand) + std::ranges::count(sources, operand) == 0) {
        sources.push_back(operand);
      }
    }
    results.push_back(graph.equations[member].outputs[0]);
  }

  Program program;
  for (const ValueId constant : constants) {
    program.constants.push_back({uniforms[constant].value(), graph.types[constant].dtype});
  }
  ValueIds numbering = joined(inputs, constants);
  const auto number_of = [&](ValueId value) {  // The latest, which may be the rounded one.
    return static_cast<int>(numbering.rend() -
                            std::find(numbering.rbegin(), numbering.rend(), value)) -
           1;
  };
  const auto add = [&](const Map& map, const ValueIds& operands, ValueId result) {
    program.instructions.push_back({map.op, map.dtype, {}});
    std::ranges::transform(operands, program.instructions.back().operands.begin(), number_of);
    numbering.push_back(result);
  };
  ValueIds outputs;
  for (const std::size_t member : group) {
    const Equation& equation = graph.equations[member];
    const Map& map = std::get<Map>(equation.primitive);
    const ValueId result = equation.outputs[0];
    add(map, equation.inputs, result);
    if (must_be_rounded(graph, group, equation)) {
      add({ElementOp::Cast, map.dtype}, {result}, result);
    }
    if (is_shared[result]) {
      outputs.push_back(result);
      program.outputs.push_back(number_of(result));
    }
  }
  return {std::move(program), std::move(inputs), std::move(outputs),
          graph.equations[group.front()].device};
}

Task task_of(Equation equation) {
  if (const auto* literal = std::get_if<Literal>(&equation.primitive)) {
    const Program fill{
        {{literal->value, literal->dtype}}, {{ElementOp::Copy, literal->dtype, {}}}, {1}};
    return {fill, {}, std::move(equation.outputs), equation.device};
  }
  return {std::move(equation.primitive), std::move(equation.inputs), std::move(equation.outputs),
          equation.device};
}

std::vector<bool> find_shared_values(const Graph& graph, const std::vector<Group>& groups) {
  std::vector<std::size_t> home(graph.types.size(), groups.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const std::size_t member : groups[group]) {
      for (const ValueId output : graph.equations[member].outputs) home[output] = group;
    }
  }
  std::vector<bool> is_shared(graph.types.size());
  for (const ValueId output : graph.outputs) is_shared[output] = true;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const std::size_t member : groups[group]) {
      for (const ValueId input : graph.equations[member].inputs) {
        if (home[input] != group) is_shared[input] = true;
      }
    }
  }
  return is_shared;
}

/// Keeps the order of the tasks wherever their dependencies allow it, and always among those that
/// communicate.
std::vector<Task> in_dependency_order(std::vector<Task> tasks, const Graph& graph) {
  std::vector<std::vector<std::size_t>> readers(graph.types.size());
  std::vector<std::size_t> waits(tasks.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  std::queue<std::size_t> effects;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    if (communicates(tasks[task])) {
      if (!effects.empty()) ++waits[task];
      effects.push(task);
    }
    for (const ValueId input : tasks[task].inputs) {
      if (input < graph.input_count) continue;
      readers[input].push_back(task);
      ++waits[task];
    }
    if (waits[task] == 0) ready.push(task);
  }
  std::vector<Task> ordered;
  while (!ready.empty()) {
    ordered.push_back(std::move(tasks[ready.top()]));
    ready.pop();
    if (communicates(ordered.back())) {
      effects.pop();
      if (!effects.empty() && --waits[effects.front()] == 0) ready.push(effects.front());
    }
    for (const ValueId output : ordered.back().outputs) {
      for (const std::size_t reader : readers[output]) {
        if (--waits[reader] == 0) ready.push(reader);
      }
    }
  }
  return ordered;
}

/// Whether the reduction's operand is large, and its result exact however it is computed. Even a
/// quick plan fuses those: the sum of bytes or of a mask would first widen them fourfold.
bool is_large_and_exact(const ArrayType& terms) {
  constexpr std::int64_t fewest_terms = 1 << 20;
  return !is_inexact(terms.dtype) && element_count(terms.shape) >= fewest_terms;
}

/// Gives each reduction the program that makes its operand, if nothing else needs that program.
/// The program's own task is left dead.
void fuse_reductions(std::vector<Task>& tasks, const Graph& graph, Effort effort) {
  std::vector<int> readers(graph.types.size());
  std::vector<const Task*> programs(graph.types.size());
  for (const ValueId output : graph.outputs) ++readers[output];
  for (const Task& task : tasks) {
    for (const ValueId input : task.inputs) ++readers[input];
    if (std::holds_alternative<Program>(task.work) && task.outputs.size() == 1 &&
        !task.inputs.empty()) {
      programs[task.outputs[0]] = &task;
    }
  }
  for (Task& task : tasks) {
    const auto* reduce = std::get_if<Reduce>(std::get_if<Primitive>(&task.work));
    if (reduce == nullptr || readers[task.inputs[0]] > 1) continue;
    if (effort == Effort::Quick && !is_large_and_exact(graph.types[task.inputs[0]])) continue;
    const Task* source = programs[task.inputs[0]];
    if (source == nullptr || source->device != task.device) continue;
    task.work = MapReduce{std::get<Program>(source->work), *reduce};
    task.inputs = source->inputs;
  }
}

/// Checks that come first let the inputs be overwritten, but all their indices are then held at
/// once.
bool indices_outweigh_inputs(const std::vector<Task>& tasks, const Graph& graph) {
  const auto bytes_of = [&](ValueId value) {
    const ArrayType& type = graph.types[value];
    return static_cast<double>(element_count(type.shape) * size_of(type.dtype));
  };
  double excess = 0;
  for (const Task& task : tasks) {
    const auto* check = std::get_if<CheckIndex>(std::get_if<Primitive>(&task.work));
    if (check != nullptr && !check->proven) excess += bytes_of(task.outputs[0]);
  }
  for (ValueId input = 0; input < graph.input_count; ++input) excess -= bytes_of(input);
  return excess > 0;
}

std::vector<Task> with_failures_first(std::vector<Task> tasks, const Graph& graph) {
  if (indices_outweigh_inputs(tasks, graph)) return tasks;
  std::vector<bool> needed_early(graph.types.size());
  std::vector<Task> early;
  std::vector<Task> late;
  for (auto task = tasks.rbegin(); task != tasks.rend(); ++task) {
    const auto* primitive = std::get_if<Primitive>(&task->work);
    const bool is_early =
        (primitive != nullptr && can_fail(*primitive)) ||
        std::ranges::any_of(task->outputs, [&](ValueId id) -> bool { return needed_early[id]; });
    if (is_early) {
      for (const ValueId input : task->inputs) needed_early[input] = true;
    }
    (is_early ? early : late).push_back(std::move(*task));
  }
  std::ranges::move(early, std::back_inserter(late));
  std::ranges::reverse(late);
  return late;
}

}  // namespace

bool communicates(const Task& task) {
  const auto* primitive = std::get_if<Primitive>(&task.work);
  return primitive != nullptr && communicates(*primitive);
}

Schedule make_schedule(const Graph& graph, Effort effort) {
  Schedule schedule{simplify(graph, effort), {}};
  Graph& simple = schedule.graph;
  const Uniforms uniforms = find_uniforms(simple);
  const std::vector<Group> groups =
      effort == Effort::Thorough ? fuse(simple, uniforms) : singletons(simple);
  const std::vector<bool> is_shared = find_shared_values(simple, groups);

  std::vector<Task> tasks;
  tasks.reserve(groups.size());
  for (const Group& group : groups) {
    Equation& first = simple.equations[group.front()];
    tasks.push_back(std::holds_alternative<Map>(first.primitive)
                        ? program_task(simple, group, uniforms, is_shared)
                        : task_of(std::move(first)));
  }
  simple.equations.clear();
  if (effort == Effort::Thorough) {
    tasks = in_dependency_order(std::move(tasks), simple);
    drop_dead(tasks, simple);
  }
  fuse_reductions(tasks, simple, effort);
  drop_dead(tasks, simple);
  schedule.tasks = with_failures_first(std::move(tasks), simple);
  return schedule;
}

bool can_fail(const Primitive& primitive) {
  if (const auto* check = std::get_if<CheckIndex>(&primitive)) return !check->proven;
  return composite_kernel<Decompose>(primitive) != nullptr ||
         std::holds_alternative<Collective>(primitive) || std::holds_alternative<Cond>(primitive) ||
         std::holds_alternative<Scan>(primitive) || std::holds_alternative<While>(primitive);
}

}  // namespace plait
