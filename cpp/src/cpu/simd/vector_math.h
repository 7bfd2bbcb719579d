// The elementwise table's functions for vectors of float32.
//
// An op whose expression calls a function that is missing here runs one element at a time. The
// polynomials are minimax fits on the intervals named, and the tests bound each function's error.
#pragma once

#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

/// Only their arithmetic is used: GCC would compare vectors this wide one lane at a time. Nor are
/// they passed by value, which is not done alike on every instruction set.
using Doubles = double __attribute__((vector_size(8 * lanes)));

inline constexpr float infinity = __builtin_inff();

inline Floats not_a_number() { return broadcast(__builtin_nanf("")); }

/// Coefficients start with the constant term.
template <class... Rest>
Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return broadcast(constant);
  } else {
    return fma(polynomial(x, rest...), x, broadcast(constant));
  }
}

inline Words sign_bit(Floats x) { return bit_cast<Words>(x) & 0x80000000U; }

/// `magnitude` must have no sign of its own.
inline Floats with_sign_of(Floats x, Floats magnitude) {
  return bit_cast<Floats>(bit_cast<Words>(magnitude) | sign_bit(x));
}

inline Floats maximum(Floats x, Floats y) { return x != x ? x : max(x, y); }
inline Floats minimum(Floats x, Floats y) { return x != x ? x : min(x, y); }
inline Floats rsqrt(Floats x) { return 1.0F / sqrt(x); }

inline Floats sign(Floats x) { return abs(x) > 0.0F ? with_sign_of(x, broadcast(1.0F)) : abs(x); }

inline Floats rint(Floats x) {
  // From 2^23 up every float is whole, so adding that much rounds the fraction away.
  return abs(x) < 0x1p23F ? with_sign_of(x, (abs(x) + 0x1p23F) - 0x1p23F) : x;
}

inline Floats floor(Floats x) { return rint(x) > x ? rint(x) - 1.0F : rint(x); }
inline Floats ceil(Floats x) { return -floor(-x); }

/// Adding this to a number below 2^22 rounds it, and leaves the integer in the low bits of the sum.
inline constexpr float rounding_shift = 0x1.8p23F;

inline constexpr float ln2 = 0.693147181F;
// ln 2 in two parts, of which the first is short enough for its small multiples to be exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.1219444e-4F;

inline constexpr int exponent_bias = 127;

/// exp(x) = 2^(exponent - bias) (1 + fraction)
struct Exponential {
  Words exponent;  ///< Right in its low 22 bits.
  Floats fraction;
};

template <int Bias = exponent_bias>
[[gnu::always_inline]] inline Exponential split_exponential(Floats x) {
  const Floats shifted = fma(x, broadcast(1.44269504F), broadcast(rounding_shift + Bias));
  const Floats whole = shifted - (rounding_shift + Bias);
  const Floats rest = fma(whole, broadcast(-ln2_low), fma(whole, broadcast(-ln2_high), x));
  // (expm1(r) - r) / r^2 for |r| <= ln(2) / 2
  const Floats curve =
      polynomial(rest, 0.49999997F, 0.16666545F, 4.1667454e-2F, 8.366417e-3F, 1.3869042e-3F);
  return {bit_cast<Words>(shifted), fma(rest * rest, curve, rest)};
}

inline Floats power_of_two(Words biased_exponent) {
  return bit_cast<Floats>(biased_exponent << 23);
}

[[gnu::always_inline]] inline Floats exp(Floats x) {
  // Results that underflow are slow to compute on some processors, and masked logits are common.
  const Ints vanishes = x < -104.0F;
  const auto [exponent, fraction] =
      split_exponential<2 * exponent_bias>(vanishes ? Floats{} : min(broadcast(89), x));
  // Scaling in two halves reaches both the subnormal numbers and infinity.
  const Words half = exponent >> 1;
  const Floats scale = power_of_two(half);
  return vanishes ? Floats{} : fma(fraction, scale, scale) * power_of_two(exponent - half);
}

/// A shorter way to exp, for x <= 88. Results that would be subnormal, or nearly so, are zero.
[[gnu::always_inline]] inline Floats flushed_exp(Floats x) {
  const auto [exponent, fraction] = split_exponential(x);
  const Floats scale = power_of_two(exponent);
  return x < -87.0F ? Floats{} : fma(fraction, scale, scale);
}

/// expm1, for |x| <= 20.
[[gnu::always_inline]] inline Floats bounded_expm1(Floats x) {
  const auto [exponent, fraction] = split_exponential(x);
  const Floats scale = power_of_two(exponent);
  return fma(fraction, scale, scale - 1.0F);
}

[[gnu::always_inline]] inline Floats expm1(Floats x) {
  const Floats bounded = bounded_expm1(min(broadcast(20), max(broadcast(-20), x)));
  return with_sign_of(x, abs(any_lane(x > 20.0F) ? (x > 20.0F ? exp(x) : bounded) : bounded));
}

[[gnu::always_inline]] inline Floats tanh(Floats x) {
  const Floats growth = bounded_expm1(2.0F * min(broadcast(10), abs(x)));
  return with_sign_of(x, growth / (growth + 2.0F));
}

[[gnu::always_inline]] inline Floats sigmoid(Floats x) {
  const Floats small = exp(-abs(x));
  return (x < 0.0F ? small : broadcast(1)) / (1.0F + small);
}

/// x = 2^exponent (1 + fraction), where 1 + fraction lies between sqrt(1/2) and sqrt(2).
struct Logarithm {
  Floats exponent;
  Floats fraction;
};

[[gnu::always_inline]] inline Logarithm split_logarithm(Floats x) {
  constexpr std::uint32_t root_half = 0x3f3504f3U;
  const Ints is_subnormal = x < 0x1p-126F;
  const Words bits = bit_cast<Words>(is_subnormal ? x * 0x1p23F : x) - root_half;
  return {__builtin_convertvector((bit_cast<Ints>(bits) >> 23) - (is_subnormal & 23), Floats),
          bit_cast<Floats>((bits & 0x7fffffU) + root_half) - 1.0F};
}

/// `result` where x is positive and finite, and elsewhere what every logarithm gives.
[[gnu::always_inline]] inline Floats with_log_limits(Floats x, Floats result) {
  const Floats outside = x == 0.0F ? broadcast(-infinity) : not_a_number();
  return x > 0.0F ? (x == infinity ? x : result) : outside;
}

[[gnu::always_inline]] inline Floats log(Floats x) {
  const auto [exponent, fraction] = split_logarithm(x);
  // (log1p(f) - f) / f^2
  const Floats curve =
      polynomial(fraction, -0.49999988F, 0.33333325F, -0.250016F, 0.20002002F, -0.16608754F,
                 0.1418115F, -0.13244762F, 0.12909202F, -7.6235786e-2F);
  const Floats small = fma(fraction * fraction, curve, exponent * ln2_low) + fraction;
  return with_log_limits(x, fma(exponent, broadcast(ln2_high), small));
}

[[gnu::always_inline]] inline Floats log1p(Floats x) {
  // The rounding error of the sum is corrected to first order.
  const Floats sum = 1.0F + x;
  const Floats correction = (x - (sum - 1.0F)) / sum;
  return x == 0.0F ? x : log(sum) + (correction == correction ? correction : Floats{});
}

[[gnu::always_inline]] inline Floats logaddexp(Floats x, Floats y) {
  const Floats gap = x == y ? Floats{} : abs(x - y);  // Infinities must not be subtracted.
  return maximum(x, y) + log1p(exp(-gap));
}

[[gnu::always_inline]] inline Floats erf(Floats x) {
  const Floats magnitude = min(broadcast(4), abs(x));
  // erf(x) / x - 1 below 1, and log(erfc(x)) from 1 to 4
  const Floats near = polynomial(magnitude * magnitude, 0.12837917F, -0.37612626F, 0.11283579F,
                                 -2.6853347e-2F, 5.1871627e-3F, -7.997865e-4F, 7.8069745e-5F);
  const Floats far = polynomial(magnitude - 1.0F, -1.8496056F, -2.638963F, -0.84316826F,
                                -4.128337e-2F, 9.496834e-3F, -1.5202855e-3F, 1.02353704e-4F);
  const auto [exponent, fraction] = split_exponential(far);
  const Floats scale = power_of_two(exponent);
  return with_sign_of(
      x, magnitude >= 1.0F ? 1.0F - fma(fraction, scale, scale) : fma(near, magnitude, magnitude));
}

[[gnu::always_inline]] inline Floats erfinv(Floats x) {
  // erfinv(x) / x is smooth in -log(1 - x^2), and in the square root of that towards the ends.
  const Floats depth = -log((1.0F - x) * (1.0F + x));
  const Floats middle =
      polynomial(depth, 0.88622683F, 0.23201676F, 1.1531812e-2F, -2.297427e-3F, -1.6753239e-4F,
                 6.880641e-5F, -4.578301e-6F, -2.2368138e-7F, 2.8375503e-8F);
  const Floats ends =
      polynomial(sqrt(depth) - 3.0F, 2.8329768F, 1.0016742F, 9.440633e-3F, -7.622564e-3F,
                 5.7317507e-3F, -3.6741549e-3F, 1.3617093e-3F, 1.0196606e-4F, -2.0677694e-4F);
  return x * (depth == infinity ? depth : (depth < 5.0F ? middle : ends));
}

/// sin(x - pi half_turns), negated where the lowest bit of `flips` is set. Angles too large for
/// `half_turns` to be trusted go to `exact`.
[[gnu::always_inline]] inline Floats reduced_sine(Floats x, Floats half_turns, Words flips,
                                                  float (*exact)(float)) {
  // Nearly all digits cancel, so the subtraction takes doubles, and pi in two parts.
  const auto turns = __builtin_convertvector(half_turns, Doubles);
  const auto angle = __builtin_convertvector(
      __builtin_convertvector(x, Doubles) - turns * 0x1.921fb544p+1 - turns * 0x1.0b4611a626331p-33,
      Floats);
  // (sin(a) - a) / a^3 for |a| <= 1.75
  const Floats square = angle * angle;
  const Floats curve =
      polynomial(square, -0.16666667F, 8.333346e-3F, -1.9842148e-4F, 2.7569051e-6F, -2.4396122e-8F);
  const Floats sine = min(broadcast(1), abs(fma(angle * square, curve, angle)));
  auto result = bit_cast<Floats>(bit_cast<Words>(with_sign_of(angle, sine)) ^ (flips << 31));

  const Ints is_huge = abs(x) > 0x1p20F;
  if (!any_lane(is_huge)) return result;
  for (int lane = 0; lane < lanes; ++lane) {
    if (is_huge[lane] != 0) result[lane] = exact(x[lane]);
  }
  return result;
}

inline constexpr float inverse_pi = 0.318309886F;

[[gnu::always_inline]] inline Floats sin(Floats x) {
  const Floats shifted = fma(x, broadcast(inverse_pi), broadcast(rounding_shift));
  return reduced_sine(x, shifted - rounding_shift, bit_cast<Words>(shifted),
                      [](float angle) { return __builtin_sinf(angle); });
}

[[gnu::always_inline]] inline Floats cos(Floats x) {
  const Floats shifted = fma(x, broadcast(inverse_pi), broadcast(0.5F)) + rounding_shift;
  return reduced_sine(x, (shifted - rounding_shift) - 0.5F, bit_cast<Words>(shifted),
                      [](float angle) { return __builtin_cosf(angle); });
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
