// A Matmul that is a batch of dot products.
#pragma once

#include <memory>

#include "core/backend.h"

namespace plait::cpu {

/// (..., 1, K) x (..., K, 1), for a result that is summed in float32 and K above zero.
std::unique_ptr<Kernel> prepare_dot_batch(const KernelLayouts& layouts);

}  // namespace plait::cpu
