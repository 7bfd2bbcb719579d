// Rewrites that leave a graph's results as they are and make it cheaper to run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/communication.h"
#include "graph/graph.h"

namespace plait {

enum class OptimizationLevel : std::uint8_t {
  Quick,     ///< For a plan that runs once.
  Thorough,  ///< For a compiled function: also shares repeated work, folds constants and fuses.
};

/// Inlines calls and the composites that have no kernel, folds into products the work that
/// makes their operands or reorders their results, and drops dead code. The result is only fit to
/// run: what guided the transforms, such as StopGradient, is gone.
Graph simplify(const Graph& graph, OptimizationLevel level);

/// Whether the primitive only shows elements of its operand.
bool is_view(const Primitive& primitive);
bool is_product(const Primitive& primitive);

/// For each value, the one number that all its elements hold, if the graph says so.
using Splats = std::vector<std::optional<Scalar>>;
Splats find_splats(const Graph& graph);

/// Removes the items (equations or tasks) that the outputs do not need, unless they communicate.
template <class Item>
void eliminate_dead_code(std::vector<Item>& items, const Graph& graph) {
  std::vector<bool> needed(graph.types.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  std::vector<Item> live;
  for (auto item = items.rbegin(); item != items.rend(); ++item) {
    if (std::ranges::none_of(item->outputs, [&](ValueId id) -> bool { return needed[id]; }) &&
        !communicates(*item)) {
      continue;
    }
    for (const ValueId input : item->inputs) needed[input] = true;
    live.push_back(std::move(*item));
  }
  std::ranges::reverse(live);
  items = std::move(live);
}

}  // namespace plait
