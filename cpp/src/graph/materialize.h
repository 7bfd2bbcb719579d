// What the graph asks of the executor, which defines it.
#pragma once

#include <cstdint>

#include "plait/array.h"

namespace plait {

/// Gives storage to each of the arrays that has a value. Unlike `eval`, it is no mere hint.
void materialize(const Arrays& arrays);

/// Runs every collective that is still waiting.
void materialize_communication();

/// No evaluation that has begun has an operation with this serial, or a later one.
std::uint64_t first_unseen_serial();

}  // namespace plait
