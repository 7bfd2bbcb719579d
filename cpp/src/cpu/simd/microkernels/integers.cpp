// The microkernels for affine weights in integers: vpdpwssd, or Arm's sdot and smmla.
#include "cpu/simd/dot_instructions.h"
#include "cpu/simd/microkernels/register_tiles.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// The registers hold one group's integer sums, and the L1 cache holds the totals. With
/// two `Digits`, a row's high bytes and its low bytes are each a line of the tile.
template <class Kind, int Digits>
struct GroupLoop {
  using Element = Word;
  static constexpr int most_rows = tile_lines / Digits;

  static std::int64_t words_in(std::int64_t depth) { return depth / 2 / Digits; }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void multiply(Strip strip, std::int64_t column,
                                              Prefetcher& prefetcher) {
    const BlockProduct& product = strip.product;
    const SumRows sums = strip.sums_at(column);
    prefetch_sums<Rows, Vectors>(sums);
    const Word* right = product.right.line<Word>(column);
    const std::int64_t words = words_in(product.group_size);
    const Word* left[Rows * Digits];
    for (int line = 0; line < Rows * Digits; ++line) {
      left[line] =
          opaque(product.left.line<Word>(strip.first_row + line / Digits) + line % Digits * words);
    }
    std::int64_t start = 0;  // Of the group, in the left operand.
    for (std::int64_t done = 0; done < product.depth; done += product.group_size) {
      typename Kind::template Tile<Rows * Digits, Vectors> tile;
      for (int round = 0; round < words; round += words_per_round) prefetcher.run_round();
#pragma GCC unroll 2
      for (std::int64_t word = start; word < start + words; word += Kind::words_per_step) {
        tile.add(left, word, right);
        right += Kind::words_per_step * panel_width;
      }
      start += Digits * words;
      const bool accumulates = product.accumulates || done > 0;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const auto step = bit_cast<Floats>(splat(left[row * Digits] + start));
        const auto sum = bit_cast<Floats>(splat(left[row * Digits] + start + 1));
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          Ints dots = tile.at(row * Digits, vector);
          if constexpr (Digits == 2) dots = (dots << 8) + tile.at(row * Digits + 1, vector);
          const auto scales = load_bits<Floats>(right + vector * lanes);
          const auto biases = load_bits<Floats>(right + vector * lanes + panel_width);
          float* total = sums.data + row * sums.stride + vector * lanes;
          const Floats before = accumulates ? load(total) : Floats{};
          store(total, fma(__builtin_convertvector(dots, Floats) * scales, step,
                           fma(biases, sum, before)));
        }
      }
      start += 2;
      right += 2 * panel_width;
    }
  }
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
using Loop = GroupLoop<ByMmla<Ints, mmla_int8>, 2>;
#elif defined(__aarch64__)
using Loop = GroupLoop<ByLanes<Word, Ints, dot_signed_int8>, 2>;
#else
using Loop = GroupLoop<ByLanes<Word, Ints, dot_int16>, 1>;
#endif

constexpr IntegerMicrokernel table = {multiply_block<Loop>};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const IntegerMicrokernel& routines_for<IntegerMicrokernel, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
