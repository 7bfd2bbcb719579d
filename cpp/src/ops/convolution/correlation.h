// The three bilinear maps behind every convolution. Each one's derivatives are the other two.
//
// Signals are (batch, positions..., groups, channels) and weights are (groups, output channels,
// taps..., input channels). All share a floating-point dtype.
#pragma once

#include <cstdint>
#include <vector>

#include "core/composite_spec.h"
#include "plait/array.h"

namespace plait::convolution {

/// The geometry along one axis: at output position `o`, tap `t` reads the input at
/// `first + o * stride + t * dilation`. The inputs lie `input_dilation` apart from position 0, and
/// a tap that falls on none of them adds nothing, even if its weight is infinite.
struct AxisGeometry {
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t taps;
  std::int64_t first = 0;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t input_dilation = 1;

  /// From the first tap to the last.
  std::int64_t span() const { return (taps - 1) * dilation + 1; }
  /// From the first position that any tap reads to the last.
  std::int64_t reach() const { return (outputs - 1) * stride + span(); }
};
using Geometry = std::vector<AxisGeometry>;

Shape signal_shape(std::int64_t batch, const Shape& positions, std::int64_t groups,
                   std::int64_t channels);

/// One field of each axis.
Shape each(const Geometry& geometry, std::int64_t AxisGeometry::* field);

/// output[o] = the sum over t of input[first + o * stride + t * dilation] * weight[t].
Array correlate(const Array& input, const Array& weight, const Geometry& geometry);
/// Its transpose in the input.
Array input_gradient(const Array& output, const Array& weight, const Geometry& geometry);
/// Its transpose in the weights.
Array weight_gradient(const Array& input, const Array& output, const Geometry& geometry);

// The fast ways to compute them, for operands that are not empty and inputs that are not dilated.
// They multiply the zeros that they pad with, so their results may need a repair.

Array correlate_by_im2col(const Array& input, const Array& weight, const Geometry& geometry);
Array weight_gradient_by_im2col(const Array& input, const Array& output, const Geometry& geometry);

/// Whether this correlates one vector with one filter, of so many taps that blocks are faster.
bool suits_blocks(const Array& input, std::int64_t output_channels, const Geometry& geometry);
Array correlate_in_blocks(const Array& input, const Array& weight, const AxisGeometry& along);
Array weight_gradient_in_blocks(const Array& input, const Array& output, const AxisGeometry& along);

/// The composite, on operands that keep its contract.
Array repair(const RepairConvolution& spec, const Arrays& operands);

}  // namespace plait::convolution
