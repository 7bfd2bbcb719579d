// Dot products of vectors of quantized codes with a row x.
//
// A lane holds four bytes, and each byte as many codes as fit it whole. Each kind of dot product
// has these members:
//   pass_rows  How many rows share one unpacking of the codes.
//   most_rows  (the result's dtype, the scales', depth): more rows than this are left to the GEMM.
//   encode     (x, stored): converts x, a vector for each code of a lane, into no more vectors.
//   multiply   (codes, stored, products): dot(codes, x) in each lane, for each column.
#pragma once

#include "cpu/simd/dot_instructions.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_codes.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

template <class Code>
inline constexpr int codes_per_byte = 8 / Code::bits;

template <class Code>
inline constexpr int codes_per_lane = 4 * codes_per_byte<Code>;

/// An integer is masked where it lies in its half of the lane, with no shift of its own. That makes
/// it too large by a power of two, which x is divided by beforehand.
template <class Code>
struct FloatDot {
  /// Codes that straddle bytes take longer to unpack, and so does E2M1 without AVX-512.
  static std::int64_t most_rows(Dtype /*result*/, Dtype /*scales*/, std::int64_t /*depth*/) {
    return 8 % Code::bits == 0 && (Code::has_biases || lanes == 16) ? 4 : 2;
  }
  static constexpr int pass_rows = 2;
  static constexpr int per_lane = codes_per_lane<Code>;

  static constexpr int offset_of(int place) {
    return (place / codes_per_byte<Code> * 8 + place % codes_per_byte<Code> * Code::bits) % 16;
  }

  static void encode(const Floats (&x)[per_lane], float* stored) {
    for (int place = 0; place < per_lane; ++place) {
      const int excess = Code::has_biases ? 1 << offset_of(place) : 1;
      store(stored + place * lanes, x[place] * (1.0F / static_cast<float>(excess)));
    }
  }

  [[gnu::always_inline]] static void multiply(const Words (&codes)[columns_together],
                                              const float* stored,
                                              Floats (&products)[columns_together]) {
#pragma GCC unroll 16
    for (int place = 0; place < per_lane; ++place) {
      const Floats x = load(stored + place * lanes);
#pragma GCC unroll 4
      for (int column = 0; column < columns_together; ++column) {
        const Words half = place < per_lane / 2 ? codes[column] : codes[column] >> 16;
        const Words field = half & ((1U << Code::bits) - 1) << offset_of(place);
        const Floats value = Code::has_biases
                                 ? __builtin_convertvector(bit_cast<Ints>(field), Floats)
                                 : Code::value(half >> offset_of(place));
        products[column] = place == 0 ? value * x : fma(value, x, products[column]);
      }
    }
  }
};

/// An E4M3 code with its magnitude moved down a bit is the float16 of a 256th of its value.
struct E4M3Dot {
  static std::int64_t most_rows(Dtype /*result*/, Dtype /*scales*/, std::int64_t /*depth*/) {
    return 2;
  }
  static constexpr int pass_rows = 1;

  using Pairs = std::int16_t __attribute__((vector_size(4 * lanes)));

  /// The first two codes of every lane, and then the other two.
  template <int... Pair>
  static Pairs first_pairs_first(Words codes, std::integer_sequence<int, Pair...> /*pairs*/) {
    const auto pairs = bit_cast<Pairs>(codes);
    return __builtin_shufflevector(pairs, pairs, (Pair % lanes * 2 + Pair / lanes)...);
  }

  /// The upper code of each pair in one half of the vector.
  template <int Half, int... Lane>
  static Floats widen_upper(Pairs pairs, std::integer_sequence<int, Lane...> /*lanes*/) {
    const Pairs halves = pairs >> 1 & static_cast<std::int16_t>(0xbf80);
    return widen_float16(
        bit_cast<HalfWords>(__builtin_shufflevector(halves, halves, (Half * lanes + Lane)...)));
  }

  static void encode(const Floats (&x)[4], float* stored) {
    for (int place = 0; place < 4; ++place) store(stored + place * lanes, x[place] * 256);
  }

  [[gnu::always_inline]] static void multiply(const Words (&codes)[columns_together],
                                              const float* stored,
                                              Floats (&products)[columns_together]) {
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column) {
      const Pairs pairs =
          first_pairs_first(codes[column], std::make_integer_sequence<int, 2 * lanes>{});
      constexpr std::make_integer_sequence<int, lanes> half;
      Floats sum = widen_upper<0>(pairs << 8, half) * load(stored);
      sum = fma(widen_upper<0>(pairs, half), load(stored + lanes), sum);
      sum = fma(widen_upper<1>(pairs << 8, half), load(stored + 2 * lanes), sum);
      sum = fma(widen_upper<1>(pairs, half), load(stored + 3 * lanes), sum);
      // Only a NaN, whose seven bits are all ones, carries into its sign.
      const Words nans = ((codes[column] & 0x7f7f7f7fU) + 0x01010101U) & 0x80808080U;
      products[column] = nans != 0 ? broadcast(__builtin_nanf("")) : sum;
    }
  }
};

template <class Code>
struct Fastest {
  using Dot = FloatDot<Code>;
};

template <>
struct Fastest<E4M3Code> {
  using Dot = E4M3Dot;
};

#if defined(PLAIT_SIMD_HAS_BYTE_DOTS)
/// The elements of x that meet one lane become whole multiples of a step, a power of two, and each
/// multiple is written as three signed bytes. Their products with the codes are exact. An element
/// moves by at most 1.01 * 2^-23 of the largest of them, or by 2^-127 if that is more.
template <class Code>
struct ByteDot {
  static std::int64_t most_rows(Dtype result, Dtype scales, std::int64_t depth) {
    constexpr bool straddles_bytes = 8 % Code::bits != 0;
    const bool has_float_scales = scales == Dtype::Float32;
    // An integer microkernel would be faster for some of these, but rounds x more coarsely.
    const bool needs_precision = result == Dtype::Float32 && Code::has_biases && !has_float_scales;
    if (needs_precision && !straddles_bytes) return most_gemv_rows;
    // At a great depth, the GEMM would be as fast with this many rows. Spreading codes that
    // straddle bytes takes as long as multiplying them, and float32 scales leave the GEMM only its
    // slowest microkernel.
    const int even_rows = straddles_bytes ? 3 : has_float_scales ? most_gemv_rows + 1 : 8;
    // For each row, starting and summing a column takes as long as this much of the depth.
    constexpr int overhead = 16 * lanes;
    const std::int64_t rows = even_rows * depth / (depth + overhead);
    return rows > 1 ? rows : 1;
  }
  static constexpr int pass_rows = 1;
  static constexpr int per_byte = codes_per_byte<Code>;
  static constexpr int digits = 3;

  // An E2M1 code becomes twice its value plus 12, which is a whole number and not negative.
  static constexpr bool is_e2m1 = !Code::has_biases;
  static constexpr int e2m1_offset = 12;
  static constexpr std::uint8_t e2m1_bytes[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                                  12, 11, 10, 9,  8,  6,  4,  0};

  /// There is a vector for each digit of each place in a byte, and then one of steps. For E2M1 a
  /// last one has what the offset adds to the products.
  static constexpr int position_of(int digit, int place) {
    return (digit * per_byte + place) * lanes;
  }
  static constexpr int steps_position = position_of(digits, 0);

  static void encode(const Floats (&x)[codes_per_lane<Code>], float* stored) {
    // As integers, magnitudes keep their order, and NaN is the largest.
    Words largest = Words{} + (23U << 23);
    for (const Floats values : x) {
      const auto magnitude = bit_cast<Words>(abs(values));
      largest = magnitude > largest ? magnitude : largest;
    }
    // Three signed bytes stop just short of 2^23, so what is close to a power of two counts as it.
    const Words step = ((largest + 0x10200U) & 0x7f800000U) - (22U << 23);
    const auto inverse_step = bit_cast<Floats>((254U << 23) - step);
    const Floats unit = bit_cast<Floats>(step) * (is_e2m1 ? 0.5F : 1.0F);
    store(stored + steps_position, largest < 0x7f800000U ? unit : broadcast(__builtin_nanf("")));

    Words total = {};
    for (int place = 0; place < per_byte; ++place) {
      Words bytes[digits] = {};
      for (int byte = 0; byte < 4; ++byte) {
        const auto multiples =
            bit_cast<Words>(nearest_integers(x[byte * per_byte + place] * inverse_step));
        total += multiples;
        // Each byte of this is a digit plus 128.
        const Words biased = multiples + 0x808080U;
        for (int digit = 0; digit < digits; ++digit) {
          bytes[digit] |= (biased >> 8 * digit & 0xffU) << 8 * byte;
        }
      }
      for (int digit = 0; digit < digits; ++digit) {
        store_bits(stored + position_of(digit, place), bytes[digit] ^ 0x80808080U);
      }
    }
    if (is_e2m1) store_bits(stored + steps_position + lanes, total * e2m1_offset);
  }

  [[gnu::always_inline]] static void multiply(const Words (&codes)[columns_together],
                                              const float* stored,
                                              Floats (&products)[columns_together]) {
    constexpr unsigned largest_code = (1U << Code::bits) - 1;
    Words bytes[per_byte][columns_together];
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column) {
      Words words = codes[column];
      pin(words);
      for (int place = 0; place < per_byte; ++place) {
        const Words fields = words >> place * Code::bits & largest_code * 0x01010101U;
        bytes[place][column] = is_e2m1 ? look_up_bytes(e2m1_bytes, fields) : fields;
      }
    }
    // Horner's rule, from the highest digit down. With 8-bit codes the total could pass 2^31, so
    // the last step is in float32.
    Ints sums[columns_together] = {};
    Floats high[columns_together] = {};
#pragma GCC unroll 3
    for (int digit = digits - 1; digit >= 0; --digit) {
#pragma GCC unroll 4
      for (int column = 0; column < columns_together && digit < digits - 1; ++column) {
        auto start = bit_cast<Words>(sums[column]) << 8;
        if (digit == 0 && is_e2m1) start -= load_bits<Words>(stored + steps_position + lanes);
        if (digit == 0 && Code::bits == 8) {
          high[column] = __builtin_convertvector(sums[column], Floats);
          start = Words{};
        }
        sums[column] = bit_cast<Ints>(start);
        pin(sums[column]);
      }
#pragma GCC unroll 4
      for (int place = 0; place < per_byte; ++place) {
        const auto x = load_bits<Words>(stored + position_of(digit, place));
#pragma GCC unroll 4
        for (int column = 0; column < columns_together; ++column) {
          sums[column] = dot_int8<largest_code>(bytes[place][column], x, sums[column]);
          pin(sums[column]);
        }
      }
    }
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column) {
      Floats total = __builtin_convertvector(sums[column], Floats);
      if (Code::bits == 8) total = fma(high[column], broadcast(256), total);
      products[column] = total * load(stored + steps_position);
    }
  }
};

template <int Bits>
struct Fastest<IntegerCode<Bits>> {
  using Dot = ByteDot<IntegerCode<Bits>>;
};

template <>
struct Fastest<E2M1Code> {
  using Dot = ByteDot<E2M1Code>;
};
#endif

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
