// Covering tasks with threadgroups and teams.
#include "launch/teams.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "launch/loops.h"

namespace plait::metal {

using parameters::threads_per_group;

Dispatch for_each_group(std::int64_t count, std::int64_t threads, Shader shader,
                        std::vector<Argument> arguments) {
  constexpr std::int64_t width = parameters::grid_width;
  return {std::move(shader),
          std::move(arguments),
          {std::min(count, width), ceil_divide(count, width), 1},
          {threads, 1, 1}};
}

Dispatch for_each_worker(std::int64_t count, Shader shader, std::vector<Argument> arguments) {
  return for_each_group(ceil_divide(count, threads_per_group), threads_per_group, std::move(shader),
                        std::move(arguments));
}

Dispatch for_each_team(const parameters::Teams& teams, Shader shader,
                       std::vector<Argument> arguments) {
  return for_each_worker(teams.tasks * teams.size, std::move(shader), std::move(arguments));
}

parameters::Teams teams_for(std::int64_t tasks, std::int64_t length, std::int64_t share,
                            std::uint32_t spacing) {
  const auto wanted =
      std::clamp<std::int64_t>(ceil_divide(length, share), 1, threads_per_group / spacing);
  return {tasks, std::bit_ceil(static_cast<std::uint32_t>(wanted)), spacing};
}

}  // namespace plait::metal
