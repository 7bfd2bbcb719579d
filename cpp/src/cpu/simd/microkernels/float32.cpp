// The microkernel for float32, which every instruction set has.
#include "cpu/simd/microkernels/register_tiles.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Writes the first `count` lanes of a vector for each row.
[[gnu::noinline]] void write_edge(const Floats* vectors, int rows, SumRows sums, std::int64_t count,
                                  bool accumulates) {
  for (int row = 0; row < rows; ++row, sums.data += sums.stride) {
    store_first(sums.data, accumulates ? load_first(sums.data, count) + vectors[row] : vectors[row],
                count);
  }
}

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
    const std::int64_t columns = strip.product.columns - column;
    if (columns >= Vectors * lanes) [[likely]] {
      return write_sums<Rows, Vectors>(tile, sums, strip.product.accumulates);
    }
    write_sums<Rows, Vectors - 1>(tile, sums, strip.product.accumulates);
    Floats last[Rows];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) last[row] = tile.at(row, Vectors - 1);
    write_edge(last, Rows, {sums.data + (Vectors - 1) * lanes, sums.stride}, columns % lanes,
               strip.product.accumulates);
  }
};

template <int Depth = most_outer_products>
void sum_outer_products(const Product& product) {
  if constexpr (Depth > 1) {
    if (product.depth < Depth) return sum_outer_products<Depth - 1>(product);
  }
  const float* left[Depth];
  const float* right[Depth];
  for (int step = 0; step < Depth; ++step) {
    left[step] =
        reinterpret_cast<const float*>(product.left.origin) + product.left.columns.offset(step);
    right[step] =
        reinterpret_cast<const float*>(product.right.origin) + product.right.rows.offset(step);
  }
  // A store may alias the product, whose members would then be loaded again after each one.
  const MatrixAxis left_rows = product.left.rows;
  const ResultMatrix result = product.result;
  const std::int64_t last = product.columns - lanes;
  for (std::int64_t row = 0, rows = product.rows; row < rows; ++row) {
    Floats scales[Depth];
#pragma GCC unroll 4
    for (int step = 0; step < Depth; ++step)
      scales[step] = splat(left[step] + left_rows.offset(row));
    float* const sums = reinterpret_cast<float*>(result.origin) + result.rows.offset(row);
    const auto write = [&](std::int64_t column) __attribute__((always_inline)) {
      Floats sum = {};
#pragma GCC unroll 4
      for (int step = 0; step < Depth; ++step)
        sum = fma(scales[step], load(right[step] + column), sum);
      store(sums + column, sum);
    };
    for (std::int64_t column = 0; column < last; column += lanes) write(column);
    write(last);  // It may overlap the vector before it.
  }
}

constexpr FloatMicrokernel table = {lanes, panel_width, multiply_block<FloatLoop>,
                                    sum_outer_products<>};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const FloatMicrokernel& routines_for<FloatMicrokernel, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
