// The public transforms: they check what the user gave, and hand it to the walks.
#include "plait/transforms.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "plait/ops.h"
#include "transforms/autodiff.h"
#include "transforms/batching.h"

namespace plait {
namespace {

Derivatives seed_with_one(const Arrays& outputs) {
  if (outputs.empty()) fail("grad", "the function must return a scalar array, but it gave none");
  if (outputs[0].ndim() != 0) {
    fail("grad", "the function must return a scalar array, but its result has shape ",
         to_string(outputs[0].shape()), ". Reduce it with sum or mean, or use vjp.");
  }
  return {ones_like(outputs[0])};
}

/// The arrays, with the wanted integers as float32 if nothing else is wanted. Beside floats they
/// are positions or counts, but alone they are numbers that were written without a point.
Arrays differentiable(Arrays arrays, const std::vector<bool>& wanted) {
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (wanted[index] && is_inexact(arrays[index].dtype())) return arrays;
  }
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    if (wanted[index]) arrays[index] = astype(arrays[index], Dtype::Float32);
  }
  return arrays;
}

Arrays differentiable(const Arrays& arrays) {
  return differentiable(arrays, std::vector<bool>(arrays.size(), true));
}

BatchAxes axes_for(std::string_view side, const BatchAxes& axes, std::size_t count) {
  if (axes.empty()) return BatchAxes(count, 0);
  if (axes.size() != count)
    fail("vmap", side, " has ", axes.size(), " entries for ", count, " arrays");
  return axes;
}

}  // namespace

Differentiated vjp(const Function& function, const Arrays& primals, const Arrays& cotangents) {
  const Arrays inputs = differentiable(primals);
  const auto seed = [&](const Arrays& outputs) {
    return checked_derivatives("vjp", "cotangent", cotangents, outputs);
  };
  auto [outputs, derivatives] = pull_back(function, inputs, which_inexact(inputs), seed);
  return {std::move(outputs), instantiate_zeros(derivatives, inputs)};
}

Differentiated jvp(const Function& function, const Arrays& primals, const Arrays& tangents) {
  const Arrays inputs = differentiable(primals);
  const auto [outputs, derivatives] =
      push_forward(function, inputs, checked_derivatives("jvp", "tangent", tangents, inputs));
  return {outputs, instantiate_zeros(derivatives, outputs)};
}

std::function<Differentiated(const Arrays&)> value_and_grad(Function function,
                                                            std::vector<int> positions) {
  return [function = std::move(function), positions = std::move(positions)](Arrays inputs) {
    std::vector<bool> wanted(inputs.size());
    for (const int position : positions) {
      if (position < 0 || std::cmp_greater_equal(position, inputs.size())) {
        fail("grad", "there is no argument ", position, " among ", inputs.size());
      }
      wanted[position] = true;
    }
    inputs = differentiable(std::move(inputs), wanted);
    auto [outputs, derivatives] = pull_back(function, inputs, wanted, seed_with_one);
    Arrays gradients;
    for (const int position : positions) {
      const auto& gradient = derivatives[position];
      gradients.push_back(gradient ? *gradient : zeros_like(inputs[position]));
    }
    return Differentiated{std::move(outputs), std::move(gradients)};
  };
}

Function grad(Function function, std::vector<int> positions) {
  return [both = value_and_grad(std::move(function), std::move(positions))](const Arrays& inputs) {
    return both(inputs).derivatives;
  };
}

Function vmap(Function function, BatchAxes in_axes, BatchAxes out_axes, std::string name) {
  return [function = std::move(function), in_axes = std::move(in_axes),
          out_axes = std::move(out_axes), name = std::move(name)](const Arrays& arguments) {
    const Batches inputs =
        batch_axes_first(arguments, axes_for("in_axes", in_axes, arguments.size()));
    const Batches results = batch(function, inputs, name);
    const BatchAxes axes = axes_for("out_axes", out_axes, results.size());
    Arrays outputs;
    for (std::size_t index = 0; index < results.size(); ++index) {
      outputs.push_back(place_batch_axis(results[index], axes[index], batch_size(inputs)));
    }
    return outputs;
  };
}

std::vector<ArrayType> eval_shape(const Function& function, const std::vector<ArrayType>& types,
                                  std::string name) {
  const TraceScope scope({.kind = TraceKind::Abstract,
                          .transform = "eval_shape",
                          .function = std::move(name),
                          .owns_key = true});
  Arrays arguments;
  for (const ArrayType& type : types) arguments.push_back(scope->placeholder(type));
  return types_of(function(arguments));
}

}  // namespace plait
