// Moving rectangles of strided elements to and from the dense blocks that routines work on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/block/routines.h"

namespace plait::cpu {

struct Tile {
  std::int64_t rows;
  std::int64_t columns;

  std::int64_t count() const { return rows * columns; }
};

/// The bytes from one row of a tile to the next, and from one column to the next.
struct Pitch {
  std::int64_t row;
  std::int64_t column;
};

/// Copies the bits of elements of `size` bytes. The two tiles are either apart or the same.
void copy_tile(std::byte* destination, Pitch to, const std::byte* source, Pitch from, Tile tile,
               std::int64_t size);

/// Makes each of the source's rows a column, for rows that start at the listed offsets. Elements
/// have at least two bytes.
void transpose_listed(std::byte* destination, std::span<const std::int64_t> to,
                      const std::byte* source, std::span<const std::int64_t> from,
                      std::int64_t size);

/// Presents tiles of one operand as row-major blocks of its working dtype: in place where that is
/// what they are, and otherwise in a buffer.
class TileAccess {
 public:
  TileAccess(Dtype dtype, Pitch pitch);

  bool is_in_place(Tile tile) const { return widen_ == nullptr && is_dense(tile); }
  std::int64_t buffer_bytes(Tile tile) const { return staging_offset(tile) + tile.count() * size_; }

  const std::byte* load(const std::byte* source, Tile tile, std::byte* buffer) const;

  /// Where to put a block before calling `store`.
  std::byte* block_for(std::byte* destination, Tile tile, std::byte* buffer) const {
    return is_in_place(tile) ? destination : buffer;
  }
  void store(std::byte* destination, Tile tile, std::byte* buffer) const;

 private:
  bool is_dense(Tile tile) const {
    return (tile.columns == 1 || pitch_.column == size_) &&
           (tile.rows == 1 || pitch_.row == tile.columns * size_);
  }
  /// Where half-precision elements wait in a buffer: after the floats.
  std::int64_t staging_offset(Tile tile) const { return widen_ == nullptr ? 0 : tile.count() * 4; }

  Pitch pitch_;
  std::int64_t size_;
  BlockRoutine widen_ = nullptr;
  BlockRoutine narrow_ = nullptr;
};

}  // namespace plait::cpu
