// The composite that unpacks quantized weights, and products of that composite.
#include "ops/quantization/dequantize.h"

#include "core/sequences.h"
#include "graph/node.h"
#include "ops/batch_axis.h"
#include "ops/checks.h"
#include "ops/promotion.h"
#include "ops/quantization/codes.h"
#include "ops/quantization/formats.h"
#include "plait/ops.h"

namespace plait::quantization {
namespace {

Arrays dequantize_body(const Arrays& inputs, const Dequantize& spec) {
  const QuantizedFormat& format = spec.format;
  const Array scales = expand_dims(values_of(inputs[1], format.scale), -1);
  const Array codes =
      reshape(unpacked(inputs[0], format.bits), ending_in(scales, {format.group_size}));
  Array weights = values_of(codes, format.element) * scales;
  if (format.has_biases()) weights = weights + expand_dims(widened(inputs[2]), -1);
  return {flatten(astype(weights, spec.dtype), -2)};
}

Array emit_dequantize(Arrays inputs, const Dequantize& spec);

/// It takes any leading axes, so a batch is one more.
std::vector<Batched> dequantize_batch(const std::vector<Batched>& inputs, const Dequantize& spec) {
  return {{emit_dequantize(with_batch_axes(inputs, batch_size(inputs)), spec), true}};
}

Array emit_dequantize(Arrays inputs, const Dequantize& spec) {
  const Array& scales = inputs[1];
  ArrayType type = {ending_in(scales, {scales.shape(-1) * spec.format.group_size}), spec.dtype};
  if (scales.size() == 0) return zeros(type.shape, type.dtype);
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "dequantize",
      .body = [spec](const Arrays& arrays) { return dequantize_body(arrays, spec); },
      .kernel = spec,
      .vmap = [spec](const std::vector<Batched>& all) { return dequantize_batch(all, spec); },
  });
  return emit(Composite{std::move(rules), {std::move(type)}}, std::move(inputs));
}

/// A QuantizedArray whose parts are known to go together.
struct Checked {
  Checked(std::string_view operation, const QuantizedArray& weights)
      : format(checked_format(operation, weights.format)), operands{weights.words, weights.scales} {
    if (format.has_biases()) {
      operands.push_back(weights.biases);
    } else if (weights.biases.size() != 0) {
      fail(operation, "only the mode 'affine' has biases, but got ", weights.biases.type());
    }
    shape = checked_shape(operation, operands, format);
  }

  QuantizedFormat format;
  Arrays operands;
  Shape shape;
};

/// The right operand of a product with `x`.
Array right_operand(std::string_view operation, const Array& x, const QuantizedArray& weights,
                    bool transpose) {
  const auto [format, operands, shape] = Checked(operation, weights);
  const Dtype dtype =
      format.has_biases() ? common_dtype({x, weights.scales, weights.biases}) : x.dtype();
  require_floating(operation, "the product", dtype);
  const std::int64_t depth = shape.end()[transpose ? -1 : -2];
  if (x.ndim() == 0 || x.shape(-1) != depth) {
    fail(operation, "cannot multiply ", to_string(x.shape()), " by weights that unpack to ",
         to_string(shape), transpose ? " and are transposed" : " and are not transposed",
         ": the last axis of x must have ", depth, " elements");
  }
  const Array matrices = dequantized(operands, {format, dtype});
  return transpose ? swapaxes(matrices, -1, -2) : matrices;
}

/// What a global scale multiplies the weights by.
Array global_factor(std::string_view operation, const Array& global_scale,
                    const QuantizedArray& weights) {
  return checked_global_scale(operation, global_scale, weights.format.mode, weights.words) /
         largest_nvfp4;
}

Array for_each_matrix(const Array& factors) {
  return reshape(factors, joined(factors.shape(), Shape{1, 1}));
}

}  // namespace

Array dequantized(Arrays operands, const Dequantize& spec) {
  Dequantize emitted = spec;
  if (spec.format.has_biases()) {
    emitted.dtype = promote_types(common_dtype(part_of(operands, 1)), spec.dtype);
    for (const std::size_t index : {1, 2}) operands[index] = astype(operands[index], emitted.dtype);
  } else if (spec.dtype == Dtype::Float64) {
    // Only float64 among the operands makes a backend leave the work to the body.
    operands[1] = astype(values_of(operands[1], spec.format.scale), Dtype::Float64);
    emitted.format.scale = ScaleCode::Float;
  }
  return astype(emit_dequantize(std::move(operands), emitted), spec.dtype);
}

}  // namespace plait::quantization

namespace plait {

Array dequantize(const QuantizedArray& weights, std::optional<Dtype> dtype,
                 const std::optional<Array>& global_scale) {
  using namespace quantization;
  auto [format, operands, shape] = Checked("dequantize", weights);
  const Dtype stored =
      format.scale == ScaleCode::Float ? common_dtype(part_of(operands, 1)) : Dtype::BFloat16;
  require_floating("dequantize", "the scales and biases", stored);
  const Dtype result = dtype.value_or(stored);
  require_floating("dequantize", "the result", result);
  if (global_scale) {
    const Array factors = for_each_matrix(global_factor("dequantize", *global_scale, weights));
    operands[1] = values_of(operands[1], format.scale) * factors;
    format.scale = ScaleCode::Float;
  }
  return dequantized(std::move(operands), {format, result});
}

Array fake_quantize(const Array& x, Quantization format, const std::optional<Array>& global_scale) {
  const Array values = stop_gradient(x);
  const auto scale = global_scale ? std::optional(stop_gradient(*global_scale)) : std::nullopt;
  const Array rounded = dequantize(quantize(atleast_2d(values), format, scale), x.dtype(), scale);
  return reshape(rounded, x.shape()) + where(isfinite(values), x - values, 0);
}

Array quantized_matmul(const Array& x, const QuantizedArray& weights, bool transpose) {
  return matmul(x, quantization::right_operand("quantized_matmul", x, weights, transpose));
}

Array gather_qmm(const Array& x, const QuantizedArray& weights,
                 const std::optional<Array>& lhs_indices, const std::optional<Array>& rhs_indices,
                 bool transpose, bool sorted_indices, const std::optional<Array>& global_scale) {
  using namespace quantization;
  const auto product_of = [&](const Array& left) {
    return gather_mm(left, right_operand("gather_qmm", left, weights, transpose), lhs_indices,
                     rhs_indices, sorted_indices);
  };
  if (!global_scale) return product_of(x);
  // Scaling the result reads only the chosen matrices. Until then it could overflow float16.
  require_floating("gather_qmm", "the product", x.dtype());
  const Array product = product_of(widened(x));
  Array factors = global_factor("gather_qmm", *global_scale, weights);
  if (rhs_indices && factors.ndim() > 0) factors = take(flatten(factors), *rhs_indices, 0);
  return astype(product * for_each_matrix(factors), x.dtype());
}

}  // namespace plait
