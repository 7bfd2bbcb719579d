// RMS and layer normalisation: one composite, and another for its backward pass.
#include "core/sequences.h"
#include "graph/node.h"
#include "ops/checks.h"
#include "ops/promotion.h"
#include "plait/fast.h"
#include "plait/ops.h"

namespace plait::fast {
namespace {

Array normalise(const Norm& spec, Arrays inputs);

Array deviations(const Norm& spec, const Array& x) {
  return spec.centred ? x - mean(x, -1, true) : x;
}

Array inverse_rms(const Norm& spec, const Array& x) {
  return rsqrt(mean(square(x), -1, true) + spec.epsilon);
}

Arrays norm_body(const Norm& spec, const Arrays& inputs) {
  const Array x = deviations(spec, widened(inputs[0]));
  Array result = x * inverse_rms(spec, x);
  if (inputs.size() > 1) result = result * widened(inputs[1]);
  if (inputs.size() > 2) result = result + widened(inputs[2]);
  return {astype(result, inputs[0].dtype())};
}

Arrays norm_backward_body(const Norm& spec, const Arrays& inputs) {
  const Array x = deviations(spec, widened(inputs[0]));
  const Array scale = inverse_rms(spec, x);
  const Array cotangent = widened(inputs[1]);
  const Array weighted = inputs.size() > 2 ? cotangent * widened(inputs[2]) : cotangent;
  const Array along_x = mean(weighted * x, -1, true) * square(scale);
  return {astype((deviations(spec, weighted) - x * along_x) * scale, inputs[0].dtype())};
}

Derivatives norm_vjp(const Norm& spec, const VjpArguments& given) {
  const Array& x = given.inputs[0];
  const Array& cotangent = given.cotangents[0].value();
  const auto is_wanted = [&](std::size_t input) {
    return input < given.inputs.size() && given.wanted[input];
  };
  const auto over_rows = [&](const Array& terms) {
    return astype(sum(terms, other_axes({x.ndim() - 1}, x.ndim())), x.dtype());
  };

  Derivatives derivatives(given.inputs.size());
  if (is_wanted(0)) {
    auto rules = make_node<CompositeRules>(CompositeRules{
        .name = "norm_backward",
        .body = [spec](const Arrays& arrays) { return norm_backward_body(spec, arrays); },
        .kernel = NormBackward{spec},
    });
    derivatives[0] = emit(Composite{std::move(rules), {x.type()}},
                          joined({x, cotangent}, part_of(given.inputs, 1, 2)));
  }
  if (is_wanted(1)) derivatives[1] = over_rows(widened(cotangent) * normalise(spec, {widened(x)}));
  if (is_wanted(2)) derivatives[2] = over_rows(cotangent);
  return derivatives;
}

/// `inputs` are those of the kernel.
Array normalise(const Norm& spec, Arrays inputs) {
  const ArrayType type = inputs[0].type();
  if (inputs[0].size() == 0) return inputs[0];
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = spec.centred ? "layer_norm" : "rms_norm",
      .body = [spec](const Arrays& arrays) { return norm_body(spec, arrays); },
      .kernel = spec,
      .vjp = [spec](const VjpArguments& given) { return norm_vjp(spec, given); },
  });
  return emit(Composite{std::move(rules), {type}}, std::move(inputs));
}

/// The dtype of the result, once the vectors that go with the features are checked.
Dtype checked_dtype(std::string_view operation, const Array& x, const std::optional<Array>& weight,
                    const std::optional<Array>& bias) {
  if (x.ndim() == 0) fail(operation, "needs an axis of features, but got ", x.type());
  Dtype dtype = x.dtype();
  for (const auto& [name, vector] : {std::pair("weight", weight), std::pair("bias", bias)}) {
    if (!vector) continue;
    if (vector->shape() != Shape{x.shape(-1)}) {
      fail(operation, "the ", name, " must be a vector as long as the last axis of ",
           to_string(x.shape()), ", but has the shape ", to_string(vector->shape()));
    }
    dtype = promote_types(dtype, vector->dtype());
  }
  require_floating(operation, "the input", dtype);
  return dtype;
}

Array checked_norm(std::string_view operation, const Norm& spec, const Array& x,
                   const std::optional<Array>& weight, const std::optional<Array>& bias) {
  const Dtype dtype = checked_dtype(operation, x, weight, bias);
  Arrays inputs{astype(x, dtype)};
  if (weight || bias) inputs.push_back(weight ? astype(*weight, dtype) : ones_like(*bias, dtype));
  if (bias) inputs.push_back(astype(*bias, dtype));
  return normalise(spec, std::move(inputs));
}

}  // namespace

Array rms_norm(const Array& x, const std::optional<Array>& weight, float epsilon) {
  return checked_norm("rms_norm", {epsilon, false}, x, weight, std::nullopt);
}

Array layer_norm(const Array& x, const std::optional<Array>& weight,
                 const std::optional<Array>& bias, float epsilon) {
  return checked_norm("layer_norm", {epsilon, true}, x, weight, bias);
}

}  // namespace plait::fast
