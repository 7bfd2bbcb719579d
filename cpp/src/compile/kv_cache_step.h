// Finding the part of an uncompiled decoder's graph that changes with each token.
//
// That is the update of a KV cache, and the attention that reads it. Given a plan of their own,
// they leave the rest of each layer to plans that are cached.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/node.h"

namespace plait {

/// If the operation is attention on the CPU, at a few positions, over a stored cache that is being
/// extended: the serial of the first operation that extends it.
std::optional<std::uint64_t> start_of_kv_cache_step(const Operation& operation);

}  // namespace plait
