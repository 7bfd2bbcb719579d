// Softmax, logsumexp and cross entropy: composites along the last axis, with derivatives of their
// own that keep none of the body's intermediate arrays.
#include "graph/node.h"
#include "graph/trace.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/positions.h"
#include "ops/promotion.h"
#include "plait/control_flow.h"
#include "plait/eval.h"
#include "plait/fast.h"
#include "plait/ops.h"

namespace plait {
namespace {

using Rules = std::shared_ptr<const CompositeRules>;

/// What is subtracted from the exponents so that none overflows.
Array largest_exponent(const Array& x, const Axes& axes) {
  return stop_gradient(max(real(x), axes, true));
}

Array softmax_body(const Array& a, const Axes& axes) {
  const Array x = widened(a);
  const Array exponentials = exp(x - largest_exponent(x, axes));
  return astype(exponentials / sum(exponentials, axes, true), a.dtype());
}

/// In the working dtype.
Array logsumexp_body(const Array& a, const Axes& axes) {
  const Array x = widened(a);
  const Array largest = largest_exponent(x, axes);
  // Shifting by an infinity would give NaN where the answer is that infinity.
  const Array shift = where(isinf(largest), 0, largest);
  return log(sum(exp(x - shift), axes, true)) + shift;
}

Arrays softmax_backward_body(const Arrays& inputs) {
  const Array probabilities = widened(inputs[0]);
  const Array cotangent = widened(inputs[1]);
  const Array expected = sum(cotangent * probabilities, -1, true);
  return {astype(probabilities * (cotangent - expected), inputs[0].dtype())};
}

Derivatives softmax_vjp(const VjpArguments& given) {
  static const Rules rules = std::make_shared<const CompositeRules>(CompositeRules{
      .name = "softmax_backward", .body = softmax_backward_body, .kernel = SoftmaxBackward{}});
  const Array& probabilities = given.outputs[0];
  return {
      emit(Composite{rules, {probabilities.type()}}, {probabilities, given.cotangents[0].value()})};
}

const Rules& softmax_rules() {
  static const Rules rules = std::make_shared<const CompositeRules>(CompositeRules{
      .name = "softmax",
      .body = [](const Arrays& inputs) { return Arrays{softmax_body(inputs[0], {-1})}; },
      .kernel = Softmax{},
      .vjp = softmax_vjp,
      .vmap =
          [](const std::vector<Batched>& inputs) {
            return std::vector<Batched>{{softmax(inputs[0].array, -1), inputs[0].batched}};
          },
  });
  return rules;
}

Derivatives logsumexp_vjp(const VjpArguments& given) {
  const Array& x = given.inputs[0];
  const Array& cotangent = given.cotangents[0].value();
  return {astype(softmax(astype(x, cotangent.dtype()), -1) * cotangent, x.dtype())};
}

/// The last axis stays, with extent 1. `dtype` is that of `x`, or its working dtype.
Array logsumexp_of_rows(const Array& x, Dtype dtype) {
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "logsumexp",
      .body =
          [dtype](const Arrays& inputs) {
            return Arrays{astype(logsumexp_body(inputs[0], {-1}), dtype)};
          },
      .kernel = LogSumExp{},
      .vjp = logsumexp_vjp,
      .vmap =
          [dtype](const std::vector<Batched>& inputs) {
            return std::vector<Batched>{
                {logsumexp_of_rows(inputs[0].array, dtype), inputs[0].batched}};
          },
  });
  return emit(Composite{std::move(rules), {{with_extent(x.shape(), x.ndim() - 1, 1), dtype}}}, {x});
}

// Cross entropy takes (logits, positions, shift, rest), and gives losses. All but the logits have
// extent 1 on the last axis. Shift and rest add up to the logsumexp of the logits. They are kept
// apart because a large shift would round the rest away.

/// The class that marks padding, as in PyTorch.
constexpr int ignored_class = -100;

/// Up to here, a logsumexp in float32 is rounded by at most 8e-6.
constexpr double largest_plain_logsumexp = 256;

/// Up to this many logits, a shifted copy costs less than finding out whether one is needed.
constexpr std::int64_t most_logits_to_copy = 1 << 14;

/// `top` is near the largest logit of each row.
Arrays split_logsumexp(const Array& top, const Array& logits) {
  const Array shift = where(isinf(top), 0, top);
  return {shift, log(sum(exp(widened(logits) - shift), -1, true))};
}

Arrays shift_and_rest(const Array& logits) {
  if (logits.size() == 0) {
    const Array total = log(sum(widened(logits), -1, true));
    return {zeros_like(total), total};
  }
  if (logits.size() <= most_logits_to_copy) {
    return split_logsumexp(widened(largest_exponent(logits, {-1})), logits);
  }
  // The kernel needs one pass. A branch is fused even outside `compile`, so it makes no copy.
  const auto is_large = [](const Array& total) { return abs(total) > largest_plain_logsumexp; };
  const auto split_large_rows = [&](const Arrays& operands) -> Arrays {
    const Array& total = operands[1];
    const Arrays split = split_logsumexp(stop_gradient(total), operands[0]);
    return {where(is_large(total), split[0], 0), where(is_large(total), split[1], total)};
  };
  const auto keep_whole = [](const Arrays& operands) -> Arrays {
    return {zeros_like(operands[1]), operands[1]};
  };
  const Array total = logsumexp_of_rows(logits, working_dtype(logits.dtype()));
  return cond(any(is_large(total)), split_large_rows, keep_whole, Arrays{logits, total});
}

Array target_logits(const Arrays& inputs) {
  return widened(gather_elements(inputs[0], inputs[1], inputs[0].ndim() - 1));
}

Arrays cross_entropy_body(const Arrays& inputs) {
  return {inputs[3] - (target_logits(inputs) - inputs[2])};
}

/// One elementwise pass, whose result can take the place of the logits, and then the few targets.
/// It includes what would reach the logits through the shift and the rest.
Derivatives cross_entropy_vjp(const VjpArguments& given) {
  const Array& logits = given.inputs[0];
  const Array& cotangent = given.cotangents[0].value();
  const Array& shift = given.inputs[2];
  const Array& rest = given.inputs[3];
  const Array at_targets = expm1(target_logits(given.inputs) - shift - rest) * cotangent;
  const Array elsewhere = exp(widened(logits) - shift - rest) * cotangent;
  return {emit(Scatter{logits.ndim() - 1, ScatterMode::Assign},
               {astype(elsewhere, logits.dtype()), given.inputs[1],
                astype(at_targets, logits.dtype())}),
          std::nullopt, std::nullopt, std::nullopt};
}

const Rules& cross_entropy_rules() {
  static const Rules rules = std::make_shared<const CompositeRules>(CompositeRules{
      .name = "cross_entropy", .body = cross_entropy_body, .vjp = cross_entropy_vjp});
  return rules;
}

bool has_kernel(const Array& x, const Axes& axes) {
  return axes.size() == 1 && !is_complex(x.dtype());
}

}  // namespace

Array softmax(const Array& a, const AxisSelection& axes) {
  const Axes checked = checked_axes("softmax", axes, a.ndim());
  Array x = astype(a, inexact_dtype(a.dtype()));
  if (x.size() == 0) return x;
  if (!has_kernel(x, checked)) return softmax_body(x, checked);
  const Array rows = moveaxis(x, checked[0], -1);
  return moveaxis(emit(Composite{softmax_rules(), {rows.type()}}, {rows}), -1, checked[0]);
}

Array logsumexp(const Array& a, const AxisSelection& axes, bool keepdims) {
  const Axes checked = checked_axes("logsumexp", axes, a.ndim());
  const Array x = astype(a, inexact_dtype(a.dtype()));
  if (x.size() == 0) return log(sum(x, checked, keepdims));
  const Array result =
      has_kernel(x, checked)
          ? moveaxis(logsumexp_of_rows(moveaxis(x, checked[0], -1), x.dtype()), -1, checked[0])
          : astype(logsumexp_body(x, checked), x.dtype());
  return keepdims ? result : squeeze(result, checked);
}

Array fast::cross_entropy(const Array& logits, const Array& targets) {
  require_floating("cross_entropy", "the logits", logits.dtype());
  if (logits.ndim() == 0 || targets.shape() != extents(logits.shape(), 0, logits.ndim() - 1)) {
    fail("cross_entropy", "the targets ", to_string(targets.shape()), " must have the shape of ",
         "the logits ", to_string(logits.shape()), " without their last axis");
  }
  const CheckIndex check{logits.shape(-1), true, "cross_entropy", "logit", "targets"};
  require_integer("cross_entropy", "targets", targets.dtype());
  const Array is_ignored = equal(targets, ignored_class);
  const Array classes = where(is_ignored, 0, targets);
  // A bad class among targets that are already evaluated is then reported at once, with the
  // caller's line.
  if (!is_staging() && is_concrete(targets) && targets.value()->storage()) eval({classes});
  const Array positions = expand_dims(checked_positions(classes, check), -1);
  const ArrayType type{positions.shape(), working_dtype(logits.dtype())};
  const Arrays parts = shift_and_rest(logits);
  const Array losses =
      emit(Composite{cross_entropy_rules(), {type}}, {logits, positions, parts[0], parts[1]});
  return where(is_ignored, 0, squeeze(losses, -1));
}

}  // namespace plait
