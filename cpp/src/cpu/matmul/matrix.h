// Matrices as the products see them: read where they lie, with any strides or with gathered rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/quantized_format.h"
#include "plait/dtype.h"

namespace plait::cpu {

/// Index i lies `offsets[i]` elements from the origin, or `i * stride` if there are no offsets.
struct MatrixAxis {
  std::int64_t stride;
  const std::int64_t* offsets;

  // These are always inlined so that files in simd/ may call them.
  [[gnu::always_inline]] std::int64_t offset(std::int64_t index) const {
    return offsets != nullptr ? offsets[index] : index * stride;
  }
  [[gnu::always_inline]] bool is_contiguous() const { return offsets == nullptr && stride == 1; }
};

template <class Byte>
struct BasicMatrix {
  Byte* origin;
  Dtype dtype;
  std::int32_t element_bytes;
  MatrixAxis rows;
  MatrixAxis columns;

  /// The part that starts at this element.
  BasicMatrix from(std::int64_t row, std::int64_t column) const {
    BasicMatrix part = *this;
    part.skip(part.rows, row);
    part.skip(part.columns, column);
    return part;
  }

  /// The same layout, starting `offset` elements after `base`.
  BasicMatrix placed_at(Byte* base, std::int64_t offset) const {
    return {base + offset * element_bytes, dtype, element_bytes, rows, columns};
  }

  BasicMatrix transposed() const { return {origin, dtype, element_bytes, columns, rows}; }

 private:
  void skip(MatrixAxis& axis, std::int64_t count) {
    if (axis.offsets != nullptr) {
      axis.offsets += count;
    } else {
      origin += count * axis.stride * element_bytes;
    }
  }
};

using Matrix = BasicMatrix<const std::byte>;
/// Its columns are always contiguous.
using ResultMatrix = BasicMatrix<std::byte>;

/// The size of (rows, depth) x (depth, columns) -> (rows, columns). BLAS calls these M, N and K.
struct Extents {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;

  /// The number of multiplications, which may be too many for an integer.
  double volume() const {
    return static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(depth);
  }
};

/// The scales and biases that dequantize a matrix of 32-bit words. The codes are packed along one
/// of its axes, and the scales and biases have an element for each group along that axis.
struct QuantizationGroups {
  Matrix scales;
  Matrix biases;  ///< The scales again, if the format has none.
  QuantizedFormat format;
  bool run_down_columns;  ///< For a right operand, that is along the depth.

  QuantizationGroups transposed() const {
    return {scales.transposed(), biases.transposed(), format, !run_down_columns};
  }

  /// The part that starts at this weight, with which a group must start.
  QuantizationGroups from(std::int64_t row, std::int64_t column) const {
    (run_down_columns ? row : column) /= format.group_size;
    return {scales.from(row, column), biases.from(row, column), format, run_down_columns};
  }

  Matrix words_from(const Matrix& words, std::int64_t row, std::int64_t column) const {
    std::int64_t& code = run_down_columns ? row : column;
    code = code * format.bits / 32;
    return words.from(row, column);
  }
};

/// result = left x right. With a depth of zero, the operands are not read and the result is zero.
struct Product : Extents {
  Matrix left;
  Matrix right;
  ResultMatrix result;
  std::optional<QuantizationGroups> groups{};  ///< With these, `right` holds words.

  /// The product of one block of each operand. It must start where a group does.
  Product part(const Extents& start, const Extents& size) const {
    Product block = *this;
    static_cast<Extents&>(block) = size;
    block.result = result.from(start.rows, start.columns);
    if (size.depth == 0) return block;
    block.left = left.from(start.rows, start.depth);
    block.right = right_from(start.depth, start.columns);
    if (groups) block.groups = groups->from(start.depth, start.columns);
    return block;
  }

  Matrix right_from(std::int64_t step, std::int64_t column) const {
    return groups ? groups->words_from(right, step, column) : right.from(step, column);
  }

  /// `unit`, or more if a cut at a multiple of it would divide a group of quantized columns.
  std::int64_t column_unit(std::int64_t unit) const {
    const bool has_column_groups = groups && !groups->run_down_columns;
    return has_column_groups && groups->format.group_size > unit ? groups->format.group_size : unit;
  }

  bool is_all_float32() const {
    return left.dtype == Dtype::Float32 && right.dtype == Dtype::Float32 &&
           result.dtype == Dtype::Float32;
  }

  /// Whether the right operand lies as a linear layer's weights do, with its depth contiguous.
  bool is_right_along_depth() const {
    return groups ? groups->run_down_columns : right.rows.is_contiguous();
  }
};

}  // namespace plait::cpu
