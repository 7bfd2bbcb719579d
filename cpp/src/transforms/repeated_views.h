// Finding the lookups that read equal views of one array, as `x.T[i]` does in a loop.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "graph/node.h"

namespace plait {

/// Whether it reads a part of its first input: its gradient is then updates added to zeros.
bool is_lookup(const Operation& operation);

/// For each lookup whose table is a view equal to that of an earlier lookup, that earlier view. If
/// their cotangents all go to it, there is one of the table's size, and not one for each lookup.
/// The tables must depend on an open trace, which keeps the graph behind them.
std::unordered_map<const Operation*, Array> first_equal_views(
    std::span<const std::shared_ptr<Operation>> lookups);

}  // namespace plait
