// Forward mode: the tangent of a linear primitive is the primitive itself, applied to tangents.
#include "graph/graph.h"
#include "graph/node.h"
#include "transforms/autodiff.h"
#include "transforms/collective_rules.h"
#include "transforms/control_flow_rules.h"
#include "transforms/kinds.h"

namespace plait {
namespace {

class JvpRules {
 public:
  explicit JvpRules(const JvpArguments& arguments)
      : inputs_(arguments.inputs), outputs_(arguments.outputs), tangents_(arguments.tangents) {}

  Derivatives operator()(const ZeroDerivative auto& /*kind*/) const { return {}; }

  Derivatives operator()(const OneOf<Tracer, Depends> auto& /*identity*/) const {
    return tangents_;
  }

  Derivatives operator()(const Map& map) const {
    std::optional<Array> total;
    for (std::size_t operand = 0; operand < inputs_.size(); ++operand) {
      if (const auto& tangent = tangents_[operand]) {
        accumulate(total, times_partial(map, operand, inputs_, outputs_[0], *tangent));
      }
    }
    return {total};
  }

  Derivatives operator()(const OneOf<Reshape, Transpose, Broadcast, Slice, SliceUpdate, Concat,
                                     Gather> auto& kind) const {
    return linear(kind);
  }

  Derivatives operator()(const Bitcast& bitcast) const {
    return is_linear(bitcast, inputs_[0].dtype()) ? linear(bitcast) : Derivatives{};
  }

  Derivatives operator()(const OneOf<Scatter, Reduce> auto& kind) const {
    return is_linear(kind) ? linear(kind) : through(surrogate_for(kind, outputs_[0]));
  }

  Derivatives operator()(const Cumulative& running) const {
    return is_linear(running) ? linear(running) : through(surrogate_for(running));
  }

  Derivatives operator()(const OneOf<Matmul, GatherMM, SegmentMM> auto& product) const {
    std::optional<Array> total;
    for (const std::size_t operand : {0, 1}) {
      if (const auto& tangent = tangents_[operand]) {
        Arrays operands = inputs_;
        operands[operand] = *tangent;
        accumulate(total, emit(product, std::move(operands)));
      }
    }
    return {total};
  }

  Derivatives operator()(const Composite& composite) const {
    const CompositeRules& rules = *composite.rules;
    return rules.jvp ? rules.jvp(inputs_, tangents_) : through(rules.body);
  }

  Derivatives operator()(const Collective& kind) const {
    return jvp_of(kind, {inputs_, outputs_, tangents_});
  }

  Derivatives operator()(const Call& call) const { return through(as_function(call.body)); }

  Derivatives operator()(const ControlFlow auto& kind) const {
    return jvp_of(kind, {inputs_, outputs_, tangents_});
  }

 private:
  /// Integer operands are positions, and stay as they are.
  Derivatives linear(const Primitive& primitive) const {
    Arrays operands = instantiate_zeros(tangents_, inputs_);
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (!is_inexact(inputs_[index].dtype())) operands[index] = inputs_[index];
    }
    return {emit(primitive, std::move(operands))};
  }

  Derivatives through(const Function& function) const {
    return push_forward(function, inputs_, tangents_).derivatives;
  }

  const Arrays& inputs_;
  const Arrays& outputs_;
  const Derivatives& tangents_;
};

}  // namespace

Derivatives jvp_rule(const Primitive& primitive, const JvpArguments& arguments) {
  return std::visit(JvpRules(arguments), primitive);
}

}  // namespace plait
