// A graph as a list of tasks in the order they run, with elementwise ops turned into programs.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "compile/simplify.h"

namespace plait {

struct Task {
  /// A primitive here is never a Map or a Literal.
  std::variant<Primitive, Program, MapReduce> work;
  ValueIds inputs;
  ValueIds outputs;
  Device device;
  Origin origin;  ///< Of the last op that was fused into it.
};

bool communicates(const Task& task);
/// The names of the ops that it does, in order.
std::vector<std::string> op_names(const Task& task);

struct Schedule {
  Graph graph;  ///< Simplified. Only its types, inputs and outputs are left.
  std::vector<Task> tasks;
  OptimizationLevel level;
};

/// Tasks keep the program's order, except that those that can fail come first if that pays: a
/// plan may overwrite its inputs only once it is sure to finish.
Schedule make_schedule(const Graph& graph, OptimizationLevel level);

/// Whether running the primitive can throw, on a bad index or matrix, a lost peer, or an interrupt.
bool can_fail(const Primitive& primitive);

}  // namespace plait
