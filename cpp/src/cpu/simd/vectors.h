// Vectors of the instruction set being compiled for.
// Only this header and the two of dot and tile instructions hold intrinsics.
//
// Only files in simd/ include this. They must call no inline function from outside their own
// namespace, the standard library's included: the linker keeps one copy of such a function, and
// could hand the AVX copy to a machine without AVX. `__builtin_` functions are safe.
#pragma once

#include <cstdint>
#include <utility>

#include "cpu/instruction_set.h"
#include "plait/half.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifndef PLAIT_SIMD_NAMESPACE
#define PLAIT_SIMD_NAMESPACE baseline
#define PLAIT_SIMD_SET Baseline
#endif

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

inline constexpr InstructionSet compiled_set = InstructionSet::PLAIT_SIMD_SET;

#if defined(__AVX512F__)
inline constexpr int lanes = 16;
inline constexpr int register_count = 32;
#elif defined(__AVX2__)
inline constexpr int lanes = 8;
inline constexpr int register_count = 16;
#elif defined(__aarch64__)
inline constexpr int lanes = 4;
inline constexpr int register_count = 32;
#else
inline constexpr int lanes = 4;
inline constexpr int register_count = 16;
#endif

// These have the usual operators, and `mask ? a : b` selects by lane. A comparison gives Ints.
using Floats = float __attribute__((vector_size(4 * lanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * lanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * lanes)));
using HalfWords = std::uint16_t __attribute__((vector_size(2 * lanes)));

template <class To, class From>
To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

/// Subtracting zero changes no value, not even -0, and compiles to nothing.
inline Floats broadcast(float value) { return value - Floats{}; }

/// a * b + c, rounded once where the instruction set can.
inline Floats fma(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__) && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// These give `b` if either is NaN. GCC makes a comparison and a blend of the plain form, if an
// operand is constant.
#if defined(__AVX512F__)
inline Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
inline Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, a, b); }
#elif defined(__AVX2__)
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#else
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
#endif

inline Floats abs(Floats x) { return bit_cast<Floats>(bit_cast<Words>(x) & 0x7fffffffU); }

inline Floats sqrt(Floats x) {
  for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// Conversions to and from the 16-bit formats. They round as plait/half.h does.

inline Words zero_extend(HalfWords bits) {
#if defined(__AVX512F__)
  return bit_cast<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, bit_cast<__m256i>(bits)));
#elif defined(__AVX2__)
  return bit_cast<Words>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(bits)));
#elif defined(__SSE2__)
  return bit_cast<Words>(_mm_unpacklo_epi16(__m128i{bit_cast<long long>(bits), 0}, __m128i{}));
#elif defined(__aarch64__)
  return vmovl_u16(bits);
#else
  return __builtin_convertvector(bits, Words);
#endif
}

/// Each lane must be below 2^16.
inline HalfWords narrow_lanes(Words bits) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto wide = bit_cast<__m256i>(bits);
  return bit_cast<HalfWords>(
      _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
#else
  return __builtin_convertvector(bits, HalfWords);
#endif
}

inline Floats widen_bfloat16(HalfWords bits) { return bit_cast<Floats>(zero_extend(bits) << 16); }

/// The upper half of each lane is the rounded value.
inline Words round_to_bfloat16(Floats x) {
  const auto wide = bit_cast<Words>(x);
  return x != x ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16) & 1U);
}

inline HalfWords narrow_to_bfloat16(Floats x) { return narrow_lanes(round_to_bfloat16(x) >> 16); }

inline Floats widen_float16(HalfWords bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(bits));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(bit_cast<__m128i>(bits));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(bits));
#else
  const Words wide = zero_extend(bits);
  const auto magnitude = bit_cast<Ints>(wide & 0x7fffU);
  const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  const auto subnormal = bit_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  const Ints finite = magnitude < 0x400 ? subnormal : normal;
  const Ints result = magnitude >= 0x7c00 ? normal | 0x7f800000 : finite;
  return bit_cast<Floats>(bit_cast<Words>(result) | ((wide & 0x8000U) << 16));
#endif
}

inline HalfWords narrow_to_float16(Floats x) {
#if defined(__AVX512F__)
  return bit_cast<HalfWords>(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__) && defined(__F16C__)
  return bit_cast<HalfWords>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return vreinterpret_u16_f16(vcvt_f16_f32(x));
#else
  const auto magnitude = bit_cast<Words>(abs(x));
  const Words normal = (magnitude - ((127U - 15U) << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  const Words subnormal = bit_cast<Words>(abs(x) + 0.5F) - 0x3f000000U;
  const Words finite = magnitude < 0x38800000U ? subnormal : normal;
  const Words special = x != x ? Words{} + 0x7e00U : Words{} + 0x7c00U;
  const Words result = magnitude >= 0x47800000U ? special : finite;
  return __builtin_convertvector(result | ((bit_cast<Words>(x) >> 16) & 0x8000U), HalfWords);
#endif
}

/// Hides where a pointer came from. The compiler then keeps it in a register, where it would have
/// worked out an offset for each unrolled step and spilled them all.
template <class Element>
Element* opaque(Element* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Keeps a loaded vector in a register if it has several uses. GCC would load it again for each.
template <int Uses>
Floats in_register(Floats x) {
#if defined(__AVX2__)
  if constexpr (Uses > 1) asm("" : "+v"(x));
#endif
  return x;
}

/// Makes the compiler finish a vector here, in order with others that are pinned. Otherwise it runs
/// each long chain to its end before the next, and so fills the core with waiting instructions.
/// Only AVX-512 has been timed, so elsewhere this does nothing.
template <class Vector>
[[gnu::always_inline]] inline void pin([[maybe_unused]] Vector& vector) {
#if defined(__AVX512F__)
  asm volatile("" : "+v"(vector));
#endif
}

/// SSE code, such as a routine's caller, stalls while the upper lanes of a register are in use. GCC
/// clears them before a return, but may forget to after a call that passes a vector. A routine that
/// makes such calls holds one of these.
struct UpperLaneGuard {
  [[gnu::always_inline]] ~UpperLaneGuard() {
#if defined(__AVX2__)
    _mm256_zeroupper();
#endif
  }
};

// Loads and stores need no alignment.

/// GCC treats a memcpy as a load of integers, and then spills vectors to turn them into floats.
template <class Vector>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector vector;
};

template <class Vector>
Vector load_bits(const void* source) {
  return static_cast<const Unaligned<Vector>*>(source)->vector;
}

template <class Vector>
void store_bits(void* destination, Vector vector) {
  __builtin_memcpy(destination, &vector, sizeof vector);
}

inline Floats load(const float* source) { return load_bits<Floats>(source); }
inline Floats load(const BFloat16* source) { return widen_bfloat16(load_bits<HalfWords>(source)); }
inline Floats load(const Float16* source) { return widen_float16(load_bits<HalfWords>(source)); }

inline void store(float* destination, Floats x) { store_bits(destination, x); }
inline void store(BFloat16* destination, Floats x) {
  store_bits(destination, narrow_to_bfloat16(x));
}
inline void store(Float16* destination, Floats x) { store_bits(destination, narrow_to_float16(x)); }

/// Each lane's own index.
inline Ints lane_indices() {
  Ints indices;
  for (int lane = 0; lane < lanes; ++lane) indices[lane] = lane;
  return indices;
}

/// Whether loading part of a vector of these takes one instruction.
template <class Element>
inline constexpr bool has_partial_loads = lanes == 16 || (lanes == 8 && sizeof(Element) == 4);

#if defined(__AVX512F__)
inline __mmask16 first_lanes(std::int64_t count) {
  return static_cast<__mmask16>(count >= lanes ? 0xffff : count > 0 ? (1U << count) - 1 : 0);
}
#endif

/// The first `count` lanes, from elements `stride` apart. The other lanes are zero.
template <class Element>
Floats load_first(const Element* source, std::int64_t count, std::int64_t stride) {
  alignas(Floats) unsigned char staged[sizeof(Floats)] = {};
  for (int lane = 0; lane < lanes; ++lane) {
    if (lane >= count) break;
    __builtin_memcpy(staged + lane * sizeof(Element), source + lane * stride, sizeof(Element));
  }
  return load(reinterpret_cast<const Element*>(staged));
}

using Bytes16 = std::uint64_t __attribute__((vector_size(16)));

/// The first `count` of 16 bytes, and then zeros. They are put together from two loads that
/// overlap, since a vector that was written to memory in pieces is slow to read back.
[[gnu::always_inline]] inline Bytes16 load_first_of_16(const void* source, std::int64_t count) {
  const auto* bytes = static_cast<const std::uint8_t*>(source);
  const auto ends = [&]<class Word>(Word /*type*/) {
    const std::int64_t offset = count - std::int64_t{sizeof(Word)};
    return Bytes16{load_bits<Word>(bytes) | std::uint64_t{load_bits<Word>(bytes + offset)}
                                                << 8 * offset};
  };
  if (count >= 16) return load_bits<Bytes16>(bytes);
  if (count > 8) {
    return Bytes16{load_bits<std::uint64_t>(bytes),
                   load_bits<std::uint64_t>(bytes + count - 8) >> 8 * (16 - count)};
  }
  if (count >= 4) return ends(std::uint32_t{});
  if (count >= 2) return ends(std::uint16_t{});
  return count == 1 ? ends(std::uint8_t{}) : Bytes16{};
}

/// The first `count` lanes, from contiguous elements.
template <class Element>
Floats load_first(const Element* source, std::int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) {
    return _mm512_maskz_loadu_ps(first_lanes(count), source);
  } else if constexpr (sizeof(Element) == 1) {
    const __m128i bytes = _mm_maskz_loadu_epi8(first_lanes(count), source);
    return load(reinterpret_cast<const Element*>(&bytes));
  } else {
    const auto bits = bit_cast<HalfWords>(_mm256_maskz_loadu_epi16(first_lanes(count), source));
    return __is_same(Element, BFloat16) ? widen_bfloat16(bits) : widen_float16(bits);
  }
#else
  count = count < lanes ? count : lanes;
#if defined(__AVX2__)
  if constexpr (sizeof(Element) == 4) {
    const Ints mask = lane_indices() < static_cast<int>(count);
    return _mm256_maskload_ps(source, bit_cast<__m256i>(mask));
  } else
#endif
  {
    const Bytes16 bytes = load_first_of_16(source, count * std::int64_t{sizeof(Element)});
    return load(reinterpret_cast<const Element*>(&bytes));
  }
#endif
}

/// Stores the first `count` lanes.
template <class Element>
void store_first(Element* destination, Floats x, std::int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) {
    _mm512_mask_storeu_ps(destination, first_lanes(count), x);
  } else {
    const auto bits = __is_same(Element, BFloat16) ? narrow_to_bfloat16(x) : narrow_to_float16(x);
    _mm256_mask_storeu_epi16(destination, first_lanes(count), bit_cast<__m256i>(bits));
  }
#else
  if (count >= lanes) return store(destination, x);
  alignas(Floats) unsigned char staged[sizeof(Floats)];
  store(reinterpret_cast<Element*>(staged), x);
  std::int64_t done = 0;
#pragma GCC unroll 3
  for (int run = lanes / 2; run > 0; run /= 2) {
    if (count - done < run) continue;
    __builtin_memcpy(static_cast<void*>(destination + done), staged + done * sizeof(Element),
                     run * sizeof(Element));
    done += run;
  }
#endif
}

/// The elements of a row that follow its last whole vector, with `padding` in the other lanes.
inline Floats load_tail(const float* row, std::int64_t length, float padding) {
  const auto count = static_cast<int>(length % lanes);
  const Ints position = lane_indices();
  if (length < lanes) return position < count ? load_first(row, count) : broadcast(padding);
  return position < lanes - count ? broadcast(padding) : load(row + length - lanes);
}

// A flag is a byte that is true unless it is zero. A mask is what a comparison gives.

using Bytes = std::uint8_t __attribute__((vector_size(lanes)));

/// A byte in each lane.
inline Words load_bytes(const void* source) {
#if defined(__AVX512F__)
  return bit_cast<Words>(_mm512_maskz_cvtepu8_epi32(0xffff, load_bits<__m128i>(source)));
#elif defined(__AVX2__)
  return bit_cast<Words>(_mm256_cvtepu8_epi32(__m128i{load_bits<long long>(source), 0}));
#else
  return __builtin_convertvector(load_bits<Bytes>(source), Words);
#endif
}

inline Ints load_flags(const void* source) { return load_bytes(source) != 0; }

inline void store_flags(void* destination, Ints mask) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto ones = bit_cast<__m256i>(mask & 1);
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(ones), _mm256_extracti128_si256(ones, 1));
  store_bits(destination, _mm_packs_epi16(words, words)[0]);
#else
  store_bits(destination, __builtin_convertvector(mask & 1, Bytes));
#endif
}

inline bool any_lane(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) != 0;
#else
  std::int32_t any = 0;
  for (int lane = 0; lane < lanes; ++lane) any |= mask[lane];
  return any != 0;
#endif
}

/// The first lane that is set, or `lanes` if none is.
inline int first_lane(Ints mask) {
#if defined(__AVX512F__)
  const unsigned bits = _mm512_movepi32_mask(bit_cast<__m512i>(mask));
#elif defined(__AVX2__)
  const auto bits = static_cast<unsigned>(_mm256_movemask_ps(bit_cast<__m256>(mask)));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < lanes; ++lane) bits |= static_cast<unsigned>(mask[lane]) & 1U << lane;
#endif
  return __builtin_ctz(bits | 1U << lanes);
}

/// One element as a float.
inline float widen(const float* source) { return *source; }
template <class Narrow>
float widen(const Narrow* source) {
  const HalfWords bits = {source->bits};
  return load(reinterpret_cast<const Narrow*>(&bits))[0];
}

// Moving values between lanes.

/// Lane i is lane `Pattern::source(i)` of `a` followed by `b`.
template <class Pattern, int... Lane>
Floats shuffle(Floats a, Floats b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Pattern::source(Lane)...);
}
template <class Pattern>
Floats shuffle(Floats a, Floats b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, lanes>{});
}

/// Lane i is lane `sources[i]` of `x`, of which only the lowest bits count.
inline Floats permute(Floats x, Ints sources) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, bit_cast<__m512i>(sources), x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, bit_cast<__m256i>(sources));
#else
  Floats moved;
  for (int lane = 0; lane < lanes; ++lane) moved[lane] = x[sources[lane] & (lanes - 1)];
  return moved;
#endif
}

template <int Distance>
struct SwapLanes {
  static constexpr int source(int lane) { return lane ^ Distance; }
};

/// Combines each group of `Group` lanes as a tree, into the first of them.
template <int Group, class Combine>
[[gnu::always_inline]] inline Floats reduce_groups(Floats x, const Combine& combine) {
  if constexpr (Group == 1) {
    return x;
  } else {
    return reduce_groups<Group / 2>(combine(x, shuffle<SwapLanes<Group / 2>>(x, x)), combine);
  }
}

/// Combines all lanes in a fixed order, as a tree.
template <class Combine>
float reduce_lanes(Floats x, const Combine& combine) {
  return reduce_groups<lanes>(x, combine)[0];
}

inline float sum_lanes(Floats x) {
  return reduce_lanes(x, [](Floats a, Floats b) { return a + b; });
}

/// Within each group of `Group` lanes, takes `Run` lanes from each vector in turn, starting at the
/// group's first lane (`Half` is 0) or at its middle (`Half` is 1).
template <int Run, int Group, int Half>
struct Interleave {
  static constexpr int source(int lane) {
    const int run = lane % Group / Run;
    return run % 2 * lanes + lane / Group * Group + Half * Group / 2 + run / 2 * Run + lane % Run;
  }
};

template <int Run, int Group>
void interleave(Floats& a, Floats& b) {
  const Floats first = shuffle<Interleave<Run, Group, 0>>(a, b);
  b = shuffle<Interleave<Run, Group, 1>>(a, b);
  a = first;
}

/// Transposes each 4 x 4 block of four rows. No value leaves its 128 bits, which keeps it cheap.
inline void transpose_quads(Floats& a, Floats& b, Floats& c, Floats& d) {
  interleave<1, 4>(a, c);
  interleave<1, 4>(b, d);
  interleave<1, 4>(a, b);
  interleave<1, 4>(c, d);
}

/// Swaps the off-diagonal blocks of each square of 2 x 2 blocks, for every size from `Block` up.
template <int Block>
void transpose_blocks(Floats (&rows)[lanes]) {
  if constexpr (Block < lanes) {
#pragma GCC unroll 16
    for (int row = 0; row < lanes; ++row) {
      if ((row & Block) == 0) interleave<Block, 2 * Block>(rows[row], rows[row | Block]);
    }
    transpose_blocks<2 * Block>(rows);
  }
}

[[gnu::always_inline]] inline void transpose(Floats (&rows)[lanes]) {
#pragma GCC unroll 4
  for (int row = 0; row < lanes; row += 4) {
    transpose_quads(rows[row], rows[row + 1], rows[row + 2], rows[row + 3]);
  }
  transpose_blocks<4>(rows);
}

template <int First>
struct EveryOther {
  static constexpr int source(int lane) { return 2 * lane + First; }
};

/// Ties go to the even one. Outside AVX-512 and Arm, magnitudes must be below 2^22.
inline Ints nearest_integers(Floats x) {
#if defined(__AVX512F__)
  return bit_cast<Ints>(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(__aarch64__)
  return vcvtnq_s32_f32(x);
#else
  // Adding 1.5 * 2^23 leaves no bits for a fraction.
  return bit_cast<Ints>(bit_cast<Words>(x + 0x1.8p23F) - 0x4b400000U);
#endif
}

/// The first `count` bytes of a vector, as they are. The others are zero. Vectors of more than 16
/// bytes take only whole words.
inline Words load_first_bytes(const void* source, std::int64_t count) {
#if defined(__AVX2__)
  return bit_cast<Words>(load_first(static_cast<const float*>(source), count / 4));
#else
  return bit_cast<Words>(load_first_of_16(source, count));
#endif
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
