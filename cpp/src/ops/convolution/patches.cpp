// Correlations by im2col: a matrix of the input's patches, times the weights.
//
// Patches take as many times the input's memory as there are taps, so they are made a piece at a
// time. Where each group has one channel (depthwise), shifted inputs are scaled and summed, and no
// patch is made.
#include <algorithm>
#include <utility>

#include "ops/checks.h"
#include "ops/convolution/correlation.h"
#include "ops/extents.h"
#include "ops/positions.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

/// The patches of a piece should stay in the last-level cache until the product has read them.
constexpr double elements_per_piece = 1 << 21;
/// These two bound the size of the graph.
constexpr std::int64_t max_pieces = 64;
constexpr std::int64_t max_sliced_taps = 64;

/// Some examples, or some outputs along the first axis of positions.
struct Piece {
  Array input;  ///< From the first position that the piece reads to the last, padding included.
  Slice outputs;
  Geometry geometry;
};

/// The pieces in row-major order of the output, whose shape is given.
std::vector<Piece> pieces_of(const Array& input, const Shape& output, const Geometry& geometry) {
  auto elements = static_cast<double>(input.shape(0) * input.shape(-2) * input.shape(-1));
  for (const AxisGeometry& along : geometry) {
    elements *= static_cast<double>(along.outputs) * static_cast<double>(along.taps);
  }
  const auto count =
      static_cast<std::int64_t>(std::min<double>(elements / elements_per_piece + 1, max_pieces));
  const std::int64_t examples = (output[0] - 1) / count + 1;
  const std::int64_t rows = (output[1] - 1) / std::max<std::int64_t>(count / output[0], 1) + 1;

  std::vector<Piece> pieces;
  for (std::int64_t example = 0; example < output[0]; example += examples) {
    for (std::int64_t row = 0; row < output[1]; row += rows) {
      Slice outputs = whole_window(output);
      narrow(outputs, 0, {example, example + examples});
      narrow(outputs, 1, {row, row + rows});
      Geometry own = geometry;
      own[0].first += row * own[0].stride;
      own[0].outputs = outputs.shape[1];
      Shape shape = with_extent(input.shape(), 0, outputs.shape[0]);
      for (std::size_t axis = 0; axis < own.size(); ++axis) shape[1 + axis] = own[axis].reach();
      const Shape starts = joined(joined({example}, each(own, &AxisGeometry::first)), {0, 0});
      pieces.push_back({padded_slice(input, starts, shape), std::move(outputs), std::move(own)});
    }
  }
  return pieces;
}

/// What one tap reads at each output position.
Array read_by_tap(const Array& a, int axis, const AxisGeometry& along, std::int64_t tap) {
  const std::int64_t start = tap * along.dilation;
  return slice_axis(a, axis, {start, start + (along.outputs - 1) * along.stride + 1, along.stride});
}

/// Keeps one position of the axis for each output, with all that its taps read as its channels.
Array unfolded(const Array& a, int axis, const AxisGeometry& along) {
  if (along.taps <= max_sliced_taps) {
    Arrays parts;
    for (std::int64_t tap = 0; tap < along.taps; ++tap) {
      parts.push_back(read_by_tap(a, axis, along, tap));
    }
    return concatenate(parts, -1);
  }
  const Array positions = expand_dims(arange(along.outputs, Dtype::Int64) * along.stride, 1) +
                          arange(along.taps, Dtype::Int64) * along.dilation;
  return flatten(moveaxis(gather_slices(a, positions, axis), axis + 1, -2), -2);
}

/// (batch, positions..., groups, channels) -> (groups, all positions, channels).
Array as_matrices(const Array& signal) { return swapaxes(flatten(signal, 0, -3), 0, 1); }

/// (groups, all output positions, taps * channels). One axis is unfolded at a time, so that the
/// copies number the sum of the axes' taps and not their product, and move ever longer runs.
Array patches_of(const Piece& piece) {
  Array patches = piece.input;
  for (int axis = static_cast<int>(piece.geometry.size()); axis > 0; --axis) {
    patches = unfolded(patches, axis, piece.geometry[axis - 1]);
  }
  return as_matrices(patches);
}

bool is_depthwise(const Array& input, const Geometry& geometry) {
  return input.shape(-1) == 1 && input.shape(-2) > 1 &&
         element_count(each(geometry, &AxisGeometry::taps)) <= max_sliced_taps;
}

/// For each tap in row-major order, what it reads: (batch, positions..., 1, groups).
Arrays shifted_inputs(const Piece& piece) {
  Arrays shifted = {swapaxes(widened(piece.input), -1, -2)};
  for (int axis = 0; axis < std::ssize(piece.geometry); ++axis) {
    const AxisGeometry& along = piece.geometry[axis];
    for (const Array& a : std::exchange(shifted, {})) {
      for (std::int64_t tap = 0; tap < along.taps; ++tap) {
        shifted.push_back(read_by_tap(a, 1 + axis, along, tap));
      }
    }
  }
  return shifted;
}

/// `taps` are each (output channels, groups), so that the long axis is the inner one.
Array correlate_depthwise(const Piece& piece, const Arrays& taps) {
  const Arrays shifted = shifted_inputs(piece);
  Array total = shifted[0] * taps[0];
  for (std::size_t tap = 1; tap < taps.size(); ++tap) total = total + shifted[tap] * taps[tap];
  return swapaxes(astype(total, piece.input.dtype()), -1, -2);
}

/// (groups, output channels, taps).
Array weight_gradient_depthwise(const Piece& piece, const Array& output) {
  const Array cotangent = swapaxes(output, -1, -2);
  const Axes summed = other_axes({output.ndim() - 2, output.ndim() - 1}, output.ndim());
  Arrays taps;
  for (const Array& shifted : shifted_inputs(piece))
    taps.push_back(sum(shifted * cotangent, summed));
  return transpose(stack(taps));
}

}  // namespace

Array correlate_by_im2col(const Array& input, const Array& weight, const Geometry& geometry) {
  const Shape shape = signal_shape(input.shape(0), each(geometry, &AxisGeometry::outputs),
                                   weight.shape(0), weight.shape(1));
  const Array matrices = flatten(weight, 2);
  const bool depthwise = is_depthwise(input, geometry);
  const Arrays taps = depthwise ? unstack(contiguous(transpose(widened(matrices)))) : Arrays{};
  Arrays parts;
  for (const Piece& piece : pieces_of(input, shape, geometry)) {
    parts.push_back(depthwise
                        ? flatten(correlate_depthwise(piece, taps), 0, -3)
                        : swapaxes(matmul(patches_of(piece), swapaxes(matrices, 1, 2)), 0, 1));
  }
  return reshape(concatenate(parts), shape);
}

Array weight_gradient_by_im2col(const Array& input, const Array& output, const Geometry& geometry) {
  std::optional<Array> total;
  for (const Piece& piece : pieces_of(input, output.shape(), geometry)) {
    const Array own = widened(read_window(output, piece.outputs));
    const Array term = is_depthwise(input, geometry)
                           ? weight_gradient_depthwise(piece, own)
                           : matmul(swapaxes(as_matrices(own), 1, 2), widened(patches_of(piece)));
    total = total ? *total + term : term;
  }
  return unflatten(astype(total.value(), input.dtype()), 2,
                   joined(each(geometry, &AxisGeometry::taps), {input.shape(-1)}));
}

}  // namespace plait::convolution
