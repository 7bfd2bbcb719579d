// Evenly spaced numbers. The CPU works out start + i * step in double precision, which the GPU
// lacks, so the two roundings are done here on integers and the results have the same bits.
#include "element_parameters.h"
#include "elements.h"

using namespace plait::parameters;

constant constexpr int double_digits = 53;
constant constexpr int float_digits = 24;

inline ulong magnitude(Dyadic x) {
  return static_cast<ulong>(x.significand < 0 ? -x.significand : x.significand);
}
inline int width_of(ulong number) { return 64 - static_cast<int>(clz(number)); }

/// Shifts right, and sets the lowest bit if any that is lost was set, for rounding to see.
inline ulong shift_sticky(ulong number, long count) {
  if (count >= 64) return static_cast<ulong>(number != 0);
  const ulong kept = number >> count;
  return kept | static_cast<ulong>((kept << count) != number);
}

/// To so many binary digits, with ties to even.
inline Dyadic rounded(bool is_negative, ulong number, long exponent, int digits) {
  const int excess = max(width_of(number) - digits, 0);
  ulong kept = number >> excess;
  const ulong twice_lost = (number - (kept << excess)) * 2;
  const ulong unit = static_cast<ulong>(1) << excess;
  if (twice_lost > unit || (twice_lost == unit && (kept & 1) != 0)) ++kept;
  return Dyadic{is_negative ? -static_cast<long>(kept) : static_cast<long>(kept),
                exponent + excess};
}

inline Dyadic product(Dyadic x, ulong factor) {
  const ulong high = mulhi(magnitude(x), factor);
  const int carry = width_of(high);
  const ulong top = shift_sticky(magnitude(x) * factor, carry) | (high << 1 << (63 - carry));
  return rounded(x.significand < 0, top, x.exponent + carry, double_digits);
}

inline Dyadic sum(Dyadic x, Dyadic y) {
  if (x.significand == 0) return y;
  if (y.significand == 0) return x;
  // The larger gets 62 bits, which leaves room for a carry above and for rounding below.
  const long exponent =
      max(x.exponent + width_of(magnitude(x)), y.exponent + width_of(magnitude(y))) - 62;
  const Dyadic terms[2] = {x, y};
  long total = 0;
  for (int term = 0; term < 2; ++term) {
    const long shift = terms[term].exponent - exponent;
    const ulong size = magnitude(terms[term]);
    const long aligned = static_cast<long>(shift >= 0 ? size << shift : shift_sticky(size, -shift));
    total += terms[term].significand < 0 ? -aligned : aligned;
  }
  return rounded(total < 0, magnitude(Dyadic{total, 0}), exponent, double_digits);
}

/// For an inexact type, by way of float.
template <typename T>
struct Rounding {
  static T of(Dyadic x) {
    const Dyadic near = rounded(x.significand < 0, magnitude(x), x.exponent, float_digits);
    return convert<T>(ldexp(static_cast<float>(near.significand), static_cast<int>(near.exponent)));
  }
};

/// For an integer type, saturating.
template <typename T>
struct Truncation {
  static T of(Dyadic x) {
    const bool is_negative = x.significand < 0;
    const T limit = is_negative ? numeric_limits<T>::min() : numeric_limits<T>::max();
    if (x.significand == 0 || x.exponent <= -64) return static_cast<T>(0);
    if (width_of(magnitude(x)) + x.exponent > 64) return limit;
    const ulong whole = x.exponent >= 0 ? magnitude(x) << x.exponent : magnitude(x) >> -x.exponent;
    const ulong room = is_negative ? 0 - static_cast<ulong>(limit) : static_cast<ulong>(limit);
    return whole >= room ? limit : static_cast<T>(is_negative ? 0 - whole : whole);
  }
};

template <typename T, typename Narrowing>
kernel void iota_real(device T* output [[buffer(0)]], constant IotaParams& numbers [[buffer(1)]],
                      uint group [[threadgroup_position_in_grid]],
                      uint group_size [[threads_per_threadgroup]],
                      uint member [[thread_position_in_threadgroup]]) {
  const long index = thread_number(group, group_size, member);
  if (index >= numbers.length) return;
  const float unbounded =
      numbers.unbounded_start + static_cast<float>(index) * numbers.unbounded_step;
  if (isfinite(unbounded)) {
    const Dyadic distance = product(numbers.step, static_cast<ulong>(index));
    output[index] = Narrowing::of(sum(numbers.start, distance));
  } else {
    output[index] = convert<T>(unbounded);
  }
}

template <typename T>
kernel void iota_whole(device T* output [[buffer(0)]], constant IotaParams& numbers [[buffer(1)]],
                       uint group [[threadgroup_position_in_grid]],
                       uint group_size [[threads_per_threadgroup]],
                       uint member [[thread_position_in_threadgroup]]) {
  const long index = thread_number(group, group_size, member);
  if (index >= numbers.length) return;
  const ulong distance = static_cast<ulong>(index) * static_cast<ulong>(numbers.step.significand);
  output[index] = static_cast<T>(static_cast<ulong>(numbers.start.significand) + distance);
}
