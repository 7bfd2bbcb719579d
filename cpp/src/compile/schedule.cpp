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
Task program_task(const Graph& graph, const Group& group, const Splats& splats,
                  const std::vector<bool>& is_shared) {
  ValueIds inputs;
  ValueIds constants;
  ValueIds results;
  for (const std::size_t member : group) {
    for (const ValueId operand : graph.equations[member].inputs) {
      ValueIds& sources = splats[operand] ? constants : inputs;
      if (std::ranges::count(results, operand) + std::ranges::count(sources, operand) == 0) {
        sources.push_back(operand);
      }
    }
    results.push_back(graph.equations[member].outputs[0]);
  }

  Program program;
  for (const ValueId constant : constants) {
    program.constants.push_back({splats[constant].value(), graph.types[constant].dtype});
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
          graph.equations[group.back()].device, graph.equations[group.back()].origin};
}

Task task_of(Equation equation) {
  if (const auto* literal = std::get_if<Literal>(&equation.primitive)) {
    const Program fill{
        {{literal->value, literal->dtype}}, {{ElementOp::Copy, literal->dtype, {}}}, {1}};
    return {fill, {}, std::move(equation.outputs), equation.device, equation.origin};
  }
  return {std::move(equation.primitive), std::move(equation.inputs), std::move(equation.outputs),
          equation.device, equation.origin};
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

/// For each value, how often a task or the caller reads it.
std::vector<int> count_readers(const std::vector<Task>& tasks, const Graph& graph) {
  std::vector<int> readers(graph.types.size());
  for (const ValueId output : graph.outputs) ++readers[output];
  for (const Task& task : tasks) {
    for (const ValueId input : task.inputs) ++readers[input];
  }
  return readers;
}

/// Gives each reduction the program that makes its operand, if nothing else needs that program.
/// The program's own task is left dead.
void fuse_reductions(std::vector<Task>& tasks, const Graph& graph, OptimizationLevel level) {
  const std::vector<int> readers = count_readers(tasks, graph);
  std::vector<const Task*> programs(graph.types.size());
  for (const Task& task : tasks) {
    if (std::holds_alternative<Program>(task.work) && task.outputs.size() == 1 &&
        !task.inputs.empty()) {
      programs[task.outputs[0]] = &task;
    }
  }
  for (Task& task : tasks) {
    const auto* reduce = std::get_if<Reduce>(std::get_if<Primitive>(&task.work));
    if (reduce == nullptr || readers[task.inputs[0]] > 1) continue;
    if (level == OptimizationLevel::Quick && !is_large_and_exact(graph.types[task.inputs[0]]))
      continue;
    const Task* source = programs[task.inputs[0]];
    if (source == nullptr || source->device != task.device) continue;
    task.work = MapReduce{std::get<Program>(source->work), *reduce};
    task.inputs = source->inputs;
  }
}

/// Asks each sort for only the ranks that are read, if a slice is all that reads it.
void narrow_sorts(std::vector<Task>& tasks, const Graph& graph) {
  const auto sort_of = [](Task& task) {
    return std::get_if<ArgSort>(std::get_if<Primitive>(&task.work));
  };
  if (std::ranges::none_of(tasks, sort_of)) return;
  const std::vector<int> readers = count_readers(tasks, graph);
  std::vector<ArgSort*> sorts(graph.types.size());
  for (Task& task : tasks) {
    if (ArgSort* sort = sort_of(task); sort != nullptr && sort->end == 0) {
      sorts[task.outputs[0]] = sort;
    }
    const auto* slice = std::get_if<Slice>(std::get_if<Primitive>(&task.work));
    ArgSort* sort =
        slice != nullptr && readers[task.inputs[0]] == 1 ? sorts[task.inputs[0]] : nullptr;
    if (sort == nullptr || slice->shape[sort->axis] == 0) continue;
    const std::int64_t first = slice->starts[sort->axis];
    const std::int64_t last = first + (slice->shape[sort->axis] - 1) * slice->steps[sort->axis];
    if (std::abs(last - first) + 1 == graph.types[task.inputs[0]].shape[sort->axis]) continue;
    *sort = {sort->axis, std::min(first, last), std::max(first, last) + 1};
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

/// Whether the task only arranges all of its operand's elements in another way.
bool is_whole_view(const Task& task, const Graph& graph) {
  const auto* primitive = std::get_if<Primitive>(&task.work);
  return primitive != nullptr && is_view(*primitive) &&
         element_count(graph.types[task.inputs[0]].shape) ==
             element_count(graph.types[task.outputs[0]].shape);
}

/// For each task, whether its result could go into an input's memory: it is an output, or it
/// updates an input.
std::vector<bool> find_overwriters(const std::vector<Task>& tasks, const Graph& graph) {
  std::vector<bool> is_input(graph.types.size());
  std::vector<bool> is_output(graph.types.size());
  std::fill_n(is_input.begin(), graph.input_count, true);
  for (const ValueId output : graph.outputs) is_output[output] = true;
  for (auto task = tasks.rbegin(); task != tasks.rend(); ++task) {
    if (is_whole_view(*task, graph) && is_output[task->outputs[0]])
      is_output[task->inputs[0]] = true;
  }
  std::vector<bool> overwrites;
  for (const Task& task : tasks) {
    if (is_whole_view(task, graph)) is_input[task.outputs[0]] = is_input[task.inputs[0]];
    const auto* primitive = std::get_if<Primitive>(&task.work);
    const bool can_update = std::holds_alternative<Program>(task.work) ||
                            std::get_if<SliceUpdate>(primitive) != nullptr ||
                            std::get_if<Scatter>(primitive) != nullptr;
    overwrites.push_back(std::ranges::any_of(task.outputs, [&](ValueId output) {
      return is_output[output] ||
             (can_update && std::ranges::any_of(task.inputs, [&](ValueId input) {
                return is_input[input] && graph.types[input] == graph.types[output];
              }));
    }));
  }
  return overwrites;
}

/// Puts off the tasks that could overwrite an input until nothing can fail. The others keep their
/// places, or a loop over chunks that each have a check would hold all its chunks at once.
std::vector<Task> with_overwrites_last(std::vector<Task> tasks, const Graph& graph) {
  if (indices_outweigh_inputs(tasks, graph)) return tasks;
  std::vector<bool> needed_early(graph.types.size());
  std::vector<bool> must_be_early(tasks.size());
  for (std::size_t index = tasks.size(); index-- > 0;) {
    const Task& task = tasks[index];
    const auto* primitive = std::get_if<Primitive>(&task.work);
    must_be_early[index] =
        (primitive != nullptr && can_fail(*primitive)) ||
        std::ranges::any_of(task.outputs, [&](ValueId id) -> bool { return needed_early[id]; });
    if (!must_be_early[index]) continue;
    for (const ValueId input : task.inputs) needed_early[input] = true;
  }
  const auto first_safe = static_cast<std::size_t>(
      must_be_early.rend() - std::find(must_be_early.rbegin(), must_be_early.rend(), true));
  if (first_safe == 0) return tasks;

  const std::vector<bool> overwrites = find_overwriters(tasks, graph);
  std::vector<bool> comes_late(graph.types.size());
  std::vector<Task> early;
  std::vector<Task> late;
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    Task& task = tasks[index];
    const bool is_late =
        !must_be_early[index] &&
        (index >= first_safe || overwrites[index] ||
         std::ranges::any_of(task.inputs, [&](ValueId id) -> bool { return comes_late[id]; }));
    for (const ValueId output : task.outputs) comes_late[output] = is_late;
    (is_late ? late : early).push_back(std::move(task));
  }
  std::ranges::move(late, std::back_inserter(early));
  return early;
}

using Names = std::vector<std::string>;

Names names_in(const Primitive& primitive) { return {name_of(primitive)}; }

Names names_in(const Program& program) {
  Names names;
  for (const auto& step : program.instructions) names.emplace_back(info_of(step.op).name);
  return names;
}

Names names_in(const MapReduce& fused) {
  return joined(names_in(fused.program), names_in(Primitive(fused.reduce)));
}

}  // namespace

Names op_names(const Task& task) {
  return std::visit([](const auto& work) { return names_in(work); }, task.work);
}

bool communicates(const Task& task) {
  const auto* primitive = std::get_if<Primitive>(&task.work);
  return primitive != nullptr && communicates(*primitive);
}

Schedule make_schedule(const Graph& graph, OptimizationLevel level) {
  Schedule schedule{simplify(graph, level), {}, level};
  Graph& simple = schedule.graph;
  const Splats splats = find_splats(simple);
  const std::vector<Group> groups =
      level == OptimizationLevel::Thorough ? fuse(simple, splats) : singletons(simple);
  const std::vector<bool> is_shared = find_shared_values(simple, groups);

  std::vector<Task> tasks;
  tasks.reserve(groups.size());
  for (const Group& group : groups) {
    Equation& first = simple.equations[group.front()];
    tasks.push_back(std::holds_alternative<Map>(first.primitive)
                        ? program_task(simple, group, splats, is_shared)
                        : task_of(std::move(first)));
  }
  simple.equations.clear();
  if (level == OptimizationLevel::Thorough) {
    tasks = in_dependency_order(std::move(tasks), simple);
    eliminate_dead_code(tasks, simple);
  }
  fuse_reductions(tasks, simple, level);
  eliminate_dead_code(tasks, simple);
  narrow_sorts(tasks, simple);
  schedule.tasks = with_overwrites_last(std::move(tasks), simple);
  return schedule;
}

bool can_fail(const Primitive& primitive) {
  if (const auto* check = std::get_if<CheckIndex>(&primitive)) return !check->proven;
  return composite_kernel<Decompose>(primitive) != nullptr ||
         std::holds_alternative<Collective>(primitive) || std::holds_alternative<Cond>(primitive) ||
         std::holds_alternative<Scan>(primitive) || std::holds_alternative<While>(primitive);
}

}  // namespace plait
