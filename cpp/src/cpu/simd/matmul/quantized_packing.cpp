// Dequantizing weights into the order that a product reads them in.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_runs.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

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
  if constexpr (Count == 1) return bit_cast<Floats>(Words{} + load_bits<Word>(words));
  using Pairs = std::uint64_t __attribute__((vector_size(4 * lanes)));
  const Bytes16 bytes = load_first_of_16(words, Count * sizeof(Word));
  return bit_cast<Floats>(Pairs{bytes[0], bytes[1]});
}

/// Stores the weights of a run, from its code `First` on. Each vector has an offset in the row.
template <class Code, int First = 0>
[[gnu::always_inline]] inline void store_run(const Word* words, Floats scale, Floats bias,
                                             float* row, const std::int64_t* offsets) {
  constexpr int bits = Code::bits;
  constexpr int offset = First * bits % 32;
  constexpr int word_count = (offset + lanes * bits + 31) / 32;
  const Floats held = load_words<word_count>(words + First * bits / 32);
  const auto shifts = bit_cast<Words>(lane_indices() * bits + offset) % 32;
  Words fields =
      bit_cast<Words>(word_count == 1 ? held : shuffle<WordOfCode<bits, offset>>(held, held)) >>
      shifts;
  if constexpr (32 % bits != 0 && word_count > 1) {
    // A code may end in the next word. Shifting in two steps never shifts by the whole width.
    const auto next = bit_cast<Words>(shuffle<WordOfCode<bits, offset + 32>>(held, held));
    fields |= next << 1 << (31 - shifts);
  }
  store(row + offsets[First / lanes], weights_of<Code>(fields, scale, bias));
  if constexpr (First + lanes < run_codes<Code>) {
    store_run<Code, First + lanes>(words, scale, bias, row, offsets);
  }
}

constexpr int staged_rows = 32;
constexpr int smallest_group = 16;

/// The scales or biases of a block's groups, for a few rows.
using StagedGroups = Staged<staged_rows, block_codes / smallest_group>;

template <class Code>
void pack_across(const Matrix& source, const QuantizationGroups& groups, std::int64_t rows,
                 std::int64_t columns, const Panels& panels) {
  constexpr int length = run_codes<Code>;
  constexpr int run_words = Run<Code>::word_count;
  const int group_shift = __builtin_ctz(groups.format.group_size);
  const std::int64_t stride = source.columns.stride;
  StagedGroups scales;
  StagedGroups biases;
  PanelCursor cursor(panels);
  for (std::int64_t column = 0; column < columns; column += block_codes) {
    const std::int64_t runs = smaller(block_codes, columns - column) / length;
    const std::int64_t group_count = runs * length >> group_shift;
    const std::int64_t first_group = column >> group_shift;
    std::int64_t offsets[block_codes / lanes];
    for (std::int64_t vector = 0; vector < runs * length / lanes; ++vector, cursor.advance()) {
      offsets[vector] = cursor.position() - panels.data;
    }
    for (std::int64_t first = 0; first < rows; first += staged_rows) {
      const std::int64_t count = smaller(staged_rows, rows - first);
      scales.read(groups.scales, first, first_group, count, group_count, groups.format.scale);
      if (Code::has_biases) biases.read(groups.biases, first, first_group, count, group_count);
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
        float* const destination = panels.data + (first + row) * panels.width;
        for (std::int64_t run = 0; run < runs; ++run) {
          const std::int64_t group = run * length >> group_shift;
          store_run<Code>(words + run * run_words, broadcast(scales.values[row][group]),
                          broadcast(Code::has_biases ? biases.values[row][group] : 0), destination,
                          offsets + run * (length / lanes));
        }
      }
    }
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
