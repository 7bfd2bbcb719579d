// The contracts of core/composite_spec.h, as checks.
#include "io/function/composites.h"

#include <algorithm>
#include <cmath>

#include "graph/node.h"
#include "io/function/contract.h"
#include "ops/attention.h"
#include "ops/convolution/correlation.h"
#include "ops/extents.h"
#include "ops/linalg/decompose.h"
#include "ops/promotion.h"
#include "ops/quantization/dequantize.h"
#include "ops/quantization/formats.h"
#include "plait/fast.h"
#include "plait/ops.h"
#include "plait/transforms.h"

namespace plait::io {
namespace {

/// For a kernel that no public op emits as it is. Its rules do not depend on shapes, so they are
/// taken from the graph of `op` and its gradient on a tiny array, which is never evaluated.
template <class Kind>
Arrays emit_as_in(const std::function<Array(const Array&)>& op, const Arrays& operands,
                  std::vector<ArrayType> results) {
  const Array example = zeros({1, 1, 2, 2});
  const auto [outputs, cotangents] =
      vjp([&](const Arrays& inputs) { return Arrays{op(inputs[0])}; }, {example}, {example});
  const auto all = [](const Value&) { return true; };
  for (const auto& operation : topological_order(joined(outputs, cotangents), all)) {
    if (composite_kernel<Kind>(operation->primitive) == nullptr) continue;
    return emit_all(Composite{std::get<Composite>(operation->primitive).rules, std::move(results)},
                    operands);
  }
  throw std::logic_error("an op no longer uses the kernel that is stored for it");
}

void require_rows(const Array& x) {
  require(x.ndim() > 0 && x.size() > 0 && is_floating(x.dtype()),
          "it needs rows of floats that are not empty");
}

void require_cotangent(const Array& cotangent, const ArrayType& result) {
  require(cotangent.type() == result, "the cotangent must have the type of the result");
}

void require_features(const Array& x, const Arrays& vectors) {
  for (const Array& vector : vectors) {
    require(vector.type() == ArrayType{{x.shape(-1)}, x.dtype()},
            "a weight or a bias must have the type of a row");
  }
}

Array normalised(const Norm& norm, const Arrays& operands) {
  const auto operand = [&](std::size_t index) {
    return index < operands.size() ? std::optional(operands[index]) : std::nullopt;
  };
  return norm.centred ? fast::layer_norm(operands[0], operand(1), operand(2), norm.epsilon)
                      : fast::rms_norm(operands[0], operand(1), norm.epsilon);
}

/// The types of the result and of the logsumexp. A mask is operand number `mask_index`.
std::vector<ArrayType> attention_types(const Attention& kernel, const Arrays& operands,
                                       std::size_t mask_index) {
  require_count(operands, mask_index, mask_index + 1);
  const Array& queries = operands[0];
  const Array& keys = operands[1];
  const Array& values = operands[2];
  for (const Array& heads : {queries, keys, values}) {
    require_rows(heads);
    require(heads.ndim() == 4 && heads.dtype() == queries.dtype(),
            "queries, keys and values have four axes and one dtype");
  }
  require(keys.shape(0) == queries.shape(0) && queries.shape(1) % keys.shape(1) == 0 &&
              keys.shape(3) == queries.shape(3) &&
              extents(values.shape(), 0, 3) == extents(keys.shape(), 0, 3),
          "the shapes must be (B, H, L, D), (B, G, S, D) and (B, G, S, V), where G divides H");
  require(kernel.window >= 0 && kernel.window < std::max(queries.shape(2), keys.shape(2)),
          "the window must be positive, and shorter than the queries or the keys");
  const auto per_query = [&](std::int64_t count) { return with_extent(queries.shape(), 3, count); };
  for (const Array& mask : part_of(operands, mask_index)) {
    require(mask.shape() == per_query(keys.shape(2)) &&
                (mask.dtype() == Dtype::Bool || is_floating(mask.dtype())),
            "the mask must be (B, H, L, S), of booleans or floats");
  }
  return {{per_query(values.shape(3)), queries.dtype()},
          {per_query(1), working_dtype(queries.dtype())}};
}

bool is_any_of(Decomposition kind, std::initializer_list<Decomposition> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

}  // namespace

Arrays restore_composite(const Softmax& /*kernel*/, const Arrays& operands) {
  require_count(operands, 1, 1);
  require_rows(operands[0]);
  return {softmax(operands[0], -1)};
}

Arrays restore_composite(const SoftmaxBackward& /*kernel*/, const Arrays& operands) {
  require_count(operands, 2, 2);
  require_rows(operands[0]);
  require_cotangent(operands[1], operands[0].type());
  return emit_as_in<SoftmaxBackward>([](const Array& x) { return softmax(x, -1); }, operands,
                                     {operands[0].type()});
}

Arrays restore_composite(const LogSumExp& /*kernel*/, const Arrays& operands) {
  require_count(operands, 1, 1);
  require_rows(operands[0]);
  return {logsumexp(operands[0], -1, true)};
}

Arrays restore_composite(const Norm& kernel, const Arrays& operands) {
  require_count(operands, 1, kernel.centred ? 3 : 2);
  require_rows(operands[0]);
  require_features(operands[0], part_of(operands, 1));
  return {normalised(kernel, operands)};
}

Arrays restore_composite(const NormBackward& kernel, const Arrays& operands) {
  require_count(operands, 2, 3);
  require_rows(operands[0]);
  require_cotangent(operands[1], operands[0].type());
  require_features(operands[0], part_of(operands, 2));
  return emit_as_in<NormBackward>([&](const Array& x) { return normalised(kernel.norm, {x}); },
                                  operands, {operands[0].type()});
}

Arrays restore_composite(const Rotate& kernel, const Arrays& operands) {
  require_count(operands, 3, 3);
  const Array& x = operands[0];
  require_rows(x);
  require_rows(operands[1]);
  const std::int64_t pairs = operands[1].shape(-1);
  const ArrayType angles{with_extent(x.shape(), x.ndim() - 1, pairs), working_dtype(x.dtype())};
  require(2 * pairs <= x.shape(-1) && operands[1].type() == angles && operands[2].type() == angles,
          "each row needs a cosine and a sine, in at least float32, for some of its pairs");
  return emit_as_in<Rotate>(
      [&](const Array& example) { return fast::rope(example, 2, kernel.interleaved, 1, 1, 0); },
      operands, {x.type()});
}

Arrays restore_composite(const Attention& kernel, const Arrays& operands) {
  attention_types(kernel, operands, 3);
  return fast::attend(kernel, operands);
}

Arrays restore_composite(const AttentionBackward& kernel, const Arrays& operands) {
  const std::vector<ArrayType> forward = attention_types(kernel.attention, operands, 6);
  require(operands[3].type() == forward[1] && operands[4].type() == forward[1],
          "the logsumexp and delta must be (B, H, L, 1), in at least float32");
  require_cotangent(operands[5], forward[0]);
  return fast::attend_backward(kernel, operands);
}

Arrays restore_composite(const Dequantize& kernel, const Arrays& operands) {
  const QuantizedFormat& format = kernel.format;
  require(quantization::is_supported(format), "the bits, group size and codes make no format");
  require_count(operands, format.operand_count(), format.operand_count());
  quantization::checked_shape("dequantize", operands, format);
  const Dtype dtype = format.has_biases() ? common_dtype(part_of(operands, 1)) : kernel.dtype;
  require(is_floating(dtype), "the weights must be floating point");
  return {quantization::dequantized(operands, {format, dtype})};
}

Arrays restore_composite(const RepairConvolution& kernel, const Arrays& operands) {
  require_count(operands, 3, 3);
  const Array& result = operands[0];
  require_rows(result);
  const int rank = rank_of(kernel.starts);
  require(rank >= 1 && rank <= 3 && rank_of(kernel.strides) == rank &&
              rank_of(kernel.dilations) == rank && rank_of(kernel.gaps) == rank &&
              kernel.first_axis >= 0 && kernel.first_axis <= result.ndim() - rank,
          "it needs settings for one to three of the result's axes");
  for (const Array& operand : part_of(operands, 1)) {
    require_rows(operand);
    require(operand.dtype() == result.dtype() && operand.ndim() == result.ndim() + 1 &&
                operand.shape(-1) == operands[1].shape(-1),
            "the signal and the weights need the result's dtype and axes, and the same channels");
    for (int axis = 0; axis < result.ndim(); ++axis) {
      require((axis >= kernel.first_axis && axis < kernel.first_axis + rank) ||
                  operand.shape(axis) == 1 || operand.shape(axis) == result.shape(axis),
              "the other axes must broadcast to the result's");
    }
  }
  for (int index = 0; index < rank; ++index) {
    const int axis = kernel.first_axis + index;
    const auto reach = [](std::int64_t step, std::int64_t count) {
      return std::abs(static_cast<double>(step)) * static_cast<double>(count);
    };
    require(kernel.gaps[index] > 0 &&
                reach(kernel.starts[index], 1) + reach(kernel.strides[index], result.shape(axis)) +
                        reach(kernel.dilations[index], operands[2].shape(axis)) <
                    0x1p62,
            "the gaps must be positive, and no position may overflow");
  }
  return {convolution::repair(kernel, operands)};
}

Arrays restore_composite(const Decompose& kernel, const Arrays& operands) {
  using enum Decomposition;
  const bool solves = is_any_of(kernel.kind, {Solve, SolveLower, SolveUpper});
  require_count(operands, solves ? 2 : 1, solves ? 2 : 1);
  const Array& a = operands[0];
  require(a.ndim() >= 2 && is_inexact(a.dtype()) && !is_half(a.dtype()),
          "it needs matrices of float32, float64 or complex64");
  require(!is_complex(a.dtype()) || !is_any_of(kernel.kind, {Cholesky, Qr}),
          "the matrices must be real");
  require(a.shape(-2) == a.shape(-1) ||
              is_any_of(kernel.kind, {Lu, Qr, SingularValues, ThinSvd, FullSvd}),
          "the matrices must be square");
  if (!solves) return linalg::decompose(kernel.kind, a);
  const Array& b = operands[1];
  require(b.ndim() == a.ndim() &&
              b.type() == ArrayType{with_extent(a.shape(), a.ndim() - 1, b.shape(-1)), a.dtype()},
          "the right-hand sides may differ from the matrices only in their columns");
  return {linalg::solved(kernel.kind, a, b)};
}

}  // namespace plait::io
