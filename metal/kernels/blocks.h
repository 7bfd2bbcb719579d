// The 8 x 8 blocks that a simdgroup multiplies, and the two elements of each that a lane holds.
//
// MSL does not specify which lane holds which. This is the layout of every Apple GPU so far, and
// `plait doctor` would fail on another.
#pragma once

#include "runs.h"

/// A lane holds (row, column) and (row, column + 1).
struct LanePlace {
  uint row;
  uint column;
};

inline LanePlace place_of(uint lane) {
  return LanePlace{lane / 16 * 4 + lane / 2 % 4, lane / 8 % 2 * 4 + lane % 2 * 2};
}

/// The combination of the values of the four lanes that share a row.
template <typename Combine>
float reduce_row(float value, Combine combine) {
  value = combine(value, simd_shuffle_xor(value, ushort(1)));
  return combine(value, simd_shuffle_xor(value, ushort(8)));
}

inline simdgroup_float8x8 zero_block() { return make_filled_simdgroup_matrix<float, 8, 8>(0.0f); }

/// Writes a lane's elements, times `factor`, as far as `count` of them.
template <typename T>
void write_pair(device T* first, simdgroup_float8x8 block, long count, float factor = 1.0f) {
  if (count > 0) first[0] = convert<T>(block.thread_elements()[0] * factor);
  if (count > 1) first[1] = convert<T>(block.thread_elements()[1] * factor);
}

/// A run in the type in which threadgroup memory holds it.
template <typename T>
struct StagedRun {
  T values[run_length];
};

template <typename T>
StagedRun<T> staged(Run run) {
  StagedRun<T> result;
#pragma unroll
  for (uint i = 0; i < run_length; ++i) result.values[i] = convert<T>(run.values[i]);
  return result;
}

template <typename T>
void stage(threadgroup T* first, StagedRun<T> run) {
#pragma unroll
  for (uint i = 0; i < run_length; ++i) first[i] = run.values[i];
}
