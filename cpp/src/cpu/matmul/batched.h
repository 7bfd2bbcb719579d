// A Matmul whose depth is not split among threads.
#pragma once

#include <memory>

#include "core/backend.h"

namespace plait::cpu {

std::unique_ptr<Kernel> prepare_batched(const KernelLayouts& layouts);

}  // namespace plait::cpu
