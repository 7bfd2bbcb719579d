// Functions that become one composite with rules of their own: checkpoints and custom functions.
#include <algorithm>

#include "core/error.h"
#include "graph/communication.h"
#include "graph/graph.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "plait/ops.h"
#include "plait/transforms.h"
#include "transforms/autodiff.h"
#include "transforms/batching.h"

namespace plait {
namespace {

using RuleMaker = std::function<void(CompositeRules& rules, const std::vector<ArrayType>& outputs)>;

/// Runs the function, and gives its results as those of one composite, whose inputs are the
/// arguments and then all that the function closed over.
Arrays call_as_composite(const std::string& name, const Function& function, const Arrays& arguments,
                         const RuleMaker& add_rules) {
  if (open_traces().empty()) return function(arguments);  // No transform will ask for a rule.
  Closure closure = [&] {
    const TraceScope scope({.transform = name});
    scope->collects_communication = true;
    Arrays tracers;
    for (const Array& argument : arguments) tracers.push_back(scope->follow(argument));
    return extract(*scope, tracers, function(tracers));
  }();
  std::vector<ArrayType> outputs = closure.graph.types_of(closure.graph.outputs);
  CompositeRules rules{.name = name, .communicates = communicates(closure.graph)};
  rules.body = as_function(std::make_shared<Graph>(std::move(closure.graph)));
  add_rules(rules, outputs);
  return emit_all(Composite{std::make_shared<CompositeRules>(std::move(rules)), std::move(outputs)},
                  joined(arguments, closure.captured));
}

Derivatives recompute_and_pull_back(const Function& body, const VjpArguments& given) {
  // Without the barrier, simplification would share the two forward passes again.
  const Arrays cotangents =
      instantiate_zeros(given.cotangents, {}, which_present(given.cotangents));
  const Arrays inputs = emit_all(Depends{given.inputs.size()}, joined(given.inputs, cotangents));
  return pull_back(body, {inputs, given.outputs, given.cotangents, given.wanted});
}

/// Adapts a user's rules, which know only the first inputs, to the whole composite.
class UserRules {
 public:
  UserRules(CustomRules rules, Function body, std::size_t arguments, std::vector<ArrayType> outputs)
      : rules_(std::move(rules)),
        body_(std::move(body)),
        visible_(arguments),
        arguments_(arguments - std::min(arguments, rules_.settings)),
        outputs_(std::move(outputs)) {}

  Derivatives vjp(const VjpArguments& given) const {
    std::vector<bool> closed_over = given.wanted;
    std::fill_n(closed_over.begin(), arguments_, false);
    // Running the body for nothing would repeat its communication.
    Derivatives cotangents(given.inputs.size());
    if (std::count(closed_over.begin(), closed_over.end(), true) > 0) {
      cotangents = pull_back(body_, {given.inputs, given.outputs, given.cotangents, closed_over});
    }
    const Arrays primals = part_of(given.inputs, 0, arguments_);
    std::ranges::copy(
        checked_derivatives(
            "custom_function.vjp", "cotangent",
            rules_.vjp(part_of(given.inputs, 0, visible_),
                       instantiate_zeros(given.cotangents, given.outputs), given.outputs),
            primals),
        cotangents.begin());
    return cotangents;
  }

  Derivatives jvp(const Arrays& inputs, const Derivatives& tangents) const {
    Derivatives closed_over = tangents;
    std::fill_n(closed_over.begin(), arguments_, std::nullopt);
    auto [outputs, totals] = push_forward(body_, inputs, closed_over);
    const Arrays primals = part_of(inputs, 0, arguments_);
    const Derivatives own = checked_derivatives(
        "custom_function.jvp", "tangent",
        rules_.jvp(part_of(inputs, 0, visible_), instantiate_zeros(tangents, primals)), outputs);
    for (std::size_t index = 0; index < own.size(); ++index) accumulate(totals[index], own[index]);
    return totals;
  }

  Batches vmap(const Batches& inputs) const {
    if (std::ranges::any_of(part_of(inputs, arguments_), &Batched::batched)) {
      return batch(body_, inputs);
    }
    const Batches own = part_of(inputs, 0, visible_);
    BatchAxes axes;
    for (const Batched& input : own)
      axes.push_back(input.batched ? std::optional(0) : std::nullopt);
    const BatchedOutputs given = rules_.vmap(arrays_of(own), axes);
    if (given.outputs.size() != outputs_.size() || given.axes.size() != outputs_.size()) {
      fail("custom_function.vmap", "the function has ", outputs_.size(), " outputs, but the rule ",
           "gave ", given.outputs.size(), " arrays and ", given.axes.size(), " axes");
    }
    Batches results;
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const auto& axis = given.axes[index];
      const Array result = axis ? moveaxis(given.outputs[index], *axis, 0) : given.outputs[index];
      ArrayType expected = outputs_[index];
      if (axis) expected.shape.insert(expected.shape.begin(), batch_size(inputs));
      if (result.type() != expected) {
        fail("custom_function.vmap", "with its batch axis first, output ", index, " must be ",
             expected, ", but the rule gave ", result.type());
      }
      results.push_back({result, axis.has_value()});
    }
    return results;
  }

 private:
  CustomRules rules_;
  Function body_;
  std::size_t visible_;
  std::size_t arguments_;  // Those that are not settings.
  std::vector<ArrayType> outputs_;
};

}  // namespace

Function checkpoint(Function function) {
  return [function = std::move(function)](const Arrays& arguments) {
    return call_as_composite("checkpoint", function, arguments, [](auto& rules, const auto&) {
      rules.vjp = std::bind_front(recompute_and_pull_back, rules.body);
    });
  };
}

Function custom_function(Function function, CustomRules rules) {
  return [function = std::move(function), given = std::move(rules)](const Arrays& arguments) {
    const auto add_rules = [&](CompositeRules& rules, const std::vector<ArrayType>& outputs) {
      const auto user = std::make_shared<UserRules>(given, rules.body, arguments.size(), outputs);
      if (given.vjp) rules.vjp = std::bind_front(&UserRules::vjp, user);
      if (given.jvp) rules.jvp = std::bind_front(&UserRules::jvp, user);
      if (given.vmap) rules.vmap = std::bind_front(&UserRules::vmap, user);
    };
    return call_as_composite("custom_function", function, arguments, add_rules);
  };
}

}  // namespace plait
