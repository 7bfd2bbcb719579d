// The three maps of correlation.h in primitives, for operands that are not empty.
#pragma once

#include "ops/convolution/correlation.h"

namespace plait::convolution {

Array correlate_body(const Array& input, const Array& weight, const Geometry& geometry);
Array input_gradient_body(const Array& output, const Array& weight, const Geometry& geometry);
Array weight_gradient_body(const Array& input, const Array& output, const Geometry& geometry);

}  // namespace plait::convolution
