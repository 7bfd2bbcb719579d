// Powers, the other logarithms and the hyperbolic functions, from those of vector_math.h.
#pragma once

#include "cpu/simd/vector_math.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

/// The logarithm of a positive, finite number, to 11 digits. Results that come from it are so
/// nearly exact that they round to the whole number, where that is the answer.
[[gnu::always_inline]] inline void precise_log(Doubles& result, Floats x) {
  const auto [exponent, fraction] = split_logarithm(x);
  // log(1 + f) = 2 atanh(f / (2 + f)), whose series converges quickly.
  const auto excess = __builtin_convertvector(fraction, Doubles);
  const Doubles ratio = excess / (2 + excess);
  const Doubles square = ratio * ratio;
  Doubles series = square * (2.0 / 13) + 2.0 / 11;
#pragma GCC unroll 5
  for (int power = 9; power > 0; power -= 2) series = series * square + 2.0 / power;
  result = __builtin_convertvector(exponent, Doubles) * 0.6931471805599453 + ratio * series;
}

[[gnu::always_inline]] inline Floats scaled_log(Floats x, double factor) {
  Doubles natural;
  precise_log(natural, x);
  return with_log_limits(x, __builtin_convertvector(natural * factor, Floats));
}

[[gnu::always_inline]] inline Floats log2(Floats x) { return scaled_log(x, 1.4426950408889634); }
[[gnu::always_inline]] inline Floats log10(Floats x) { return scaled_log(x, 0.4342944819032518); }

/// For a positive, finite base and a finite exponent.
[[gnu::always_inline]] inline Floats positive_pow(Floats base, Floats exponent) {
  Doubles logarithm;
  precise_log(logarithm, base);
  const Doubles product = logarithm * __builtin_convertvector(exponent, Doubles);
  const auto rough = __builtin_convertvector(product, Floats);
  const Floats shifted = fma(rough, broadcast(1.44269504F), broadcast(rounding_shift));
  const Doubles rest =
      product - __builtin_convertvector(shifted - rounding_shift, Doubles) * 0.6931471805599453;
  Doubles series = rest * (1.0 / 362880) + 1.0 / 40320;
  double coefficient = 1.0 / 40320;
#pragma GCC unroll 8
  for (int power = 8; power > 0; --power) series = series * rest + (coefficient *= power);
  const auto doublings = bit_cast<Words>(shifted);
  const Words half = doublings >> 1;
  const Floats result = __builtin_convertvector(series, Floats) *
                        power_of_two(half + exponent_bias) *
                        power_of_two(doublings - half + exponent_bias);
  return rough < -104.0F ? Floats{} : (rough > 89.0F ? broadcast(infinity) : result);
}

[[gnu::always_inline]] inline Floats pow(Floats x, Floats y) {
  const Floats of_zero = y > 0.0F ? Floats{} : (y < 0.0F ? broadcast(infinity) : broadcast(1));
  const Floats magnitude = x == 0.0F ? of_zero : positive_pow(abs(x), y);
  const Floats unsigned_result = x < 0.0F ? (rint(y) == y ? magnitude : not_a_number()) : magnitude;
  const Floats parity = abs(y - 2.0F * rint(0.5F * y));
  Floats result = parity == 1.0F ? with_sign_of(x, magnitude) : unsigned_result;

  const Ints is_special = ~((abs(x) < infinity) & (abs(y) < infinity));
  if (!any_lane(is_special)) return result;
  for (int lane = 0; lane < lanes; ++lane) {
    if (is_special[lane] != 0) result[lane] = __builtin_powf(x[lane], y[lane]);
  }
  return result;
}

/// exp(x) / 2 for x >= 0, which is finite for a little longer than exp(x).
[[gnu::always_inline]] inline Floats half_exp(Floats x) {
  const auto [exponent, fraction] = split_exponential<2 * exponent_bias>(min(broadcast(90), x));
  const Words half = exponent >> 1;
  const Floats scale = power_of_two(half);
  return fma(fraction, scale, scale) * power_of_two(exponent - half - 1U);
}

[[gnu::always_inline]] inline Floats sinh(Floats x) {
  const Floats growth = bounded_expm1(min(broadcast(20), abs(x)));
  const Floats bounded = 0.5F * (growth + growth / (growth + 1.0F));
  return with_sign_of(x, abs(abs(x) < 20.0F ? bounded : half_exp(abs(x))));
}

[[gnu::always_inline]] inline Floats cosh(Floats x) {
  const Floats half = half_exp(abs(x));
  return half + 0.25F / half;
}

/// From here on, 1 is lost beside a square, so asinh(x) and acosh(x) are log(2x).
inline constexpr float hyperbolic_limit = 0x1p13F;

[[gnu::always_inline]] inline Floats asinh(Floats x) {
  const Floats size = abs(x);
  const Ints is_large = size > hyperbolic_limit;
  const Floats excess = size + size * (size / (1.0F + sqrt(fma(size, size, broadcast(1)))));
  return with_sign_of(
      x, abs(log1p(is_large ? size - 1.0F : excess) + (is_large ? broadcast(ln2) : Floats{})));
}

[[gnu::always_inline]] inline Floats acosh(Floats x) {
  const Floats above = x - 1.0F;
  const Ints is_large = x > hyperbolic_limit;
  const Floats result = log1p(is_large ? above : above + sqrt(above * (above + 2.0F)));
  return x < 1.0F ? not_a_number() : result + (is_large ? broadcast(ln2) : Floats{});
}

[[gnu::always_inline]] inline Floats atanh(Floats x) {
  const Floats size = abs(x);
  const Floats result = with_sign_of(x, abs(0.5F * log1p((size + size) / (1.0F - size))));
  return size > 1.0F ? not_a_number() : result;
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
