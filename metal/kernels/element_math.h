// The functions that the elementwise table's expressions call, for every wide type. They give what
// the CPU's give, within rounding.
#pragma once

// A fused region must round a product before it adds to it, as two kernels would.
#pragma METAL fp contract(off)

#include "complex_math.h"
#include "integer_math.h"
#include "real_math.h"

namespace element {

template <typename T>
bool is_nan(T x) {
  return x != x;
}

template <typename T>
T maximum(T x, T y) {
  return y <= x || is_nan(x) ? x : y;
}
template <typename T>
T minimum(T x, T y) {
  return x <= y || is_nan(x) ? x : y;
}

/// A program's constants are passed in 64 bits each, which start with those of the wide type.
template <typename T>
T unpack(ulong word) {
  return static_cast<T>(word);
}
template <>
inline float unpack<float>(ulong word) {
  return as_type<float>(static_cast<uint>(word));
}
template <>
inline Complex unpack<Complex>(ulong word) {
  return Complex{unpack<float>(word), unpack<float>(word >> 32)};
}
template <>
inline Float64 unpack<Float64>(ulong word) {
  return Float64{word};
}

}  // namespace element
