// The operands of a GEMM or GEMV, as its kernels see them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <optional>
#include <utility>

#include "core/error.h"
#include "launch/loops.h"
#include "launch/quantized_formats.h"
#include "launch/teams.h"

namespace plait::metal {

/// An input, in the layout in which a product sees it.
struct Operand {
  std::size_t index;
  Layout layout;

  int rank() const { return static_cast<int>(layout.shape.size()); }
  std::int64_t rows() const { return layout.shape[rank() - 2]; }
  std::int64_t columns() const { return layout.shape.back(); }
  std::int64_t row_step() const { return layout.strides[rank() - 2]; }
  std::int64_t column_step() const { return layout.strides.back(); }
  Axes leading_axes() const { return axes_except(layout.shape, {rank() - 2, rank() - 1}); }

  /// Whether reading along its rows goes through memory in smaller steps than reading down.
  bool runs_along_rows() const {
    if (rows() == 1 || columns() == 1) return rows() == 1;
    return std::abs(column_step()) <= std::abs(row_step());
  }

  Operand transposed() const {
    Operand result = *this;
    std::swap(result.layout.shape[rank() - 2], result.layout.shape.back());
    std::swap(result.layout.strides[rank() - 2], result.layout.strides.back());
    return result;
  }
};

inline Operand operand_at(const KernelLayouts& layouts, std::size_t index) {
  return {index, layouts.inputs[index]};
}

inline std::optional<Operand> operand_if_any(const KernelLayouts& layouts, std::size_t index) {
  return index < layouts.inputs.size() ? std::optional(operand_at(layouts, index)) : std::nullopt;
}

inline Argument argument_for(const std::optional<Operand>& list) {
  return list ? Argument(Input{list->index}) : unused;
}

/// An operand whose entries may be read through a list of positions.
struct Entries {
  Operand rows;
  std::optional<Operand> positions{};

  parameters::OperandSteps steps() const {
    return {rows.row_step(), rows.column_step(), positions ? positions->layout.strides[0] : 0,
            positions.has_value()};
  }
  Loops loops() const { return {rows.layout.shape, {rows.layout.strides}, rows.leading_axes()}; }
  std::string type() const { return msl_type(rows.layout.dtype); }
};

/// Weights whose last axis is the one to read along.
struct Weights {
  /// Words, scales and biases, or dense values. The last one fills any spare places.
  std::array<Operand, 3> parts;
  bool along_depth;
  std::optional<QuantizedFormat> format{};

  parameters::WeightLines lines() const {
    parameters::WeightLines lines{};
    for (std::size_t part = 0; part < parts.size(); ++part) {
      lines.line_steps[part] = parts[part].row_step();
      lines.steps[part] = parts[part].column_step();
    }
    if (format) lines.group_shift = std::countr_zero(static_cast<unsigned>(format->group_size));
    return lines;
  }
  Loops loops() const {
    return {parts[0].layout.shape,
            {parts[0].layout.strides, parts[1].layout.strides, parts[2].layout.strides},
            parts[0].leading_axes()};
  }
  bool is_contiguous() const {
    return std::ranges::all_of(
        parts, [](const Operand& part) { return part.column_step() == 1 || part.columns() == 1; });
  }
  std::string type() const {
    const Dtype dtype = parts[1].layout.dtype;
    if (format) return msl_format(*format, dtype, is_contiguous());
    return text("Dense<", msl_type(dtype), is_contiguous() ? ", true>" : ", false>");
  }
};

/// From matrices (K, N).
inline Weights dense_weights(const Operand& matrices) {
  const bool along_depth = !matrices.runs_along_rows();
  const Operand lines = along_depth ? matrices.transposed() : matrices;
  return {{lines, lines, lines}, along_depth};
}

/// How a tiled kernel stages an operand: the `Panel` of "kernels/gemm_tile.h".
struct Panel {
  Dtype dtype;
  std::int64_t outer;
  bool along_depth;
  bool has_whole_runs;

  /// The smallest side of a tile that covers so many rows or columns, or else the largest side.
  static std::int64_t side_for(std::int64_t count) {
    const auto wanted = std::clamp<std::int64_t>(count, parameters::band, parameters::tile_side);
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
  }

  std::string type_beside(const Panel& other) const {
    const std::int64_t depth =
        parameters::panel_depth_bytes / std::max(size_of(dtype), size_of(other.dtype));
    return text("Panel<", msl_type(dtype), ", ", outer, ", ", depth,
                along_depth ? ", true" : ", false", has_whole_runs ? ", true>" : ", false>");
  }
};

inline bool is_whole_runs(std::int64_t length) { return length % parameters::run_length == 0; }

}  // namespace plait::metal
