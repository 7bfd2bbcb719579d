// Copying tiles by the fastest means that their pitches allow.
#include "cpu/strided/tile.h"

#include <algorithm>
#include <cstring>

#include "cpu/block/bits.h"

namespace plait::cpu {
namespace {

/// Rows with fewer elements do not repay a call to memmove, or the start of a vector loop.
constexpr std::int64_t long_row = 8;

TransposeRoutine transpose_routine(std::int64_t size) {
  const VectorRoutines& vectors = vector_routines();
  if (size == 2) return vectors.transpose_half_words;
  return size == 4 ? vectors.transpose_words : vectors.transpose_double_words;
}

struct TileCopy {
  std::byte* destination;
  Pitch to;
  const std::byte* source;
  Pitch from;
  Tile tile;

  /// The same copy, with rows called columns.
  TileCopy flipped() const {
    return {destination,
            {to.column, to.row},
            source,
            {from.column, from.row},
            {tile.columns, tile.rows}};
  }

  TileCopy part(std::int64_t row, std::int64_t column, Tile extents) const {
    return {destination + row * to.row + column * to.column, to,
            source + row * from.row + column * from.column, from, extents};
  }
};

template <class Bits>
void copy_elements(TileCopy copy) {
  if (copy.tile.columns < long_row && copy.tile.rows > copy.tile.columns) copy = copy.flipped();
  for (std::int64_t row = 0; row < copy.tile.rows; ++row) {
    std::byte* destination = copy.destination + row * copy.to.row;
    const std::byte* source = copy.source + row * copy.from.row;
#pragma GCC unroll 4
    for (std::int64_t column = 0; column < copy.tile.columns; ++column) {
      write(destination + column * copy.to.column, read<Bits>(source + column * copy.from.column));
    }
  }
}

/// For elements that are adjacent along the destination's rows and the source's columns.
template <class Bits>
void copy_transposed(const TileCopy& copy) {
  const std::int64_t lanes = vector_routines().lanes;
  const std::int64_t rows = copy.tile.rows & -lanes;
  const std::int64_t columns = copy.tile.columns & -lanes;
  if (rows == 0 || columns == 0) return copy_elements<Bits>(copy);
  transpose_routine(sizeof(Bits))(copy.destination, {copy.to.row}, copy.source, {copy.from.column},
                                  columns, rows);
  // Unless an edge is very thin, it is quicker as whole vectors that overlap what is done.
  const auto widened = [&](std::int64_t edge) { return edge > lanes / 4 ? lanes : edge; };
  if (const std::int64_t edge = widened(copy.tile.columns - columns); edge > 0) {
    copy_transposed<Bits>(copy.part(0, copy.tile.columns - edge, {rows, edge}));
  }
  if (const std::int64_t edge = widened(copy.tile.rows - rows); edge > 0) {
    copy_transposed<Bits>(copy.part(copy.tile.rows - edge, 0, {edge, copy.tile.columns}));
  }
}

/// A short row goes in chunks of a fixed size, which need no call. The last overlaps the one
/// before.
[[gnu::always_inline]] inline void copy_row(std::byte* destination, const std::byte* source,
                                            std::int64_t bytes) {
  constexpr std::int64_t chunk = 16;
  if (bytes < chunk || bytes > 4 * chunk) {
    std::memmove(destination, source, bytes);
    return;
  }
  for (std::int64_t done = 0; done < 3 * chunk; done += chunk) {
    if (done + chunk < bytes) std::memmove(destination + done, source + done, chunk);
  }
  std::memmove(destination + bytes - chunk, source + bytes - chunk, chunk);
}

/// Repeats the first of some adjacent rows in all the others, doubling what is there each time.
void repeat_first_row(std::byte* rows, std::int64_t row_bytes, std::int64_t count) {
  for (std::int64_t done = 1; done < count; done *= 2) {
    std::memcpy(rows + done * row_bytes, rows, std::min(done, count - done) * row_bytes);
  }
}

template <class Bits>
void copy_bits(TileCopy copy) {
  constexpr std::int64_t size = sizeof(Bits);
  if (copy.tile.columns == 1 || (copy.to.column != size && copy.to.row == size)) {
    copy = copy.flipped();
  }
  const auto [destination, to, source, from, tile] = copy;
  if (from.row == 0 && tile.rows > long_row && to.column == size && to.row == tile.columns * size) {
    copy_bits<Bits>(copy.part(0, 0, {1, tile.columns}));
    return repeat_first_row(destination, to.row, tile.rows);
  }
  if (to.column != size || tile.columns < long_row) return copy_elements<Bits>(copy);
  if (from.column == size) {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      copy_row(destination + row * to.row, source + row * from.row, tile.columns * size);
    }
  } else if (from.column == 0) {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      fill(destination + row * to.row, read<Bits>(source + row * from.row), tile.columns);
    }
  } else if (size > 1 && from.row == size) {
    copy_transposed<Bits>(copy);
  } else if (from.row == size) {
    // Source rows a power of two apart share a set of the L1 cache, which holds only so many.
    for (std::int64_t column = 0; column < tile.columns; column += long_row) {
      copy_elements<Bits>(
          copy.part(0, column, {tile.rows, std::min(long_row, tile.columns - column)}));
    }
  } else {
    copy_elements<Bits>(copy);
  }
}

}  // namespace

void copy_tile(std::byte* destination, Pitch to, const std::byte* source, Pitch from, Tile tile,
               std::int64_t size) {
  if (tile.count() == 0) return;
  visit_size(size, [&]<class Bits>() { copy_bits<Bits>({destination, to, source, from, tile}); });
}

void transpose_listed(std::byte* destination, std::span<const std::int64_t> to,
                      const std::byte* source, std::span<const std::int64_t> from,
                      std::int64_t size) {
  const std::int64_t lanes = vector_routines().lanes;
  const std::int64_t rows = std::ssize(from) & -lanes;
  const std::int64_t columns = std::ssize(to) & -lanes;
  transpose_routine(size)(destination, {0, to.data()}, source, {0, from.data()}, rows, columns);
  visit_size(size, [&]<class Bits>() {
    for (std::int64_t column = 0; column < std::ssize(to); ++column) {
      for (std::int64_t row = column < columns ? rows : 0; row < std::ssize(from); ++row) {
        write(destination + to[column] + row * size,
              read<Bits>(source + from[row] + column * size));
      }
    }
  });
}

TileAccess::TileAccess(Dtype dtype, Pitch pitch) : pitch_(pitch), size_(size_of(dtype)) {
  if (!is_half(dtype)) return;
  widen_ = cast_routine(dtype, Dtype::Float32);
  narrow_ = cast_routine(Dtype::Float32, dtype);
}

const std::byte* TileAccess::load(const std::byte* source, Tile tile, std::byte* buffer) const {
  if (!is_dense(tile)) {
    std::byte* staged = buffer + staging_offset(tile);
    copy_tile(staged, {tile.columns * size_, size_}, source, pitch_, tile, size_);
    source = staged;
  }
  if (widen_ == nullptr) return source;
  widen_({buffer, {source}, tile.count()});
  return buffer;
}

void TileAccess::store(std::byte* destination, Tile tile, std::byte* buffer) const {
  std::byte* staged = is_dense(tile) ? destination : buffer + staging_offset(tile);
  if (narrow_ != nullptr) narrow_({staged, {buffer}, tile.count()});
  if (staged != destination) {
    copy_tile(destination, pitch_, staged, {tile.columns * size_, size_}, tile, size_);
  }
}

}  // namespace plait::cpu
