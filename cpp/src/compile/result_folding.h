// Letting an expert product write its rows where a later gather would put them.
#pragma once

#include "graph/graph.h"

namespace plait {

/// Programs sort their rows by expert, multiply, and undo the sort. The CPU's kernel groups rows
/// itself, so it can take the ids in their final order. That gives the same bits, and saves a copy
/// of the result. The graph must have no dead code.
void fold_unsorting(Graph& graph);

}  // namespace plait
