// The public convolutions: their checks, and their settings as a geometry.
#include "plait/ops/convolution.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/checks.h"
#include "ops/convolution/correlation.h"
#include "ops/extents.h"
#include "plait/ops.h"

namespace plait {
namespace {

using convolution::AxisGeometry;
using convolution::Geometry;

/// Small enough that no position, a sum of a few settings times extents, can overflow unnoticed.
constexpr std::int64_t largest_setting = std::numeric_limits<std::int32_t>::max();

void check_operands(const Array& input, const Array& weight, std::int64_t groups) {
  require_floating("conv", "the input", input.dtype());
  require_floating("conv", "the result", promote_types(input.dtype(), weight.dtype()));
  if (input.ndim() < 3 || input.ndim() > 5 || weight.ndim() != input.ndim()) {
    fail("conv", "needs an input (batch, positions..., channels) and weights (output channels, ",
         "taps..., channels) with the same 1 to 3 axes in the middle, but got ",
         to_string(input.shape()), " and ", to_string(weight.shape()));
  }
  if (groups < 1 || weight.shape(0) % groups != 0) {
    fail("conv", "the ", weight.shape(0), " output channels cannot form ", groups, " equal groups");
  }
  if (input.shape(-1) != checked_product("conv", weight.shape(-1), groups)) {
    fail("conv", "the input ", to_string(input.shape()), " has ", input.shape(-1),
         " channels, but the weights ", to_string(weight.shape()), " in ", groups,
         " group(s) need ", weight.shape(-1) * groups, ". Channels are the last axis of both");
  }
}

/// A setting for each axis. Those that default to 1 must be positive.
Shape per_axis(std::string_view name, const Shape& given, int rank, std::int64_t fallback) {
  if (given.size() > 1 && rank_of(given) != rank) {
    fail("conv", "the ", name, " ", to_string(given), " must have one entry, or one for each of ",
         "the input's ", rank, " axes of positions");
  }
  const std::int64_t lowest = fallback == 1 ? 1 : -largest_setting;
  for (const std::int64_t value : given) {
    if (value < lowest || value > largest_setting) {
      fail("conv", "the ", name, " must be from ", lowest, " to ", largest_setting, ", not ",
           value);
    }
  }
  return given.size() > 1 ? given : Shape(rank, given.empty() ? fallback : given[0]);
}

/// From the first of `count` elements that lie `step` apart to the last.
std::int64_t span_of(std::int64_t count, std::int64_t step) {
  if (count == 0) return 0;
  const std::int64_t span = checked_product("conv", count - 1, step);
  require_valid_shape("conv", {span});
  return span + 1;
}

/// (groups, output channels, taps..., input channels).
Array grouped(const Array& weight, std::int64_t groups) {
  return unflatten(weight, 0, {groups, weight.shape(0) / groups});
}

}  // namespace

Array conv_general(const Array& input, const Array& weight, const Convolution& settings) {
  check_operands(input, weight, settings.groups);
  const int rank = input.ndim() - 2;
  const Shape strides = per_axis("stride", settings.stride, rank, 1);
  const Shape before = per_axis("padding", settings.padding_before, rank, 0);
  const Shape after = per_axis("padding", settings.padding_after, rank, 0);
  const Shape dilations = per_axis("dilation", settings.kernel_dilation, rank, 1);
  const Shape input_dilations = per_axis("input dilation", settings.input_dilation, rank, 1);

  Geometry geometry;
  Axes tap_axes;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t taps = weight.shape(1 + axis);
    const std::int64_t inputs = span_of(input.shape(1 + axis), input_dilations[axis]);
    const std::int64_t padded = inputs + before[axis] + after[axis];
    const std::int64_t span = span_of(taps, dilations[axis]);
    if (padded < span) {
      fail("conv", "on axis ", 1 + axis, " the weights ", to_string(weight.shape()), " span ", span,
           " positions, but the input ", to_string(input.shape()), " has only ", padded,
           " with its padding");
    }
    const std::int64_t outputs = (padded - span) / strides[axis] + 1;
    geometry.push_back({input.shape(1 + axis), outputs, taps, -before[axis],
                        outputs > 1 ? strides[axis] : 1, taps > 1 ? dilations[axis] : 1,
                        inputs > 1 ? input_dilations[axis] : 1});
    tap_axes.push_back(2 + axis);
  }

  const Dtype dtype = promote_types(input.dtype(), weight.dtype());
  const Array signal = unflatten(astype(input, dtype), -1, {settings.groups, weight.shape(-1)});
  const Array weights = grouped(astype(weight, dtype), settings.groups);
  const Shape ones(rank, 1);
  if (input_dilations != ones && strides == ones) {
    // Correlating a dilated signal is the transpose of correlating with that stride.
    for (int axis = 0; axis < rank; ++axis) {
      AxisGeometry& along = geometry[axis];
      std::swap(along.inputs, along.outputs);
      along.first = before[axis] + 1 - along.span();
      std::swap(along.stride, along.input_dilation);
    }
    const Array reversed = settings.flip ? weights : flip(weights, tap_axes);
    return flatten(convolution::input_gradient(signal, swapaxes(reversed, 1, -1), geometry), -2);
  }
  return flatten(
      convolution::correlate(signal, settings.flip ? flip(weights, tap_axes) : weights, geometry),
      -2);
}

Array conv_transpose(const Array& input, const Array& weight,
                     const TransposedConvolution& settings) {
  check_operands(input, weight, settings.groups);
  const int rank = input.ndim() - 2;
  const Shape padding = per_axis("padding", settings.padding, rank, 0);
  const Shape extra = per_axis("output padding", settings.output_padding, rank, 0);
  Convolution general{.kernel_dilation = per_axis("dilation", settings.dilation, rank, 1),
                      .input_dilation = per_axis("stride", settings.stride, rank, 1),
                      .groups = settings.groups,
                      .flip = true};
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t span = span_of(weight.shape(1 + axis), general.kernel_dilation[axis]);
    const std::int64_t whole =
        span_of(input.shape(1 + axis), general.input_dilation[axis]) + span - 1;
    if (whole + extra[axis] <= 2 * padding[axis]) {
      fail("conv", "on axis ", 1 + axis, " a padding of ", padding[axis], " leaves none of the ",
           "transposed convolution's ", whole + extra[axis], " positions");
    }
    general.padding_before.push_back(span - 1 - padding[axis]);
    general.padding_after.push_back(span - 1 - padding[axis] + extra[axis]);
  }
  return conv_general(input, weight, general);
}

Array convolve(const Array& a, const Array& v, std::string_view mode) {
  if (a.ndim() != 1 || v.ndim() != 1 || a.size() == 0 || v.size() == 0) {
    fail("convolve", "needs two vectors that are not empty, but got the shapes ",
         to_string(a.shape()), " and ", to_string(v.shape()));
  }
  if (a.size() < v.size()) return convolve(v, a, mode);
  const Dtype dtype = promote_types(a.dtype(), v.dtype());
  require_floating("convolve", "the result", dtype);

  AxisGeometry along{.inputs = a.size(), .outputs = a.size(), .taps = v.size()};
  if (mode == "full") {
    along.first = 1 - along.taps;
    along.outputs += along.taps - 1;
  } else if (mode == "same") {
    along.first = -(along.taps / 2);
  } else if (mode == "valid") {
    along.outputs -= along.taps - 1;
  } else {
    fail("convolve", "the mode must be 'full', 'same' or 'valid', not '", mode, "'");
  }
  const Array signal = astype(a, dtype);
  const Array weight = flip(astype(v, dtype));
  return flatten(convolution::correlate(reshape(signal, {1, -1, 1, 1}),
                                        reshape(weight, {1, 1, -1, 1}), {along}));
}

}  // namespace plait
