// Keys, and the distributions that are made from their bits.
#include "plait/random.h"

#include <numbers>

#include "graph/node.h"
#include "graph/random_state.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/matrices.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/linalg.h"
#include "plait/ops.h"

namespace plait::random {
namespace {

/// The key that was given, or else a new one off the global key.
Array key_for(std::string_view operation, const OptionalKey& given) {
  if (given) {
    if (given->type() != key_type()) {
      fail(operation, "a key must be ", key_type(), ", but got ", given->type(),
           "; make one with random.key, or take a row of random.split");
    }
    return *given;
  }
  Arrays halves;
  advance_global_key([&](const Array& current) {
    halves = unstack(split(current));
    return halves.front();
  });
  return halves.back();
}

Array words(std::string_view operation, const Shape& shape, const Array& key) {
  require_valid_shape(operation, shape);
  const std::int64_t count = element_count(shape);
  // The generator counts in 32 bits, so one key would repeat itself.
  const std::int64_t keys = count / (std::int64_t{1} << 32) + 1;
  if (keys == 1) return reshape(emit(RandomBits{count}, {key}), shape);
  const Array runs = emit(RandomBits{(count + keys - 1) / keys}, {random::split(key, keys)});
  return reshape(slice_axis(flatten(runs), 0, {0, count}), shape);
}

/// Further words, for where 32 bits are too few. They leave the leading bits as they are, so a
/// key gives the same numbers in every precision.
Array low_words(std::string_view operation, const Shape& shape, const Array& key) {
  return words(operation, shape, bitwise_invert(key));
}

/// The gap between 1 and the float below it.
double gap_below_one(Dtype dtype) {
  switch (dtype) {
    case Dtype::BFloat16: return 0x1p-8;
    case Dtype::Float16: return 0x1p-11;
    case Dtype::Float64: return 0x1p-53;
    default: return 0x1p-24;
  }
}

/// Uniform in [0, 1), in the working dtype of `dtype`.
Array unit_interval(std::string_view operation, const Shape& shape, Dtype dtype,
                    const OptionalKey& given) {
  require_floating(operation, "the dtype", dtype);
  const Dtype wide = working_dtype(dtype);
  const Array key = key_for(operation, given);
  Array unit = astype(words(operation, shape, key), wide) * 0x1p-32;
  if (wide == Dtype::Float64)
    unit = unit + astype(low_words(operation, shape, key), wide) * 0x1p-64;
  return minimum(unit, 1 - gap_below_one(wide));
}

/// Uniform in (-1, 1), in the working dtype of `dtype`.
Array signed_interval(std::string_view operation, const Shape& shape, Dtype dtype,
                      const OptionalKey& key) {
  const Array unit = unit_interval(operation, shape, dtype, key);
  return 2 * unit + (gap_below_one(unit.dtype()) - 1);
}

Array parameter(std::string_view operation, std::string_view name, const Operand& value,
                const Shape& shape, Dtype dtype) {
  require_broadcasts(operation, name, value.shape(), shape);
  return cast_operand(operation, value, dtype);
}

Array standard_normal(const Shape& shape, Dtype dtype, const OptionalKey& key) {
  if (!is_complex(dtype)) {
    return std::numbers::sqrt2 * erfinv(signed_interval("normal", shape, dtype, key));
  }
  // Each part has half of the variance.
  const Array parts = erfinv(signed_interval("normal", joined(shape, {2}), Dtype::Float32, key));
  return squeeze(view(parts, dtype), -1);
}

/// A bound of `randint` in two's complement, in which differences are exact whatever the signs.
Array bound_bits(std::string_view name, const Operand& bound, const Shape& shape) {
  const Dtype dtype = is_unsigned(bound.dtype()) ? Dtype::UInt64 : Dtype::Int64;
  return astype(parameter("randint", name, bound, shape, dtype), Dtype::UInt64);
}

void require_bounds_fit(const Operand& low, const Operand& high, Dtype dtype) {
  // The upper bound is never drawn, so it may lie one past the dtype's largest value.
  const bool high_overflows =
      overflows(high, dtype) && high.scalar()->to_double() > largest_value(dtype).to_double() + 1;
  if (overflows(low, dtype) || high_overflows) {
    fail("randint", "the bounds reach beyond ", dtype, ", which holds ", smallest_value(dtype),
         " to ", largest_value(dtype), "; use a wider dtype");
  }
}

/// floor(span * fraction), for the 64-bit binary fraction whose halves are `high` and `low`.
Array scale_fraction(const Array& span, const Array& high, const Array& low) {
  const auto upper = [](const Array& x) { return right_shift(x, 32); };
  const auto lower = [](const Array& x) { return bitwise_and(x, 0xffffffffU); };
  const Array middle = high * lower(span) + upper(low * lower(span));
  return high * upper(span) + upper(middle) + upper(lower(middle) + low * upper(span));
}

/// Whether float32 arithmetic spreads draws over the bounds evenly, to about 1 part in 64.
Array are_small_bounds(const Operand& low, const Operand& high) {
  constexpr double limit = 0x1p18;
  return logical_and(low >= -limit, high <= limit);
}

/// Draws from one distribution by inverting its running total, with one random number a draw.
Array draw_from_one(const Array& scores, const Shape& shape, const Array& key) {
  const Array best = max(scores);
  const Array weights = where(equal(scores, best), 1, exp(scores - best));
  // A weight of zero must never be drawn, in whatever order the totals were added up.
  const Array totals = cummax(where(weights > 0, cumsum(weights), 0));
  const Array targets = unit_interval("categorical", shape, Dtype::Float32, key) * take(totals, -1);
  return minimum(searchsorted(totals, targets, "right"), scores.size() - 1);
}

}  // namespace

Array key(std::uint64_t seed) {
  return Array::from({static_cast<std::uint32_t>(seed >> 32), static_cast<std::uint32_t>(seed)});
}

void seed(std::uint64_t seed) { seed_global_key(key(seed), seed); }

Array split(const Array& key, std::int64_t count) {
  require_not_negative("split", "the number of keys", count);
  return words("split", {count, 2}, key_for("split", key));
}

Array bits(const Shape& shape, int width, const OptionalKey& key) {
  if (width != 1 && width != 2 && width != 4 && width != 8) {
    fail("bits", "the width must be 1, 2, 4 or 8 bytes, not ", width);
  }
  require_valid_shape("bits", shape);
  const Dtype dtype = width == 1   ? Dtype::UInt8
                      : width == 2 ? Dtype::UInt16
                      : width == 4 ? Dtype::UInt32
                                   : Dtype::UInt64;
  const std::int64_t count = element_count(shape);
  const std::int64_t word_count = (checked_product("bits", count, width) + 3) / 4;
  const Array all_bits = view(words("bits", {word_count}, key_for("bits", key)), dtype);
  return reshape(slice_axis(all_bits, 0, {0, count}), shape);
}

Array uniform(const Operand& low, const Operand& high, const Shape& shape, Dtype dtype,
              const OptionalKey& key) {
  const Array start = parameter("uniform", "low", low, shape, working_dtype(dtype));
  const Array stop = parameter("uniform", "high", high, shape, working_dtype(dtype));
  Array unit = unit_interval("uniform", shape, dtype, key);
  // Rounding to half precision must not reach 1.
  if (is_half(dtype)) unit = minimum(unit, 1 - gap_below_one(dtype));
  return astype((stop - start) * unit + start, dtype);
}

Array randint(const Operand& low, const Operand& high, const Shape& shape, Dtype dtype,
              const OptionalKey& key) {
  if (is_inexact(dtype)) fail("randint", "the dtype must be an integer or bool, not ", dtype);
  require_bounds_fit(low, high, dtype);
  const Array start = bound_bits("low", low, shape);
  const Array span = where(low < high, bound_bits("high", high, shape) - start, 0);
  const Array own_key = key_for("randint", key);
  const Array offset = scale_fraction(span, astype(words("randint", shape, own_key), span.dtype()),
                                      astype(low_words("randint", shape, own_key), span.dtype()));
  // Small bounds give the numbers that MLX gives, which it works out in float32.
  const Array first = astype(astype(start, Dtype::Int64), Dtype::Float32);
  const Array scaled =
      astype(span, Dtype::Float32) * unit_interval("randint", shape, Dtype::Float32, own_key);
  const Array rough = astype(floor(scaled + first) - first, Dtype::UInt64);
  const Array is_rough = logical_and(are_small_bounds(low, high), rough < span);
  return astype(start + where(is_rough, rough, offset), dtype);
}

Array normal(const Shape& shape, Dtype dtype, const std::optional<Operand>& loc,
             const std::optional<Operand>& scale, const OptionalKey& key) {
  Array samples = standard_normal(shape, dtype, key);
  if (scale) samples = samples * parameter("normal", "scale", *scale, shape, samples.dtype());
  if (loc) samples = samples + parameter("normal", "loc", *loc, shape, samples.dtype());
  return astype(samples, dtype);
}

Array multivariate_normal(const Array& mean, const Array& covariance, const Shape& shape,
                          const OptionalKey& key) {
  constexpr std::string_view operation = "multivariate_normal";
  if (mean.ndim() < 1 || covariance.ndim() < 2 || covariance.shape(-1) != mean.shape(-1) ||
      covariance.shape(-2) != mean.shape(-1)) {
    fail(operation, "needs a mean (..., n) and a covariance (..., n, n), but got ",
         to_string(mean.shape()), " and ", to_string(covariance.shape()));
  }
  const Shape parameters =
      common_shape(operation, extents(mean.shape(), 0, mean.ndim() - 1), batch_of(covariance));
  const Shape rows = joined(common_shape(operation, parameters, shape), {1, mean.shape(-1)});
  // The symmetric square root exists where a Cholesky factor does not, and is unique.
  const auto [left, variances, right] = linalg::svd(astype(covariance, Dtype::Float32));
  const Array root = matmul(left * expand_dims(sqrt(variances), -2), right);
  const Array noise = standard_normal(rows, Dtype::Float32, key_for(operation, key));
  return astype(mean, Dtype::Float32) + squeeze(matmul(noise, root), -2);
}

Array truncated_normal(const Operand& lower, const Operand& upper,
                       const std::optional<Shape>& shape, Dtype dtype, const OptionalKey& key) {
  constexpr std::string_view operation = "truncated_normal";
  const Shape result = shape ? *shape : common_shape(operation, lower.shape(), upper.shape());
  const Array low = parameter(operation, "lower", lower, result, working_dtype(dtype));
  const Array high = parameter(operation, "upper", upper, result, working_dtype(dtype));
  const Array unit = unit_interval(operation, result, dtype, key);

  const Array start = erf(low / std::numbers::sqrt2);
  const Array stop = erf(high / std::numbers::sqrt2);
  // An infinite bound must not be drawn itself.
  const double inside = 1 - gap_below_one(unit.dtype());
  const Array quantile = clip((stop - start) * unit + start, -inside, inside);
  return astype(maximum(minimum(std::numbers::sqrt2 * erfinv(quantile), high), low), dtype);
}

Array bernoulli(const Operand& p, const std::optional<Shape>& shape, const OptionalKey& key) {
  require_floating("bernoulli", "p", p.dtype());
  const Shape result = shape.value_or(p.shape());
  const Array threshold = parameter("bernoulli", "p", p, result, Dtype::Float32);
  return unit_interval("bernoulli", result, Dtype::Float32, key) < threshold;
}

Array gumbel(const Shape& shape, Dtype dtype, const OptionalKey& key) {
  // Zero would give an infinity.
  const Array unit = maximum(unit_interval("gumbel", shape, dtype, key), 0x1p-65);
  return astype(-log(-log(unit)), dtype);
}

Array laplace(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalKey& key) {
  const Array unit = signed_interval("laplace", shape, dtype, key);
  return astype(sign(unit) * log1p(-abs(unit)) * scale + loc, dtype);
}

Array categorical(const Array& logits, int axis, const std::optional<Shape>& shape,
                  std::optional<std::int64_t> num_samples, const OptionalKey& key) {
  constexpr std::string_view operation = "categorical";
  if (shape && num_samples) fail(operation, "give a shape or num_samples, but not both");
  axis = checked_axis(operation, axis, logits.ndim());
  const std::int64_t categories = logits.shape(axis);
  if (categories == 0) fail(operation, "axis ", axis, " has no category to draw");
  Array scores = widened(logits);
  require_floating(operation, "the logits", scores.dtype());

  Shape noise = logits.shape();
  if (num_samples) {
    require_not_negative(operation, "num_samples", *num_samples);
    scores = expand_dims(scores, -1);
    noise.push_back(*num_samples);
  } else if (shape) {
    const Shape batch = spliced(logits.shape(), axis, axis + 1, {});
    require_broadcasts(operation, "a batch of logits", batch, *shape);
    axis += rank_of(*shape) - rank_of(batch);
    noise = spliced(*shape, axis, axis, {categories});
  }
  if (logits.size() == categories && noise.size() > 1) {
    return draw_from_one(flatten(scores), spliced(noise, axis, axis + 1, {}),
                         key_for(operation, key));
  }
  return argmax(scores + gumbel(noise, Dtype::Float32, key_for(operation, key)), axis);
}

Array permutation(std::int64_t count, const OptionalKey& key) {
  require_not_negative("permutation", "the length", count);
  return argsort(words("permutation", {count}, key_for("permutation", key)));
}

Array permutation(const Array& a, int axis, const OptionalKey& key) {
  axis = checked_axis("permutation", axis, a.ndim());
  return take(a, permutation(a.shape(axis), key), axis);
}

}  // namespace plait::random
