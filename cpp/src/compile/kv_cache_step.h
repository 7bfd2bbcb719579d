// Finding the part of an uncompiled decoder's graph that changes with each token.
//
// That is the update of a KV cache, and the attention that reads it. Given a plan of their own,
// they leave the rest of each layer to plans that are cached.
#pragma once

#include <optional>

#include "graph/node.h"

namespace plait {

/// If the operation is attention on the CPU, of a few queries over a stored cache that is being
/// extended: the queries, and the new keys and values.
std::optional<Arrays> kv_cache_step_inputs(const Operation& operation);

}  // namespace plait
