// The microkernel for float32, which every instruction set has.
#include "cpu/simd/microkernels/register_tiles.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

struct FloatLoop {
  using Kind = ByLanes<float, Floats, fma>;
  static constexpr int most_rows = tile_lines;

  static std::int64_t words_in(std::int64_t depth) { return depth; }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void multiply(Strip strip, std::int64_t column,
                                              Prefetcher& prefetcher) {
    const SumRows sums = strip.sums_at(column);
    prefetch_sums<Rows, Vectors>(sums);
    Kind::Tile<Rows, Vectors> tile;
    add_depth<Kind, panel_width, Rows, /*Spreads=*/false>(tile, strip, column, strip.product.depth,
                                                          prefetcher);
    write_sums<Rows, Vectors>(tile, sums, strip.product.accumulates);
  }
};

constexpr FloatMicrokernel table = {lanes, panel_width, multiply_block<FloatLoop>};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const FloatMicrokernel& routines_for<FloatMicrokernel, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
