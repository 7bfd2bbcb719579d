// Correlations as composites, so that a gradient keeps their operands and never their patches.
#include "ops/convolution/correlation.h"

#include <utility>

#include "graph/node.h"
#include "ops/convolution/bodies.h"
#include "ops/extents.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

using Bilinear = Array (*)(const Array&, const Array&, const Sweeps&);

/// The gradients of both operands, given them and the cotangent.
using Transposes = Arrays (*)(const Array&, const Array&, const Array&, const Sweeps&);

struct Definition {
  const char* name;
  Bilinear whole;
  Bilinear body;
  Transposes transposes;
};

Array emit_bilinear(const Definition& definition, const Array& left, const Array& right,
                    const Sweeps& sweeps, const Shape& shape) {
  if (left.size() == 0 || right.size() == 0 || element_count(shape) == 0) {
    return zeros(shape, left.dtype());
  }
  CompositeRules rules{.name = definition.name};
  rules.body = [=](const Arrays& inputs) {
    return Arrays{definition.body(inputs[0], inputs[1], sweeps)};
  };
  rules.vjp = [=](const VjpArguments& given) {
    const Arrays gradients = definition.transposes(given.inputs[0], given.inputs[1],
                                                   given.cotangents[0].value(), sweeps);
    return Derivatives(gradients.begin(), gradients.end());
  };
  rules.jvp = [=](const Arrays& inputs, const Derivatives& tangents) {
    std::optional<Array> total;
    if (const auto& tangent = tangents[0]) total = definition.whole(*tangent, inputs[1], sweeps);
    if (const auto& tangent = tangents[1]) {
      const Array term = definition.whole(inputs[0], *tangent, sweeps);
      total = total ? *total + term : term;
    }
    return Derivatives{total};
  };
  return emit(
      Composite{std::make_shared<const CompositeRules>(std::move(rules)), {{shape, left.dtype()}}},
      {left, right});
}

}  // namespace

Shape each(const Sweeps& sweeps, std::int64_t Sweep::* field) {
  Shape values;
  for (const Sweep& sweep : sweeps) values.push_back(sweep.*field);
  return values;
}

Array correlate(const Array& input, const Array& weight, const Sweeps& sweeps) {
  constexpr Transposes transposes = [](const Array& x, const Array& w, const Array& cotangent,
                                       const Sweeps& along) {
    return Arrays{spread(cotangent, w, along), match(x, cotangent, along)};
  };
  return emit_bilinear({"convolution", correlate, correlate_body, transposes}, input, weight,
                       sweeps,
                       signal_shape(input.shape(0), each(sweeps, &Sweep::outputs), weight.shape(0),
                                    weight.shape(1)));
}

Array match(const Array& input, const Array& output, const Sweeps& sweeps) {
  constexpr Transposes transposes = [](const Array& x, const Array& y, const Array& cotangent,
                                       const Sweeps& along) {
    return Arrays{spread(y, cotangent, along), correlate(x, cotangent, along)};
  };
  const Shape channels = {output.shape(-2), output.shape(-1)};
  return emit_bilinear({"convolution_weights", match, match_body, transposes}, input, output,
                       sweeps,
                       joined(joined(channels, each(sweeps, &Sweep::taps)), {input.shape(-1)}));
}

Array spread(const Array& output, const Array& weight, const Sweeps& sweeps) {
  constexpr Transposes transposes = [](const Array& y, const Array& w, const Array& cotangent,
                                       const Sweeps& along) {
    return Arrays{correlate(cotangent, w, along), match(cotangent, y, along)};
  };
  return emit_bilinear({"convolution_transpose", spread, spread_body, transposes}, output, weight,
                       sweeps,
                       signal_shape(output.shape(0), each(sweeps, &Sweep::inputs), weight.shape(0),
                                    weight.shape(-1)));
}

}  // namespace plait::convolution
