// Cutting the elements of an elementwise kernel into blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/backend.h"
#include "cpu/strided/loop_nest.h"

namespace plait::cpu {

/// A block is a box in the nest of loops: a piece of one loop, and all of the loops inside it. When
/// an operand is transposed the innermost loop is cut into pieces too, so that every operand is
/// read and written in whole cache lines.
///
/// Operands are numbered with the outputs first, and then the inputs.
class Tiling {
 public:
  struct Block {
    std::int64_t outer_extent;  ///< Along the first loop that the block spans.
    std::int64_t inner_extent;  ///< Along the innermost loop, which may be the same one.
    std::int64_t count;
  };

  /// Stands for a row-major block in scratch memory, where an operand's number is expected.
  static constexpr int scratch = -1;

  /// A block has up to `capacity` elements, or `square_side` squared if an operand is transposed.
  Tiling(const KernelLayouts& layouts, std::int64_t capacity, std::int64_t square_side);

  std::int64_t block_count() const { return block_count_; }
  /// Blocks at the far edges are smaller than this.
  Block full_block() const { return block_of(piece(first_loop_), inner_piece_); }

  /// Finds a block, and moves each operand's address from its first element to the block's.
  Block locate(std::int64_t index, std::span<std::byte*> addresses) const;

  /// Whether each block of the operand is row-major with no gaps.
  bool is_dense(int operand, std::int64_t size) const;
  /// Whether each block of the operand repeats one element.
  bool is_uniform(int operand) const;
  /// Whether there are several blocks, and all read the same elements of the operand, or a prefix
  /// of them.
  bool is_invariant(int operand) const;

  struct Transfer {
    std::byte* destination;
    int destination_operand;
    const std::byte* source;
    int source_operand;
    std::int64_t size;  ///< Of an element.
  };
  void copy(const Transfer& transfer, const Block& block) const;

 private:
  /// An operand that jumps along the innermost loop, and the outer loop along which it lies; or -1.
  struct Transposition {
    int operand;
    int loop;
  };

  Transposition find_transposition(int operand_count) const;
  std::int64_t piece(int loop) const;
  Block block_of(std::int64_t outer_extent, std::int64_t inner_extent) const;
  std::int64_t extent_in(const Block& block, int loop) const;

  LoopNest nest_;
  int first_loop_;
  std::int64_t outer_piece_ = 1;
  std::int64_t inner_piece_;
  std::int64_t middle_count_ = 1;  ///< The iterations of the loops between those two.
  std::int64_t block_count_ = 1;
};

}  // namespace plait::cpu
