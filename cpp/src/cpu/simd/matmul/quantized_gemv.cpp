// GEMV with quantized weights, which are read once and never dequantized.
//
// A column's dot product is the sum over its groups of scale * dot(codes, x) + bias * sum(x).
// A chunk is one vector of a column's codes. Each of its lanes holds codes of a single group, so
// codes stay in their lanes, and it is x that is rearranged, once, to meet them.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_dots.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Lane i of vector j becomes element i * Count + j of them all.
template <int Count>
[[gnu::always_inline]] inline void deinterleave(Floats (&vectors)[Count]) {
#pragma GCC unroll 4
  for (int round = 1; round < Count; round *= 2) {
    Floats moved[Count];
    for (int index = 0; index < Count; index += 2) {
      moved[index / 2] = shuffle<EveryOther<0>>(vectors[index], vectors[index + 1]);
      moved[(Count + index) / 2] = shuffle<EveryOther<1>>(vectors[index], vectors[index + 1]);
    }
    for (int index = 0; index < Count; ++index) vectors[index] = moved[index];
  }
}

/// A row of x in the scratch memory: its chunks, and then the sum of each of its groups.
struct EncodedRow {
  EncodedRow(float* scratch, std::int64_t row, std::int64_t depth)
      : stride(encoded_row_floats(depth)),
        chunks(scratch + row * stride),
        group_sums(chunks + (depth + 255) / 256 * 256) {}

  std::int64_t stride;  ///< To the next row.
  float* chunks;
  float* group_sums;
};

template <class Code>
void encode_row(const float* x, std::int64_t depth, int group_size, EncodedRow row) {
  constexpr int per_lane = codes_per_lane<Code>;
  for (std::int64_t start = 0; start < depth; start += per_lane * lanes) {
    Floats values[per_lane];
    for (int index = 0; index < per_lane; ++index) {
      const std::int64_t step = start + index * lanes;
      values[index] = step < depth ? load(x + step) : Floats{};
    }
    deinterleave(values);
    Fastest<Code>::Dot::encode(values, row.chunks + start);
  }
  std::int64_t group = 0;
  for (std::int64_t start = 0; Code::has_biases && start < depth; start += group_size, ++group) {
    if (group % lanes == 0) store(row.group_sums + group, Floats{});
    Floats sum = {};
    for (int step = 0; step < group_size; step += lanes) sum += load(x + start + step);
    row.group_sums[group] = sum_lanes(sum);
  }
}

/// The columns of one matrix that are taken together, and how far to prefetch ahead of them.
struct Columns {
  Columns(const Matrix& matrix, std::int64_t ahead)
      : first(matrix.origin),
        stride(matrix.columns.stride * matrix.element_bytes),
        prefetch_distance(ahead * stride) {}

  /// Up to `count` scales or biases of each column, from `index` on.
  template <class Scale>
  [[gnu::always_inline]] void read(std::int64_t index, std::int64_t count,
                                   Floats (&values)[columns_together]) const {
    const std::byte* start = opaque(first + index * sizeof(Scale));
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column, start += stride) {
      const auto* source = reinterpret_cast<const Scale*>(start);
      prefetch_ahead(source, prefetch_distance);
      values[column] =
          !has_partial_loads<Scale> && count >= lanes ? load(source) : load_first(source, count);
    }
  }

  const std::byte* first;
  std::int64_t stride;
  std::int64_t prefetch_distance;
};

template <class Code>
inline constexpr int lane_bits = codes_per_lane<Code> * Code::bits;

template <class Code>
inline constexpr int chunk_bytes = lanes * lane_bits<Code> / 8;

/// For codes of 3, 5 and 6 bits, whose bytes hold `FieldBits`. Each half of a lane is to take the
/// two bytes in which its two fields lie. No instruction set moves bytes far in one step, so first
/// each block of 16 bytes gets the words that it needs.
template <int FieldBits>
struct FieldPairs {
  using Halves = std::uint16_t __attribute__((vector_size(4 * lanes)));
  using AllBytes = std::uint8_t __attribute__((vector_size(4 * lanes)));

  static constexpr int first_bit(int half) { return half * 2 * FieldBits; }
  static constexpr int source(int word) { return first_bit(word / 4 * 8) / 32 + word % 4; }
  static constexpr int byte_source(int byte) {
    return byte / 16 * 16 + first_bit(byte / 2) / 8 + byte % 2 - 4 * source(byte / 16 * 4);
  }

  template <int... Byte, int... Half>
  [[gnu::always_inline]] static Words spread(Words words,
                                             std::integer_sequence<int, Byte...> /*bytes*/,
                                             std::integer_sequence<int, Half...> /*halves*/) {
    const auto held = bit_cast<Floats>(words);
    const auto blocks = bit_cast<AllBytes>(shuffle<FieldPairs>(held, held));
    const auto windows =
        bit_cast<Halves>(__builtin_shufflevector(blocks, blocks, byte_source(Byte)...));
    // A product shifts each pair to the top of its half.
    const Halves tops = windows * Halves{1 << (16 - 2 * FieldBits - first_bit(Half) % 8)...};
    const auto low = bit_cast<Words>(tops >> (16 - 2 * FieldBits));
    const auto high = bit_cast<Words>(tops >> (8 - FieldBits));
    return (low & 0x00ff00ffU) | (high & 0xff00ff00U);
  }
};

/// Gives each byte its codes, at its bottom. The bits above them may hold anything.
template <class Code>
[[gnu::always_inline]] inline Words in_lanes(Words words) {
  if constexpr (lane_bits<Code> == 32) {
    return words;
  } else {
    return FieldPairs<lane_bits<Code> / 4>::spread(words,
                                                   std::make_integer_sequence<int, 4 * lanes>{},
                                                   std::make_integer_sequence<int, 2 * lanes>{});
  }
}

/// Adds to `sums` the products of the rows from `row` on with the columns, whose groups have
/// 2^`shift` lanes.
template <class Code, class Scale, int Rows>
[[gnu::always_inline]] inline void add_products(const EncodedRow& row, const Columns& words,
                                                const Columns& scales, const Columns& biases,
                                                ColumnPrefetcher prefetcher, std::int64_t groups,
                                                int shift, Floats (&sums)[Rows][columns_together]) {
  const std::int64_t column_bytes = (groups << shift) * lane_bits<Code> / 8;
  const float* x = row.chunks;
  std::int64_t byte = 0;
  for (std::int64_t group = 0; group < groups; group += lanes) {
    Floats group_scales[columns_together];
    scales.read<Scale>(group, groups - group, group_scales);
    if constexpr (Code::has_biases) {
      Floats group_biases[columns_together];
      biases.read<Scale>(group, groups - group, group_biases);
#pragma GCC unroll 2
      for (int index = 0; index < Rows; ++index) {
        const Floats group_sums = load(row.group_sums + index * row.stride + group);
#pragma GCC unroll 4
        for (int column = 0; column < columns_together; ++column) {
          sums[index][column] = fma(group_biases[column], group_sums, sums[index][column]);
        }
      }
    }
    Ints positions = lane_indices();
    const auto add_chunk = [&](bool is_whole) __attribute__((always_inline)) {
      prefetcher.run(words.first, byte);
      const std::byte* source = opaque(words.first + byte);
      Words codes[columns_together];
#pragma GCC unroll 4
      for (int column = 0; column < columns_together; ++column, source += words.stride) {
        codes[column] = in_lanes<Code>(is_whole ? load_bits<Words>(source)
                                                : load_first_bytes(source, column_bytes - byte));
      }
#pragma GCC unroll 2
      for (int index = 0; index < Rows; ++index) {
        Floats products[columns_together];
        Fastest<Code>::Dot::multiply(codes, x + index * row.stride, products);
#pragma GCC unroll 4
        for (int column = 0; column < columns_together; ++column) {
          const Floats scale = permute(group_scales[column], positions >> shift);
          sums[index][column] = fma(products[column], scale, sums[index][column]);
        }
      }
      positions += lanes;
      x = opaque(x + lanes * codes_per_lane<Code>);
    };
    const std::int64_t end =
        smaller(byte + (std::int64_t{chunk_bytes<Code>} << shift), column_bytes);
    const std::int64_t whole_end = smaller(end, column_bytes - 4 * lanes + 1);
    for (; byte < whole_end; byte += chunk_bytes<Code>) add_chunk(true);
    for (; byte < end; byte += chunk_bytes<Code>) add_chunk(false);
  }
}

template <class Code, class Scale>
void multiply_as(const GemvProduct& product, const Matrix& right, const QuantizationGroups& groups,
                 float* scratch) {
  const std::int64_t group_count = product.depth / groups.format.group_size;
  const int shift = __builtin_ctz(groups.format.group_size / codes_per_lane<Code>);
  const std::int64_t bytes = product.depth * Code::bits / 8;
  const std::int64_t ahead = columns_ahead(bytes);
  ColumnPrefetcher prefetcher(right.columns.stride * right.element_bytes, bytes, chunk_bytes<Code>);
  Columns words(right, ahead);
  PagePrefetcher pages(words.first, product.columns, words.stride, bytes);
  Columns scales(groups.scales, 2 * ahead);
  Columns biases(groups.biases, 2 * ahead);
  const std::int64_t strides[] = {words.stride, scales.stride, biases.stride};
  // With too few columns for a group, each takes the place of four.
  const bool is_narrow = product.columns < columns_together;
  if (is_narrow) words.stride = scales.stride = biases.stride = 0;
  // The columns left over come first, in a group that overlaps the next.
  std::int64_t count = is_narrow ? 1 : (product.columns - 1) % columns_together + 1;
  std::int64_t first = 0;
  const auto run_pass = [&]<int Rows>(std::int64_t row) __attribute__((always_inline)) {
    Floats sums[Rows][columns_together] = {};
    add_products<Code, Scale>({scratch, row, product.depth}, words, scales, biases, prefetcher,
                              group_count, shift, sums);
#pragma GCC unroll 2
    for (int index = 0; index < Rows; ++index) {
      write_lane_sums(sums[index], count, product.accumulates,
                      product.sums.data + (row + index) * product.sums.stride + first);
    }
  };
  constexpr int pass_rows = Fastest<Code>::Dot::pass_rows;
  while (first < product.columns) {
    pages.run(first);
    prefetcher.stop_near_end(product.columns - first);
    if (product.columns - first <= 2 * ahead) {
      scales.prefetch_distance = biases.prefetch_distance = 0;
    }
    std::int64_t row = 0;
    for (; pass_rows > 1 && row + pass_rows <= product.rows; row += pass_rows) {
      run_pass.template operator()<pass_rows>(row);
    }
    for (; row < product.rows; ++row) run_pass.template operator()<1>(row);
    words.first += count * strides[0];
    scales.first += count * strides[1];
    biases.first += count * strides[2];
    first += count;
    if (!is_narrow) count = columns_together;
  }
}

void multiply(const GemvProduct& product, const Matrix& words, const QuantizationGroups& groups,
              float* scratch) {
  visit_code(groups.format, [&]<class Code>() {
    for (std::int64_t row = 0; row < product.rows; ++row) {
      encode_row<Code>(product.left.data + row * product.left.stride, product.depth,
                       groups.format.group_size, {scratch, row, product.depth});
    }
    visit_scale(groups.format.scale, groups.scales.dtype, [&]<class Scale>() {
      if constexpr (!Code::has_biases || sizeof(Scale) > 1) {
        multiply_as<Code, Scale>(product, words, groups, scratch);
      }
    });
  });
}

std::int64_t most_rows(Dtype result, const QuantizationGroups& groups, std::int64_t depth) {
  return visit_code(groups.format, [&]<class Code>() {
    return Fastest<Code>::Dot::most_rows(result, groups.scales.dtype, depth);
  });
}

constexpr QuantizedGemvRoutines table = {most_rows, multiply};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const QuantizedGemvRoutines&
routines_for<QuantizedGemvRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
