// One forward pass that rebuilds a graph, simplifying each equation as it is added.
#include "compile/simplify.h"

#include <numeric>
#include <unordered_map>

#include "compile/hashing.h"
#include "compile/operand_folding.h"
#include "compile/result_folding.h"
#include "core/backend.h"
#include "core/buffer.h"
#include "core/error.h"
#include "graph/rewrite.h"
#include "graph/trace.h"

namespace plait {
namespace {

using Types = std::vector<ArrayType>;

template <class... Kinds>
bool is_one_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

bool is_map(const Primitive& primitive, ElementOp op) {
  const auto* map = std::get_if<Map>(&primitive);
  return map != nullptr && map->op == op;
}

std::optional<Scalar> splat_result(const Equation& equation, const Splats& splats) {
  if (const auto* literal = std::get_if<Literal>(&equation.primitive)) return literal->value;
  if (is_view(equation.primitive) || is_map(equation.primitive, ElementOp::Copy)) {
    return splats[equation.inputs[0]];
  }
  return std::nullopt;
}

/// Whether the default device gives the same bits for the op as the CPU, which folds it.
bool can_fold(ElementOp op, Dtype operands) {
  using enum ElementOp;
  constexpr std::array correctly_rounded = {Cast,     Select, Negative, Add, Subtract,
                                            Multiply, Divide, Square,   Sqrt};
  return default_device() == Device::Cpu || !is_inexact(operands) ||
         (!is_complex(operands) && std::ranges::count(correctly_rounded, op) > 0);
}

/// Runs an elementwise op on constants with the CPU's own kernel.
Scalar fold(const Map& map, std::vector<Program::Constant> operands) {
  const int count = static_cast<int>(operands.size());
  Program::Instruction instruction{map.op, map.dtype, {}};
  std::iota(instruction.operands.begin(), instruction.operands.begin() + count, 0);
  const Layout layout = row_major_layout({{}, map.dtype});
  const auto kernel = cpu_backend().prepare(Program{std::move(operands), {instruction}, {count}},
                                            {{}, {&layout, 1}});
  const Buffer result(size_of(map.dtype));
  const Buffer workspace(kernel->workspace_bytes());
  std::byte* const output = result.data();
  kernel->run({{}, {&output, 1}, workspace.data()});
  return Scalar::load(output, map.dtype);
}

/// Equal equations have equal hashes.
std::size_t equation_hash(const Primitive& primitive, const ValueIds& inputs, const Types& types) {
  std::size_t hash = hash_combine(hash_of(primitive), inputs);
  for (const ArrayType& type : types) hash = hash_combine(hash, type.shape);
  return hash;
}

/// Further equations with one hash are not shared, so that comparing them cannot take long.
constexpr std::ptrdiff_t most_lookalikes = 64;

class Simplifier final : private Rewriter {
 public:
  explicit Simplifier(OptimizationLevel level) : level_(level) {}

  Graph run(const Graph& source) && {
    ValueIds inputs;
    for (std::size_t index = 0; index < source.input_count; ++index) {
      inputs.push_back(graph_.add_value(source.types[index]));
    }
    graph_.input_count = inputs.size();
    note_new_values();
    graph_.outputs = splice(source, std::move(inputs));
    eliminate_dead_code(graph_.equations, graph_);
    fold_unsorting(graph_);
    return std::move(graph_);
  }

 private:
  static constexpr std::size_t no_producer = -1;

  ValueIds splice(const Graph& source, ValueIds inputs) {
    return rewrite(source, std::move(inputs), [&](const Equation& equation, ValueIds operands) {
      return add(equation.primitive, std::move(operands), source.types_of(equation.outputs));
    });
  }

  ValueIds add(const Primitive& primitive, ValueIds inputs, Types types) {
    if (is_one_of<StopGradient, Tracer>(primitive)) return inputs;
    if (const auto* call = std::get_if<Call>(&primitive)) {
      return splice(*call->body, std::move(inputs));
    }
    if (const auto* composite = std::get_if<Composite>(&primitive)) {
      const auto& kernel = composite->rules->kernel;
      if (!kernel || !backend_of(default_device()).supports(*kernel, graph_.types_of(inputs))) {
        return expand(*composite->rules, std::move(inputs));
      }
    }
    if (communicates(primitive)) return append(primitive, std::move(inputs), std::move(types));
    if (is_product(primitive) || composite_kernel<LogSumExp>(primitive) != nullptr) {
      Primitive folded = primitive;
      if (const auto result = fold_operands(*this, folded, inputs, types[0])) return {*result};
      return add_shortened(folded, std::move(inputs), std::move(types));
    }
    return add_shortened(primitive, std::move(inputs), std::move(types));
  }

  ValueIds add_shortened(const Primitive& primitive, ValueIds inputs, Types types) {
    if (level_ == OptimizationLevel::Quick)
      return append(primitive, std::move(inputs), std::move(types));

    const auto* map = std::get_if<Map>(&primitive);
    const auto shortcut = map != nullptr ? shorten_map(*map, inputs, types[0])
                                         : shorten_view(primitive, inputs, types[0]);
    if (shortcut) return {*shortcut};
    return append_once(primitive, std::move(inputs), std::move(types));
  }

  ValueId add_one(const Primitive& primitive, ValueIds inputs, ArrayType type) override {
    return add(primitive, std::move(inputs), {std::move(type)})[0];
  }

  ValueIds expand(const CompositeRules& rules, ValueIds inputs) {
    const TraceScope trace({.kind = TraceKind::Abstract, .transform = rules.name});
    Arrays tracers;
    for (const ValueId input : inputs) tracers.push_back(trace->placeholder(graph_.types[input]));
    const Closure body = extract(*trace, tracers, rules.body(tracers));
    for (const Array& number : body.captured) {
      if (number.ndim() > 0) {
        fail<std::logic_error>(rules.name, "a composite's body may not close over arrays");
      }
      inputs.push_back(add_one(Literal{number.item(), number.dtype()}, {}, number.type()));
    }
    return splice(body.graph, std::move(inputs));
  }

  /// Folds constants, and drops the operations that are exact identities.
  std::optional<ValueId> shorten_map(const Map& map, const ValueIds& inputs,
                                     const ArrayType& type) {
    if (map.op == ElementOp::Copy) return std::nullopt;
    std::vector<Program::Constant> constants;
    for (const ValueId input : inputs) {
      if (const auto& value = splats_[input]) {
        constants.push_back({*value, graph_.types[input].dtype});
      }
    }
    if (constants.size() == inputs.size() && can_fold(map.op, constants.back().dtype)) {
      const Literal literal{fold(map, std::move(constants)), map.dtype};
      return add_one(Broadcast{type.shape}, {add_one(literal, {}, {{}, map.dtype})}, type);
    }
    const auto is_one = [&](ValueId value) { return splats_[value] == Scalar(1.0); };
    const bool multiplies = map.op == ElementOp::Multiply;
    if ((multiplies || map.op == ElementOp::Divide) && is_one(inputs[1])) return inputs[0];
    if (multiplies && is_one(inputs[0])) return inputs[1];
    return std::nullopt;
  }

  /// Merges views that undo each other, which would otherwise keep their neighbours from fusing.
  std::optional<ValueId> shorten_view(const Primitive& primitive, const ValueIds& inputs,
                                      const ArrayType& type) {
    if (!is_one_of<Reshape, Broadcast, Transpose>(primitive)) return std::nullopt;
    const auto* transpose = std::get_if<Transpose>(&primitive);
    if (transpose != nullptr ? std::ranges::is_sorted(transpose->axes)
                             : graph_.types[inputs[0]] == type) {
      return inputs[0];
    }
    const Equation* inner = producer_of(inputs[0]);
    if (inner == nullptr || inner->primitive.index() != primitive.index()) return std::nullopt;
    if (transpose == nullptr) return add_one(primitive, inner->inputs, type);
    Axes axes = transpose->axes;
    for (int& axis : axes) axis = std::get<Transpose>(inner->primitive).axes[axis];
    return add_one(Transpose{std::move(axes)}, inner->inputs, type);
  }

  ValueIds append_once(const Primitive& primitive, ValueIds inputs, Types types) {
    const std::size_t hash = equation_hash(primitive, inputs, types);
    const auto [first, last] = seen_.equal_range(hash);
    for (auto entry = first; entry != last; ++entry) {
      const Equation& known = graph_.equations[entry->second];
      if (known.inputs == inputs && known.primitive == primitive &&
          known.device == default_device()) {
        return known.outputs;
      }
    }
    if (std::distance(first, last) < most_lookalikes) seen_.emplace(hash, graph_.equations.size());
    return append(primitive, std::move(inputs), std::move(types));
  }

  ValueIds append(const Primitive& primitive, ValueIds inputs, Types types) {
    ValueIds outputs = graph_.append(primitive, std::move(inputs), std::move(types),
                                     default_device(), current_origin());
    note_new_values(graph_.equations.size() - 1, splat_result(graph_.equations.back(), splats_));
    return outputs;
  }

  void note_new_values(std::size_t producer = no_producer,
                       const std::optional<Scalar>& splat = std::nullopt) {
    producers_.resize(graph_.types.size(), producer);
    splats_.resize(graph_.types.size(), splat);
  }

  const ArrayType& type_of(ValueId value) const override { return graph_.types[value]; }

  const Equation* producer_of(ValueId value) const override {
    return producers_[value] == no_producer ? nullptr : &graph_.equations[producers_[value]];
  }

  OptimizationLevel level_;
  Graph graph_;
  std::vector<std::size_t> producers_;
  Splats splats_;
  std::unordered_multimap<std::size_t, std::size_t> seen_;
};

}  // namespace

Graph simplify(const Graph& graph, OptimizationLevel level) { return Simplifier(level).run(graph); }

bool is_view(const Primitive& primitive) {
  return is_one_of<Reshape, Transpose, Broadcast, Slice>(primitive);
}

bool is_product(const Primitive& primitive) {
  return is_one_of<Matmul, GatherMM, SegmentMM>(primitive);
}

Splats find_splats(const Graph& graph) {
  Splats splats(graph.types.size());
  for (const Equation& equation : graph.equations) {
    if (auto splat = splat_result(equation, splats)) splats[equation.outputs[0]] = splat;
  }
  return splats;
}

}  // namespace plait
