// A thread's place in its grid.
#pragma once

#include "elements.h"
#include "parameters.h"

using namespace plait::parameters;

struct Worker {
  long group;  ///< It may be past the last that has work, as the grid's rows are all full.
  uint simdgroup;
  uint lane;
  uint member;  ///< Its number in the threadgroup.
};

inline Worker worker_at(uint2 group, uint simdgroup, uint lane) {
  return Worker{static_cast<long>(group.y) * grid_width + group.x, simdgroup, lane,
                simdgroup * lanes + lane};
}

inline long lesser(long a, long b) { return a < b ? a : b; }

/// The number of blocks that cover `count` items.
inline long ceil_divide(long count, long block) { return quotient(count + block - 1, block); }

/// Returns the coordinate on the innermost axis, and leaves the rest in `flat_index`.
inline long split_index(thread long& flat_index, long extent) {
  const long rest = quotient(flat_index, extent);
  const long coordinate = flat_index - rest * extent;
  flat_index = rest;
  return coordinate;
}
