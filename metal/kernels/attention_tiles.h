// The steps of tiled attention, forward and backward.
//
// A threadgroup owns 32 rows of one side, queries or keys, and passes over the other side 32 rows
// at a time. Each simdgroup keeps 8 of the own rows in registers, and their 8 x 32 products stay
// there too: a lane's elements of those four blocks are a run, all of one own row.
#pragma once

#include "attention.h"
#include "blocks.h"

enum : uint {
  slab_blocks = slab_features / 8,
  strip_blocks = attention_rows / 8,
};

template <typename T>
struct Slab {
  /// Sixteen bytes of padding put the rows of a block in different banks.
  enum : uint { pitch = slab_features + 16 / sizeof(T) };

  T elements[attention_rows * pitch];
};

/// A simdgroup's 8 rows.
template <typename T, uint Slabs>
struct HeldRows {
  simdgroup_matrix<T, 8, 8> blocks[Slabs * slab_blocks];
};

inline Run fast_exp(Run shifted_scores) {
#pragma unroll
  for (uint i = 0; i < run_length; ++i)
    shifted_scores.values[i] = fast_exp(shifted_scores.values[i]);
  return shifted_scores;
}

/// The whole threadgroup must make each call that takes a head.
template <typename T, uint Slabs>
struct AttentionTile {
  using Held = HeldRows<T, Slabs>;
  using Sums = HeldRows<float, Slabs>;
  enum : uint { blocks = Slabs * slab_blocks, pitch = Slab<T>::pitch };

  Worker worker;
  threadgroup Slab<T>* slab;

  /// This thread's row among the own rows, and the other row of each element of its run.
  uint own_row() const { return worker.simdgroup * 8 + place_of(worker.lane).row; }
  uint other_row(uint element) const {
    return element / 2 * 8 + place_of(worker.lane).column + element % 2;
  }
  bool leads_row() const { return other_row(0) == 0; }

  static Sums zero_sums() {
    Sums sums;
#pragma unroll
    for (uint block = 0; block < blocks; ++block) sums.blocks[block] = zero_block();
    return sums;
  }

  Held hold(Head<T> head, long first_row) const {
    Held rows;
#pragma unroll
    for (uint block = 0; block < blocks; ++block) {
      if (block * 8 >= head.features) continue;
      if (block % slab_blocks == 0) stage_slab(head, first_row, block * 8);
      simdgroup_load(rows.blocks[block], slab_block(worker.simdgroup, block), pitch);
    }
    return rows;
  }

  /// This thread's run of the dot products of the own rows with the head's, from `first_row` on.
  Run dots(thread const Held& rows, Head<T> head, long first_row) const {
    simdgroup_float8x8 strip[strip_blocks];
#pragma unroll
    for (uint j = 0; j < strip_blocks; ++j) strip[j] = zero_block();
#pragma unroll
    for (uint block = 0; block < blocks; ++block) {
      if (block * 8 >= head.features) continue;
      if (block % slab_blocks == 0) stage_slab(head, first_row, block * 8);
#pragma unroll
      for (uint j = 0; j < strip_blocks; ++j) {
        simdgroup_matrix<T, 8, 8> transposed;
        simdgroup_load(transposed, slab_block(j, block), pitch, ulong2(0, 0), true);
        simdgroup_multiply_accumulate(strip[j], rows.blocks[block], transposed, strip[j]);
      }
    }
    Run run;
#pragma unroll
    for (uint i = 0; i < run_length; ++i) run.values[i] = strip[i / 2].thread_elements()[i % 2];
    return run;
  }

  /// Scales and masks a run from `dots`. The own rows must be queries.
  Run scores(Run products, ScoreMask score_mask, long query, long first_key) const {
    if (score_mask.sees_all(query, first_key, attention_rows))
      return products * score_mask.shape->scale;
#pragma unroll
    for (uint i = 0; i < run_length; ++i) {
      products.values[i] = score_mask.score(products.values[i], query, first_key + other_row(i));
    }
    return products;
  }

  /// sums += weights * the head's rows from `first_row` on. `weights` is this thread's run.
  void add_weighted(thread Sums& sums, Run weights, Head<T> head, long first_row) const {
    simdgroup_float8x8 strip[strip_blocks];
#pragma unroll
    for (uint i = 0; i < run_length; ++i) strip[i / 2].thread_elements()[i % 2] = weights.values[i];
#pragma unroll
    for (uint block = 0; block < blocks; ++block) {
      if (block * 8 >= head.features) continue;
      if (block % slab_blocks == 0) stage_slab(head, first_row, block * 8);
#pragma unroll
      for (uint j = 0; j < strip_blocks; ++j) {
        simdgroup_matrix<T, 8, 8> other;
        simdgroup_load(other, slab_block(j, block), pitch);
        simdgroup_multiply_accumulate(sums.blocks[block], strip[j], other, sums.blocks[block]);
      }
    }
  }

  /// Multiplies each row by the factor that its threads give.
  static void rescale(thread Sums& sums, float factor) {
#pragma unroll
    for (uint i = 0; i < 2 * blocks; ++i) sums.blocks[i / 2].thread_elements()[i % 2] *= factor;
  }

  /// Writes each row, times its threads' factor, into a row-major matrix that has `count` rows.
  void write(thread const Sums& sums, float factor, device T* matrix, long first_row, long count,
             uint features) const {
    const long row = first_row + own_row();
    if (row >= count) return;
#pragma unroll
    for (uint block = 0; block < blocks; ++block) {
      const long feature = block * 8 + other_row(0);
      write_pair(matrix + row * features + feature, sums.blocks[block], features - feature, factor);
    }
  }

  void stage_slab(Head<T> head, long first_row, uint first_feature) const {
    enum : uint { runs = slab_features / run_length };
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const uint feature = worker.member % runs * run_length;
    for (uint row = worker.member / runs; row < attention_rows; row += attention_threads / runs) {
      stage(slab->elements + row * pitch + feature,
            staged<T>(head.run(first_row + row, first_feature + feature)));
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  const threadgroup T* slab_block(uint row_block, uint feature_block) const {
    return slab->elements + row_block * 8 * pitch + feature_block % slab_blocks * 8;
  }
};
