// The value of each element code and scale code of core/quantized_format.h.
//
// An element code has `bits`, `has_biases`, and `value(fields)`, which reads the lowest bits of
// each lane and ignores the others.
#pragma once

#include "core/quantized_format.h"
#include "cpu/simd/vectors.h"
#include "plait/dtype.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

template <int Bits>
struct IntegerCode {
  static constexpr int bits = Bits;
  static constexpr bool has_biases = true;

  static Floats value(Words fields) {
    return __builtin_convertvector(bit_cast<Ints>(fields & ((1U << Bits) - 1)), Floats);
  }
};

/// The numbers with these signs, exponents and fractions, for a format with no infinity.
template <int ExponentBits, int FractionBits>
Floats small_floats(Words fields) {
  constexpr int width = ExponentBits + FractionBits;
  constexpr unsigned bias = (1U << (ExponentBits - 1)) - 1;
  const Words magnitude = fields & ((1U << width) - 1);
  const auto normal = bit_cast<Floats>((magnitude << (23 - FractionBits)) + ((127 - bias) << 23));
  // The second term is the smaller just where the exponent is zero, and is then the value.
  const Floats value = min(normal, 2.0F * normal - bit_cast<float>((128 - bias) << 23));
  return bit_cast<Floats>(bit_cast<Words>(value) | fields >> width << 31);
}

struct E2M1Code {
  static constexpr int bits = 4;
  static constexpr bool has_biases = false;

  static Floats value(Words fields) {
    if constexpr (lanes < 8) return small_floats<2, 1>(fields);
    const auto codes = bit_cast<Words>(lane_indices());
    const Floats table = small_floats<2, 1>(codes);
    if constexpr (lanes == 16) return permute(table, bit_cast<Ints>(fields));
    // The table has no room for the sign. Its entries cancel the other bits that come with that.
    const auto entries = bit_cast<Floats>(bit_cast<Words>(table) ^ codes << 28);
    return bit_cast<Floats>(bit_cast<Words>(permute(entries, bit_cast<Ints>(fields))) ^ fields
                                                                                            << 28);
  }
};

struct E4M3Code {
  static constexpr int bits = 8;
  static constexpr bool has_biases = false;

  static Floats value(Words fields) {
    return (fields & 0x7fU) == 0x7fU ? broadcast(__builtin_nanf("")) : small_floats<4, 3>(fields);
  }
};

/// Calls `body.operator()<IntegerCode<bits>>()`.
template <class Body>
auto visit_integer_code(int bits, const Body& body) {
  switch (bits) {
    case 2: return body.template operator()<IntegerCode<2>>();
    case 3: return body.template operator()<IntegerCode<3>>();
    case 4: return body.template operator()<IntegerCode<4>>();
    case 5: return body.template operator()<IntegerCode<5>>();
    case 6: return body.template operator()<IntegerCode<6>>();
    default: return body.template operator()<IntegerCode<8>>();
  }
}

template <class Body>
auto visit_code(const QuantizedFormat& format, const Body& body) {
  switch (format.element) {
    case ElementCode::E2M1: return body.template operator()<E2M1Code>();
    case ElementCode::E4M3: return body.template operator()<E4M3Code>();
    default: return visit_integer_code(format.bits, body);
  }
}

/// Gives each of the four fields at the bottom of a lane a byte of its own.
template <int FieldBits>
Words spread_to_bytes(Words fields) {
  if constexpr (FieldBits == 8) return fields;
  constexpr unsigned two = (1U << 2 * FieldBits) - 1;
  constexpr unsigned ones = ((1U << FieldBits) - 1) * 0x10001U;
  const Words halves = (fields & two) | (fields << (16 - 2 * FieldBits) & two << 16);
  return (halves & ones) | (halves << (8 - FieldBits) & ones << 8);
}

// Scales that are bytes. They load as floats, as half precision does.

struct E8M0Scale {
  std::uint8_t bits;
};

struct E4M3Scale {
  std::uint8_t bits;
};

inline Floats load(const E8M0Scale* source) {
  const Words codes = load_bytes(source);
  // Half of the fraction makes 2^-127 of the least exponent, and NaN of the greatest.
  return bit_cast<Floats>(codes - 1 >= 254U ? codes << 23 | 0x400000U : codes << 23);
}

inline Floats load(const E4M3Scale* source) { return E4M3Code::value(load_bytes(source)); }

/// Calls `body.operator()<Scale>()` with the type that the scales are stored as.
template <class Body>
void visit_scale(ScaleCode code, Dtype dtype, const Body& body) {
  if (code == ScaleCode::E8M0) return body.template operator()<E8M0Scale>();
  if (code == ScaleCode::E4M3) return body.template operator()<E4M3Scale>();
  if (dtype == Dtype::BFloat16) return body.template operator()<BFloat16>();
  if (dtype == Dtype::Float16) return body.template operator()<Float16>();
  return body.template operator()<float>();
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
