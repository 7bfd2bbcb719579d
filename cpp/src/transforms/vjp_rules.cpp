// Reverse mode: the transpose of each linear primitive, and of each product in each operand.
#include "graph/graph.h"
#include "graph/node.h"
#include "graph/view_search.h"
#include "ops/matrices.h"
#include "plait/ops.h"
#include "transforms/autodiff.h"
#include "transforms/collective_rules.h"
#include "transforms/control_flow_rules.h"
#include "transforms/kinds.h"

namespace plait {
namespace {

/// Whether the array is the transpose of what is stored, as the `w.T` of a layer is. Its gradient
/// is then computed transposed, so that the gradient of `w` comes out row-major.
bool is_stored_swapped(const Array& operand) {
  auto producer = operand.value()->producer();
  for (int views = 0; producer && views < most_views_searched; ++views) {
    const Primitive& primitive = producer->primitive;
    if (const auto* transpose = std::get_if<Transpose>(&primitive)) {
      const int ndim = producer->inputs[0].ndim();
      return ndim >= 2 && transpose->axes[ndim - 2] == ndim - 1;
    }
    const auto* map = std::get_if<Map>(&primitive);
    const bool casts = map != nullptr && map->op == ElementOp::Cast;
    if (!casts && !std::holds_alternative<Broadcast>(primitive) &&
        !std::holds_alternative<Reshape>(primitive))
      break;
    producer = producer->inputs[0].value()->producer();
  }
  return false;
}

class VjpRules {
 public:
  explicit VjpRules(const VjpArguments& arguments)
      : arguments_(arguments), inputs_(arguments.inputs) {}

  Derivatives operator()(const ZeroDerivative auto& /*kind*/) const { return {}; }

  Derivatives operator()(const OneOf<Tracer, Depends> auto& /*identity*/) const {
    return arguments_.cotangents;
  }

  Derivatives operator()(const Map& map) const {
    if (map.op == ElementOp::Cast) return {astype(cotangent(), inputs_[0].dtype())};
    if (map.op == ElementOp::Imag) return {cotangent() * std::complex<float>(0, 1)};
    return for_wanted([&](std::size_t operand) -> std::optional<Array> {
      const auto term = times_partial(map, operand, inputs_, output(), conjugate(cotangent()));
      return term ? conjugate(*term) : term;
    });
  }

  Derivatives operator()(const Bitcast& bitcast) const {
    if (!is_linear(bitcast, inputs_[0].dtype())) return {};
    return {emit(Bitcast{inputs_[0].dtype()}, {cotangent()})};
  }

  Derivatives operator()(const Reshape& /*reshape*/) const {
    return {emit(Reshape{inputs_[0].shape()}, {cotangent()})};
  }

  Derivatives operator()(const Transpose& forward) const {
    return {emit(Transpose{inverse_of(forward.axes)}, {cotangent()})};
  }

  Derivatives operator()(const Broadcast& broadcast) const {
    const Shape& shape = inputs_[0].shape();
    const int added = output().ndim() - inputs_[0].ndim();
    Axes stretched;
    for (int axis = 0; axis < output().ndim(); ++axis) {
      if (broadcast.shape[axis] != (axis < added ? 1 : shape[axis - added])) {
        stretched.push_back(axis);
      }
    }
    const Array total = stretched.empty()
                            ? cotangent()
                            : emit(Reduce{Combiner::Sum, std::move(stretched)}, {cotangent()});
    return {reshape(total, shape)};
  }

  Derivatives operator()(const Slice& slice) const {
    const bool only_reverses = slice.shape == inputs_[0].shape();
    if (only_reverses) return {emit(slice, {cotangent()})};
    return {emit(SliceUpdate{slice.starts, slice.steps}, {zeros_like(inputs_[0]), cotangent()})};
  }

  Derivatives operator()(const SliceUpdate& update) const {
    return for_wanted([&](std::size_t operand) {
      if (operand == 0) return emit(update, {cotangent(), zeros_like(inputs_[1])});
      return emit(Slice{update.starts, update.steps, inputs_[1].shape()}, {cotangent()});
    });
  }

  Derivatives operator()(const Concat& concat) const {
    Derivatives parts;
    Shape starts(output().ndim(), 0);
    for (const Array& part : inputs_) {
      parts.emplace_back(emit(Slice{starts, Shape(starts.size(), 1), part.shape()}, {cotangent()}));
      starts[concat.axis] += part.shape(concat.axis);
    }
    return parts;
  }

  Derivatives operator()(const Gather& gather) const {
    return {emit(Scatter{gather.axis, ScatterMode::Add},
                 {zeros_like(inputs_[0]), inputs_[1], cotangent()})};
  }

  Derivatives operator()(const Scatter& scatter) const {
    if (!is_linear(scatter)) return pull_back(surrogate_for(scatter, output()), arguments_);
    const Array& positions = inputs_[1];
    const bool adds = scatter.mode == ScatterMode::Add;
    return for_wanted([&](std::size_t operand) {
      if (operand == 0) {
        return adds ? cotangent() : emit(scatter, {cotangent(), positions, zeros_like(inputs_[2])});
      }
      const Array taken = emit(Gather{scatter.axis}, {cotangent(), positions});
      return adds ? taken : where(is_last_write(scatter), taken, 0);
    });
  }

  Derivatives operator()(const Reduce& reduce) const {
    if (!is_linear(reduce)) return pull_back(surrogate_for(reduce, output()), arguments_);
    return {broadcast_to(cotangent(), inputs_[0].shape())};
  }

  Derivatives operator()(const Cumulative& running) const {
    if (!is_linear(running)) return pull_back(surrogate_for(running), arguments_);
    return {emit(Cumulative{Combiner::Sum, running.axis, !running.reverse}, {cotangent()})};
  }

  Derivatives operator()(const Matmul& product) const {
    return for_wanted([&](std::size_t operand) {
      const Array left = operand == 0 ? cotangent() : adjoint(inputs_[0]);
      const Array right = operand == 0 ? adjoint(inputs_[1]) : cotangent();
      if (!is_stored_swapped(inputs_[operand])) return emit(product, {left, right});
      return matrix_transpose(emit(product, {matrix_transpose(right), matrix_transpose(left)}));
    });
  }

  Derivatives operator()(const GatherMM& product) const {
    const Array& weights = inputs_[1];
    const Array& ids = inputs_[2];
    return for_wanted([&](std::size_t operand) {
      if (operand == 0) return emit(product, {cotangent(), adjoint(weights), ids});
      const SegmentMM by_expert{weights.shape(0)};
      const Array rows = conjugate(inputs_[0]);
      if (!is_stored_swapped(weights)) return emit(by_expert, {rows, cotangent(), ids});
      return matrix_transpose(emit(by_expert, {cotangent(), rows, ids}));
    });
  }

  Derivatives operator()(const SegmentMM& /*product*/) const {
    return for_wanted([&](std::size_t operand) {
      return emit(GatherMM{},
                  {conjugate(inputs_[1 - operand]),
                   operand == 0 ? matrix_transpose(cotangent()) : cotangent(), inputs_[2]});
    });
  }

  Derivatives operator()(const Composite& composite) const {
    const CompositeRules& rules = *composite.rules;
    return rules.vjp ? rules.vjp(arguments_) : pull_back(rules.body, arguments_);
  }

  Derivatives operator()(const Collective& kind) const { return vjp_of(kind, arguments_); }

  Derivatives operator()(const Call& call) const {
    return pull_back(as_function(call.body), arguments_);
  }

  Derivatives operator()(const ControlFlow auto& kind) const { return vjp_of(kind, arguments_); }

 private:
  const Array& cotangent() const { return arguments_.cotangents.front().value(); }
  const Array& output() const { return arguments_.outputs.front(); }

  Derivatives for_wanted(const std::function<std::optional<Array>(std::size_t)>& rule) const {
    Derivatives derivatives(inputs_.size());
    for (std::size_t operand = 0; operand < inputs_.size(); ++operand) {
      if (arguments_.wanted[operand]) derivatives[operand] = rule(operand);
    }
    return derivatives;
  }

  /// For each update, whether it is the one that an assignment leaves in its place.
  Array is_last_write(const Scatter& scatter) const {
    const Array& positions = inputs_[1];
    Shape along_axis(positions.ndim(), 1);
    along_axis[scatter.axis] = positions.shape(scatter.axis);
    const Array order = broadcast_to(
        reshape(emit(Iota{0, 1, along_axis[scatter.axis], Dtype::Int64}, {}), along_axis),
        positions.shape());
    const Array last_writes =
        emit(scatter, {zeros(inputs_[0].shape(), Dtype::Int64), positions, order});
    return equal(emit(Gather{scatter.axis}, {last_writes, positions}), order);
  }

  const VjpArguments& arguments_;
  const Arrays& inputs_;
};

}  // namespace

Derivatives vjp_rule(const Primitive& primitive, const VjpArguments& arguments) {
  return std::visit(VjpRules(arguments), primitive);
}

}  // namespace plait
