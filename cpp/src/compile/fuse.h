// Choosing which elementwise ops run as one kernel.
#pragma once

#include <cstddef>
#include <vector>

#include "compile/simplify.h"

namespace plait {

/// Positions of equations, ascending. A group of several holds only Maps.
using Group = std::vector<std::size_t>;

/// Every equation in one group, with no cycle between groups, ordered by their last members.
std::vector<Group> fuse(const Graph& graph, const Splats& splats);

/// Every equation in a group of its own.
std::vector<Group> singletons(const Graph& graph);

}  // namespace plait
