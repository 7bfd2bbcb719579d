// The dot products within each lane that the extensions of AVX-512 and of Arm have.
#pragma once

#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

// The functions whose names start with `mmla` multiply matrices: each half of `a` is a row, each
// half of `b` a column, and the sums are the 2 x 2 result, row by row.

#if defined(__AVX512BF16__)
/// Each lane of `a` and `b` holds two bfloat16 values. Subnormal numbers count as zero.
inline Floats dot_bfloat16(Words a, Words b, Floats sums) {
  return _mm512_dpbf16_ps(sums, bit_cast<__m512bh>(a), bit_cast<__m512bh>(b));
}

/// Rounds and stores the first `count` sums.
inline void store_sums(BFloat16* destination, Floats sums, std::int64_t count) {
  _mm256_mask_storeu_epi16(destination, first_lanes(count),
                           bit_cast<__m256i>(_mm512_cvtneps_pbh(sums)));
}
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
inline Floats dot_bfloat16(Words a, Words b, Floats sums) {
  return vbfdotq_f32(sums, bit_cast<bfloat16x8_t>(a), bit_cast<bfloat16x8_t>(b));
}

inline Floats mmla_bfloat16(Words a, Words b, Floats sums) {
  return vbfmmlaq_f32(sums, bit_cast<bfloat16x8_t>(a), bit_cast<bfloat16x8_t>(b));
}

inline void store_sums(BFloat16* destination, Floats sums, std::int64_t count) {
  if (count >= lanes) return store(destination, sums);
  store_first(destination, sums, count);
}
#endif

#if defined(__AVX512VNNI__)
#define PLAIT_SIMD_HAS_BYTE_DOTS

/// Each lane of `a` holds four unsigned bytes, none above `Largest`, and each of `b` signed ones.
template <int Largest>
Ints dot_int8(Words a, Words b, Ints sums) {
  return bit_cast<Ints>(
      _mm512_dpbusd_epi32(bit_cast<__m512i>(sums), bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
}

/// Each lane of `a` and `b` holds two signed 16-bit integers.
inline Ints dot_int16(Words a, Words b, Ints sums) {
  return bit_cast<Ints>(
      _mm512_dpwssd_epi32(bit_cast<__m512i>(sums), bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Words look_up_bytes(const std::uint8_t (&table)[16], Words indices) {
  const __m512i entries = _mm512_maskz_broadcast_i32x4(0xffff, load_bits<__m128i>(table));
  return bit_cast<Words>(_mm512_shuffle_epi8(entries, bit_cast<__m512i>(indices)));
}
#elif defined(__ARM_FEATURE_DOTPROD)
#define PLAIT_SIMD_HAS_BYTE_DOTS

inline Ints dot_signed_int8(Words a, Words b, Ints sums) {
  return vdotq_s32(sums, bit_cast<int8x16_t>(a), bit_cast<int8x16_t>(b));
}

template <int Largest>
Ints dot_int8(Words a, Words b, Ints sums) {
  if constexpr (Largest < 128) return dot_signed_int8(a, b, sums);
  const Words offset = Words{} + 0x80808080U;
  return dot_signed_int8(a ^ offset, b, sums) - dot_signed_int8(offset, b, Ints{});
}

inline Words look_up_bytes(const std::uint8_t (&table)[16], Words indices) {
  return bit_cast<Words>(vqtbl1q_u8(vld1q_u8(table), bit_cast<uint8x16_t>(indices)));
}
#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
inline Ints mmla_int8(Words a, Words b, Ints sums) {
  return vmmlaq_s32(sums, bit_cast<int8x16_t>(a), bit_cast<int8x16_t>(b));
}
#endif

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
