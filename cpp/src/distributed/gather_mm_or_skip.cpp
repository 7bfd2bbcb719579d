// A GatherMM in which negative ids become the one that the kernels skip.
#include "distributed/gather_mm_or_skip.h"

#include "core/error.h"
#include "graph/node.h"
#include "ops/checks.h"
#include "ops/positions.h"
#include "plait/ops/elementwise.h"

namespace plait::distributed {

Array gather_mm_or_skip(const Array& x, const Array& weights, const Array& ids) {
  if (x.ndim() != 3 || weights.ndim() != 3 || ids.shape() != Shape{x.shape(0)} ||
      x.shape(2) != weights.shape(1)) {
    fail("gather_mm", "skipping rows needs the shapes (R, M, K), (E, K, N) and (R,), but got ",
         to_string(x.shape()), ", ", to_string(weights.shape()), " and ", to_string(ids.shape()));
  }
  const Dtype dtype = promote_types(x.dtype(), weights.dtype());
  require_floating("gather_mm", "a product that skips rows", dtype);
  const Array positions =
      checked_positions(maximum(ids, 0), {weights.shape(0), false, "gather_mm", "expert", "ids"});
  return emit(GatherMM{}, {astype(x, dtype), astype(weights, dtype),
                           where(less(ids, 0), skip_expert, positions)});
}

}  // namespace plait::distributed
