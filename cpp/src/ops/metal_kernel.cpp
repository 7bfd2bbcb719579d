// The composite that runs a user's Metal kernel.
#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "core/backend.h"
#include "core/sequences.h"
#include "graph/node.h"
#include "ops/batch_axis.h"
#include "ops/checks.h"
#include "plait/fast.h"
#include "plait/ops.h"

namespace plait::fast {
namespace {

constexpr std::string_view kernel_op = "metal_kernel";

void require_identifier(const std::string& name) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) ||
      !std::ranges::all_of(name, is_letter)) {
    fail(kernel_op, "'", name, "' cannot name a parameter");
  }
}

void require_valid(const CustomKernel& spec, const Arrays& inputs,
                   const std::vector<ArrayType>& outputs) {
  const auto& [kernel, launch] = spec;
  if (inputs.size() != kernel.input_names.size() || outputs.size() != kernel.output_names.size()) {
    fail(kernel_op, "'", kernel.name, "' names ", kernel.input_names.size(), " inputs and ",
         kernel.output_names.size(), " outputs, but was given ", inputs.size(), " and ",
         outputs.size());
  }
  if (outputs.empty()) fail(kernel_op, "'", kernel.name, "' needs at least one output");
  std::ranges::for_each(joined(kernel.input_names, kernel.output_names), require_identifier);
  for (const auto& [name, value] : launch.template_arguments) require_identifier(name);
  for (const ArrayType& type : joined(types_of(inputs), outputs)) {
    require_valid_shape(kernel_op, type.shape);
    if (type.dtype == Dtype::Float64) fail(kernel_op, "Metal has no float64");
  }
  for (const ArrayType& type : outputs) {
    if (is_unsigned(type.dtype) && launch.init_value && *launch.init_value < 0) {
      fail(kernel_op, "an output of ", type.dtype, " cannot start at ", *launch.init_value);
    }
  }
  if (std::ranges::min(launch.grid) < 0) fail(kernel_op, "the grid must not be negative");
  // The GPU's own limit is lower, and is known only once the kernel is compiled.
  constexpr std::int64_t longest_side = 1 << 20;
  if (std::ranges::min(launch.threadgroup) < 1 ||
      std::ranges::max(launch.threadgroup) > longest_side) {
    fail(kernel_op, "each side of the threadgroup must be from 1 to ", longest_side);
  }
}

[[noreturn]] void refuse_derivative(const std::string& name) {
  fail(kernel_op, "the kernel '", name,
       "' has no derivative. Call it inside a custom_function, and give that its rules");
}

Arrays emit_kernel(const CustomKernel& spec, Arrays operands,
                   const std::vector<ArrayType>& outputs);

/// The source knows of no batch, so each example is a launch of its own.
std::vector<Batched> run_each(const CustomKernel& spec, const std::vector<Batched>& inputs,
                              const std::vector<ArrayType>& outputs) {
  const std::int64_t examples = batch_size(inputs);
  std::vector<Arrays> results(outputs.size());
  for (std::int64_t example = 0; example < examples; ++example) {
    Arrays operands;
    for (const auto& [array, batched] : inputs) {
      operands.push_back(batched ? index(array, {example}) : array);
    }
    const Arrays own = emit_kernel(spec, std::move(operands), outputs);
    for (std::size_t place = 0; place < own.size(); ++place) results[place].push_back(own[place]);
  }
  std::vector<Batched> stacked;
  for (std::size_t place = 0; place < outputs.size(); ++place) {
    const auto& [shape, dtype] = outputs[place];
    stacked.push_back(
        {examples > 0 ? stack(results[place]) : zeros(joined(Shape{0}, shape), dtype), true});
  }
  return stacked;
}

Arrays emit_kernel(const CustomKernel& spec, Arrays operands,
                   const std::vector<ArrayType>& outputs) {
  const std::string& name = spec.kernel.name;
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = name,
      .kernel = spec,
      .vjp = [name](const VjpArguments&) -> Derivatives { refuse_derivative(name); },
      .jvp = [name](const Arrays&, const Derivatives&) -> Derivatives { refuse_derivative(name); },
      .vmap = [=](const std::vector<Batched>& all) { return run_each(spec, all, outputs); },
  });
  return emit_all(Composite{std::move(rules), outputs}, std::move(operands));
}

}  // namespace

Arrays metal_kernel(const MetalKernel& kernel, const Arrays& inputs,
                    const std::vector<ArrayType>& outputs, const KernelLaunch& launch) {
  const CustomKernel spec{kernel, launch};
  require_valid(spec, inputs, outputs);
  if (find_gpu().backend == nullptr) {
    fail<std::runtime_error>(kernel_op, "cannot run the kernel '", kernel.name, "': it needs the ",
                             "GPU, but ", find_gpu().why_absent);
  }
  const DeviceScope on_gpu(Device::Gpu);
  Arrays operands = inputs;
  for (const ArrayType& output : launch.init_value ? outputs : std::vector<ArrayType>{}) {
    operands.push_back(full(output.shape, launch.init_value.value_or(0), output.dtype));
  }
  return emit_kernel(spec, std::move(operands), outputs);
}

}  // namespace plait::fast
