// What the kernels of RepairConvolution need to know of their operands, on any backend.
#pragma once

#include <array>
#include <cstdint>

#include "core/backend.h"

namespace plait {

/// Steps are counted in elements.
struct ConvolutionGeometry {
  /// An axis of positions. Where there are fewer than three, the first have one input and one tap.
  struct Axis {
    std::int64_t inputs = 1;
    std::int64_t taps = 1;
    std::int64_t start = 0;
    std::int64_t dilation = 1;
    std::int64_t gap = 1;
    std::int64_t signal_step = 0;
    std::int64_t weight_step = 0;
  };

  std::array<Axis, 3> axes;
  std::int64_t channels;
  std::int64_t signal_step;  ///< These two are from one channel to the next.
  std::int64_t weight_step;
  /// Strides along the result's axes. The first two lead to an element's signal and weights, and
  /// the other three give its position times the stride, for each of `axes`.
  std::array<Strides, 5> walks;
};

ConvolutionGeometry geometry_of(const RepairConvolution& spec, const KernelLayouts& layouts);

}  // namespace plait
