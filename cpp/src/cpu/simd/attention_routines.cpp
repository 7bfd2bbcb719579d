// The arithmetic of attention, written with vectors.
#include "cpu/attention/routines.h"
#include "cpu/simd/vector_math.h"
#include "cpu/simd/vectors.h"
#include "cpu/sizes.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

template <class Element>
Floats load_some(const Element* source, std::int64_t count, std::int64_t stride) {
  return count >= lanes && stride == 1 ? load(source) : load_first(source, count, stride);
}

Floats load_some(const bool* source, std::int64_t count, std::int64_t stride) {
  Ints is_seen = {};
  if (count >= lanes && stride == 1) {
    is_seen = load_flags(source);
  } else {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(source);
    for (int lane = 0; lane < lanes && lane < count; ++lane) is_seen[lane] = bytes[lane * stride];
  }
  return is_seen != 0 ? Floats{} : broadcast(-infinity);
}

template <class Element>
void read(PaddedRows rows, const std::byte* source, Pitch pitch, Tile tile, float factor) {
  const std::int64_t stride = pitch.column / std::int64_t{sizeof(Element)};
  const std::int64_t adjacent = stride == 1 ? tile.columns & -std::int64_t{lanes} : 0;
  // Rows with no gaps on either side are one long row.
  if (adjacent == rows.stride && pitch.row == adjacent * pitch.column && tile.rows > 1) {
    return read<Element>({rows.data, 0}, source, pitch, {1, tile.rows * tile.columns}, factor);
  }
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const auto* elements = reinterpret_cast<const Element*>(source + row * pitch.row);
    float* floats = rows.data + row * rows.stride;
    std::int64_t column = 0;
    for (; column < adjacent; column += lanes) {
      store(floats + column, load_some(elements + column, lanes, 1) * factor);
    }
    for (; column < tile.columns; column += lanes) {
      store(floats + column,
            load_some(elements + column * stride, tile.columns - column, stride) * factor);
    }
  }
}

template <class Element>
void write(std::byte* destination, Pitch pitch, PaddedRows rows, Tile tile, const float* factors) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const float factor = factors != nullptr ? factors[row] : 1;
    auto* elements = reinterpret_cast<Element*>(destination + row * pitch.row);
    const float* floats = rows.data + row * rows.stride;
    std::int64_t column = 0;
    for (; column + lanes <= tile.columns; column += lanes) {
      store(elements + column, load(floats + column) * factor);
    }
    if (const std::int64_t rest = tile.columns - column; rest > 0) {
      store_first(elements + column, load_first(floats + column, rest) * factor, rest);
    }
  }
}

AttentionRoutines::Read reader(Dtype dtype) {
  if (dtype == Dtype::Bool) return read<bool>;
  if (dtype == Dtype::Float16) return read<Float16>;
  return dtype == Dtype::BFloat16 ? read<BFloat16> : read<float>;
}

AttentionRoutines::Write writer(Dtype dtype) {
  if (dtype == Dtype::Float16) return write<Float16>;
  return dtype == Dtype::BFloat16 ? write<BFloat16> : write<float>;
}

void scale(float* floats, std::int64_t count, float factor) {
  for (std::int64_t index = 0; index < count; ++index) floats[index] *= factor;
}

// The sums of a product take three quarters of the registers, and leave the rest for the operands.
constexpr int most_rows = 6;
constexpr int most_vectors = register_count / 8;

template <int Rows, int Vectors>
void multiply_part(const TileProduct& product, std::int64_t first_row, std::int64_t first_column) {
  const std::int64_t row_stride = product.left_row_stride;
  const float* left = product.left + first_row * row_stride;
  const float* right = product.right.data + first_column;
  Floats sums[Rows][Vectors] = {};
  for (std::int64_t step = product.depth; step > 0; --step) {
    Floats right_vectors[Vectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector)
      right_vectors[vector] = load(right + vector * lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Floats element = broadcast(left[row * row_stride]);
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = fma(element, right_vectors[vector], sums[row][vector]);
      }
    }
    left += product.left_depth_stride;
    right += product.right.stride;
  }
  const auto [data, stride] = product.result;
  const bool accumulates = product.accumulates;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      float* result = data + (first_row + row) * stride + first_column + vector * lanes;
      store(result, accumulates ? load(result) + sums[row][vector] : sums[row][vector]);
    }
  }
}

/// Takes as many rows at a time as it can, and hands those left over to a smaller size.
template <int Rows, int Vectors>
void multiply_rows(const TileProduct& product, std::int64_t row, std::int64_t column) {
  for (; row + Rows <= product.rows; row += Rows) {
    multiply_part<Rows, Vectors>(product, row, column);
  }
  if constexpr (Rows > 1) {
    multiply_rows<(Rows > 2 ? Rows - 2 : 1), Vectors>(product, row, column);
  }
}

/// The same, for columns.
template <int Rows, int Vectors>
void multiply_columns(const TileProduct& product, std::int64_t column) {
  for (; column + Vectors * lanes <= product.columns; column += Vectors * lanes) {
    multiply_rows<Rows, Vectors>(product, 0, column);
  }
  if constexpr (Vectors > 1) multiply_columns<Rows, Vectors - 1>(product, column);
}

void multiply(const TileProduct& product) { multiply_columns<most_rows, most_vectors>(product, 0); }

/// Calls `visit(offset, column)` for each vector of a tile.
template <class Visitor>
[[gnu::always_inline]] inline void for_each_vector(Tile tile, const Visitor& visit) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    for (std::int64_t column = 0; column < tile.columns; column += lanes) {
      visit(row * tile_side + column, column);
    }
  }
}

TileMask classify_mask(const float* biases, Tile tile) {
  Ints shows = {};
  Ints changes = {};
  for_each_vector(tile, [&](std::int64_t offset, std::int64_t /*column*/) {
    shows |= load(biases + offset) != -infinity;
    changes |= load(biases + offset) != 0.0F;
  });
  if (!any_lane(shows)) return TileMask::Masked;
  return any_lane(changes) ? TileMask::Partial : TileMask::Unmasked;
}

void add_biases(float* scores, const float* biases, Tile tile) {
  for_each_vector(tile, [&](std::int64_t offset, std::int64_t /*column*/) {
    const Floats bias = load(biases + offset);
    store(scores + offset, bias == -infinity ? bias : load(scores + offset) + bias);
  });
}

/// What to subtract from scores: nothing while all are masked, or they would become NaN.
Floats as_shift(Floats largest) { return largest == -infinity ? Floats{} : largest; }

// The two softmaxes below find the largest score with no regard to NaN, which then spoils the
// total.

void softmax_columns(float* scores, Tile tile, const OnlineSoftmax& softmax) {
  for (std::int64_t query = 0; query < tile.columns; query += lanes) {
    float* const column = scores + query;
    const Floats before = load(softmax.shifts + query);
    // Two running maxima hide the latency of one.
    Floats upper = before;
    Floats lower = before;
    for (std::int64_t key = 0; 2 * key < tile.rows; ++key) {
      upper = max(load(column + key * tile_side), upper);
      lower = max(load(column + (tile.rows - 1 - key) * tile_side), lower);
    }
    store(softmax.shifts + query, max(upper, lower));
    const Floats shift = as_shift(max(upper, lower));
    Floats total = {};
    for (std::int64_t key = 0; key < tile.rows; ++key) {
      const Floats weight = flushed_exp(load(column + key * tile_side) - shift);
      store(column + key * tile_side, weight);
      total += weight;
    }
    const Floats rescale = flushed_exp(before - shift);
    store(softmax.totals + query, fma(load(softmax.totals + query), rescale, total));
    // Sums that have no key yet are zero, and later tiles seldom have a new largest score.
    if (!any_lane((before != -infinity) & (rescale != 1.0F))) continue;
    float* sums = softmax.sums.data + query;
    for (std::int64_t left = softmax.features; left > 0; --left, sums += tile_side) {
      store(sums, load(sums) * rescale);
    }
  }
}

/// A shift that has to rise goes this far past the largest score. Later tiles then seldom raise it
/// again, so the branch that does is well predicted.
constexpr float shift_slack = 1;

/// Makes `shift` the query's shift, and scales what it has summed so far to match.
void raise_shift(const OnlineSoftmax& softmax, std::int64_t query, float shift) {
  const float before = softmax.shifts[query];
  softmax.shifts[query] = shift;
  if (before == -infinity) return;
  const Floats rescale = flushed_exp(broadcast(before - shift));
  softmax.totals[query] *= rescale[0];
  float* const sums = softmax.sums.data + query * softmax.sums.stride;
  for (std::int64_t feature = 0; feature < softmax.features; feature += lanes) {
    store(sums + feature, load(sums + feature) * rescale);
  }
}

void softmax_rows(float* scores, Tile tile, const OnlineSoftmax& softmax) {
  // A short tile is likely the last. With no slack, a single key has a weight of exactly one.
  const float slack = tile.columns == tile_side ? shift_slack : 0;
  for (std::int64_t query = 0; query < tile.rows; ++query) {
    const float* const row = scores + query * tile_side;
    Floats largest = broadcast(-infinity);
#pragma GCC unroll 8
    for (std::int64_t key = 0; key < tile.columns; key += lanes) {
      largest = max(load(row + key), largest);
    }
    if (!any_lane(largest > softmax.shifts[query])) continue;
    raise_shift(softmax, query,
                slack + reduce_lanes(largest, [](Floats a, Floats b) { return max(a, b); }));
  }
  // Summing lanes is slow to finish, so it waits until the rows can overlap.
  Floats totals[tile_side];
  for (std::int64_t query = 0; query < tile.rows; ++query) {
    float* const row = scores + query * tile_side;
    const Floats shift = as_shift(broadcast(softmax.shifts[query]));
    Floats total = {};
#pragma GCC unroll 8
    for (std::int64_t key = 0; key < tile.columns; key += lanes) {
      const Floats weight = flushed_exp(load(row + key) - shift);
      store(row + key, weight);
      total += weight;
    }
    totals[query] = total;
  }
  for (std::int64_t query = 0; query < tile.rows; ++query) {
    softmax.totals[query] += sum_lanes(totals[query]);
  }
}

void merge(const OnlineSoftmax& whole, const OnlineSoftmax& other, std::int64_t queries) {
  const std::int64_t features = whole.features;
  for (std::int64_t first = 0; first < queries; first += lanes) {
    const Floats own = load(whole.shifts + first);
    const Floats others = load(other.shifts + first);
    const Floats largest = max(own, others);
    const Floats own_rescale = flushed_exp(own - as_shift(largest));
    const Floats other_rescale = flushed_exp(others - as_shift(largest));
    store(whole.shifts + first, largest);
    store(whole.totals + first,
          fma(load(whole.totals + first), own_rescale, load(other.totals + first) * other_rescale));
    for (int lane = 0; lane < lanes && first + lane < queries; ++lane) {
      float* const sums = whole.sums.data + (first + lane) * whole.sums.stride;
      const float* const more = other.sums.data + (first + lane) * other.sums.stride;
      for (std::int64_t feature = 0; feature < features; feature += lanes) {
        store(sums + feature, fma(load(sums + feature), broadcast(own_rescale[lane]),
                                  load(more + feature) * other_rescale[lane]));
      }
    }
  }
}

void softmax_backward(float* scores, float* cotangents, Tile tile, const float* shifts,
                      const float* remainders, const float* deltas) {
  for (std::int64_t query = 0; query < tile.columns; query += lanes) {
    const Floats shift = as_shift(load(shifts + query));
    const Floats remainder = load(remainders + query);
    const Floats delta = load(deltas + query);
    for (std::int64_t offset = query; offset < tile.rows * tile_side; offset += tile_side) {
      const Floats probability =
          flushed_exp(min(broadcast(88), load(scores + offset) - shift - remainder));
      store(scores + offset, probability);
      store(cotangents + offset, probability * (load(cotangents + offset) - delta));
    }
  }
}

constexpr AttentionRoutines table = {
    .lanes = lanes,
    .reader = reader,
    .writer = writer,
    .scale = scale,
    .multiply = multiply,
    .classify_mask = classify_mask,
    .add_biases = add_biases,
    .softmax_columns = softmax_columns,
    .softmax_rows = softmax_rows,
    .merge = merge,
    .softmax_backward = softmax_backward,
};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const AttentionRoutines& routines_for<AttentionRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
