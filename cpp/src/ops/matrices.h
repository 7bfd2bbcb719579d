// Arrays seen as batches of matrices, which lie in the last two axes.
#pragma once

#include "ops/extents.h"
#include "plait/ops.h"

namespace plait {

/// The extents of the batch axes.
inline Shape batch_of(const Array& matrices) {
  return extents(matrices.shape(), 0, matrices.ndim() - 2);
}

/// The conjugate transpose.
inline Array adjoint(const Array& matrices) { return matrix_transpose(conjugate(matrices)); }

}  // namespace plait
