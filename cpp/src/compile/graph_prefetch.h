// Bringing part of the lazy graph back into the cache.
//
// A plan that streams weights evicts the graph. To walk or free it then meets one cache miss after
// another, since each gives the next address. A list of the operations lets those misses overlap.
#pragma once

#include <memory>
#include <span>

#include "graph/node.h"

namespace plait {

void prefetch_graph(std::span<const std::shared_ptr<Operation>> operations);

}  // namespace plait
