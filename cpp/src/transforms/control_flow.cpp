// Tracing the bodies of branches and loops into primitives.
#include "plait/control_flow.h"

#include <algorithm>

#include "core/error.h"
#include "graph/graph.h"
#include "graph/node.h"
#include "graph/random_state.h"
#include "graph/rewrite.h"
#include "graph/trace.h"
#include "plait/ops.h"

namespace plait {
namespace {

using Types = std::vector<ArrayType>;

/// Traces a body. The graph takes the random key before its arguments, and gives it first.
Closure trace_body(const std::string& transform, const Function& function, const Types& types) {
  const TraceScope scope({.kind = TraceKind::Abstract, .transform = transform, .owns_key = true});
  const Array key = global_key();
  Arrays arguments;
  for (const ArrayType& type : types) arguments.push_back(scope->placeholder(type));
  const Arrays results = function(arguments);
  return extract(*scope, joined({key}, arguments), joined({global_key()}, results));
}

bool uses_key(const Closure& body) {
  const auto reads_key = [](const Equation& step) {
    return std::ranges::count(step.inputs, 0) > 0;
  };
  const Graph& graph = body.graph;
  return graph.outputs[0] != 0 || std::ranges::count(graph.outputs, 0) > 1 ||
         std::ranges::any_of(graph.equations, reads_key);
}

Types result_types(const Closure& body) {
  return part_of(body.graph.types_of(body.graph.outputs), 1);
}

/// The operands that the bodies of one primitive share, beside their arguments: the random key
/// before them if any body uses it, and after them all that the bodies close over.
class SharedOperands {
 public:
  SharedOperands(std::initializer_list<const Closure*> bodies) {
    for (const Closure* body : bodies) {
      threads_key_ |= uses_key(*body);
      constants_ = joined(std::move(constants_), body->captured);
    }
  }

  std::size_t keys() const { return threads_key_ ? 1 : 0; }

  /// The body's graph over the shared operands. Call it for the bodies in their order.
  Graph adapt(const Closure& body) {
    const Graph& source = body.graph;
    const std::size_t own_constants = source.input_count - body.captured.size();
    Graph graph;
    ValueIds inputs(source.input_count);
    for (std::size_t id = 1 - keys(); id < own_constants; ++id) {
      inputs[id] = graph.add_value(source.types[id]);
    }
    for (std::size_t id = own_constants; id < source.input_count; ++id) {
      inputs[id] = static_cast<ValueId>(graph.types.size() + adapted_constants_++);
    }
    for (const Array& constant : constants_) graph.add_value(constant.type());
    graph.input_count = graph.types.size();
    const auto append = [&](const Equation& step, ValueIds operands) {
      return graph.append(step.primitive, std::move(operands), source.types_of(step.outputs),
                          step.device, step.origin);
    };
    graph.outputs = part_of(rewrite(source, std::move(inputs), append), 1 - keys());
    return graph;
  }

  Arrays emit_with(const Primitive& primitive, Arrays leading, const Arrays& arguments) const {
    if (threads_key_) leading.push_back(global_key());
    Arrays outputs = emit_all(primitive, joined(joined(std::move(leading), arguments), constants_));
    if (threads_key_) set_global_key(outputs.front());
    return part_of(outputs, keys());
  }

 private:
  bool threads_key_ = false;
  Arrays constants_;
  std::size_t adapted_constants_ = 0;
};

std::shared_ptr<const Graph> shared(Graph graph) {
  return std::make_shared<const Graph>(std::move(graph));
}

Array as_predicate(std::string_view operation, const Array& array) {
  if (array.size() != 1) {
    fail(operation, "the condition must be a single value, but it has shape ",
         to_string(array.shape()), ". Reduce it with any or all, or choose by element with where.");
  }
  return astype(reshape(array, {}), Dtype::Bool);
}

/// `sides` words the two lists: "the true branch gives" and "the false branch gives".
void require_same_types(std::string_view operation, std::string_view noun, const Types& first,
                        const Types& second, std::array<std::string_view, 2> sides) {
  if (first.size() != second.size()) {
    fail(operation, sides[0], " ", first.size(), " arrays, but ", sides[1], " ", second.size());
  }
  const auto [left, right] = std::ranges::mismatch(first, second);
  if (left != first.end()) {
    fail(operation, "for ", noun, " ", left - first.begin(), ", ", sides[0], " ", *left, " but ",
         sides[1], " ", *right, ". They must agree in shape and dtype.");
  }
}

void require_same_carry(std::string_view operation, const Arrays& before, const Arrays& after) {
  require_same_types(operation, "carry", types_of(before), types_of(after),
                     {"the loop starts with", "the body gives"});
}

std::int64_t scan_length(const Arrays& sequences, std::optional<std::int64_t> length) {
  for (const Array& sequence : sequences) {
    if (sequence.ndim() == 0) fail("scan", "a sequence needs an axis to scan, but one is a scalar");
    if (length && *length != sequence.shape(0)) {
      fail("scan", "the length is ", *length, ", but a sequence has shape ",
           to_string(sequence.shape()));
    }
    length = sequence.shape(0);
  }
  if (!length) fail("scan", "there is no sequence to scan; give one, or a length");
  if (*length < 0) fail("scan", "the length must not be negative, but it is ", *length);
  return *length;
}

}  // namespace

Arrays cond(const Array& predicate, const Function& if_true, const Function& if_false,
            const Arrays& operands) {
  const Array choice = as_predicate("cond", predicate);
  const Closure first = trace_body("cond", if_true, types_of(operands));
  const Closure second = trace_body("cond", if_false, types_of(operands));
  require_same_types("cond", "result", result_types(first), result_types(second),
                     {"the true branch gives", "the false branch gives"});
  SharedOperands both({&first, &second});
  return both.emit_with(Cond{shared(both.adapt(first)), shared(both.adapt(second))}, {choice},
                        operands);
}

Scanned scan(const std::function<Scanned(const Arrays& carry, const Arrays& rows)>& body,
             const Arrays& initial, const Arrays& sequences, const ScanOptions& options) {
  const std::int64_t length = scan_length(sequences, options.length);
  const std::size_t carries = initial.size();
  Types types = types_of(initial);
  for (const Array& sequence : sequences) {
    types.push_back({part_of(sequence.shape(), 1), sequence.dtype()});
  }
  const auto flat_body = [&](const Arrays& arguments) {
    const Scanned step = body(part_of(arguments, 0, carries), part_of(arguments, carries));
    require_same_carry("scan", initial, step.carry);
    return joined(step.carry, step.results);
  };
  const Closure traced = trace_body("scan", flat_body, types);
  SharedOperands operands({&traced});
  const Arrays outputs =
      operands.emit_with(Scan{shared(operands.adapt(traced)), operands.keys() + carries,
                              sequences.size(), length, options.reverse},
                         {}, joined(initial, sequences));
  return {part_of(outputs, 0, carries), part_of(outputs, carries)};
}

Arrays while_loop(const std::function<Array(const Arrays&)>& condition, const Function& body,
                  const Arrays& initial) {
  const auto flat_condition = [&](const Arrays& carry) -> Arrays {
    return {as_predicate("while_loop", condition(carry))};
  };
  const auto checked_body = [&](const Arrays& carry) {
    Arrays next = body(carry);
    require_same_carry("while_loop", initial, next);
    return next;
  };
  const Closure test = trace_body("while_loop", flat_condition, types_of(initial));
  if (uses_key(test)) {
    fail("while_loop", "the condition may not draw random numbers; draw them in the body, and ",
         "pass them on in the carry");
  }
  const Closure step = trace_body("while_loop", checked_body, types_of(initial));
  SharedOperands both({&test, &step});
  Graph keep_going = both.adapt(test);
  keep_going.outputs = {keep_going.outputs.back()};
  return both.emit_with(While{shared(std::move(keep_going)), shared(both.adapt(step))}, {},
                        initial);
}

}  // namespace plait
