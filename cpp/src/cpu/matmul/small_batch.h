// A Matmul that is a batch of small products.
#pragma once

#include <memory>

#include "core/backend.h"
#include "cpu/matmul/batch.h"

namespace plait::cpu {

/// Whether cutting this product into pieces and blocks would take much of its time.
bool is_small(const Product& product);

std::unique_ptr<Kernel> prepare_small_batch(MatmulProblem problem);

}  // namespace plait::cpu
