// The product of routed rows, for weights of either kind.
#pragma once

#include <memory>

#include "cpu/matmul/weights.h"

namespace plait::cpu {

/// GatherMM, whose ids and optional rows are the inputs that follow the weights.
std::unique_ptr<Kernel> prepare_gathered(const KernelLayouts& layouts, const Weights& weights);

}  // namespace plait::cpu
