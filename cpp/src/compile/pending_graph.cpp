// Reference counts tell which results to keep, and which inputs a plan may overwrite.
#include "compile/pending_graph.h"

#include <algorithm>

#include "graph/view_search.h"

namespace plait {
namespace {

bool shows_stored_array(const Array& array) {
  const Value* value = array.value().get();
  for (int views = 0; views < most_views_searched; ++views) {
    if (value->storage() || !is_view(value->producer()->primitive)) break;
    value = value->producer()->inputs[0].value().get();
  }
  return value->storage() != nullptr;
}

/// Whether the operation makes a larger form of its operands, which a product can do without.
bool expands_weights(const Operation& operation) {
  if (composite_kernel<Dequantize>(operation.primitive) != nullptr) return true;
  const auto* map = std::get_if<Map>(&operation.primitive);
  return map != nullptr && map->op == ElementOp::Cast && map->dtype == Dtype::Float32 &&
         is_half(operation.inputs[0].dtype()) && shows_stored_array(operation.inputs[0]);
}

}  // namespace

std::shared_ptr<Value> awaited_output(const Operation& operation, std::size_t index) {
  auto value = operation.output(index);
  const bool waits = value && !value->storage() && value->producer().get() == &operation;
  return waits ? std::move(value) : nullptr;
}

PendingGraph::PendingGraph(const Operations& operations, const Arrays& roots)
    : operations_(operations), numbers_(2 * operations.size()) {
  number_values();

  // What stays pending for another holder goes on holding its own inputs.
  const std::vector<bool> folded = find_folded(roots);
  for (std::size_t operation = operations.size(); operation-- > 0;) {
    if (!folded[operation] || !is_held_elsewhere(wirings_[operation].first_result)) continue;
    for (const std::size_t operand : operands_of(operation)) --nodes_[operand].readers;
  }

  const bool graph_is_kept = std::ranges::any_of(
      operations, [](const auto& operation) { return operation->traces.any_open(); });
  inputs_.reserve(nodes_.size() - operations.size());
  input_nodes_.reserve(inputs_.capacity());
  for (std::size_t number = 0; number < nodes_.size(); ++number) {
    Node& node = nodes_[number];
    const bool is_held = is_held_elsewhere(number);
    if (node.producer == none) {
      inputs_.emplace_back(std::move(node.value));
      input_nodes_.push_back(number);
      node.is_donated = !graph_is_kept && !is_held && can_donate(inputs_.back());
    } else if (is_held && !folded[node.producer]) {
      outputs_.emplace_back(std::move(node.value));
      output_nodes_.push_back(number);
    }
    node.value = nullptr;
  }
}

void PendingGraph::number_values() {
  nodes_.reserve(2 * operations_.size());
  operands_.reserve(2 * operations_.size());
  wirings_.reserve(operations_.size());
  for (const auto& operation : operations_) {
    const std::size_t first_operand = operands_.size();
    for (const Array& input : operation->inputs) {
      const auto [number, is_new] = numbers_.insert(input.value().get(), nodes_.size());
      if (is_new) {
        nodes_.push_back({input.value()});
        input.value()->detach();
      }
      ++nodes_[number].readers;
      operands_.push_back(number);
    }
    const std::size_t first_result = nodes_.size();
    for (std::size_t index = 0; index < operation->outputs.size(); ++index) {
      auto result = awaited_output(*operation, index);
      if (result) numbers_.insert(result.get(), nodes_.size());
      nodes_.push_back({std::move(result), wirings_.size()});
    }
    wirings_.push_back({first_operand, first_result});
  }
}

std::span<const std::size_t> PendingGraph::operands_of(std::size_t operation) const {
  return std::span(operands_).subspan(wirings_[operation].first_operand,
                                      operations_[operation]->inputs.size());
}

bool PendingGraph::is_held_elsewhere(std::size_t node) const {
  return nodes_[node].value.use_count() - 1 > nodes_[node].readers;
}

/// The operations that expand weights, or show the result, for products alone. A gradient that is
/// still to be evaluated holds them, and must not make them take memory.
std::vector<bool> PendingGraph::find_folded(const Arrays& roots) {
  std::vector<bool> folded(operations_.size());
  const auto is_folded = [&](std::size_t node) {
    return nodes_[node].producer != none && folded[nodes_[node].producer];
  };
  const auto keep = [&](std::size_t node) {
    if (is_folded(node)) folded[nodes_[node].producer] = false;
  };
  for (std::size_t index = 0; index < operations_.size(); ++index) {
    const Operation& operation = *operations_[index];
    folded[index] = is_view(operation.primitive) ? is_folded(operands_of(index)[0])
                                                 : expands_weights(operation);
  }
  for (const Array& root : roots) {
    if (const std::size_t* node = numbers_.find(root.value().get())) keep(*node);
  }
  for (std::size_t reader = operations_.size(); reader-- > 0;) {
    const Primitive& primitive = operations_[reader]->primitive;
    const bool passes_on = is_view(primitive) && folded[reader];
    if (!passes_on && !is_product(primitive)) std::ranges::for_each(operands_of(reader), keep);
  }
  return folded;
}

std::vector<std::int64_t> PendingGraph::structure() const {
  std::vector<std::int64_t> words;
  words.reserve(12 * inputs_.size() + 5 * operations_.size() + operands_.size() + 8);
  const auto add = [&](auto... numbers) {
    (words.push_back(static_cast<std::int64_t>(numbers)), ...);
  };
  const auto add_list = [&](const auto& numbers) {
    add(numbers.size());
    for (const auto number : numbers) add(number);
  };
  add(operations_.size());
  for (std::size_t index = 0; index < operations_.size(); ++index) {
    const Operation& operation = *operations_[index];
    // Only a profile reads the origins.
    const Origin origin = is_profiling() ? operation.origin : Origin{};
    add(operation.device, origin.line, origin.is_backward);
    add_list(operands_of(index));
  }
  add_list(output_nodes_);
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Value& input = *inputs_[index].value();
    add(input.type.dtype, nodes_[input_nodes_[index]].is_donated);
    add_list(input.type.shape);
    add_list(input.storage()->strides);
  }
  return words;
}

Plan PendingGraph::plan() const {
  Graph graph;
  graph.types.reserve(nodes_.size());
  graph.equations.reserve(operations_.size());
  ValueIds ids(nodes_.size());
  const auto ids_of = [&](std::span<const std::size_t> nodes) {
    ValueIds found(nodes.size());
    std::ranges::transform(nodes, found.begin(), [&](std::size_t node) { return ids[node]; });
    return found;
  };
  std::vector<PlanInput> layouts;
  layouts.reserve(inputs_.size());
  for (const Array& input : inputs_) {
    const std::size_t node = input_nodes_[layouts.size()];
    ids[node] = graph.add_value(input.type());
    layouts.push_back({input.value()->storage()->strides, nodes_[node].is_donated});
  }
  graph.input_count = inputs_.size();
  for (std::size_t index = 0; index < operations_.size(); ++index) {
    const Operation& operation = *operations_[index];
    const auto sole = operation.outputs.size() == 1 ? operation.output(0) : nullptr;
    const ValueIds results = graph.append(
        operation.primitive, ids_of(operands_of(index)),
        sole ? std::vector{sole->type} : output_types(operation.primitive, operation.inputs),
        operation.device, operation.origin);
    std::ranges::copy(results, ids.data() + wirings_[index].first_result);
  }
  graph.outputs = ids_of(output_nodes_);
  return make_plan(make_schedule(graph, OptimizationLevel::Quick), layouts);
}

}  // namespace plait
