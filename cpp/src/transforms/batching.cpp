// The walk of `vmap`: trace one example, then emit each operation again for the whole batch.
#include "transforms/batching.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "graph/graph.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "plait/ops.h"

namespace plait {

Batches batch(const Function& function, const Batches& inputs, const std::string& name) {
  const TraceScope scope({.kind = TraceKind::Abstract, .transform = "vmap", .function = name});
  std::unordered_map<const Value*, Batched> images;
  Arrays examples;
  for (const Batched& input : inputs) {
    const Array& array = input.array;
    examples.push_back(
        input.batched ? scope->placeholder({part_of(array.shape(), 1), array.dtype()}) : array);
    images.emplace(examples.back().value().get(), input);
  }
  const Arrays outputs = function(examples);

  const auto images_of = [&](const Arrays& arrays) {
    Batches result;
    for (const Array& array : arrays) {
      const auto image = images.find(array.value().get());
      result.push_back(image == images.end() ? Batched{array} : image->second);
    }
    return result;
  };
  const auto is_inside = [&](const Value& value) {
    return value.traces.contains(*scope) && !images.contains(&value);
  };
  const auto operations = topological_order(outputs, is_inside, scope->communications);
  scope->collects_communication = false;  // What follows is the caller's.
  for (const auto& operation : operations) {
    const Batches operands = images_of(operation->inputs);
    const DeviceScope device(operation->device);
    const OriginScope origin(operation->origin);
    Batches results;
    if (std::ranges::any_of(operands, &Batched::batched)) {
      results = vmap_rule(operation->primitive, operands);
    } else {
      const Arrays same_for_all = emit_all(operation->primitive, arrays_of(operands));
      results = as_batches(same_for_all, std::vector<bool>(same_for_all.size()));
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (const auto output = operation->output(index)) {
        images.emplace(output.get(), std::move(results[index]));
      }
    }
  }
  return images_of(outputs);
}

Batches batch_axes_first(const Arrays& arguments, const BatchAxes& axes) {
  Batches inputs;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Array& array = arguments[index];
    const auto& axis = axes[index];
    if (axis && (*axis < -array.ndim() || *axis >= array.ndim())) {
      fail<std::out_of_range>("vmap", "in_axes gives axis ", *axis, " for array ", index,
                              ", whose shape is ", to_string(array.shape()));
    }
    inputs.push_back({axis ? moveaxis(array, *axis, 0) : array, axis.has_value()});
    if (axis && array.shape(*axis) != batch_size(inputs)) {
      fail("vmap", "the mapped axes must have one size, but array ", index, " has ",
           array.shape(*axis), " where an earlier one has ", batch_size(inputs));
    }
  }
  if (std::ranges::none_of(inputs, &Batched::batched)) {
    fail("vmap", "at least one argument must have an axis to map over");
  }
  return inputs;
}

Array place_batch_axis(const Batched& result, std::optional<int> axis, std::int64_t size) {
  if (!axis) {
    if (result.batched)
      fail("vmap", "out_axes gives no axis for a result that varies with the batch");
    return result.array;
  }
  const Array whole = with_batch_axis(result, size);
  if (*axis < -whole.ndim() || *axis >= whole.ndim()) {
    fail<std::out_of_range>("vmap", "out_axes gives axis ", *axis, " for a result that has ",
                            whole.ndim(), " axes with the batch");
  }
  return moveaxis(whole, 0, *axis);
}

Batches as_batches(const Arrays& arrays, const std::vector<bool>& batched) {
  Batches items;
  for (const Array& array : arrays) items.push_back({array, batched[items.size()]});
  return items;
}

Batches all_batched(const Arrays& arrays) {
  return as_batches(arrays, std::vector<bool>(arrays.size(), true));
}

Arrays arrays_of(const Batches& items) {
  Arrays arrays;
  for (const Batched& item : items) arrays.push_back(item.array);
  return arrays;
}

std::vector<bool> which_batched(const Batches& items) {
  std::vector<bool> mask;
  for (const Batched& item : items) mask.push_back(item.batched);
  return mask;
}

}  // namespace plait
