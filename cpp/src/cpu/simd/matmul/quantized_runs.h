// Reading quantized weights a run of codes at a time, with a column in each lane.
#pragma once

#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_codes.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

inline const PackingRoutines& packing() { return routines_for<PackingRoutines, compiled_set>(); }

/// This many codes fill a whole number of words, and lie within one group.
template <class Code>
inline constexpr int run_codes = __is_same(Code, E2M1Code) ? 16 : 32;

/// The words, scales and biases for this many codes of `lanes` lines are staged on the stack.
inline constexpr int block_codes = 512;

/// The start of a few columns, with `Width` floats for each of their rows.
template <int Capacity, int Width = lanes>
struct Staged {
  /// Takes the columns from `first_column`, and the rows from `first_row`.
  void read(Matrix source, std::int64_t first_row, std::int64_t first_column, std::int64_t rows,
            std::int64_t columns, ScaleCode code = ScaleCode::Float) {
    source.origin += (first_row * source.rows.stride + first_column * source.columns.stride) *
                     source.element_bytes;
    packing().pack_scales(source, code, rows, columns, {values[0], Width, 0});
  }

  alignas(Floats) float values[Capacity][Width];
};

/// With two roundings, as the composite's body has.
template <class Code>
Floats weights_of(Words fields, Floats scales, Floats biases) {
  return Code::has_biases ? Code::value(fields) * scales + biases : Code::value(fields) * scales;
}

/// Prefetches the start of `lanes` columns, which need not exist.
inline void prefetch_columns(const Matrix& matrix, std::int64_t first) {
  for (std::int64_t column = first; column < first + lanes; ++column) {
    prefetch_ahead(matrix.origin, column * matrix.columns.stride * matrix.element_bytes);
  }
}

template <class Code>
struct Run {
  static constexpr int word_count = run_codes<Code> * Code::bits / 32;

  /// Brings `count` codes from `index` on to the lowest bits. Each lane follows one column, so all
  /// lanes shift alike.
  [[gnu::always_inline]] Words fields(int index, int count = 1) const {
    const int word = index * Code::bits / 32;
    const int bit = index * Code::bits % 32;
    const Words low = words[word] >> bit;
    return bit + count * Code::bits > 32 ? low | words[word + 1] << (32 - bit) : low;
  }

  Words words[word_count];
  Floats scales;
  Floats biases;
  bool ends_group;
};

/// For codes that run down the columns, calls `store_run(run, destination)` on each run in turn.
/// It writes a vector to some rows of a panel, and returns where the row after those is.
template <class Code, class Element, class StoreRun>
void pack_runs(const Matrix& source, const QuantizationGroups& groups, std::int64_t rows,
               std::int64_t columns, const BasicPanels<Element>& panels, StoreRun store_run) {
  constexpr int length = run_codes<Code>;
  constexpr int run_words = Run<Code>::word_count;
  const int group_shift = __builtin_ctz(groups.format.group_size);
  Staged<block_codes / length * run_words> words;
  Staged<block_codes / length> scales;
  Staged<block_codes / length> biases;
  PanelCursor cursor(panels);
  for (std::int64_t column = 0; column < columns; column += lanes, cursor.advance()) {
    const std::int64_t count = smaller(lanes, columns - column);
    Element* destination = cursor.position();
    // The microkernel prefetches the words of the next column block, but not these.
    prefetch_columns(groups.scales, columns + column);
    if (Code::has_biases) prefetch_columns(groups.biases, columns + column);
    for (std::int64_t row = 0; row < rows; row += block_codes) {
      const std::int64_t runs = smaller(block_codes, rows - row) / length;
      const std::int64_t group_count = runs * length >> group_shift;
      words.read(source, row / length * run_words, column, runs * run_words, count);
      scales.read(groups.scales, row >> group_shift, column, group_count, count,
                  groups.format.scale);
      if (Code::has_biases)
        biases.read(groups.biases, row >> group_shift, column, group_count, count);
      for (std::int64_t index = 0; index < runs; ++index) {
        const std::int64_t group = index * length >> group_shift;
        Run<Code> run;
        for (int word = 0; word < run_words; ++word) {
          run.words[word] = load_bits<Words>(words.values[index * run_words + word]);
        }
        run.scales = load(scales.values[group]);
        run.biases = Code::has_biases ? load(biases.values[group]) : Floats{};
        run.ends_group = (index + 1) * length >> group_shift != group;
        destination = store_run(run, destination);
      }
    }
  }
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
