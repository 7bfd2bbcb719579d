// Packing both operands of a product with affine weights as integers.
//
// Each group of a row x becomes whole multiples of a step, a power of two, which moves an element
// by at most 1.01 * 2^-15 of the group's largest, or by 2^-127 if that is more. Its products with
// the codes are then exact.
#include "cpu/simd/matmul/quantized_runs.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// The bits of the largest magnitude, raised if need be so that the step is not subnormal. As
/// integers, magnitudes keep their order, and NaN is the largest.
std::uint32_t largest_of(const float* x, int group_size) {
  const auto larger = [](Floats a, Floats b) {
    const auto first = bit_cast<Words>(a);
    const auto second = bit_cast<Words>(b);
    return bit_cast<Floats>(first > second ? first : second);
  };
  Floats magnitudes = broadcast(0x1p-112F);
  for (int index = 0; index < group_size; index += lanes) {
    magnitudes = larger(abs(load(x + index)), magnitudes);
  }
  return bit_cast<std::uint32_t>(reduce_lanes(magnitudes, larger));
}

template <bool InBytes>
void pack_group(const float* x, int group_size, std::uint32_t largest, Word* packed) {
  // What is close to a power of two counts as it: a multiple must stay below 2^15, and two signed
  // bytes reach only 127 * 257.
  constexpr std::uint32_t margin = InBytes ? 0x10200U : 0x100U;
  const std::uint32_t step = ((largest + margin) & 0x7f800000U) - (14U << 23);
  const auto inverse_step = bit_cast<float>((254U << 23) - step);
  Floats total = {};
  for (int index = 0; index < group_size; index += lanes) {
    const Ints multiples = nearest_integers(load(x + index) * inverse_step);
    if constexpr (InBytes) {
      const Words high = (bit_cast<Words>(multiples) + 128) >> 8;
      store_bits(packed + index / 4, __builtin_convertvector(high, Bytes));
      store_bits(packed + (group_size + index) / 4, __builtin_convertvector(multiples, Bytes));
    } else {
      store_bits(packed + index / 2, __builtin_convertvector(multiples, HalfWords));
    }
    total += __builtin_convertvector(multiples, Floats);
  }
  const float unit = largest < 0x7f800000U ? bit_cast<float>(step) : __builtin_nanf("");
  store_bits(packed + group_size / 2, unit);
  store_bits(packed + group_size / 2 + 1, sum_lanes(total) * unit);
}

template <bool InBytes>
void pack_rows_as(const Matrix& left, std::int64_t rows, std::int64_t depth, int group_size,
                  Rows<Word> packed) {
  const bool is_usable = left.dtype == Dtype::Float32 && left.columns.is_contiguous();
  alignas(Floats) float widened[block_codes];
  for (std::int64_t row = 0; row < rows; ++row) {
    Word* destination = packed.data + row * packed.stride;
    for (std::int64_t start = 0; start < depth; start += block_codes) {
      const std::int64_t length = smaller(block_codes, depth - start);
      Matrix part = {left.origin, left.dtype, left.element_bytes, {0, nullptr}, left.columns};
      part.origin += (left.rows.offset(row) + start * left.columns.stride) * left.element_bytes;
      if (!is_usable) packing().pack(part, 1, length, {widened, block_codes, 0});
      const float* x = is_usable ? reinterpret_cast<const float*>(part.origin) : widened;
      // In one pass, each group would be a chain too long for the processor to overlap with others.
      std::uint32_t largest[block_codes / 32];
      for (std::int64_t group = 0; group * group_size < length; ++group) {
        largest[group] = largest_of(x + group * group_size, group_size);
      }
      for (std::int64_t group = 0; group * group_size < length; ++group) {
        pack_group<InBytes>(x + group * group_size, group_size, largest[group], destination);
        destination += group_size / 2 + 2;
      }
    }
  }
}

void pack_rows(const Matrix& x, std::int64_t rows, std::int64_t depth, int group_size,
               bool in_bytes, Rows<Word> packed) {
  (in_bytes ? pack_rows_as<true> : pack_rows_as<false>)(x, rows, depth, group_size, packed);
}

template <class Code, bool InBytes>
void pack_panels_as(const Matrix& words, const QuantizationGroups& groups, std::int64_t depth,
                    std::int64_t columns, const WordPanels& packed) {
  constexpr unsigned mask = (1U << Code::bits) - 1;
  // A signed byte holds a code of 8 bits less 128, which the bias makes up for.
  constexpr bool is_centred = InBytes && Code::bits == 8;
  const auto store_run = [width = packed.width](const Run<Code>& run, Word* destination) {
#pragma GCC unroll 16
    for (int index = 0; index < run_codes<Code>; index += InBytes ? 4 : 2, destination += width) {
      if constexpr (InBytes) {
        const Words bytes = spread_to_bytes<Code::bits>(run.fields(index, 4));
        store_bits(destination, is_centred ? bytes ^ 0x80808080U : bytes);
      } else {
        const Words two = run.fields(index, 2);
        store_bits(destination, (two & mask) | (two << (16 - Code::bits) & mask << 16));
      }
    }
    if (!run.ends_group) return destination;
    store_bits(destination, run.scales);
    store_bits(destination + width, is_centred ? run.biases + 128 * run.scales : run.biases);
    return destination + 2 * width;
  };
  pack_runs<Code>(words, groups, depth, columns, packed, store_run);
}

void pack_panels(const Matrix& words, const QuantizationGroups& groups, std::int64_t depth,
                 std::int64_t columns, bool in_bytes, const WordPanels& packed) {
  visit_integer_code(groups.format.bits, [&]<class Code>() {
    (in_bytes ? pack_panels_as<Code, true> : pack_panels_as<Code, false>)(words, groups, depth,
                                                                          columns, packed);
  });
}

constexpr IntegerPackingRoutines table = {pack_rows, pack_panels};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const IntegerPackingRoutines&
routines_for<IntegerPackingRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
