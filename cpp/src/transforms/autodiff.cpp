// The two walks over a traced function: backwards with cotangents, forwards with tangents.
#include "transforms/autodiff.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "graph/communication.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "plait/ops.h"
#include "transforms/partial_cotangents.h"
#include "transforms/repeated_views.h"

namespace plait {
namespace {

/// A function that has been run on tracers, with its operations that depend on them.
class Tape {
 public:
  Tape(const Function& function, Arrays inputs, const std::vector<bool>& traced)
      : scope_({.transform = "grad"}), inputs_(std::move(inputs)) {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      if (!traced[index] || !is_inexact(inputs_[index].dtype())) continue;
      inputs_[index] = scope_->follow(inputs_[index]);
      activate(inputs_[index]);
    }
    outputs_ = function(inputs_);
    operations_ = topological_order(outputs_, [&](const Value& value) {
      return value.traces.contains(*scope_) && !slots_.contains(&value);
    });
  }

  const Arrays& inputs() const { return inputs_; }
  const Arrays& outputs() const { return outputs_; }
  const std::vector<std::shared_ptr<Operation>>& operations() const { return operations_; }

  /// An active value is one whose derivative need not be zero.
  void activate(const Array& array) { slots_.try_emplace(array.value().get(), Slot{array, {}}); }
  bool is_active(const Array& array) const { return slots_.contains(array.value().get()); }

  /// Adds to the derivatives of the arrays that are active.
  void add(const Arrays& arrays, const Derivatives& terms) {
    for (std::size_t index = 0; index < std::min(arrays.size(), terms.size()); ++index) {
      const auto slot = slots_.find(arrays[index].value().get());
      if (slot != slots_.end()) accumulate(slot->second.derivative, terms[index]);
    }
  }

  /// The gradient of a lookup is updates added to zeros. If the table has a cotangent already, this
  /// adds them to that instead, and gives true. A plan does so in place, and a loop over the rows
  /// of a table then takes linear time.
  bool add_onto_total(const Operation& lookup, const Array& table, const Array& cotangent) {
    const auto* gather = std::get_if<Gather>(&lookup.primitive);
    const auto* slice = std::get_if<Slice>(&lookup.primitive);
    auto& total = slots_.at(table.value().get()).derivative;
    if (!total) return false;
    total = gather != nullptr ? emit(Scatter{gather->axis, ScatterMode::Add},
                                     {*total, lookup.inputs[1], cotangent})
                              : emit(SliceUpdate{slice->starts, slice->steps},
                                     {*total, emit(*slice, {*total}) + cotangent});
    return true;
  }

  BackwardPass backward_pass(std::uint64_t first_serial) const {
    BackwardPass pass{first_serial};
    for (const auto& [value, slot] : slots_) {
      if (!slot.derivative) continue;
      pass.primals.push_back(slot.array);
      pass.cotangents.push_back(*slot.derivative);
    }
    return pass;
  }

  Derivatives derivatives_of(const Arrays& arrays) const {
    Derivatives derivatives(arrays.size());
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      const auto slot = slots_.find(arrays[index].value().get());
      if (slot != slots_.end()) derivatives[index] = slot->second.derivative;
    }
    return derivatives;
  }

 private:
  struct Slot {
    Array array;  // Held, so that no other value can take its address.
    std::optional<Array> derivative;
  };

  TraceScope scope_;
  Arrays inputs_;
  Arrays outputs_;
  std::vector<std::shared_ptr<Operation>> operations_;
  std::unordered_map<const Value*, Slot> slots_;
};

bool any_present(const Derivatives& derivatives) {
  return std::ranges::any_of(derivatives, [](const auto& item) { return item.has_value(); });
}

void backpropagate(Tape& tape, const Derivatives& seeds) {
  const auto is_active = [&](const Array& array) { return tape.is_active(array); };
  std::vector<std::shared_ptr<Operation>> lookups;
  for (const auto& operation : tape.operations()) {
    if (std::holds_alternative<StopGradient>(operation->primitive) ||
        std::ranges::none_of(operation->inputs, is_active)) {
      continue;
    }
    for (const Array& output : outputs_of(operation)) {
      if (is_inexact(output.dtype())) tape.activate(output);
    }
    if (is_lookup(*operation)) lookups.push_back(operation);
  }
  const auto earlier_views = first_equal_views(lookups);

  tape.add(tape.outputs(), seeds);
  for (auto step = tape.operations().rbegin(); step != tape.operations().rend(); ++step) {
    const Operation& operation = **step;
    const Arrays outputs = outputs_of(*step);
    const Derivatives cotangents = tape.derivatives_of(outputs);
    if (!any_present(cotangents)) continue;
    const DeviceScope scope(operation.device);
    const OriginScope origin(Origin{operation.origin.line, true});
    Arrays receivers = operation.inputs;
    if (is_lookup(operation) && cotangents[0]) {
      const auto view = earlier_views.find(&operation);
      if (view != earlier_views.end()) receivers[0] = view->second;
      if (tape.add_onto_total(operation, receivers[0], *cotangents[0])) continue;
    }
    std::vector<bool> active(operation.inputs.size());
    std::transform(operation.inputs.begin(), operation.inputs.end(), active.begin(), is_active);
    tape.add(receivers,
             vjp_rule(operation.primitive, {operation.inputs, outputs, cotangents, active}));
  }
}

}  // namespace

Linearized pull_back(const Function& function, const Arrays& inputs,
                     const std::vector<bool>& wanted,
                     const std::function<Derivatives(const Arrays& outputs)>& seed) {
  Tape tape(function, inputs, wanted);
  const std::uint64_t start = next_serial();
  backpropagate(tape, seed(tape.outputs()));
  const auto is_effect = [](const auto& operation) { return communicates(operation->primitive); };
  if (std::ranges::any_of(tape.operations(), is_effect)) {
    refuse_partial_cotangents(tape.operations(), tape.backward_pass(start));
  }
  return {tape.outputs(), tape.derivatives_of(tape.inputs())};
}

Derivatives pull_back(const Function& function, const VjpArguments& arguments) {
  Tape tape(function, arguments.inputs, arguments.wanted);
  backpropagate(tape, arguments.cotangents);
  return tape.derivatives_of(tape.inputs());
}

Linearized push_forward(const Function& function, const Arrays& inputs,
                        const Derivatives& tangents) {
  Tape tape(function, inputs, which_present(tangents));
  tape.add(tape.inputs(), tangents);
  for (const auto& operation : tape.operations()) {
    const Derivatives incoming = tape.derivatives_of(operation->inputs);
    const Arrays outputs = outputs_of(operation);
    const std::vector<bool> inexact = which_inexact(outputs);
    if (!any_present(incoming) || std::count(inexact.begin(), inexact.end(), true) == 0) continue;
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (inexact[index]) tape.activate(outputs[index]);
    }
    const DeviceScope scope(operation->device);
    const OriginScope origin(operation->origin);
    tape.add(outputs, jvp_rule(operation->primitive, {operation->inputs, outputs, incoming}));
  }
  return {tape.outputs(), tape.derivatives_of(tape.outputs())};
}

void accumulate(std::optional<Array>& total, const std::optional<Array>& term) {
  if (term) total = total ? *total + *term : *term;
}

Arrays instantiate_zeros(const Derivatives& derivatives, const Arrays& primals) {
  return instantiate_zeros(derivatives, primals, std::vector<bool>(primals.size(), true));
}

Arrays instantiate_zeros(const Derivatives& derivatives, const Arrays& primals,
                         const std::vector<bool>& mask) {
  Arrays arrays;
  for (std::size_t index = 0; index < mask.size(); ++index) {
    if (!mask[index]) continue;
    const auto derivative = index < derivatives.size() ? derivatives[index] : std::nullopt;
    arrays.push_back(derivative ? *derivative : zeros_like(primals[index]));
  }
  return arrays;
}

Derivatives spread(const Arrays& arrays, const std::vector<bool>& mask, std::size_t first) {
  Derivatives derivatives(mask.size());
  for (std::size_t index = 0; index < mask.size(); ++index) {
    if (mask[index]) derivatives[index] = arrays[first++];
  }
  return derivatives;
}

std::vector<bool> which_present(const Derivatives& derivatives) {
  std::vector<bool> mask;
  for (const auto& derivative : derivatives) mask.push_back(derivative.has_value());
  return mask;
}

std::vector<bool> which_inexact(const Arrays& arrays) {
  std::vector<bool> mask;
  for (const Array& array : arrays) mask.push_back(is_inexact(array.dtype()));
  return mask;
}

Derivatives checked_derivatives(std::string_view operation, std::string_view noun,
                                const Arrays& derivatives, const Arrays& primals) {
  if (derivatives.size() != primals.size()) {
    fail(operation, "the number of ", noun, "s must be ", primals.size(), ", but it is ",
         derivatives.size());
  }
  Derivatives checked(primals.size());
  for (std::size_t index = 0; index < primals.size(); ++index) {
    const Array& primal = primals[index];
    if (derivatives[index].shape() != primal.shape()) {
      fail(operation, noun, " ", index, " has shape ", to_string(derivatives[index].shape()),
           ", but the array that it belongs to has shape ", to_string(primal.shape()));
    }
    if (is_inexact(primal.dtype())) checked[index] = astype(derivatives[index], primal.dtype());
  }
  return checked;
}

}  // namespace plait
