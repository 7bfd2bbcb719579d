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

/// The signal with zeros in its gaps.
Array with_gaps_filled(Array signal, const Sweeps& sweeps) {
  for (int axis = 0; axis < std::ssize(sweeps); ++axis)
    signal = dilated(signal, 1 + axis, sweeps[axis].gap);
  return signal;
}

/// The sweeps over that signal.
Sweeps without_gaps(Sweeps sweeps) {
  for (Sweep& sweep : sweeps) sweep.inputs = (sweep.inputs - 1) * std::exchange(sweep.gap, 1) + 1;
  return sweeps;
}

Array correlate_quickly(const Array& input, const Array& weight, const Sweeps& sweeps) {
  return suits_blocks(input, weight.shape(1), sweeps)
             ? correlate_in_blocks(input, weight, sweeps[0])
             : correlate_by_patches(input, weight, sweeps);
}

// With a stride s, the input positions fall into s phases, and each phase meets every s-th tap. So
// the phases become output channels of one correlation with stride 1, which multiplies none of the
// zeros that a dilated signal would have.
Array spread_by_phases(const Array& output, const Array& weight, const Sweeps& sweeps) {
  const int rank = static_cast<int>(sweeps.size());
  const Shape shape = signal_shape(output.shape(0), each(sweeps, &Sweep::inputs), weight.shape(0),
                                   weight.shape(-1));

  // The weights become (groups, phases..., input channels, taps..., output channels).
  Array phased = swapaxes(weight, 1, -1);
  Sweeps reversed;
  Shape phases;
  Shape skipped;
  for (int axis = 0; axis < rank; ++axis) {
    Sweep sweep = sweeps[axis];
    const int tap_axis = 2 + 2 * axis;
    if (sweep.stride > 1) phased = dilated(phased, tap_axis, std::exchange(sweep.dilation, 1));
    phases.push_back(std::min(sweep.stride, phased.shape(tap_axis)));
    const std::int64_t taps = (phased.shape(tap_axis) - 1) / phases.back() + 1;
    phased = resized(phased, tap_axis, taps * phases.back());
    phased = flip(unflatten(phased, tap_axis, {taps, phases.back()}), tap_axis);
    phased = moveaxis(phased, tap_axis + 1, 1 + axis);

    const std::int64_t first_block = divide_down(-sweep.first, sweep.stride);
    const std::int64_t last_block = divide_down(sweep.inputs - 1 - sweep.first, sweep.stride);
    reversed.push_back({.inputs = sweep.outputs,
                        .outputs = last_block - first_block + 1,
                        .taps = taps,
                        .first = first_block - (taps - 1) * sweep.dilation,
                        .dilation = sweep.dilation});
    skipped.push_back(-sweep.first - first_block * sweep.stride);
  }
  const Array blocks = correlate_quickly(output, flatten(phased, 1, 1 + rank), reversed);

  // Each phase goes behind its block: (batch, block, phase, ..., groups, channels).
  Array result = unflatten(blocks, -1, joined(phases, {weight.shape(-1)}));
  Shape whole_blocks = {shape[0]};
  Shape merged = shape;
  for (int axis = 0; axis < rank; ++axis) {
    result = moveaxis(result, rank + 2 + axis, 2 + 2 * axis);
    whole_blocks.insert(whole_blocks.end(), {reversed[axis].outputs, sweeps[axis].stride});
    merged[1 + axis] = checked_product("conv", reversed[axis].outputs, sweeps[axis].stride);
  }
  whole_blocks = joined(whole_blocks, {weight.shape(0), weight.shape(-1)});
  result = reshape(excerpt(result, Shape(result.ndim(), 0), whole_blocks), merged);
  return excerpt(result, signal_shape(0, skipped, 0, 0), shape);
}

/// Whether some tap meets padding or a gap. The dilation may be negative.
bool meets_zeros(const Sweep& sweep) {
  const std::int64_t last_tap = (sweep.taps - 1) * sweep.dilation;
  const std::int64_t last_start = sweep.first + (sweep.outputs - 1) * sweep.stride;
  return sweep.gap > 1 || sweep.first + std::min<std::int64_t>(last_tap, 0) < 0 ||
         last_start + std::max<std::int64_t>(last_tap, 0) >= sweep.inputs;
}

bool meet_zeros(const Sweeps& sweeps) { return std::ranges::any_of(sweeps, meets_zeros); }

Array repaired(const Array& result, const Array& signal, const Array& weights, int first_axis,
               const Sweeps& sweeps) {
  return repair({first_axis, each(sweeps, &Sweep::first), each(sweeps, &Sweep::stride),
                 each(sweeps, &Sweep::dilation), each(sweeps, &Sweep::gap)},
                {result, signal, weights});
}

/// For the result of `correlate`.
Array repaired_signal(const Array& result, const Array& input, const Array& weight,
                      const Sweeps& sweeps) {
  const Array taps_first = moveaxis(moveaxis(weight, 1, -2), 0, -3);
  return repaired(result, expand_dims(input, -2), expand_dims(taps_first, 0), 1, sweeps);
}

}  // namespace

Shape signal_shape(std::int64_t batch, const Shape& positions, std::int64_t groups,
                   std::int64_t channels) {
  return joined(joined({batch}, positions), {groups, channels});
}

Array correlate_body(const Array& input, const Array& weight, const Sweeps& sweeps) {
  const Array result =
      correlate_quickly(with_gaps_filled(input, sweeps), weight, without_gaps(sweeps));
  const bool is_exact = !meet_zeros(sweeps) && !suits_blocks(input, weight.shape(1), sweeps);
  return is_exact ? result : repaired_signal(result, input, weight, sweeps);
}

Array spread_body(const Array& output, const Array& weight, const Sweeps& sweeps) {
  Array result = spread_by_phases(output, weight, without_gaps(sweeps));
  Sweeps backwards;  // As a correlation.
  for (int axis = 0; axis < std::ssize(sweeps); ++axis) {
    const Sweep& sweep = sweeps[axis];
    result = slice_axis(result, 1 + axis, {0, result.shape(1 + axis), sweep.gap});
    backwards.push_back({sweep.outputs, sweep.inputs, sweep.taps, -sweep.first, sweep.gap,
                         -sweep.dilation, sweep.stride});
  }
  const bool is_exact =
      !meet_zeros(backwards) && !suits_blocks(output, weight.shape(-1), without_gaps(sweeps));
  return is_exact ? result : repaired_signal(result, output, swapaxes(weight, 1, -1), backwards);
}

Array match_body(const Array& input, const Array& output, const Sweeps& sweeps) {
  const Array filled = with_gaps_filled(input, sweeps);
  const Sweeps plain = without_gaps(sweeps);
  const bool in_blocks = suits_blocks(filled, output.shape(-1), plain);
  Array result = in_blocks ? match_in_blocks(filled, output, plain[0])
                           : match_by_patches(filled, output, plain);
  if (!in_blocks && !meet_zeros(sweeps)) return result;

  // As a correlation, its taps are the outputs, and its channels the batch.
  Sweeps exchanged = sweeps;
  for (Sweep& sweep : exchanged) std::swap(sweep.stride, sweep.dilation);
  const Array signal = moveaxis(moveaxis(input, 0, -1), -3, 0);
  const Array weights = moveaxis(moveaxis(moveaxis(output, 0, -1), -2, 0), -2, 0);
  return repaired(result, expand_dims(signal, 1), expand_dims(weights, -2), 2, exchanged);
}

}  // namespace plait::convolution
