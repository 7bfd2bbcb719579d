// The product of experts for rows that arrive with padding, under expert parallelism.
#pragma once

#include "plait/array.h"

namespace plait::distributed {

/// x (R, M, K), weights (E, K, N), ids (R) -> (R, M, N): `gather_mm`, in which a row with a
/// negative id, such as an unused one from `exchange_rows`, gives zeros and costs no work.
Array gather_mm_or_skip(const Array& x, const Array& weights, const Array& ids);

}  // namespace plait::distributed
