// The plans of recent evaluations. Uncompiled programs repeat themselves, from layer to layer and
// from step to step, and a small kernel takes far longer to plan than to run.
#pragma once

#include <memory>

#include "compile/pending_graph.h"

namespace plait {

/// `graph.plan()`, or the same plan from before. The caller holds the evaluation mutex.
std::shared_ptr<const Plan> cached_plan(const PendingGraph& graph);

}  // namespace plait
