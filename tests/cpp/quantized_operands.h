// Quantized weights for the tests of products, packed one bit at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "product_operands.h"

namespace plait::product_testing {

inline constexpr std::array all_bits = {2, 3, 4, 5, 6, 8};
inline constexpr std::array group_sizes = {32, 64, 128};
inline constexpr std::array float_dtypes = {Dtype::Float32, Dtype::BFloat16, Dtype::Float16};

inline Shape with_last(Shape shape, std::int64_t extent) {
  shape.back() = extent;
  return shape;
}

inline constexpr QuantizedFormat mxfp4 = {4, 32, ElementCode::E2M1, ScaleCode::E8M0};
inline constexpr std::array<QuantizedFormat, 4> float_formats = {
    {mxfp4,
     {4, 16, ElementCode::E2M1, ScaleCode::E4M3},
     {8, 32, ElementCode::E4M3, ScaleCode::E8M0},
     {8, 128, ElementCode::E4M3}}};

inline double small_float(unsigned code, int exponent_bits, int fraction_bits) {
  const unsigned fraction = code % (1U << fraction_bits);
  const int exponent = static_cast<int>((code >> fraction_bits) % (1U << exponent_bits));
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const double magnitude = std::ldexp(fraction + (exponent > 0 ? 1U << fraction_bits : 0),
                                      std::max(exponent, 1) - bias - fraction_bits);
  return code >> (exponent_bits + fraction_bits) != 0 ? -magnitude : magnitude;
}

/// Random weights whose products with small integers are exact in float32.
struct Packed {
  Packed(const Shape& shape, QuantizedFormat kind, Dtype dtype,
         const std::array<Order, 3>& orders = {})
      : format(kind),
        words(with_last(shape, shape.back() * kind.bits / 32), Dtype::UInt32, orders[0]),
        scales(with_last(shape, shape.back() / kind.group_size),
               kind.scale == ScaleCode::Float ? dtype : Dtype::UInt8, orders[1]),
        biases(small_integers(scales.layout.shape, dtype, orders[2])) {
    // E4M3 codes keep to exponents from 0 to 3.
    words.fill([&] {
      const auto bits = static_cast<std::uint32_t>(generator()());
      return kind.element == ElementCode::E4M3 ? (bits & 0x9f9f9f9fU) + 0x38383838U : bits;
    });
    scales.fill([&] {
      if (kind.scale == ScaleCode::E8M0) return pick(std::array{125.0, 127.0, 128.0});
      if (kind.scale == ScaleCode::E4M3) return pick(std::array{48.0, 60.0, 184.0});
      return pick(std::array{-1.0, -0.25, 0.5, 1.0});
    });
  }

  std::vector<double> values() {
    const auto stream = words.values<std::uint32_t>();
    auto group_scales = scales.values();
    for (double& scale : group_scales) {
      if (format.scale == ScaleCode::E8M0) scale = std::exp2(scale - 127);
      if (format.scale == ScaleCode::E4M3) scale = small_float(static_cast<unsigned>(scale), 4, 3);
    }
    const auto group_biases = biases.values();
    std::vector<double> weights(stream.size() * 32 / format.bits);
    for (std::size_t index = 0; index < weights.size(); ++index) {
      unsigned code = 0;
      for (int bit = 0; bit < format.bits; ++bit) {
        const std::size_t position = index * format.bits + bit;
        code |= (stream.data()[position / 32] >> position % 32 & 1U) << bit;
      }
      const std::size_t group = index / format.group_size;
      weights[index] = format.has_biases() ? code * group_scales[group] + group_biases[group]
                       : format.bits == 4  ? small_float(code, 2, 1) * group_scales[group]
                                           : small_float(code, 4, 3) * group_scales[group];
    }
    return weights;
  }

  /// Its operands, after any others.
  std::vector<Operand*> after(std::vector<Operand*> operands) {
    operands.insert(operands.end(), {&words, &scales});
    if (format.has_biases()) operands.push_back(&biases);
    return operands;
  }

  QuantizedFormat format;
  Operand words;
  Operand scales;
  Operand biases;
};

inline std::vector<QuantizedFormat> all_formats() {
  std::vector<QuantizedFormat> formats(float_formats.begin(), float_formats.end());
  for (const int bits : all_bits) {
    for (const int group_size : group_sizes) formats.push_back({bits, group_size});
  }
  return formats;
}

}  // namespace plait::product_testing
