// The packing routines, microkernels and GEMVs, of which each instruction set has a copy.
//
// A *line* of an operand runs along the depth: it is a row of the left one or a column of the
// right. A *step* is one position along the depth.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/matmul/matrix.h"

namespace plait::cpu {

/// 32 bits that hold the integers or the bfloat16 values of neighbouring steps along the depth,
/// which one lane of a dot instruction takes at once. The first step has the lowest bits.
using Word = std::uint32_t;

/// A matrix in panels of `width` columns, each row-major and `panel_stride` after the one before.
template <class Element>
struct BasicPanels {
  Element* data;
  std::int64_t width;  ///< A whole number of vectors.
  std::int64_t panel_stride;
};
using Panels = BasicPanels<float>;
using WordPanels = BasicPanels<Word>;

template <class Element>
struct Rows {
  Element* data;
  std::int64_t stride;
};
using FloatRows = Rows<const float>;
using SumRows = Rows<float>;

/// These take float32, bfloat16 and float16. Words are packed as the floats that have their bits.
struct PackingRoutines {
  /// Widens a matrix into panels. The spare lanes of each row's last vector hold no useful value.
  void (*pack)(const Matrix& source, std::int64_t rows, std::int64_t columns, const Panels& panels);
  /// The same for scales or biases, which may be bytes.
  void (*pack_scales)(const Matrix& source, ScaleCode code, std::int64_t rows, std::int64_t columns,
                      const Panels& panels);
  /// Rounds sums into the result.
  void (*unpack)(SumRows sums, std::int64_t rows, std::int64_t columns, const ResultMatrix& result);
};

struct DequantizeRoutines {
  /// Dequantizes into panels. `rows` and `columns` count weights, and cover whole groups.
  void (*pack)(const Matrix& words, const QuantizationGroups& groups, std::int64_t rows,
               std::int64_t columns, const Panels& panels);
};

/// Lines that are to become pairs of bfloat16 values.
///
/// A float32 value is exactly the sum of three bfloat16 *terms*, and a float16 value of two. The
/// last term that is asked for is rounded, and those before it are truncated.
struct BFloat16Source {
  Matrix matrix;  ///< A row for each line. At most one of its axes has offsets.
  std::int64_t count;
  std::int64_t depth;
  std::int64_t words;  ///< To write for each line. Those past the depth are zero.
  int term = 0;
  int terms = 1;
};

struct BFloat16PackingRoutines {
  /// Each line becomes a row, which has room for a whole number of vectors.
  void (*pack_rows)(const BFloat16Source& source, Rows<Word> rows);
  /// Each line becomes a column.
  void (*pack_panels)(const BFloat16Source& source, const WordPanels& panels);
};

/// For products with affine weights in integers. Along its line, each group is its integers and
/// then two floats: for x its quantization step and its sum, and for the weights their scale and
/// their bias.
struct IntegerPackingRoutines {
  /// Rounds rows of x to 16-bit multiples of a quantization step. `in_bytes` writes the high bytes
  /// of a group and then its low bytes, both signed.
  void (*pack_rows)(const Matrix& x, std::int64_t rows, std::int64_t depth, int group_size,
                    bool in_bytes, Rows<Word> packed);
  /// Writes codes that run down the columns as 16-bit integers, or as signed bytes.
  void (*pack_panels)(const Matrix& words, const QuantizationGroups& groups, std::int64_t depth,
                      std::int64_t columns, bool in_bytes, const WordPanels& packed);
};

/// Memory that will soon be read: `count` runs of `bytes` bytes, `stride` bytes apart. With
/// offsets, run i starts `offsets[i]` strides after `start`.
struct Runs {
  const std::byte* start;
  std::int64_t bytes;
  std::int64_t stride;
  std::int64_t count;
  const std::int64_t* offsets = nullptr;
};

/// The memory of a block, or nothing if neither of its axes is contiguous.
inline Runs runs_of(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  if (!matrix.columns.is_contiguous()) {
    return matrix.rows.is_contiguous() ? runs_of(matrix.transposed(), columns, rows) : Runs{};
  }
  const std::int64_t size = matrix.element_bytes;
  if (matrix.rows.offsets != nullptr) {
    return {matrix.origin, columns * size, size, rows, matrix.rows.offsets};
  }
  if (matrix.rows.stride == columns) return {matrix.origin, rows * columns * size, 0, 1};
  return {matrix.origin, columns * size, matrix.rows.stride * size, rows};
}

/// What to bring into the cache during a product, in this order.
struct PrefetchTargets {
  Runs right;
  Runs left;
};

/// An operand as a microkernel reads it: rows, or panels, each of which starts at its first line.
struct PackedOperand {
  const std::byte* data;
  MatrixAxis lines;
  std::int64_t unit_bytes = 1;  ///< The bytes in one unit of the axis's offsets.
  int terms = 1;                ///< The bfloat16 terms follow one another along each line.

  template <class Element>
  [[gnu::always_inline]] const Element* line(std::int64_t index) const {
    return reinterpret_cast<const Element*>(data + lines.offset(index) * unit_bytes);
  }
};

/// sums = left x right, or sums += left x right.
struct BlockProduct : Extents {
  PackedOperand left;
  PackedOperand right;
  SumRows sums;  ///< Each row has room for a whole number of vectors.
  bool accumulates;
  int group_size = 0;
  PrefetchTargets prefetch{};
  /// A bfloat16 result, which takes the totals in place of `sums`. Only `BFloat16Microkernels` may
  /// be given one.
  const ResultMatrix* rounded = nullptr;
};

using MultiplyBlock = void(const BlockProduct& product);

// The microkernels that keep their sums in vector registers take their left operand as rows, and
// their right one as panels, of `panel_width` unless they say otherwise.

/// A product is the sum of an outer product for each step of its depth. So few need no packing.
inline constexpr int most_outer_products = 4;

/// It writes nothing past the last column, so its sums need no room for whole vectors.
struct FloatMicrokernel {
  std::int64_t lanes;
  std::int64_t panel_width;
  MultiplyBlock* multiply;
  /// Rounds as `multiply` does, for float32 and a depth from one to `most_outer_products`. The rows
  /// of the right operand must be contiguous, and fill a vector.
  void (*sum_outer_products)(const Product& product);
};

/// A tile of bfloat16 may span several panels, each a cache line wide. Packing a linear layer's
/// weights then writes to memory in order.
inline constexpr int bfloat16_panel_width = 16;

struct BFloat16Microkernels {
  MultiplyBlock* dot;
  MultiplyBlock* mmla;  ///< Only on Arm.
};

struct IntegerMicrokernel {
  MultiplyBlock* multiply;
};

/// They read 32 lines at a time, and 32 steps of bfloat16. Their panels have 16 lines.
struct AmxMicrokernels {
  MultiplyBlock* bfloat16;
  /// Takes the left operand as panels and the right one as rows, as a linear layer's weights lie.
  MultiplyBlock* bfloat16_transposed;
  /// For groups of at least 64.
  MultiplyBlock* int8;
  /// A thread calls these before and after it multiplies.
  void (*configure)();
  void (*release)();
};

/// A product of so few rows that the right operand is read once, where it lies, and never packed.
struct GemvProduct : Extents {
  FloatRows left;
  SumRows sums;  ///< Each row has room for a whole number of vectors.
  bool accumulates;
};

inline constexpr int most_gemv_rows = 11;

/// A GEMV reads its right operand again for every so many rows.
inline constexpr int rows_per_pass = 4;

struct GemvRoutines {
  /// For a right operand with contiguous columns, or one with contiguous rows and a single pass.
  void (*multiply)(const GemvProduct& product, const Matrix& right);
  /// sums[i] += the dot product of row i of `left` and row i of `right`.
  void (*add_row_dots)(FloatRows left, FloatRows right, std::int64_t rows, std::int64_t depth,
                       float* sums);
  /// sums[i] += terms[i].
  void (*add)(const float* terms, std::int64_t count, float* sums);
};

/// For codes that run down contiguous columns, as their scales and biases do.
struct QuantizedGemvRoutines {
  /// At most `most_gemv_rows`.
  std::int64_t (*most_rows)(Dtype result, const QuantizationGroups& groups, std::int64_t depth);
  /// `scratch` has `encoded_row_floats` for each row.
  void (*multiply)(const GemvProduct& product, const Matrix& words,
                   const QuantizationGroups& groups, float* scratch);
};

/// A row's elements, padded to the 256 codes that a vector may hold, and a sum for each group.
[[gnu::always_inline]] constexpr std::int64_t encoded_row_floats(std::int64_t depth) {
  return (depth + 255) / 256 * (256 + 16);
}

}  // namespace plait::cpu
