// take(G(x, W, ids, rows), p) is G(x, W, take(ids, p), take(rows, p)).
#include "compile/result_folding.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "compile/simplify.h"
#include "graph/view_search.h"

namespace plait {
namespace {

/// Where the ids are among an expert product's inputs. Any rows come after them.
std::optional<std::size_t> position_of_ids(const Equation& product) {
  if (std::holds_alternative<GatherMM>(product.primitive)) return 2;
  const auto* quantized = composite_kernel<QuantizedMM>(product.primitive);
  if (quantized == nullptr) return std::nullopt;
  const std::size_t position = 1 + quantized->format.operand_count();
  return position < product.inputs.size() ? std::optional(position) : std::nullopt;
}

class UnsortFolder {
 public:
  explicit UnsortFolder(Graph& graph)
      : graph_(graph),
        source_(std::exchange(graph.equations, {})),
        producers_(graph.types.size()),
        uses_(graph.types.size()) {
    for (const Equation& equation : source_) {
      for (const ValueId input : equation.inputs) ++uses_[input];
      for (const ValueId output : equation.outputs) producers_[output] = &equation;
    }
    for (const ValueId output : graph.outputs) ++uses_[output];
  }

  void run() && {
    for (const Equation& equation : source_) {
      if (!fold(equation)) graph_.equations.push_back(equation);
    }
  }

 private:
  template <class Kind>
  const Kind* produced_by(ValueId value) const {
    return producers_[value] != nullptr ? std::get_if<Kind>(&producers_[value]->primitive)
                                        : nullptr;
  }

  ValueId operand_of(ValueId value) const { return producers_[value]->inputs[0]; }

  /// It stops at a value that has more than `most_uses`.
  ValueId before_reshaping(ValueId value, std::size_t most_uses = SIZE_MAX) const {
    for (int views = 0; views < most_views_searched; ++views) {
      if (produced_by<Reshape>(value) == nullptr || uses_[value] > most_uses) break;
      value = operand_of(value);
    }
    return value;
  }

  /// The list of rows that the gather takes whole, if it takes each of them once.
  std::optional<ValueId> permutation_of(const Equation& gather) const {
    const Shape& shape = graph_.types[gather.inputs[0]].shape;
    ValueId column = gather.inputs[1];
    if (produced_by<Broadcast>(column) != nullptr) column = operand_of(column);
    if (graph_.types[column].shape != joined({shape[0]}, Shape(shape.size() - 1, 1))) {
      return std::nullopt;
    }
    const ValueId positions = before_reshaping(column);
    if (produced_by<CheckIndex>(positions) == nullptr) return std::nullopt;
    const ValueId order = operand_of(positions);
    if (produced_by<ArgSort>(order) == nullptr) return std::nullopt;
    const Shape list = {shape[0]};
    const bool is_whole =
        graph_.types[order].shape == list && graph_.types[operand_of(order)].shape == list;
    return is_whole ? std::optional(positions) : std::nullopt;
  }

  bool fold(const Equation& gather) {
    const auto* taken = std::get_if<Gather>(&gather.primitive);
    if (taken == nullptr || taken->axis != 0) return false;
    const ValueId result = before_reshaping(gather.inputs[0], 1);
    if (producers_[result] == nullptr || uses_[result] > 1) return false;
    const Equation& product = *producers_[result];
    const auto ids = position_of_ids(product);
    if (!ids || product.device != Device::Cpu) return false;
    const ArrayType type = graph_.types[result];
    const ArrayType final_type = graph_.types[gather.outputs[0]];
    const auto order = permutation_of(gather);
    if (!order || final_type != graph_.types[gather.inputs[0]] ||
        final_type.shape[0] != type.shape[0]) {
      return false;
    }

    const auto append = [&](Primitive primitive, ValueIds inputs, ArrayType output) {
      return graph_.append(std::move(primitive), std::move(inputs), {std::move(output)},
                           product.device, product.origin)[0];
    };
    ValueIds inputs = product.inputs;
    for (std::size_t list = *ids; list < inputs.size(); ++list) {
      inputs[list] = append(Gather{0}, {inputs[list], *order}, graph_.types[*order]);
    }
    if (inputs.size() == *ids + 1) inputs.push_back(*order);
    const ValueId reordered = append(product.primitive, std::move(inputs), type);
    graph_.equations.push_back(
        {Reshape{final_type.shape}, {reordered}, gather.outputs, gather.device, gather.origin});
    return true;
  }

  Graph& graph_;
  std::vector<Equation> source_;
  std::vector<const Equation*> producers_;
  std::vector<std::size_t> uses_;
};

}  // namespace

void fold_unsorting(Graph& graph) {
  const auto is_product = [](const Equation& equation) {
    return position_of_ids(equation).has_value();
  };
  if (std::ranges::none_of(graph.equations, is_product)) return;
  UnsortFolder(graph).run();
  eliminate_dead_code(graph.equations, graph);
}

}  // namespace plait
