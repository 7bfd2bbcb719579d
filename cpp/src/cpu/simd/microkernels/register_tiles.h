// The common part of the microkernels that accumulate in vector registers.
//
// A *tile* adds up the products of a few lines of the left operand with a few vectors of a panel.
// Its `add` takes `words_per_step` words of each line, and vectors that lie `spacing` apart. A
// *loop* runs a tile along the depth, and writes its sums.
#pragma once

#include "cpu/matmul/routines.h"
#include "cpu/simd/microkernels/prefetcher.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

// A tile is BLIS's MR x NR. It takes three quarters of the registers, and leaves the rest for the
// operands.
inline constexpr int tile_lines = 6;
inline constexpr int tile_vectors = register_count / 8;
inline constexpr int panel_width = tile_vectors * lanes;

/// The words along the depth between two rounds of prefetching.
inline constexpr int words_per_round = 16;

inline Floats splat(const float* source) { return broadcast(*source); }
inline Words splat(const Word* source) { return Words{} + load_bits<Word>(source); }

/// For an instruction `Add(a, b, sums)` that works within each lane.
template <class Stored, class Sums, auto Add>
struct ByLanes {
  using Element = Stored;
  static constexpr int words_per_step = 1;

  template <int Lines, int Vectors>
  class Tile {
   public:
    [[gnu::always_inline]] void add(const Element* const (&left)[Lines], std::int64_t word,
                                    const Element* right, std::int64_t spacing = lanes) {
      using Vector = decltype(splat(right));
      Vector right_vectors[Vectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        right_vectors[vector] = load_bits<Vector>(right + vector * spacing);
      }
#pragma GCC unroll 6
      for (int line = 0; line < Lines; ++line) {
        const Vector element = splat(left[line] + word);
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          sums_[line][vector] = Add(element, right_vectors[vector], sums_[line][vector]);
        }
      }
    }

    [[gnu::always_inline]] Sums at(int line, int vector) const { return sums_[line][vector]; }

   private:
    Sums sums_[Lines][Vectors] = {};
  };
};

#if defined(__aarch64__)
/// For Arm's MMLA instructions, which multiply two words of two lines by two words of two columns.
template <class Sums, auto Add>
struct ByMmla {
  using Element = Word;
  static constexpr int words_per_step = 2;

  template <int Lines, int Vectors>
  class Tile {
   public:
    [[gnu::always_inline]] void add(const Word* const (&left)[Lines], std::int64_t word,
                                    const Word* right, std::int64_t spacing = lanes) {
      using Halves = std::uint64_t __attribute__((vector_size(16)));
      Words lines[pairs];
#pragma GCC unroll 3
      for (int pair = 0; pair < pairs; ++pair) {
        const Word* second = left[2 * pair + 1 < Lines ? 2 * pair + 1 : 2 * pair];
        lines[pair] = bit_cast<Words>(Halves{load_bits<std::uint64_t>(left[2 * pair] + word),
                                             load_bits<std::uint64_t>(second + word)});
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        const auto first = load_bits<Words>(right + vector * spacing);
        const auto second = load_bits<Words>(right + vector * spacing + panel_width);
        const Words low = __builtin_shufflevector(first, second, 0, 4, 1, 5);
        const Words high = __builtin_shufflevector(first, second, 2, 6, 3, 7);
#pragma GCC unroll 3
        for (int pair = 0; pair < pairs; ++pair) {
          Sums(&squares)[2] = squares_[pair][vector];
          squares[0] = Add(lines[pair], low, squares[0]);
          squares[1] = Add(lines[pair], high, squares[1]);
        }
      }
    }

    [[gnu::always_inline]] Sums at(int line, int vector) const {
      const Sums(&squares)[2] = squares_[line / 2][vector];
      return line % 2 == 0 ? __builtin_shufflevector(squares[0], squares[1], 0, 1, 4, 5)
                           : __builtin_shufflevector(squares[0], squares[1], 2, 3, 6, 7);
    }

   private:
    static constexpr int pairs = (Lines + 1) / 2;
    Sums squares_[pairs][Vectors][2] = {};
  };
};
#endif

/// The rows of a product that one tile takes.
struct Strip {
  const BlockProduct& product;
  std::int64_t first_row;

  [[gnu::always_inline]] SumRows sums_at(std::int64_t column) const {
    return {product.sums.data + first_row * product.sums.stride + column, product.sums.stride};
  }
};

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void prefetch_sums(SumRows sums) {
  // Without `opaque`, the rows' addresses would be spilled and kept until the sums are written.
  const float* row = sums.data;
  for (int index = 0; index < Rows; ++index, row = opaque(row) + sums.stride) {
    for (int offset = 0; offset < Vectors * lanes; offset += cache_line / 4) {
      __builtin_prefetch(row + offset, /*rw=*/1);
    }
  }
}

template <int Rows, int Vectors, class Tile>
[[gnu::always_inline]] inline void write_sums(const Tile& tile, SumRows sums, bool accumulates) {
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row, sums.data += sums.stride) {
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      float* destination = sums.data + vector * lanes;
      const Floats sum = tile.at(row, vector);
      store(destination, accumulates ? load(destination) + sum : sum);
    }
  }
}

/// Adds the whole depth to a tile, from panels of `Width` columns: the tile's, or a vector's. It
/// `Spreads` its prefetches if the core has room for one at every step.
template <class Kind, int Width, int Rows, bool Spreads, class Tile>
[[gnu::always_inline]] inline void add_depth(Tile& tile, Strip strip, std::int64_t column,
                                             std::int64_t words, Prefetcher& prefetcher) {
  using Element = typename Kind::Element;
  constexpr int stride = Kind::words_per_step;
  // A tile finds the second word of a step a whole tile's width on.
  static_assert(Width == panel_width || (Width == lanes && stride == 1));
  const Element* left[Rows];
  for (int row = 0; row < Rows; ++row) {
    left[row] = opaque(strip.product.left.line<Element>(strip.first_row + row));
  }
  const Element* right = strip.product.right.line<Element>(column);
  const std::int64_t spacing =
      Width == panel_width ? lanes : strip.product.right.line<Element>(column + lanes) - right;
  std::int64_t word = 0;
  const auto add_step = [&](std::int64_t step) __attribute__((always_inline)) {
    tile.add(left, step, right, spacing);
    right += stride * Width;
  };
  while (word + words_per_round <= words) {
    if constexpr (Spreads) {
      SpreadPrefetch spread = prefetcher.spread_round(words_per_round / stride);
      // Unrolled, it would run out of registers for its addresses.
#pragma GCC unroll 1
      for (const std::int64_t end = word + words_per_round; word < end; word += stride) {
        spread.run_step();
        add_step(word);
      }
    } else {
      prefetcher.run_round();
#pragma GCC unroll 4
      for (int done = 0; done < words_per_round; done += stride, word += stride) add_step(word);
    }
  }
  if (word < words) prefetcher.run_round();
#pragma GCC unroll 1
  for (; word < words; word += stride) add_step(word);
}

/// Runs along a strip of `Rows` rows, which stay in the L1 cache while the panels stream
/// past. Each width of tile takes the columns that it can, and leaves the rest to a narrower one.
template <class Loop, int Rows, int Vectors = tile_vectors>
[[gnu::noinline]] void multiply_strip(Strip strip, std::int64_t column, Prefetcher& prefetcher) {
  const BlockProduct& product = strip.product;
  for (; product.columns - column > (Vectors - 1) * lanes; column += panel_width) {
    Loop::template multiply<Rows, Vectors>(strip, column, prefetcher);
  }
  if constexpr (Vectors > 1) {
    if (column < product.columns)
      multiply_strip<Loop, Rows, Vectors - 1>(strip, column, prefetcher);
  }
}

template <class Loop, int Rows = Loop::most_rows>
void multiply_rows(Strip strip, std::int64_t rows, Prefetcher& prefetcher) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_rows<Loop, Rows - 1>(strip, rows, prefetcher);
  }
  multiply_strip<Loop, Rows>(strip, 0, prefetcher);
}

template <class Loop>
void multiply_block(const BlockProduct& product) {
  std::int64_t strips = (product.rows + Loop::most_rows - 1) / Loop::most_rows;
  const std::int64_t panels = (product.columns + panel_width - 1) / panel_width;
  const std::int64_t rounds =
      (Loop::words_in(product.depth) + words_per_round - 1) / words_per_round;
  Prefetcher prefetcher(product.prefetch, strips * panels * rounds);
  for (std::int64_t row = 0; strips > 0; --strips) {
    // A tile of under four lines waits on its own sums, so the last strips share their rows evenly.
    const std::int64_t rows =
        strips > 3 ? Loop::most_rows : (product.rows - row + strips - 1) / strips;
    multiply_rows<Loop>({product, row}, rows, prefetcher);
    row += rows;
  }
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
