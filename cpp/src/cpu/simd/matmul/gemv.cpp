// GEMV: products of a few rows, which read the right operand once, at the speed of memory.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/vectors.h"
#include "cpu/sizes.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Keeps the rarely used edge of a matrix out of the unrolled loops.
template <class Element>
[[gnu::noinline]] Floats load_edge(const Element* source, std::int64_t count) {
  return load_first(source, count);
}

/// The dot products of `Rows` rows with the contiguous columns that are taken together. The
/// first pass brings those from memory, and later ones find them in the cache.
template <int Rows, bool IsFirstPass, class Element>
[[gnu::always_inline]] inline void dot_columns(const GemvProduct& product, std::int64_t first_row,
                                               const Element* const (&columns)[columns_together],
                                               std::int64_t first_column,
                                               ColumnPrefetcher prefetcher) {
  constexpr int cache_line_elements = cache_line / sizeof(Element);
  const float* const left = product.left.data + first_row * product.left.stride;
  Floats sums[Rows][columns_together] = {};
  const auto add = [&](std::int64_t step, const auto& read) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column) {
      Floats weights = read(columns[column] + step);
      // Two fused loads are fewer instructions, so more cache misses are under way at once.
      if constexpr (!IsFirstPass || Rows > 2) weights = in_register<Rows>(weights);
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        const Floats values = read(left + row * product.left.stride + step);
        sums[row][column] = fma(values, weights, sums[row][column]);
      }
    }
  };
  const auto read_whole = [](const auto* source) { return load(source); };
  const std::int64_t depth = product.depth;
  std::int64_t step = 0;
  for (; step + cache_line_elements <= depth; step += cache_line_elements) {
    if constexpr (IsFirstPass) prefetcher.run(columns[0], step * std::int64_t{sizeof(Element)});
#pragma GCC unroll 4
    for (int part = 0; part < cache_line_elements; part += lanes) add(step + part, read_whole);
  }
  for (; step + lanes <= depth; step += lanes) add(step, read_whole);
  if (step < depth && step > 0 && !has_partial_loads<Element>) {
    // The last vector overlaps the one before it.
    const Ints is_new = lane_indices() >= static_cast<int>(step + lanes - depth);
    add(depth - lanes, [&](const auto* source) { return is_new ? load(source) : Floats{}; });
  } else if (step < depth) {
    add(step, [&](const auto* source) { return load_edge(source, depth - step); });
  }
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    write_lane_sums(sums[row], product.columns - first_column, product.accumulates,
                    product.sums.data + (first_row + row) * product.sums.stride + first_column);
  }
}

/// Each width of pass takes the rows that it can, and leaves the rest to a narrower one.
template <int Rows, class Element>
[[gnu::always_inline]] inline void dot_in_passes(const GemvProduct& product, std::int64_t row,
                                                 const Element* const (&columns)[columns_together],
                                                 std::int64_t first_column,
                                                 ColumnPrefetcher prefetcher) {
  for (; row + Rows <= product.rows; row += Rows) {
    if (row == 0) {
      dot_columns<Rows, true>(product, row, columns, first_column, prefetcher);
    } else {
      dot_columns<Rows, false>(product, row, columns, first_column, prefetcher);
    }
  }
  if constexpr (Rows > 1) dot_in_passes<Rows - 1>(product, row, columns, first_column, prefetcher);
}

template <class Element>
void multiply_by_columns(const GemvProduct& product, const Matrix& right) {
  // The sums of a pass take half of the registers.
  constexpr int pass_rows = register_count / 2 / columns_together;
  constexpr auto size = static_cast<std::int64_t>(sizeof(Element));
  ColumnPrefetcher prefetcher(right.columns.stride * size, product.depth * size, cache_line);
  PagePrefetcher pages(right.origin, product.columns, right.columns.stride * size,
                       product.depth * size);
  for (std::int64_t first = 0; first < product.columns; first += columns_together) {
    pages.run(first);
    prefetcher.stop_near_end(product.columns - first);
    const Element* columns[columns_together];
    for (int column = 0; column < columns_together; ++column) {
      columns[column] = reinterpret_cast<const Element*>(right.origin) +
                        right.columns.offset(smaller(first + column, product.columns - 1));
    }
    dot_in_passes<pass_rows>(product, 0, columns, first, prefetcher);
  }
}

/// Adds multiples of `Steps` contiguous rows of the right operand, `spacing` rows apart, to the
/// sums.
template <int Rows, int Steps, class Element>
void add_rows(const GemvProduct& product, const Matrix& right, std::int64_t first_step,
              std::int64_t spacing) {
  constexpr int cache_line_elements = cache_line / sizeof(Element);
  const Element* sources[Steps];
  Floats scales[Rows][Steps];
  for (int index = 0; index < Steps; ++index) {
    const std::int64_t step = first_step + index * spacing;
    sources[index] = reinterpret_cast<const Element*>(right.origin) + right.rows.offset(step);
    for (int row = 0; row < Rows; ++row) {
      scales[row][index] = broadcast(product.left.data[row * product.left.stride + step]);
    }
  }
  const SumRows sums = product.sums;
  const std::int64_t columns = product.columns;
  // The hardware prefetches an unbroken stream best by itself, but cannot follow one across gaps.
  const bool prefetches =
      right.rows.stride != columns && first_step + (Steps - 1) * spacing + 2 < product.depth;
  const auto add = [&](std::int64_t column, const auto& read) __attribute__((always_inline)) {
    Floats weights[Steps];
    for (int index = 0; index < Steps; ++index) weights[index] = read(sources[index] + column);
    for (int row = 0; row < Rows; ++row) {
      float* destination = sums.data + row * sums.stride + column;
      Floats sum = load(destination);
      for (int index = 0; index < Steps; ++index)
        sum = fma(scales[row][index], weights[index], sum);
      store(destination, sum);
    }
  };
  const auto read_whole = [](const Element* source) { return load(source); };
  std::int64_t column = 0;
  for (; column + cache_line_elements <= columns; column += cache_line_elements) {
    if (prefetches) {
      for (const Element* source : sources) {
        prefetch_ahead(source + column, 2 * right.rows.stride * right.element_bytes);
      }
    }
    for (int part = 0; part < cache_line_elements; part += lanes) add(column + part, read_whole);
  }
  for (; column + lanes <= columns; column += lanes) add(column, read_whole);
  if (column < columns) {
    add(column, [&](const Element* source) { return load_edge(source, columns - column); });
  }
}

/// The rows of the right operand are taken from this many equal parts of it in turn.
constexpr int row_streams = 4;

/// For one vector of columns, whose sums stay in registers: through memory, each step would wait
/// for the last. It adds in the same order as wider products do, so the bits do not depend on the
/// cuts.
template <int Rows, class Element>
void multiply_narrow(const GemvProduct& product, const Matrix& right) {
  const auto* const first = reinterpret_cast<const Element*>(right.origin);
  const SumRows totals = product.sums;
  Floats sums[Rows] = {};
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    if (product.accumulates) sums[row] = load(totals.data + row * totals.stride);
  }
  const auto add = [&](std::int64_t step) __attribute__((always_inline)) {
    const Floats weights = load_first(first + right.rows.offset(step), product.columns);
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const float x = product.left.data[row * product.left.stride + step];
      sums[row] = fma(broadcast(x), weights, sums[row]);
    }
  };
  const std::int64_t spacing = product.depth / row_streams;
  for (std::int64_t step = 0; step < spacing; ++step) {
#pragma GCC unroll 4
    for (int stream = 0; stream < row_streams; ++stream) add(step + stream * spacing);
  }
  for (std::int64_t step = spacing * row_streams; step < product.depth; ++step) add(step);
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) store(totals.data + row * totals.stride, sums[row]);
}

template <int Rows, class Element>
void multiply_by_rows(const GemvProduct& product, const Matrix& right) {
  if (product.columns <= lanes) return multiply_narrow<Rows, Element>(product, right);
  // A store may alias the product, whose members would then be loaded again after each one.
  const SumRows sums = product.sums;
  const std::int64_t columns = product.columns;
  for (int row = 0; row < Rows && !product.accumulates; ++row) {
    for (std::int64_t column = 0; column < columns; column += lanes) {
      store(sums.data + row * sums.stride + column, Floats{});
    }
  }
  const std::int64_t spacing = product.depth / row_streams;
  for (std::int64_t step = 0; step < spacing; ++step) {
    add_rows<Rows, row_streams, Element>(product, right, step, spacing);
  }
  for (std::int64_t step = spacing * row_streams; step < product.depth; ++step) {
    add_rows<Rows, 1, Element>(product, right, step, 0);
  }
}

template <class Element, int Rows = rows_per_pass>
void multiply_as(const GemvProduct& product, const Matrix& right) {
  if (right.rows.is_contiguous()) return multiply_by_columns<Element>(product, right);
  if constexpr (Rows > 1) {
    if (product.rows < Rows) return multiply_as<Element, Rows - 1>(product, right);
  }
  multiply_by_rows<Rows, Element>(product, right);
}

void multiply(const GemvProduct& product, const Matrix& right) {
  switch (right.dtype) {
    case Dtype::BFloat16: return multiply_as<BFloat16>(product, right);
    case Dtype::Float16: return multiply_as<Float16>(product, right);
    default: return multiply_as<float>(product, right);
  }
}

float dot(const float* left, const float* right, std::int64_t depth) {
  Floats even = {};
  Floats odd = {};
  std::int64_t step = 0;
  for (; step + 2 * lanes <= depth; step += 2 * lanes) {
    even = fma(load(left + step), load(right + step), even);
    odd = fma(load(left + step + lanes), load(right + step + lanes), odd);
  }
  float sum = sum_lanes(even + odd);
  for (; step < depth; ++step) sum += left[step] * right[step];
  return sum;
}

void add_row_dots(FloatRows left, FloatRows right, std::int64_t rows, std::int64_t depth,
                  float* sums) {
  for (std::int64_t row = 0; row < rows; ++row) {
    sums[row] += dot(left.data + row * left.stride, right.data + row * right.stride, depth);
  }
}

void add(const float* terms, std::int64_t count, float* sums) {
  for (std::int64_t index = 0; index < count; ++index) sums[index] += terms[index];
}

constexpr GemvRoutines table = {multiply, add_row_dots, add};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const GemvRoutines& routines_for<GemvRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
