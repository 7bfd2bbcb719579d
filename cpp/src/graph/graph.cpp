// From the lazy graph to the flat one, and back.
#include "graph/graph.h"

#include <unordered_map>

#include "core/locking.h"
#include "graph/node.h"
#include "graph/trace.h"

namespace plait {

ValueId Graph::add_value(ArrayType type) {
  types.push_back(std::move(type));
  return static_cast<ValueId>(types.size() - 1);
}

ValueIds Graph::append(Primitive primitive, ValueIds inputs, std::vector<ArrayType> output_types,
                       Device device, Origin origin) {
  ValueIds results;
  for (ArrayType& type : output_types) results.push_back(add_value(std::move(type)));
  equations.push_back({std::move(primitive), std::move(inputs), results, device, origin});
  return results;
}

std::vector<ArrayType> Graph::types_of(const ValueIds& values) const {
  std::vector<ArrayType> result;
  result.reserve(values.size());
  for (const ValueId value : values) result.push_back(types[value]);
  return result;
}

Closure extract(const Trace& trace, const Arrays& tracers, const Arrays& outputs) {
  const std::scoped_lock lock(evaluation_mutex());  // It keeps arrays that it finds in the graph.
  Closure closure;
  Graph& graph = closure.graph;
  std::unordered_map<const Value*, ValueId> ids;
  for (const Array& tracer : tracers) ids[tracer.value().get()] = graph.add_value(tracer.type());
  for (const Array& output : outputs) require_not_escaped(output);

  // Work that the function began belongs to it even if it uses no argument. The tracers of other
  // traces must stay outside, where their own transforms will look for them.
  const auto is_inside = [&](const Value& value) {
    if (ids.contains(&value)) return false;
    if (value.traces.contains(trace)) return true;
    if (value.storage()) return false;
    const auto producer = value.producer();
    return producer->serial >= trace.first_serial() &&
           !std::holds_alternative<Tracer>(producer->primitive);
  };
  const auto operations = topological_order(outputs, is_inside, trace.communications);

  const auto capture_from = [&](const Arrays& arrays) {
    for (const Array& array : arrays) {
      if (ids.contains(array.value().get()) || is_inside(*array.value())) continue;
      ids[array.value().get()] = graph.add_value(array.type());
      closure.captured.push_back(array);
    }
  };
  for (const auto& operation : operations) capture_from(operation->inputs);
  capture_from(outputs);
  graph.input_count = graph.types.size();

  const auto ids_of = [&](const Arrays& arrays) {
    ValueIds result;
    for (const Array& array : arrays) result.push_back(ids.at(array.value().get()));
    return result;
  };
  for (const auto& operation : operations) {
    ValueIds values = ids_of(operation->inputs);
    if (!std::holds_alternative<Tracer>(operation->primitive)) {
      values = graph.append(operation->primitive, std::move(values),
                            output_types(operation->primitive, operation->inputs),
                            operation->device, operation->origin);
    }
    for (std::size_t index = 0; index < operation->outputs.size(); ++index) {
      if (const auto output = operation->output(index)) {
        ids.emplace(output.get(), values.at(index));
      }
    }
  }
  graph.outputs = ids_of(outputs);
  return closure;
}

Arrays replay(const Graph& graph, const Arrays& inputs) {
  std::vector<std::optional<Array>> values(inputs.begin(), inputs.end());
  values.resize(graph.types.size());
  const auto arrays_of = [&](const ValueIds& ids) {
    Arrays arrays;
    arrays.reserve(ids.size());
    for (const ValueId id : ids) arrays.push_back(values[id].value());
    return arrays;
  };
  for (const Equation& equation : graph.equations) {
    const DeviceScope scope(equation.device);
    const OriginScope origin(repeated_from(equation.origin));
    Arrays outputs = emit_all(equation.primitive, arrays_of(equation.inputs));
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      values[equation.outputs[index]] = std::move(outputs[index]);
    }
  }
  return arrays_of(graph.outputs);
}

Function as_function(std::shared_ptr<const Graph> graph) {
  return [graph = std::move(graph)](const Arrays& inputs) { return replay(*graph, inputs); };
}

}  // namespace plait
