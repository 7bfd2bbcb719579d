// The three maps of correlation.h in primitives, for operands that are not empty.
#pragma once

#include "ops/convolution/correlation.h"

namespace plait::convolution {

Array correlate_body(const Array& input, const Array& weight, const Sweeps& sweeps);
Array spread_body(const Array& output, const Array& weight, const Sweeps& sweeps);
Array match_body(const Array& input, const Array& output, const Sweeps& sweeps);

Shape signal_shape(std::int64_t batch, const Shape& positions, std::int64_t groups,
                   std::int64_t channels);

}  // namespace plait::convolution
