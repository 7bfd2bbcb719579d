// The routine for short sorts, which is compiled for each instruction set.
#pragma once

#include <cstdint>

namespace plait::cpu {

struct SortRoutines {
  /// For each of some adjacent rows, the positions that sort its keys stably, in quadratic time.
  /// The keys must be followed by a cache line that may be read.
  void (*sort_by_rank)(std::uint32_t* positions, const std::int32_t* keys, std::int64_t rows,
                       std::int64_t length);
};

}  // namespace plait::cpu
