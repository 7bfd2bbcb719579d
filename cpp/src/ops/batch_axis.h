// The batch axis of operands under `vmap`, for the rules of primitives and of composites.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/sequences.h"
#include "graph/primitive.h"
#include "plait/ops.h"

namespace plait {

using Batches = std::vector<Batched>;

/// The extent of the batch axis of the first batched input.
inline std::int64_t batch_size(const Batches& inputs) {
  return std::ranges::find_if(inputs, &Batched::batched)->array.shape(0);
}

/// The array with a batch axis, repeated along a new one if it had none.
inline Array with_batch_axis(const Batched& item, std::int64_t size) {
  return item.batched ? item.array : broadcast_to(item.array, joined({size}, item.array.shape()));
}

inline Arrays with_batch_axes(const Batches& items, std::int64_t size) {
  Arrays arrays;
  for (const Batched& item : items) arrays.push_back(with_batch_axis(item, size));
  return arrays;
}

}  // namespace plait
