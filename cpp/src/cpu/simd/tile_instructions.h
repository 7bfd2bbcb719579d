// AMX's tile instructions, or outside the set `amx` a scalar model of them for tests.
//
// There are eight tiles, numbered at compile time. Here each always has 16 rows of 64 bytes.
#pragma once

#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE::tile {

inline constexpr int rows = 16;
inline constexpr int row_bytes = 64;

#if defined(PLAIT_SIMD_HAS_TILES)
// GCC 12's intrinsics do not tell the compiler that they touch memory, so these are assembly.

inline void configure() {
  struct alignas(64) Configuration {
    std::uint8_t palette_and_reserved[16] = {1};
    std::uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration configuration;
  asm volatile("ldtilecfg %0" : : "m"(configuration));
}

inline void release() { asm volatile("tilerelease"); }

template <int Tile>
[[gnu::always_inline]] inline void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
[[gnu::always_inline]] inline void load(const void* source, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(source), "r"(stride), "i"(Tile) : "memory");
}

/// A load that spares the L1 cache, for what is not read again soon.
template <int Tile>
[[gnu::always_inline]] inline void stream(const void* source, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
               :
               : "r"(source), "r"(stride), "i"(Tile)
               : "memory");
}

template <int Tile>
[[gnu::always_inline]] inline void store(void* destination, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
               :
               : "r"(destination), "r"(stride), "i"(Tile)
               : "memory");
}

/// Sums[i][j] += the sum over k of word k of A's row i, dotted with word j of B's row k. A word
/// holds two bfloat16 values, and subnormal numbers count as zero.
template <int Sums, int A, int B>
[[gnu::always_inline]] inline void dot_bfloat16() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
}

/// The same for words of four signed bytes, with sums in 32-bit integers.
template <int Sums, int A, int B>
[[gnu::always_inline]] inline void dot_int8() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
}
#else
inline constexpr int row_words = row_bytes / 4;
using Model = std::uint32_t[rows][row_words];

inline thread_local bool is_configured = false;
inline thread_local Model models[8];

/// It traps, as the processor does, unless this thread has configured the tiles.
inline Model& model(int tile) {
  if (!is_configured) __builtin_trap();
  return models[tile];
}

inline void configure() { is_configured = true; }
inline void release() { is_configured = false; }

template <int Tile>
void zero() {
  __builtin_memset(model(Tile), 0, sizeof(Model));
}

template <int Tile>
void load(const void* source, std::int64_t stride) {
  for (int row = 0; row < rows; ++row) {
    __builtin_memcpy(model(Tile)[row], static_cast<const char*>(source) + row * stride, row_bytes);
  }
}

template <int Tile>
void stream(const void* source, std::int64_t stride) {
  load<Tile>(source, stride);
}

template <int Tile>
void store(void* destination, std::int64_t stride) {
  for (int row = 0; row < rows; ++row) {
    __builtin_memcpy(static_cast<char*>(destination) + row * stride, model(Tile)[row], row_bytes);
  }
}

/// `add(sum, a, b)` gives the new sum for one word of each operand.
template <class Add>
[[gnu::noinline]] void add_products(Model& __restrict sums, const Model& a, const Model& b,
                                    Add add) {
  for (int row = 0; row < rows; ++row) {
    for (int word = 0; word < row_words; ++word) {
      for (int column = 0; column < row_words; ++column) {
        sums[row][column] = add(sums[row][column], a[row][word], b[word][column]);
      }
    }
  }
}

struct AddPair {
  static float flushed(std::uint32_t bits) {
    return bit_cast<float>((bits & 0x7f800000U) == 0 ? bits & 0x80000000U : bits);
  }
  std::uint32_t operator()(std::uint32_t sum, std::uint32_t a, std::uint32_t b) const {
    const float even = flushed(a << 16) * flushed(b << 16);
    const float odd = flushed(a & 0xffff0000U) * flushed(b & 0xffff0000U);
    return bit_cast<std::uint32_t>(flushed(bit_cast<std::uint32_t>(flushed(sum) + even + odd)));
  }
};

struct AddBytes {
  std::uint32_t operator()(std::uint32_t sum, std::uint32_t a, std::uint32_t b) const {
    for (int shift = 0; shift < 32; shift += 8) {
      sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
    }
    return sum;
  }
};

template <int Sums, int A, int B>
void dot_bfloat16() {
  static_assert(Sums != A && Sums != B && A != B);
  add_products(model(Sums), model(A), model(B), AddPair{});
}

template <int Sums, int A, int B>
void dot_int8() {
  static_assert(Sums != A && Sums != B && A != B);
  add_products(model(Sums), model(A), model(B), AddBytes{});
}
#endif

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE::tile
