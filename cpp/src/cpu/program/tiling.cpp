// Choosing the shape of blocks, and walking through them.
#include "cpu/program/tiling.h"

#include <cstdlib>

#include "cpu/program/box_copy.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

LoopNest nest_of(const KernelLayouts& layouts) {
  std::vector<const Layout*> operands;
  operands.reserve(layouts.outputs.size() + layouts.inputs.size());
  for (const Layout& layout : layouts.outputs) operands.push_back(&layout);
  for (const Layout& layout : layouts.inputs) operands.push_back(&layout);
  return LoopNest::over_all(layouts.outputs[0].shape, operands);
}

/// Every loop at least doubles the size of a block, and no block has 2^32 elements.
constexpr int most_block_loops = 32;

}  // namespace

Tiling::Tiling(const KernelLayouts& layouts, std::int64_t capacity, std::int64_t square_side)
    : nest_(nest_of(layouts)),
      first_loop_(nest_.innermost()),
      inner_piece_(std::min(capacity, nest_.inner_extent())) {
  const auto [operand, transposed] =
      find_transposition(static_cast<int>(layouts.outputs.size() + layouts.inputs.size()));
  if (transposed >= 0) {
    // Short inner loops stay together, since between them they fill the output's cache lines.
    int place = nest_.innermost() - 1;
    for (std::int64_t inside = nest_.inner_extent();
         place > transposed && inside * nest_.extent(place) <= square_side; --place) {
      inside *= nest_.extent(place);
    }
    nest_.move_inwards(transposed, place);
    // So do the short loops that between them fill the transposed operand's.
    std::int64_t rows = nest_.extent(place);
    for (int loop = place - 1; loop >= 0 && rows < square_side; --loop) {
      if (nest_.stride(loop, operand) != nest_.stride(place, operand) * nest_.extent(place))
        continue;
      nest_.move_inwards(loop, --place);
      rows *= nest_.extent(place);
      loop = place;
    }
    capacity = square_side * square_side;
    rows = std::min(rows, square_side);
    inner_piece_ = std::min(inner_piece_, capacity / rows);
  }

  for (std::int64_t remaining = capacity / inner_piece_; remaining > 1 && first_loop_ > 0;) {
    middle_count_ *= outer_piece_;
    --first_loop_;
    outer_piece_ = std::min(remaining, nest_.extent(first_loop_));
    remaining /= outer_piece_;
  }
  for (int loop = 0; loop < nest_.depth(); ++loop) {
    block_count_ *= divide_up(nest_.extent(loop), piece(loop));
  }
}

Tiling::Transposition Tiling::find_transposition(int operand_count) const {
  for (int operand = 0; operand < operand_count; ++operand) {
    int nearest = -1;
    std::int64_t distance = std::min(cache_line, std::abs(nest_.inner_stride(operand)));
    for (int loop = 0; loop < nest_.innermost(); ++loop) {
      const std::int64_t stride = std::abs(nest_.stride(loop, operand));
      if (stride == 0 || stride >= distance) continue;
      nearest = loop;
      distance = stride;
    }
    if (nearest >= 0) return {operand, nearest};
  }
  return {-1, -1};
}

std::int64_t Tiling::piece(int loop) const {
  if (loop == nest_.innermost()) return inner_piece_;
  if (loop == first_loop_) return outer_piece_;
  return loop < first_loop_ ? 1 : nest_.extent(loop);
}

std::int64_t Tiling::extent_in(const Block& block, int loop) const {
  if (loop == nest_.innermost()) return block.inner_extent;
  return loop == first_loop_ ? block.outer_extent : nest_.extent(loop);
}

Tiling::Block Tiling::block_of(std::int64_t outer_extent, std::int64_t inner_extent) const {
  const std::int64_t rows = first_loop_ == nest_.innermost() ? 1 : outer_extent * middle_count_;
  return {outer_extent, inner_extent, rows * inner_extent};
}

Tiling::Block Tiling::locate(std::int64_t index, std::span<std::byte*> addresses) const {
  std::int64_t outer_extent = 1;
  std::int64_t inner_extent = 1;
  for (int loop = nest_.innermost(); loop >= 0; --loop) {
    const std::int64_t length = piece(loop);
    std::int64_t start = index * length;
    if (loop > 0) {
      const std::int64_t pieces = divide_up(nest_.extent(loop), length);
      start = index % pieces * length;
      index /= pieces;
    }
    for (int operand = 0; operand < std::ssize(addresses); ++operand) {
      addresses[operand] += start * nest_.stride(loop, operand);
    }
    const std::int64_t extent = std::min(length, nest_.extent(loop) - start);
    if (loop == nest_.innermost()) inner_extent = extent;
    if (loop == first_loop_) outer_extent = extent;
  }
  return block_of(outer_extent, inner_extent);
}

bool Tiling::is_dense(int operand, std::int64_t size) const {
  // Rows that are cut short leave gaps, even when they would not at their full length.
  if (first_loop_ != nest_.innermost() && inner_piece_ != nest_.inner_extent()) return false;
  for (int loop = nest_.innermost(); loop >= first_loop_; --loop) {
    if (nest_.stride(loop, operand) != size) return false;
    size *= nest_.extent(loop);
  }
  return true;
}

bool Tiling::is_uniform(int operand) const {
  for (int loop = first_loop_; loop < nest_.depth(); ++loop) {
    if (nest_.stride(loop, operand) != 0) return false;
  }
  return true;
}

bool Tiling::is_invariant(int operand) const {
  for (int loop = 0; loop < nest_.depth(); ++loop) {
    const bool is_whole = piece(loop) == nest_.extent(loop) && inner_piece_ == nest_.inner_extent();
    if (!is_whole && nest_.stride(loop, operand) != 0) return false;
  }
  return block_count_ > 1;
}

void Tiling::copy(const Transfer& transfer, const Block& block) const {
  // These are innermost first. Loops that the nest kept apart may merge for just these two sides.
  std::array<CopyLoop, most_block_loops> loops;
  loops[1] = {1, 0, 0};  // A tile has one row unless a second loop turns up.
  int depth = 0;
  std::int64_t count = 1;
  for (int loop = nest_.innermost(); loop >= first_loop_; --loop) {
    const auto stride_of = [&](int operand) {
      return operand == scratch ? count * transfer.size : nest_.stride(loop, operand);
    };
    const CopyLoop next{extent_in(block, loop), stride_of(transfer.destination_operand),
                        stride_of(transfer.source_operand)};
    count *= next.extent;
    if (depth > 0 && loops[depth - 1].is_continued_by(next)) {
      loops[depth - 1].extent *= next.extent;
    } else {
      loops[depth++] = next;
    }
  }
  copy_box(transfer.destination, transfer.source, std::span(loops).first(std::max(depth, 2)),
           transfer.size);
}

}  // namespace plait::cpu
