// Weighted least-squares fits of affine groups.
//
// Each lane holds the group of another row, so no sum crosses lanes. With that, and no fused
// multiply-add, every instruction set gives the same bytes. Stopped runs and adapters rely on those
// bytes: a change to the search needs a new version of the recipe in lm/files/quantization.py.
#include "cpu/fitting/fit_routines.h"

#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

constexpr int largest_group = 64;

/// How far inside the group's least and greatest weight the grid's ends are first put, in steps.
/// All pairs are tried. On Granite's experts, 144 pairs lower the squared error by only 1% more.
constexpr float insets[] = {-0.1F, 0.3F, 0.7F};
constexpr int refinements = 2;

/// A code stands for `code * scale + bias`.
struct Grid {
  Floats scale;
  Floats bias;
};

Floats reciprocal_or_zero(Floats x) { return x > 1e-36F ? 1.0F / x : Floats{}; }

/// The nearest whole number from 0 to `top`. Adding 1.5 * 2^23 leaves no bits for a fraction.
Floats nearest_code(Floats x, float top) {
  constexpr float shift = 0x1.8p23F;
  return (min(max(x, Floats{}), broadcast(top)) + shift) - shift;
}

struct Group {
  Floats weights[largest_group];
  const float* importance;
  int size;
  float top;  ///< The greatest code.
};

struct Fit {
  Grid grid;
  Floats error;  ///< In squares of `unit`, which keeps it in range however small the weights are.
};

/// Rounds the weights to `grid`, and gives the best grid for the codes that they get. It regresses
/// the residuals on the codes, since the weights' own sums would cancel to noise.
Fit regress(const Group& group, Grid grid, Floats unit) {
  const Floats inverse_scale = reciprocal_or_zero(grid.scale);
  float total = 0;
  Floats codes = {};
  Floats squared_codes = {};
  Floats residuals = {};
  Floats squared_residuals = {};
  Floats products = {};
  for (int i = 0; i < group.size; ++i) {
    const Floats position = (group.weights[i] - grid.bias) * inverse_scale;
    const Floats code = nearest_code(position, group.top);
    const Floats residual = position - code;
    const Floats weighted_code = group.importance[i] * code;
    const Floats weighted_residual = group.importance[i] * residual;
    total += group.importance[i];
    codes += weighted_code;
    squared_codes += weighted_code * code;
    residuals += weighted_residual;
    squared_residuals += weighted_residual * residual;
    products += weighted_residual * code;
  }
  const Floats mean_code = codes / total;
  const Floats mean_residual = residuals / total;
  const Floats covariance = products - residuals * mean_code;
  const Floats scale_change = covariance / (squared_codes - codes * mean_code);
  const Floats error = squared_residuals - residuals * mean_residual - scale_change * covariance;
  const Floats step = grid.scale / unit;
  const Floats shift = mean_residual - scale_change * mean_code;
  // With hardly any spread of codes to regress on, the change of scale is noise.
  return {{grid.scale + grid.scale * scale_change, grid.bias + grid.scale * shift},
          abs(scale_change) < 0.5F ? error * step * step : broadcast(__builtin_inff())};
}

Grid fit_grid(const Group& group) {
  Floats least = group.weights[0];
  Floats greatest = group.weights[0];
  Floats zero_if_finite = {};
  for (int i = 0; i < group.size; ++i) {
    least = min(least, group.weights[i]);
    greatest = max(greatest, group.weights[i]);
    zero_if_finite += 0.0F * group.weights[i];
  }
  const Floats step = (greatest - least) / group.top;
  Fit best = {{step, least}, broadcast(__builtin_inff())};
  const auto consider = [&](Grid grid) {
    const Fit fit = regress(group, grid, step);
    const Ints is_better = fit.error < best.error;
    best.grid.scale = is_better ? fit.grid.scale : best.grid.scale;
    best.grid.bias = is_better ? fit.grid.bias : best.grid.bias;
    best.error = is_better ? fit.error : best.error;
  };
  for (const float low : insets) {
    for (const float high : insets) {
      consider({step * (1 - (low + high) / group.top), least + low * step});
    }
  }
  for (int round = 0; round < refinements; ++round) consider(best.grid);
  // A NaN must not be rounded away.
  return {best.grid.scale, best.grid.bias + zero_if_finite};
}

/// Stores lane i, for the first `count` lanes, `i * stride` elements on. Gives what was stored.
template <class Element>
Floats store_lanes(Element* destination, Floats x, std::int64_t count, std::int64_t stride) {
  alignas(Floats) unsigned char staged[sizeof(Floats)];
  auto* elements = reinterpret_cast<Element*>(staged);
  store(elements, x);
  for (int lane = 0; lane < lanes && lane < count; ++lane) {
    __builtin_memcpy(static_cast<void*>(destination + lane * stride), elements + lane,
                     sizeof(Element));
  }
  return load(elements);
}

/// Packs the group at `column` of `count` rows, at most one for each lane.
template <class Element>
void fit_groups(const detail::AffineFit& fit, std::int64_t matrix, std::int64_t row,
                std::int64_t count, std::int64_t column) {
  const Element* first = static_cast<const Element*>(fit.weights) + matrix * fit.matrix_stride +
                         row * fit.row_stride + column;
  const auto top = static_cast<float>((1 << fit.bits) - 1);
  Group group = {{}, fit.importance + matrix * fit.columns + column, fit.group_size, top};
  for (int start = 0; start < fit.group_size; start += lanes) {
    Floats square[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      square[lane] = load(first + (lane < count ? lane : 0) * fit.row_stride + start);
    }
    transpose(square);
    for (int i = 0; i < lanes; ++i) group.weights[start + i] = square[i];
  }

  const Grid exact = fit_grid(group);
  const std::int64_t stride = fit.columns / fit.group_size;
  const std::int64_t place = (matrix * fit.rows + row) * stride + column / fit.group_size;
  // The grid's middle stays put as its scale is rounded, and codes are chosen for the stored grid.
  const Floats scale =
      store_lanes(static_cast<Element*>(fit.scales) + place, exact.scale, count, stride);
  const Floats bias = store_lanes(static_cast<Element*>(fit.biases) + place,
                                  exact.bias + (exact.scale - scale) * (top / 2), count, stride);

  const int codes_per_word = 32 / fit.bits;
  const int words_per_group = fit.group_size / codes_per_word;
  const Floats inverse_scale = reciprocal_or_zero(scale);
  for (int index = 0; index < words_per_group; ++index) {
    Words word = {};
    for (int i = 0; i < codes_per_word; ++i) {
      const Floats weight = group.weights[index * codes_per_word + i];
      const Floats code = nearest_code((weight - bias) * inverse_scale, top);
      word |= bit_cast<Words>(__builtin_convertvector(code, Ints)) << (i * fit.bits);
    }
    for (int lane = 0; lane < lanes && lane < count; ++lane) {
      fit.words[(place + lane * stride) * words_per_group + index] = word[lane];
    }
  }
}

void fit_rows(const detail::AffineFit& fit, std::int64_t matrix, std::int64_t begin,
              std::int64_t end) {
  const auto fit_typed = fit.dtype == Dtype::BFloat16  ? fit_groups<BFloat16>
                         : fit.dtype == Dtype::Float16 ? fit_groups<Float16>
                                                       : fit_groups<float>;
  for (std::int64_t row = begin; row < end; row += lanes) {
    for (std::int64_t column = 0; column < fit.columns; column += fit.group_size) {
      fit_typed(fit, matrix, row, end - row < lanes ? end - row : lanes, column);
    }
  }
}

constexpr FitRoutines table = {fit_rows};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const FitRoutines& routines_for<FitRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
