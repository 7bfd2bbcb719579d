// The microkernels for pairs of bfloat16 values: vdpbf16ps, or Arm's bfdot and bfmmla.
#include "cpu/simd/dot_instructions.h"
#include "cpu/simd/microkernels/register_tiles.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Where a row of the strip goes in the bfloat16 result.
[[gnu::always_inline]] inline BFloat16* rounded_row(Strip strip, int row) {
  const ResultMatrix& result = *strip.product.rounded;
  return reinterpret_cast<BFloat16*>(result.origin) + result.rows.offset(strip.first_row + row);
}

template <int Rows, int Vectors, class Tile>
[[gnu::always_inline]] inline void write_rounded(const Tile& tile, Strip strip,
                                                 std::int64_t column) {
  const SumRows sums = strip.sums_at(column);
  const bool accumulates = strip.product.accumulates;
  const std::int64_t last_lanes = strip.product.columns - column - (Vectors - 1) * lanes;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    BFloat16* const destination = rounded_row(strip, row) + column;
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      Floats sum = tile.at(row, vector);
      if (accumulates) sum += load(sums.data + row * sums.stride + vector * lanes);
      store_sums(destination + vector * lanes, sum, vector + 1 < Vectors ? lanes : last_lanes);
    }
  }
}

template <class Kind, bool Rounds>
struct PairLoop {
  static constexpr int most_rows = tile_lines;

  static std::int64_t words_in(std::int64_t depth) { return (depth + 1) / 2; }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void multiply(Strip strip, std::int64_t column,
                                              Prefetcher& prefetcher) {
    const BlockProduct& product = strip.product;
    if (!Rounds || product.accumulates) prefetch_sums<Rows, Vectors>(strip.sums_at(column));
    // A result is often far out in memory, and has the whole depth to arrive.
    for (int row = 0; Rounds && row < Rows; ++row) {
      for (int offset = 0; offset < Vectors * lanes; offset += cache_line / 2) {
        __builtin_prefetch(rounded_row(strip, row) + column + offset, /*rw=*/1);
      }
    }
    typename Kind::template Tile<Rows, Vectors> tile;
    constexpr bool spreads = lanes == 16;  // Arm's cores have not been timed.
    add_depth<Kind, bfloat16_panel_width, Rows, spreads>(tile, strip, column,
                                                         words_in(product.depth), prefetcher);
    if constexpr (Rounds) {
      write_rounded<Rows, Vectors>(tile, strip, column);
    } else {
      write_sums<Rows, Vectors>(tile, strip.sums_at(column), product.accumulates);
    }
  }
};

template <class Kind>
void multiply_pairs(const BlockProduct& product) {
  if (product.rounded != nullptr) return multiply_block<PairLoop<Kind, true>>(product);
  multiply_block<PairLoop<Kind, false>>(product);
}

constexpr BFloat16Microkernels table = {
    multiply_pairs<ByLanes<Word, Floats, dot_bfloat16>>,
#if defined(__aarch64__)
    multiply_pairs<ByMmla<Floats, mmla_bfloat16>>,
#else
    nullptr,
#endif
};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const BFloat16Microkernels&
routines_for<BFloat16Microkernels, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
