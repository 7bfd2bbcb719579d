// Scaled dot-product attention: two composites, forward and backward, whose kernels never hold the
// matrix of scores. The forward one also gives each query's logsumexp, from which the backward one
// works the probabilities out again.
#include "ops/attention.h"

#include <limits>

#include "core/backend.h"
#include "graph/node.h"
#include "ops/batch_axis.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/fast.h"
#include "plait/ops.h"

namespace plait::fast {
namespace {

constexpr std::string_view attention_op = "scaled_dot_product_attention";
constexpr double masked_score = -std::numeric_limits<double>::infinity();

/// (queries, keys): true where the key is in the query's window.
Array within_window(std::int64_t queries, std::int64_t keys, std::int64_t window) {
  const std::int64_t offset = keys - queries;
  return logical_and(tri(queries, keys, offset + window - 1, Dtype::Bool),
                     logical_not(tri(queries, keys, offset - window, Dtype::Bool)));
}

/// The operands that both composites start with, in their working dtype, and the products of them.
class Heads {
 public:
  /// The mask, if there is one, is input number `mask_index`.
  Heads(const Attention& spec, const Arrays& inputs, std::size_t mask_index)
      : spec_(spec),
        queries_(widened(inputs[0])),
        keys_(widened(inputs[1])),
        values_(widened(inputs[2])) {
    if (inputs.size() > mask_index) mask_ = inputs[mask_index];
  }

  const Array& queries() const { return queries_; }
  const Array& keys() const { return keys_; }
  const Array& values() const { return values_; }

  /// Each head of `rows` times the matrix of its group.
  Array times(const Array& rows, const Array& matrices) const {
    return reshape(matmul(by_group(rows), matrices),
                   with_extent(rows.shape(), 3, matrices.shape(3)));
  }

  /// The sum of transpose(left) right over the heads of each group.
  Array group_sum(const Array& left, const Array& right) const {
    return matmul(swapaxes(by_group(left), 2, 3), by_group(right));
  }

  Array scores() const {
    Array result = times(queries_ * spec_.scale, swapaxes(keys_, 2, 3));
    if (mask_) {
      result = mask_->dtype() == Dtype::Bool ? where(*mask_, result, masked_score)
                                             : result + astype(*mask_, result.dtype());
    }
    const std::int64_t rows = result.shape(2);
    const std::int64_t columns = result.shape(3);
    if (spec_.window > 0)
      result = where(within_window(rows, columns, spec_.window), result, masked_score);
    if (!spec_.causal) return result;
    return where(tri(rows, columns, columns - rows, Dtype::Bool), result, masked_score);
  }

 private:
  /// The queries of a group of heads become the rows of one product with the keys that they share.
  Array by_group(const Array& x) const {
    const std::int64_t groups = keys_.shape(1);
    return reshape(x, {x.shape(0), groups, x.shape(1) / groups * x.shape(2), x.shape(3)});
  }

  Attention spec_;
  Array queries_;
  Array keys_;
  Array values_;
  std::optional<Array> mask_;
};

/// Zero for a query that sees no key, so that subtracting it from a hidden score gives no NaN.
Array finite_shift(const Array& logsumexp) {
  return where(equal(logsumexp, masked_score), 0, logsumexp);
}

struct Weights {
  Array probabilities;
  Array logsumexp;
};

Weights weights_of(const Array& scores) {
  const Array largest = stop_gradient(max(scores, -1, true));
  const Array exponentials = exp(scores - finite_shift(largest));
  const Array total = where(equal(largest, masked_score), 1, sum(exponentials, -1, true));
  return {exponentials / total, log(total) + largest};
}

Arrays attention_body(const Attention& spec, const Arrays& inputs) {
  const Heads heads(spec, inputs, 3);
  const Weights weights = weights_of(heads.scores());
  return {astype(heads.times(weights.probabilities, heads.values()), inputs[0].dtype()),
          weights.logsumexp};
}

struct ScoreTerms {
  Array probabilities;
  Array cotangent;  ///< Of the scores.
};

/// `inputs` are those of AttentionBackward.
ScoreTerms score_terms(const AttentionBackward& spec, const Heads& heads, const Arrays& inputs) {
  const Array probabilities = weights_of(heads.scores()).probabilities;
  const Array probability_cotangent =
      heads.times(widened(inputs[5]), swapaxes(heads.values(), 2, 3));
  const Array delta =
      spec.delta_is_mean ? sum(probabilities * probability_cotangent, -1, true) : inputs[4];
  return {probabilities, probabilities * (probability_cotangent - delta)};
}

Arrays attention_backward_body(const AttentionBackward& spec, const Arrays& inputs) {
  const Heads heads(spec.attention, inputs, 6);
  const ScoreTerms terms = score_terms(spec, heads, inputs);
  const float scale = spec.attention.scale;
  const Dtype dtype = inputs[0].dtype();
  return {astype(heads.times(terms.cotangent, heads.keys()) * scale, dtype),
          astype(heads.group_sum(terms.cotangent, heads.queries()) * scale, dtype),
          astype(heads.group_sum(terms.probabilities, widened(inputs[5])), dtype)};
}

Derivatives attention_vjp(const Attention& spec, const VjpArguments& given) {
  const Array& result = given.outputs[0];
  const Array cotangent = given.cotangents[0] ? *given.cotangents[0] : zeros_like(result);
  Array delta = sum(widened(cotangent) * widened(result), -1, true);
  if (given.cotangents[1]) delta = delta - *given.cotangents[1];

  const Arrays inputs =
      joined(joined(part_of(given.inputs, 0, 3), {given.outputs[1], delta, cotangent}),
             part_of(given.inputs, 3));
  const AttentionBackward backward{spec, !given.cotangents[1]};
  const Arrays cotangents = attend_backward(backward, inputs);
  Derivatives derivatives(cotangents.begin(), cotangents.end());
  derivatives.resize(given.inputs.size());
  if (given.inputs.size() > 3 && given.wanted[3]) {
    derivatives[3] = astype(score_terms(backward, Heads(spec, inputs, 6), inputs).cotangent,
                            given.inputs[3].dtype());
  }
  return derivatives;
}

/// If the array is a broadcast, the part of it that holds each element once.
Array without_repeats(const Array& a) {
  const auto producer = a.value()->producer();
  if (!producer || !std::holds_alternative<Broadcast>(producer->primitive)) return a;
  Slice once = whole_window(a.shape());
  once.shape = with_rank(producer->inputs[0].shape(), a.shape().size());
  return read_window(a, once);
}

/// The vmap rule of both composites: the examples join the batch axis that the kernels have. That
/// may copy an operand, so a mask is stretched to its full shape only afterwards.
template <class Spec>
std::vector<Batched> as_one_batch(Arrays (&composite)(const Spec&, const Arrays&), const Spec& spec,
                                  const std::vector<Batched>& inputs) {
  const std::int64_t examples = batch_size(inputs);
  const std::int64_t batch = inputs[0].array.shape(-4);
  Arrays operands;
  for (const Batched& input : inputs) {
    const Array once = without_repeats(input.array);
    const Shape heads = extents(once.shape(), once.ndim() - 3, once.ndim());
    const Array merged = flatten(broadcast_to(once, joined({examples, batch}, heads)), 0, 1);
    const Shape whole = extents(input.array.shape(), once.ndim() - 3, once.ndim());
    operands.push_back(broadcast_to(merged, joined({merged.shape(0)}, whole)));
  }
  std::vector<Batched> results;
  for (const Array& result : composite(spec, operands)) {
    results.push_back({reshape(result, spliced(result.shape(), 0, 1, {examples, batch})), true});
  }
  return results;
}

void check_shapes(const Array& queries, const Array& keys, const Array& values) {
  const auto require = [&](bool holds, std::string_view requirement) {
    if (holds) return;
    fail(attention_op, requirement, ", but got queries ", to_string(queries.shape()), ", keys ",
         to_string(keys.shape()), " and values ", to_string(values.shape()));
  };
  require(queries.ndim() == 4 && keys.ndim() == 4 && values.ndim() == 4,
          "needs the axes (batch, heads, positions, features)");
  require(extents(keys.shape(), 0, 3) == extents(values.shape(), 0, 3),
          "keys and values may differ only in their features");
  require(queries.shape(0) == keys.shape(0), "queries and keys need the same batch size");
  require(queries.shape(3) == keys.shape(3), "queries and keys need as many features");
  require(keys.shape(1) > 0 && queries.shape(1) % keys.shape(1) == 0,
          "the query heads must be a multiple of the key heads");
}

/// The array that hides keys or adds to their scores, if any does. It broadcasts to `scores`.
std::optional<Array> mask_array(const AttentionMask& mask, const Shape& scores, Dtype dtype) {
  const auto* array = std::get_if<Array>(&mask);
  if (array == nullptr) return std::nullopt;
  require_broadcasts(attention_op, "a mask", array->shape(), scores);
  if (is_complex(array->dtype())) fail(attention_op, "a mask cannot be complex");
  return array->dtype() == Dtype::Bool ? *array : astype(*array, working_dtype(dtype));
}

/// The window for the spec: 0 if there is none, or if it hides no key.
std::int64_t checked_window(std::optional<std::int64_t> window, const Shape& scores) {
  if (window && *window <= 0) fail(attention_op, "the window size must be positive, not ", *window);
  return window && *window < std::max(scores[2], scores[3]) ? *window : 0;
}

/// Subtracts from each row of an additive mask its largest bias, and returns that maximum. Beside a
/// bias such as -1e9 on every key, the scores would keep none of their digits.
Array subtract_row_max(Array& mask, const Shape& scores, std::int64_t window) {
  // Only the biases in a query's window count, but a row that all queries share stays one row.
  if (window > 0 && mask.ndim() > 1 && mask.shape(-2) == scores[2]) {
    mask = where(within_window(scores[2], scores[3], window), mask, masked_score);
  }
  Array mask_max = finite_shift(stop_gradient(max(atleast_1d(mask), -1, true)));
  mask = mask - mask_max;
  return mask_max;
}

/// A sink takes its share of the weight from all keys alike.
Array with_sinks(const Array& result, const Array& logsumexp, const Array& sinks) {
  if (sinks.shape() != Shape{result.shape(1)}) {
    fail(attention_op, "needs one sink for each of ", result.shape(1), " heads, but got the shape ",
         to_string(sinks.shape()));
  }
  const Array kept =
      sigmoid(finite_shift(logsumexp) - expand_dims(astype(sinks, logsumexp.dtype()), {1, 2}));
  return astype(result * kept, result.dtype());
}

}  // namespace

Arrays attend(const Attention& spec, const Arrays& inputs) {
  const Array& queries = inputs[0];
  const ArrayType result{with_extent(queries.shape(), 3, inputs[2].shape(3)), queries.dtype()};
  const ArrayType logsumexp{with_extent(queries.shape(), 3, 1), working_dtype(queries.dtype())};
  if (inputs[2].size() == 0 || element_count(result.shape) == 0) {
    return {zeros(result.shape, result.dtype),
            full(logsumexp.shape, masked_score, logsumexp.dtype)};
  }
  if (queries.size() == 0) return attention_body(spec, inputs);
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "attention",
      .body = [spec](const Arrays& arrays) { return attention_body(spec, arrays); },
      .kernel = spec,
      .vjp = [spec](const VjpArguments& given) { return attention_vjp(spec, given); },
      .vmap = [spec](const std::vector<Batched>& all) { return as_one_batch(attend, spec, all); },
  });
  return emit_all(Composite{std::move(rules), {result, logsumexp}}, inputs);
}

Arrays attend_backward(const AttentionBackward& spec, const Arrays& inputs) {
  if (inputs[0].shape(0) == 0) return part_of(inputs, 0, 3);  // All three are empty.
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "attention_backward",
      .body = [spec](const Arrays& arrays) { return attention_backward_body(spec, arrays); },
      .kernel = spec,
      .vmap =
          [spec](const std::vector<Batched>& all) {
            return as_one_batch(attend_backward, spec, all);
          },
  });
  return emit_all(Composite{std::move(rules), types_of(part_of(inputs, 0, 3))}, inputs);
}

Array scaled_dot_product_attention(const Array& queries, const Array& keys, const Array& values,
                                   double scale, const AttentionMask& mask,
                                   const AttentionOptions& options) {
  check_shapes(queries, keys, values);
  const Dtype dtype = common_dtype({queries, keys, values});
  require_floating(attention_op, "the operands", dtype);
  Arrays inputs{astype(queries, dtype), astype(keys, dtype), astype(values, dtype)};
  const Shape scores = with_extent(queries.shape(), 3, keys.shape(2));
  const std::int64_t window = checked_window(options.window, scores);
  std::optional<Array> mask_max;
  if (auto array = mask_array(mask, scores, dtype)) {
    if (array->dtype() != Dtype::Bool && array->size() > 0) {
      mask_max = subtract_row_max(*array, scores, window);
    }
    inputs.push_back(broadcast_to(*array, scores));
  }

  Attention spec{static_cast<float>(scale),
                 std::holds_alternative<Causal>(mask) && queries.shape(2) > 1, window};
  if (dtype == Dtype::Float64) {
    // The spec holds the scale as a float, which would lose digits.
    inputs[0] = inputs[0] * scale;
    spec.scale = 1;
  }
  if (options.requires_kernel && !backend_of(default_device()).supports(spec, types_of(inputs))) {
    fail(attention_op, "force_fused is set, but this device has no fused kernel for queries ",
         inputs[0].type(), " and values ", inputs[2].type());
  }
  const Arrays results = attend(spec, inputs);
  if (!options.sinks) return results[0];
  return with_sinks(results[0], mask_max ? results[1] + *mask_max : results[1], *options.sinks);
}

}  // namespace plait::fast
