// Correlations as composites, so that a gradient keeps their operands and never their patches.
#include "ops/convolution/correlation.h"

#include <utility>

#include "graph/node.h"
#include "ops/convolution/bodies.h"
#include "ops/extents.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

using Bilinear = Array (*)(const Array&, const Array&, const Geometry&);

/// The gradients of both operands, given them and the cotangent.
using Transposes = Arrays (*)(const Array&, const Array&, const Array&, const Geometry&);

struct Definition {
  const char* name;
  Bilinear whole;
  Bilinear body;
  Transposes transposes;
};

Array emit_bilinear(const Definition& definition, const Array& left, const Array& right,
                    const Geometry& geometry, const Shape& shape) {
  if (left.size() == 0 || right.size() == 0 || element_count(shape) == 0) {
    return zeros(shape, left.dtype());
  }
  CompositeRules rules{.name = definition.name};
  rules.body = [=](const Arrays& inputs) {
    return Arrays{definition.body(inputs[0], inputs[1], geometry)};
  };
  rules.vjp = [=](const VjpArguments& given) {
    const Arrays gradients = definition.transposes(given.inputs[0], given.inputs[1],
                                                   given.cotangents[0].value(), geometry);
    return Derivatives(gradients.begin(), gradients.end());
  };
  rules.jvp = [=](const Arrays& inputs, const Derivatives& tangents) {
    std::optional<Array> total;
    if (const auto& tangent = tangents[0]) total = definition.whole(*tangent, inputs[1], geometry);
    if (const auto& tangent = tangents[1]) {
      const Array term = definition.whole(inputs[0], *tangent, geometry);
      total = total ? *total + term : term;
    }
    return Derivatives{total};
  };
  return emit(Composite{make_node<CompositeRules>(std::move(rules)), {{shape, left.dtype()}}},
              {left, right});
}

}  // namespace

Shape signal_shape(std::int64_t batch, const Shape& positions, std::int64_t groups,
                   std::int64_t channels) {
  return joined(joined({batch}, positions), {groups, channels});
}

Shape each(const Geometry& geometry, std::int64_t AxisGeometry::* field) {
  Shape values;
  for (const AxisGeometry& along : geometry) values.push_back(along.*field);
  return values;
}

Array correlate(const Array& input, const Array& weight, const Geometry& geometry) {
  constexpr Transposes transposes = [](const Array& x, const Array& w, const Array& cotangent,
                                       const Geometry& axes) {
    return Arrays{input_gradient(cotangent, w, axes), weight_gradient(x, cotangent, axes)};
  };
  return emit_bilinear({"convolution", correlate, correlate_body, transposes}, input, weight,
                       geometry,
                       signal_shape(input.shape(0), each(geometry, &AxisGeometry::outputs),
                                    weight.shape(0), weight.shape(1)));
}

Array weight_gradient(const Array& input, const Array& output, const Geometry& geometry) {
  constexpr Transposes transposes = [](const Array& x, const Array& y, const Array& cotangent,
                                       const Geometry& axes) {
    return Arrays{input_gradient(y, cotangent, axes), correlate(x, cotangent, axes)};
  };
  const Shape channels = {output.shape(-2), output.shape(-1)};
  return emit_bilinear(
      {"convolution_weights", weight_gradient, weight_gradient_body, transposes}, input, output,
      geometry, joined(joined(channels, each(geometry, &AxisGeometry::taps)), {input.shape(-1)}));
}

Array input_gradient(const Array& output, const Array& weight, const Geometry& geometry) {
  constexpr Transposes transposes = [](const Array& y, const Array& w, const Array& cotangent,
                                       const Geometry& axes) {
    return Arrays{correlate(cotangent, w, axes), weight_gradient(cotangent, y, axes)};
  };
  return emit_bilinear({"convolution_transpose", input_gradient, input_gradient_body, transposes},
                       output, weight, geometry,
                       signal_shape(output.shape(0), each(geometry, &AxisGeometry::inputs),
                                    weight.shape(0), weight.shape(-1)));
}

}  // namespace plait::convolution
