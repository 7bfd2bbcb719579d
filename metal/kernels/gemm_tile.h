// One threadgroup's tile of a GEMM, by simdgroup matrices. Every tiled GEMM is this loop, with its
// own way to read the operands and to write the result.
//
// An operand is staged in threadgroup memory in its own type and in the order of its memory, and
// the sums are float32.
#pragma once

#include "blocks.h"

/// What a tile needs of one operand for one block of the depth. `Outer` counts rows of the left
/// operand, or columns of the right. With `WholeRuns`, no run is cut short or has gaps.
template <typename T, uint Outer, uint Depth, bool AlongDepth, bool WholeRuns>
struct Panel {
  using Element = T;
  enum : uint {
    outer = Outer,
    depth = Depth,
    along_depth = AlongDepth,
    whole_runs = WholeRuns,
    lines = AlongDepth ? Outer : Depth,
    length = AlongDepth ? Depth : Outer,
    /// Sixteen bytes of padding put the rows of a block in different banks.
    pitch = length + 16 / sizeof(T),
    /// The neighbouring runs that each thread stages.
    share = lines * length > tile_threads* run_length ? 2 : 1,
  };

  T elements[lines * pitch];
};

/// The part of a tile that lies within the result, and the range of the depth to sum over.
struct TileBounds {
  uint rows;
  uint columns;
  long depth_begin;
  long depth_end;
};

/// Where in a panel a thread's share begins. A small panel leaves some threads without one.
struct Slot {
  uint outer;
  uint depth;
  uint offset;
  bool is_used;
};

template <typename P>
Slot slot_of(Worker worker) {
  const uint first = worker.member * P::share * run_length;
  const uint line = first / P::length;
  const uint position = first % P::length;
  return Slot{P::along_depth ? line : position, P::along_depth ? position : line,
              line * P::pitch + position, line < P::lines};
}

template <typename P>
struct Share {
  StagedRun<typename P::Element> runs[P::share];
};

/// A reader's `run(depth, further, count)` starts `further` along the line from the thread's slot
/// at that depth, where `count` elements remain. Beyond the bounds all is zero.
template <typename P, typename Reader>
Share<P> fetch(Reader reader, Slot slot, long first_depth, long depth_end, uint outer_end) {
  Share<P> share = {};
  const long depth = first_depth + slot.depth;
  if (!slot.is_used || slot.outer >= outer_end || depth >= depth_end) return share;
  const long remaining = P::along_depth ? depth_end - depth : long(outer_end - slot.outer);
#pragma unroll
  for (uint index = 0; index < P::share; ++index) {
    const long further = index * run_length;
    if (further >= remaining) continue;
    const long count = P::whole_runs ? long(run_length) : remaining - further;
    share.runs[index] = staged<typename P::Element>(reader.run(depth, further, count));
  }
  return share;
}

template <typename P>
void stage_share(threadgroup P& panel, Slot slot, Share<P> share) {
  if (!slot.is_used) return;
#pragma unroll
  for (uint index = 0; index < P::share; ++index) {
    stage(panel.elements + slot.offset + index * run_length, share.runs[index]);
  }
}

/// The block that has the depth along its rows if `is_left`, and down its columns if not.
template <typename P>
simdgroup_matrix<typename P::Element, 8, 8> block_of(const threadgroup P& panel, uint outer,
                                                     uint depth, bool is_left) {
  simdgroup_matrix<typename P::Element, 8, 8> block;
  const uint offset = P::along_depth ? outer * P::pitch + depth : depth * P::pitch + outer;
  simdgroup_load(block, panel.elements + offset, P::pitch, ulong2(0, 0),
                 is_left != bool(P::along_depth));
  return block;
}

template <typename Left, typename Right>
struct TileSums {
  enum : uint { row_bands = Left::outer / band, column_bands = Right::outer / band };

  simdgroup_float8x8 blocks[row_bands][column_bands];
  uint first_row;
  uint first_column;

  /// Adds the product of the panels, leaving out the blocks from these rows and columns on.
  void add(const threadgroup Left& left, const threadgroup Right& right, uint rows, uint columns) {
#pragma unroll
    for (uint depth = 0; depth < Left::depth; depth += 8) {
      simdgroup_matrix<typename Right::Element, 8, 8> right_blocks[column_bands];
#pragma unroll
      for (uint j = 0; j < column_bands; ++j) {
        right_blocks[j] = block_of(right, j * band + first_column, depth, false);
      }
#pragma unroll
      for (uint i = 0; i < row_bands; ++i) {
        if (i * band + first_row >= rows) continue;
        const auto left_block = block_of(left, i * band + first_row, depth, true);
#pragma unroll
        for (uint j = 0; j < column_bands; ++j) {
          if (j * band + first_column >= columns) continue;
          simdgroup_multiply_accumulate(blocks[i][j], left_block, right_blocks[j], blocks[i][j]);
        }
      }
    }
  }

  template <typename Result>
  void write(Result result, LanePlace place, TileBounds bounds) const {
#pragma unroll
    for (uint i = 0; i < row_bands; ++i) {
      const uint row = i * band + first_row + place.row;
      if (row >= bounds.rows) continue;
      const auto start = result.row(row);
#pragma unroll
      for (uint j = 0; j < column_bands; ++j) {
        const uint column = j * band + first_column + place.column;
        write_pair(start + column, blocks[i][j], long(bounds.columns) - long(column));
      }
    }
  }
};

/// `result.row(i)` is the address of the tile's row i. The whole threadgroup must call this.
template <typename Left, typename Right, typename LeftReader, typename RightReader, typename Result>
void multiply_tile(Worker worker, LeftReader left, RightReader right, Result result,
                   TileBounds bounds, threadgroup Left& left_panel,
                   threadgroup Right& right_panel) {
  using Sums = TileSums<Left, Right>;
  Sums sums;
  sums.first_row = worker.simdgroup / 2 % 2 * 8;
  sums.first_column = worker.simdgroup % 2 * 8;
#pragma unroll
  for (uint block = 0; block < Sums::row_bands * Sums::column_bands; ++block) {
    sums.blocks[block / Sums::column_bands][block % Sums::column_bands] = zero_block();
  }

  const Slot left_slot = slot_of<Left>(worker);
  const Slot right_slot = slot_of<Right>(worker);
  const long end = bounds.depth_end;
  Share<Left> left_share = fetch<Left>(left, left_slot, bounds.depth_begin, end, bounds.rows);
  Share<Right> right_share =
      fetch<Right>(right, right_slot, bounds.depth_begin, end, bounds.columns);
  for (long depth = bounds.depth_begin; depth < end; depth += Left::depth) {
    if (depth > bounds.depth_begin) threadgroup_barrier(mem_flags::mem_threadgroup);
    stage_share(left_panel, left_slot, left_share);
    stage_share(right_panel, right_slot, right_share);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    // Prefetch: the next shares load while these panels are multiplied.
    left_share = fetch<Left>(left, left_slot, depth + Left::depth, end, bounds.rows);
    right_share = fetch<Right>(right, right_slot, depth + Left::depth, end, bounds.columns);
    if (bounds.rows == Left::outer && bounds.columns == Right::outer) {
      // Constant bounds leave this copy with no branches.
      sums.add(left_panel, right_panel, Left::outer, Right::outer);
    } else {
      sums.add(left_panel, right_panel, bounds.rows, bounds.columns);
    }
  }
  sums.write(result, place_of(worker.lane), bounds);
}
