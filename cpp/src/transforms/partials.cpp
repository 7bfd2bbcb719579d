// The derivatives of the primitives that are not linear, each given once for both modes.
#include <numbers>

#include "graph/node.h"
#include "ops/windows.h"
#include "plait/ops.h"
#include "transforms/autodiff.h"

namespace plait {
namespace {

/// `count` elements of one axis.
Array span_of(const Array& array, int axis, std::int64_t start, std::int64_t count) {
  return slice_axis(array, axis, {start, start + count});
}

/// Multiplies halves until one element is left, which needs no division and so is right at zeros.
Array product_by_halves(Array factors, int axis) {
  for (std::int64_t count = factors.shape(axis); count > 1; count = factors.shape(axis)) {
    const std::int64_t half = count / 2;
    const Array pairs = span_of(factors, axis, 0, half) * span_of(factors, axis, half, half);
    factors = concatenate({pairs, span_of(factors, axis, 2 * half, count % 2)}, axis);
  }
  return factors;
}

Array combine(Combiner combiner, const Array& left, const Array& right) {
  switch (combiner) {
    case Combiner::Sum: return left + right;
    case Combiner::Product: return left * right;
    // Of equal elements, the latest takes the derivative.
    case Combiner::Max:
      return where(logical_or(greater_equal(left, right), isnan(left)), left, right);
    case Combiner::Min: return where(logical_or(less_equal(left, right), isnan(left)), left, right);
    case Combiner::LogAddExp: break;
  }
  return logaddexp(left, right);
}

/// Where a candidate is the extreme value. A NaN always is.
Array wins(const Array& candidate, const Array& extreme) {
  return logical_or(equal(candidate, extreme), isnan(candidate));
}

/// The mean of the table's element and the updates, over those that equal the result.
Array mean_of_winners(int axis, const Arrays& inputs, const Array& output) {
  const Array& positions = inputs[1];
  const Array table_wins = wins(inputs[0], output);
  const Array update_wins = wins(inputs[2], emit(Gather{axis}, {output, positions}));
  const auto total = [&](const Array& table, const Array& updates) {
    return emit(Scatter{axis, ScatterMode::Add},
                {where(table_wins, table, 0), positions, where(update_wins, updates, 0)});
  };
  return total(inputs[0], inputs[2]) / total(ones_like(inputs[0]), ones_like(inputs[2]));
}

/// A product of updates, written with sums. Those that are zero are expanded apart, to second
/// order: a product of three of them has no first or second derivative but zero.
Array product_by_sums(int axis, const Arrays& inputs) {
  const Array& table = inputs[0];
  const Array& updates = inputs[2];
  const auto total = [&](const Array& terms) {
    return emit(Scatter{axis, ScatterMode::Add}, {zeros_like(table), inputs[1], terms});
  };
  const Array is_zero = equal(updates, 0);
  const Array others = where(is_zero, 1, updates);
  const Array fixed = stop_gradient(others);
  const Array of_others =
      emit(Scatter{axis, ScatterMode::Multiply}, {ones_like(table), inputs[1], fixed}) *
      exp(total(log(others / fixed)));

  const Array vanishing = where(is_zero, updates, 0);
  const Array count = total(astype(is_zero, table.dtype()));
  const Array of_one = total(vanishing);
  const Array of_two = (square(of_one) - total(square(vanishing))) / 2;
  return table * of_others *
         where(equal(count, 0), 1,
               where(equal(count, 1), of_one, where(equal(count, 2), of_two, 0)));
}

}  // namespace

std::optional<Array> times_partial(const Map& map, std::size_t operand, const Arrays& inputs,
                                   const Array& output, const Array& perturbation) {
  const Array& x = inputs.front();
  const Array& y = inputs.back();
  const Array& out = output;
  const Array& d = perturbation;
  using Partial = std::optional<Array>;
  switch (map.op) {
#define ZERO std::nullopt
#define PLAIT_PARTIALS(Op, name, arity, domain, result, expression, by_x, by_y) \
  case ElementOp::Op: return operand == 0 ? Partial(by_x) : Partial(by_y);
    PLAIT_ELEMENTWISE_TABLE(PLAIT_PARTIALS)  // NOLINT(bugprone-branch-clone)
#undef PLAIT_PARTIALS
#undef ZERO
    case ElementOp::Copy: return d;
    case ElementOp::Cast: return astype(d, map.dtype);
    case ElementOp::Select: break;
  }
  return operand == 1 ? where(x, d, 0) : where(x, 0, d);
}

Function surrogate_for(const Reduce& reduce, const Array& output) {
  return [&](const Arrays& inputs) -> Arrays {
    Array array = inputs[0];
    if (array.size() == 0) return {zeros_like(output)};
    if (reduce.combiner == Combiner::Product) {
      for (const int axis : reduce.axes) array = product_by_halves(array, axis);
      return {array};
    }
    // Ties share the derivative equally. They are counted in a dtype that can count them.
    const Array winners = wins(array, output);
    const Dtype wide = promote_types(array.dtype(), Dtype::Float32);
    const Array total = sum(astype(where(winners, array, 0), wide), reduce.axes, true);
    return {astype(total / sum(astype(winners, wide), reduce.axes, true), array.dtype())};
  };
}

Function surrogate_for(const Cumulative& cumulative) {
  // After the round with distance d, each element has taken in the 2d - 1 before it.
  return [&](const Arrays& inputs) -> Arrays {
    const int axis = cumulative.axis;
    Array array = cumulative.reverse ? flip(inputs[0], axis) : inputs[0];
    const std::int64_t length = array.shape(axis);
    for (std::int64_t distance = 1; distance < length; distance *= 2) {
      const Array combined =
          combine(cumulative.combiner, span_of(array, axis, distance, length - distance),
                  span_of(array, axis, 0, length - distance));
      array = concatenate({span_of(array, axis, 0, distance), combined}, axis);
    }
    return {cumulative.reverse ? flip(array, axis) : array};
  };
}

Function surrogate_for(const Scatter& scatter, const Array& output) {
  return [&](const Arrays& inputs) -> Arrays {
    return {scatter.mode == ScatterMode::Multiply ? product_by_sums(scatter.axis, inputs)
                                                  : mean_of_winners(scatter.axis, inputs, output)};
  };
}

}  // namespace plait
