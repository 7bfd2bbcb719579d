// The microkernels for AMX's tiles, in bfloat16 and in bytes.
//
// One operand, A, is read as rows along the depth, and the other, B, as panels of 16 lines. Tiles 0
// to 3 hold 2 x 2 tiles of sums, 4 and 5 those of A, and 6 and 7 those of B. An edge is multiplied
// as a whole block: its spare lines may hold anything, since their sums are never written.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/microkernels/prefetcher.h"
#include "cpu/simd/tile_instructions.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

constexpr int block_lines = 2 * tile::rows;
constexpr int tile_words = tile::row_bytes / 4;
constexpr int panel_tile_words = tile::rows * tile_words;

template <class Element>
struct Block {
  void take_sums() {
    constexpr std::int64_t stride = sizeof(values[0]);
    tile::store<0>(&values[0][0], stride);
    tile::store<1>(&values[0][tile_words], stride);
    tile::store<2>(&values[tile::rows][0], stride);
    tile::store<3>(&values[tile::rows][tile_words], stride);
  }

  alignas(cache_line) Element values[block_lines][block_lines];
};

void zero_sums() {
  tile::zero<0>();
  tile::zero<1>();
  tile::zero<2>();
  tile::zero<3>();
}

/// The two tiles of each operand. A's have rows that are `stride` bytes apart.
struct Operands {
  const Word* a[2];
  std::int64_t stride;
  const Word* b[2];
};

/// Adds the products of `count` tiles along the depth. A stays in the L1 cache, for the
/// next block, while B streams past.
template <bool InBytes>
[[gnu::always_inline]] inline void add_tiles(Operands from, std::int64_t count,
                                             Prefetcher& prefetcher) {
  const auto add = []<int Sums, int A, int B>() __attribute__((always_inline)) {
    InBytes ? tile::dot_int8<Sums, A, B>() : tile::dot_bfloat16<Sums, A, B>();
  };
  for (std::int64_t index = 0; index < count; ++index) {
    tile::load<4>(from.a[0] + index * tile_words, from.stride);
    tile::stream<6>(from.b[0] + index * panel_tile_words, tile::row_bytes);
    add.template operator()<0, 4, 6>();
    tile::stream<7>(from.b[1] + index * panel_tile_words, tile::row_bytes);
    add.template operator()<1, 4, 7>();
    tile::load<5>(from.a[1] + index * tile_words, from.stride);
    add.template operator()<2, 5, 6>();
    add.template operator()<3, 5, 7>();
    prefetcher.run_round();
  }
}

std::int64_t blocks_in(std::int64_t lines) { return (lines + block_lines - 1) / block_lines; }

/// The sums of one block of lines of A and of B, each of which may have several terms.
void multiply_terms(const PackedOperand& a, std::int64_t a_line, const PackedOperand& b,
                    std::int64_t b_line, std::int64_t tiles, Block<float>& sums,
                    Prefetcher& prefetcher) {
  const auto add_terms = [&](int a_term, int b_term) {
    const std::int64_t a_start = a_term * tiles * tile_words;
    const std::int64_t b_start = b_term * tiles * panel_tile_words;
    add_tiles<false>(
        {{a.line<Word>(a_line) + a_start, a.line<Word>(a_line + tile::rows) + a_start},
         a.lines.stride * a.unit_bytes,
         {b.line<Word>(b_line) + b_start, b.line<Word>(b_line + tile::rows) + b_start}},
        tiles, prefetcher);
  };
  zero_sums();
  add_terms(0, 0);
  sums.take_sums();
  if (a.terms * b.terms == 1) return;

  // The lesser terms are summed apart: one that is zero would turn an infinity into NaN.
  zero_sums();
  for (int pair = 1; pair < a.terms * b.terms; ++pair) add_terms(pair / b.terms, pair % b.terms);
  Block<float> rest;
  rest.take_sums();
  for (int row = 0; row < block_lines; ++row) {
    for (int column = 0; column < block_lines; column += lanes) {
      const Floats main = load(&sums.values[row][column]);
      store(&sums.values[row][column],
            abs(main) < __builtin_inff() ? main + load(&rest.values[row][column]) : main);
    }
  }
}

/// Writes the block whose first sum belongs at (row, column).
template <bool IsTransposed>
void write_block(const Block<float>& block, const BlockProduct& product, std::int64_t row,
                 std::int64_t column) {
  const std::int64_t rows = smaller(block_lines, product.rows - row);
  const std::int64_t columns = smaller(block_lines, product.columns - column);
  const std::int64_t stride = product.sums.stride;
  const bool accumulates = product.accumulates;
  for (int top = 0; top < rows; top += lanes) {
    for (int side = 0; side < columns; side += lanes) {
      Floats square[lanes];
#pragma GCC unroll 16
      for (int line = 0; line < lanes; ++line) {
        square[line] =
            load(IsTransposed ? &block.values[side + line][top] : &block.values[top + line][side]);
      }
      if constexpr (IsTransposed) transpose(square);
      float* const corner = product.sums.data + (row + top) * stride + column + side;
#pragma GCC unroll 16
      for (int line = 0; line < lanes; ++line) {
        if (top + line >= rows) break;
        float* const sums = corner + line * stride;
        store(sums, accumulates ? load(sums) + square[line] : square[line]);
      }
    }
  }
}

/// If `IsTransposed`, A is the right operand, so that row-major weights need no packing.
template <bool IsTransposed>
void multiply_bfloat16(const BlockProduct& product) {
  const PackedOperand& a = IsTransposed ? product.right : product.left;
  const PackedOperand& b = IsTransposed ? product.left : product.right;
  const std::int64_t a_count = IsTransposed ? product.columns : product.rows;
  const std::int64_t b_count = IsTransposed ? product.rows : product.columns;
  const std::int64_t tiles = (product.depth + 2 * tile_words - 1) / (2 * tile_words);
  Prefetcher prefetcher(product.prefetch,
                        blocks_in(a_count) * blocks_in(b_count) * tiles * a.terms * b.terms);
  Block<float> sums;
  for (std::int64_t a_line = 0; a_line < a_count; a_line += block_lines) {
    for (std::int64_t b_line = 0; b_line < b_count; b_line += block_lines) {
      multiply_terms(a, a_line, b, b_line, tiles, sums, prefetcher);
      write_block<IsTransposed>(sums, product, IsTransposed ? b_line : a_line,
                                IsTransposed ? a_line : b_line);
    }
  }
}

/// Scales one group's sums, of 16 rows' high bytes and then of their low bytes, and adds them up.
/// `group` has reached the two floats that end the group in each operand.
void add_group(const Block<std::int32_t>& dots, const Operands& group, Extents size, SumRows sums,
               bool accumulates) {
  for (int column = 0; column < size.columns; column += lanes) {
    const Word* weights = group.b[column / tile_words] + column % tile_words;
    const auto scales = load_bits<Floats>(weights);
    const auto biases = load_bits<Floats>(weights + tile_words);
    for (int row = 0; row < size.rows; ++row) {
      const Word* ending = group.a[1] + row * group.stride / 4;
      const Ints whole = (load_bits<Ints>(&dots.values[row][column]) << 8) +
                         load_bits<Ints>(&dots.values[tile::rows + row][column]);
      float* total = sums.data + row * sums.stride + column;
      const Floats before = accumulates ? load(total) : Floats{};
      store(total, fma(__builtin_convertvector(whole, Floats) * scales,
                       broadcast(load_bits<float>(ending)),
                       fma(biases, broadcast(load_bits<float>(ending + 1)), before)));
    }
  }
}

void multiply_int8(const BlockProduct& product) {
  const std::int64_t words = product.group_size / 4;
  const std::int64_t strips = (product.rows + tile::rows - 1) / tile::rows;
  Prefetcher prefetcher(product.prefetch,
                        strips * blocks_in(product.columns) * product.depth / tile::row_bytes);
  Block<std::int32_t> dots;
  for (std::int64_t row = 0; row < product.rows; row += tile::rows) {
    for (std::int64_t column = 0; column < product.columns; column += block_lines) {
      const Extents size = {smaller(tile::rows, product.rows - row),
                            smaller(block_lines, product.columns - column), product.group_size};
      const SumRows sums = {product.sums.data + row * product.sums.stride + column,
                            product.sums.stride};
      const Word* x = product.left.line<Word>(row);
      Operands group = {
          {x, x + words},
          product.left.lines.stride,
          {product.right.line<Word>(column), product.right.line<Word>(column + tile::rows)}};
      for (std::int64_t done = 0; done < product.depth; done += product.group_size) {
        zero_sums();
        add_tiles<true>(group, words / tile_words, prefetcher);
        dots.take_sums();
        for (const Word*& bytes : group.a) bytes += words;
        for (const Word*& codes : group.b) codes += words * tile_words;
        add_group(dots, group, size, sums, product.accumulates || done > 0);
        for (const Word*& bytes : group.a) bytes += words + 2;
        for (const Word*& codes : group.b) codes += 2 * tile_words;
      }
    }
  }
}

constexpr AmxMicrokernels table = {multiply_bfloat16<false>, multiply_bfloat16<true>, multiply_int8,
                                   tile::configure, tile::release};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const AmxMicrokernels& routines_for<AmxMicrokernels, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
