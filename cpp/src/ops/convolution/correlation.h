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

/// How the weights move along one axis: at output position `o`, tap `t` meets the input at
/// `first + o * stride + t * dilation`. The inputs lie `gap` apart from position 0, and a tap that
/// meets none of them adds nothing, even if its weight is infinite.
struct Sweep {
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t taps;
  std::int64_t first = 0;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t gap = 1;

  /// From the first tap to the last.
  std::int64_t span() const { return (taps - 1) * dilation + 1; }
  /// From the first position that any tap meets to the last.
  std::int64_t reach() const { return (outputs - 1) * stride + span(); }
};
using Sweeps = std::vector<Sweep>;

/// One field of each sweep.
Shape each(const Sweeps& sweeps, std::int64_t Sweep::* field);

/// output[o] = the sum over t of input[first + o * stride + t * dilation] * weight[t].
Array correlate(const Array& input, const Array& weight, const Sweeps& sweeps);
/// Its transpose in the input.
Array spread(const Array& output, const Array& weight, const Sweeps& sweeps);
/// Its transpose in the weights.
Array match(const Array& input, const Array& output, const Sweeps& sweeps);

// The fast ways to compute them, for operands that are not empty and sweeps with no gaps. They
// multiply the zeros that they pad with, so their results may need a repair.

Array correlate_by_patches(const Array& input, const Array& weight, const Sweeps& sweeps);
Array match_by_patches(const Array& input, const Array& output, const Sweeps& sweeps);

/// Whether a signal with these output channels is one vector, and meets so many taps that blocks
/// are faster.
bool suits_blocks(const Array& input, std::int64_t output_channels, const Sweeps& sweeps);
Array correlate_in_blocks(const Array& input, const Array& weight, const Sweep& sweep);
Array match_in_blocks(const Array& input, const Array& output, const Sweep& sweep);

/// The composite, on operands that keep its contract.
Array repair(const RepairConvolution& spec, const Arrays& operands);

}  // namespace plait::convolution
