// Dequantizing weights into the order that a product reads them in.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_runs.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

Matrix transposed(const Matrix& matrix) {
  return {matrix.origin, matrix.dtype, matrix.element_bytes, matrix.columns, matrix.rows};
}

template <class Code>
void pack_down(const Matrix& source, const QuantizationGroups& groups, std::int64_t rows,
               std::int64_t columns, const Panels& panels) {
  const auto store_run = [width = panels.width](const Run<Code>& run, float* destination) {
#pragma GCC unroll 32
    for (int index = 0; index < run_codes<Code>; ++index, destination += width) {
      store(destination, weights_of<Code>(run.fields(index), run.scales, run.biases));
    }
    return destination;
  };
  pack_runs<Code>(source, groups, rows, columns, panels, store_run);
}

/// For codes that start `Offset` bits into a vector of words, the word of each one's first bit.
template <int Bits, int Offset>
struct WordOfCode {
  static constexpr int source(int lane) { return (Offset + lane * Bits) / 32; }
};

/// At most four words. A masked load would be simpler, but also waits for the cache lines that it
/// skips.
template <int Count>
Floats load_words(const Word* words) {
  using Pairs = std::uint64_t __attribute__((vector_size(4 * lanes)));
  std::uint64_t pairs[2] = {};
  __builtin_memcpy(&pairs[0], words, Count == 1 ? 4 : 8);
  if constexpr (Count > 2) __builtin_memcpy(&pairs[1], words + 2, Count == 3 ? 4 : 8);
  return bit_cast<Floats>(Pairs{pairs[0], pairs[1]});
}

/// Stores the weights of a run, from its code `First` on.
template <class Code, int First = 0>
[[gnu::always_inline]] inline void store_run(const Word* words, Floats scale, Floats bias,
                                             PanelCursor<float>& cursor) {
  constexpr int bits = Code::bits;
  constexpr int offset = First * bits % 32;
  const Floats held = load_words<(offset + lanes * bits + 31) / 32>(words + First * bits / 32);
  const auto shifts = bit_cast<Words>(lane_indices() * bits + offset) % 32;
  Words fields = bit_cast<Words>(shuffle<WordOfCode<bits, offset>>(held, held)) >> shifts;
  if constexpr (32 % bits != 0) {
    // A code may end in the next word. Shifting in two steps never shifts by the whole width.
    const auto next = bit_cast<Words>(shuffle<WordOfCode<bits, offset + 32>>(held, held));
    fields |= next << 1 << (31 - shifts);
  }
  store(cursor.position(), weights_of<Code>(fields, scale, bias));
  cursor.advance();
  if constexpr (First + lanes < run_codes<Code>) {
    store_run<Code, First + lanes>(words, scale, bias, cursor);
  }
}

template <class Code>
void pack_across(const Matrix& source, const QuantizationGroups& groups, std::int64_t rows,
                 std::int64_t columns, const Panels& panels) {
  constexpr int length = run_codes<Code>;
  constexpr int run_words = Run<Code>::word_count;
  const int group_shift = __builtin_ctz(groups.format.group_size);
  const std::int64_t stride = source.columns.stride;
  Staged<block_codes / length> scales;
  Staged<block_codes / length> biases;
  PanelCursor block_start(panels);
  for (std::int64_t column = 0; column < columns; column += block_codes) {
    const std::int64_t runs = smaller(block_codes, columns - column) / length;
    const std::int64_t group_count = runs * length >> group_shift;
    const std::int64_t first_group = column >> group_shift;
    for (std::int64_t first = 0; first < rows; first += lanes) {
      const std::int64_t count = smaller(lanes, rows - first);
      scales.read(transposed(groups.scales), first_group, first, group_count, count,
                  groups.format.scale);
      if (Code::has_biases)
        biases.read(transposed(groups.biases), first_group, first, group_count, count);
      for (std::int64_t row = 0; row < count; ++row) {
        const Word* words = reinterpret_cast<const Word*>(source.origin) +
                            (first + row) * source.rows.stride +
                            column / length * run_words * stride;
        Word gathered[block_codes / length * run_words];
        if (stride != 1) {
          for (std::int64_t word = 0; word < runs * run_words; ++word) {
            gathered[word] = words[word * stride];
          }
          words = gathered;
        }
        PanelCursor cursor = block_start.below(first + row);
        for (std::int64_t run = 0; run < runs; ++run) {
          const std::int64_t group = run * length >> group_shift;
          store_run<Code>(words + run * run_words, broadcast(scales.values[group][row]),
                          broadcast(Code::has_biases ? biases.values[group][row] : 0), cursor);
        }
      }
    }
    for (std::int64_t done = 0; done < runs * length; done += lanes) block_start.advance();
  }
}

void pack(const Matrix& words, const QuantizationGroups& groups, std::int64_t rows,
          std::int64_t columns, const Panels& panels) {
  visit_code(groups.format, [&]<class Code>() {
    (groups.run_down_columns ? pack_down<Code> : pack_across<Code>)(words, groups, rows, columns,
                                                                    panels);
  });
}

constexpr DequantizeRoutines table = {pack};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const DequantizeRoutines& routines_for<DequantizeRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
