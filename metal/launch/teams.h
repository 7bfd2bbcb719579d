// Grids of threadgroups and of teams, as "kernels/workers.h" and "kernels/teams.h" see them.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/parameters.h"
#include "launch/launch.h"

namespace plait::metal {

/// At least `count` threadgroups. The shader must ignore those past `count`.
Dispatch for_each_group(std::int64_t count, std::int64_t threads, Shader shader,
                        std::vector<Argument> arguments);

/// At least `count` threads, in groups of `threads_per_group`.
Dispatch for_each_worker(std::int64_t count, Shader shader, std::vector<Argument> arguments);

Dispatch for_each_team(const parameters::Teams& teams, Shader shader,
                       std::vector<Argument> arguments);

/// The smallest team in which no thread has more than `share` of `length` items, or else the
/// largest that leaves room for `spacing` teams in a group.
parameters::Teams teams_for(std::int64_t tasks, std::int64_t length, std::int64_t share,
                            std::uint32_t spacing = 1);

}  // namespace plait::metal
