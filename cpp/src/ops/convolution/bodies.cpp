// Choosing a fast way to compute each map, and repairing its result if that multiplied any zeros of
// its own.
#include "ops/convolution/bodies.h"

#include <algorithm>
#include <utility>

#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

std::int64_t divide_down(std::int64_t value, std::int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

/// `a` with its elements `step` apart along an axis, and zeros between them.
Array dilated(const Array& a, int axis, std::int64_t step) {
  if (step == 1 || a.shape(axis) <= 1) return a;
  Slice window = whole_window(a.shape());
  window.steps[axis] = step;
  const Shape shape = with_extent(a.shape(), axis, (a.shape(axis) - 1) * step + 1);
  return write_window(zeros(shape, a.dtype()), window, a);
}

/// The signal with its input dilation written out as zeros.
Array with_input_dilated(Array signal, const Geometry& geometry) {
  for (int axis = 0; axis < std::ssize(geometry); ++axis)
    signal = dilated(signal, 1 + axis, geometry[axis].input_dilation);
  return signal;
}

/// The geometry over that signal.
Geometry without_input_dilation(Geometry geometry) {
  for (AxisGeometry& along : geometry)
    along.inputs = (along.inputs - 1) * std::exchange(along.input_dilation, 1) + 1;
  return geometry;
}

Array correlate_quickly(const Array& input, const Array& weight, const Geometry& geometry) {
  return suits_blocks(input, weight.shape(1), geometry)
             ? correlate_in_blocks(input, weight, geometry[0])
             : correlate_by_im2col(input, weight, geometry);
}

// With a stride s, the input positions fall into s phases, and each phase uses every s-th tap. So
// the phases become output channels of one correlation with stride 1, which multiplies none of the
// zeros that a dilated signal would have.
Array input_gradient_by_phases(const Array& output, const Array& weight, const Geometry& geometry) {
  const int rank = static_cast<int>(geometry.size());
  const Shape shape = signal_shape(output.shape(0), each(geometry, &AxisGeometry::inputs),
                                   weight.shape(0), weight.shape(-1));

  // The weights become (groups, phases..., input channels, taps..., output channels).
  Array phased = swapaxes(weight, 1, -1);
  Geometry reversed;
  Shape phases;
  Shape skipped;
  for (int axis = 0; axis < rank; ++axis) {
    AxisGeometry along = geometry[axis];
    const int tap_axis = 2 + 2 * axis;
    if (along.stride > 1) phased = dilated(phased, tap_axis, std::exchange(along.dilation, 1));
    phases.push_back(std::min(along.stride, phased.shape(tap_axis)));
    const std::int64_t taps = (phased.shape(tap_axis) - 1) / phases.back() + 1;
    phased = resized(phased, tap_axis, taps * phases.back());
    phased = flip(unflatten(phased, tap_axis, {taps, phases.back()}), tap_axis);
    phased = moveaxis(phased, tap_axis + 1, 1 + axis);

    const std::int64_t first_block = divide_down(-along.first, along.stride);
    const std::int64_t last_block = divide_down(along.inputs - 1 - along.first, along.stride);
    reversed.push_back({.inputs = along.outputs,
                        .outputs = last_block - first_block + 1,
                        .taps = taps,
                        .first = first_block - (taps - 1) * along.dilation,
                        .dilation = along.dilation});
    skipped.push_back(-along.first - first_block * along.stride);
  }
  const Array blocks = correlate_quickly(output, flatten(phased, 1, 1 + rank), reversed);

  // Each phase goes behind its block: (batch, block, phase, ..., groups, channels).
  Array result = unflatten(blocks, -1, joined(phases, {weight.shape(-1)}));
  Shape whole_blocks = {shape[0]};
  Shape merged = shape;
  for (int axis = 0; axis < rank; ++axis) {
    result = moveaxis(result, rank + 2 + axis, 2 + 2 * axis);
    whole_blocks.insert(whole_blocks.end(), {reversed[axis].outputs, geometry[axis].stride});
    merged[1 + axis] = checked_product("conv", reversed[axis].outputs, geometry[axis].stride);
  }
  whole_blocks = joined(whole_blocks, {weight.shape(0), weight.shape(-1)});
  result = reshape(padded_slice(result, Shape(result.ndim(), 0), whole_blocks), merged);
  return padded_slice(result, signal_shape(0, skipped, 0, 0), shape);
}

/// Whether some tap falls on padding, or between dilated inputs. The dilation may be negative.
bool reads_padding(const AxisGeometry& along) {
  const std::int64_t last_tap = (along.taps - 1) * along.dilation;
  const std::int64_t last_start = along.first + (along.outputs - 1) * along.stride;
  return along.input_dilation > 1 || along.first + std::min<std::int64_t>(last_tap, 0) < 0 ||
         last_start + std::max<std::int64_t>(last_tap, 0) >= along.inputs;
}

bool any_reads_padding(const Geometry& geometry) {
  return std::ranges::any_of(geometry, reads_padding);
}

Array repaired(const Array& result, const Array& signal, const Array& weights, int first_axis,
               const Geometry& geometry) {
  return repair(
      {first_axis, each(geometry, &AxisGeometry::first), each(geometry, &AxisGeometry::stride),
       each(geometry, &AxisGeometry::dilation), each(geometry, &AxisGeometry::input_dilation)},
      {result, signal, weights});
}

/// For the result of `correlate`.
Array repaired_signal(const Array& result, const Array& input, const Array& weight,
                      const Geometry& geometry) {
  const Array taps_first = moveaxis(moveaxis(weight, 1, -2), 0, -3);
  return repaired(result, expand_dims(input, -2), expand_dims(taps_first, 0), 1, geometry);
}

}  // namespace

Array correlate_body(const Array& input, const Array& weight, const Geometry& geometry) {
  const Array result = correlate_quickly(with_input_dilated(input, geometry), weight,
                                         without_input_dilation(geometry));
  const bool is_exact =
      !any_reads_padding(geometry) && !suits_blocks(input, weight.shape(1), geometry);
  return is_exact ? result : repaired_signal(result, input, weight, geometry);
}

Array input_gradient_body(const Array& output, const Array& weight, const Geometry& geometry) {
  Array result = input_gradient_by_phases(output, weight, without_input_dilation(geometry));
  Geometry backwards;  // As a correlation.
  for (int axis = 0; axis < std::ssize(geometry); ++axis) {
    const AxisGeometry& along = geometry[axis];
    result = slice_axis(result, 1 + axis, {0, result.shape(1 + axis), along.input_dilation});
    backwards.push_back({along.outputs, along.inputs, along.taps, -along.first,
                         along.input_dilation, -along.dilation, along.stride});
  }
  const bool is_exact = !any_reads_padding(backwards) &&
                        !suits_blocks(output, weight.shape(-1), without_input_dilation(geometry));
  return is_exact ? result : repaired_signal(result, output, swapaxes(weight, 1, -1), backwards);
}

Array weight_gradient_body(const Array& input, const Array& output, const Geometry& geometry) {
  const Array filled = with_input_dilated(input, geometry);
  const Geometry plain = without_input_dilation(geometry);
  const bool in_blocks = suits_blocks(filled, output.shape(-1), plain);
  Array result = in_blocks ? weight_gradient_in_blocks(filled, output, plain[0])
                           : weight_gradient_by_im2col(filled, output, plain);
  if (!in_blocks && !any_reads_padding(geometry)) return result;

  // As a correlation, its taps are the outputs, and its channels the batch.
  Geometry exchanged = geometry;
  for (AxisGeometry& along : exchanged) std::swap(along.stride, along.dilation);
  const Array signal = moveaxis(moveaxis(input, 0, -1), -3, 0);
  const Array weights = moveaxis(moveaxis(moveaxis(output, 0, -1), -2, 0), -2, 0);
  return repaired(result, expand_dims(signal, 1), expand_dims(weights, -2), 2, exchanged);
}

}  // namespace plait::convolution
