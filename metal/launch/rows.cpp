// The composites that give a team to each row: softmax, the norms, Rotate and Dequantize.
#include <bit>
#include <optional>
#include <utility>

#include "launch/composites.h"
#include "launch/loops.h"
#include "launch/quantized_formats.h"
#include "launch/teams.h"

namespace plait::metal {
namespace {

/// The operands that `Rows` and its loops describe.
constexpr std::size_t operand_count = std::size(parameters::Rows{}.steps);

/// One dispatch over rows of `length`. The shader takes `input_count` inputs, of which any that the
/// kernel lacks it must not read, then the output, the rows, their loops and any `settings`. An
/// input of one axis serves every row.
Launch over_rows(const KernelLayouts& layouts, std::int64_t length, Shader shader,
                 std::size_t input_count, std::optional<Bytes> settings = {}) {
  const Shape& shape = layouts.inputs[0].shape;
  parameters::Rows rows{{}, length, {}};
  std::vector<Strides> strides(operand_count, Strides(shape.size(), 0));
  std::vector<Argument> arguments(input_count, Input{0});
  for (std::size_t index = 0; index < layouts.inputs.size(); ++index) {
    const Strides& own = layouts.inputs[index].strides;
    if (own.size() == shape.size()) strides[index] = own;
    rows.steps[index] = own.back();
    arguments[index] = Input{index};
  }
  const Loops loops(shape, strides, axes_except(shape, {static_cast<int>(shape.size()) - 1}));
  rows.teams = teams_for(loops.size(), length, parameters::run_length);
  arguments.insert(arguments.end(), {Output{0}, bytes_of(rows), loops.table()});
  if (settings) arguments.emplace_back(std::move(*settings));
  return {{for_each_team(rows.teams, std::move(shader), std::move(arguments))}};
}

std::int64_t row_length(const KernelLayouts& layouts) { return layouts.inputs[0].shape.back(); }
std::string row_type(const KernelLayouts& layouts) { return msl_type(layouts.inputs[0].dtype); }

}  // namespace

Launch lower_composite(const Softmax& /*spec*/, const KernelLayouts& layouts) {
  return over_rows(layouts, row_length(layouts), {"softmax.metal", "softmax", {row_type(layouts)}},
                   1);
}

Launch lower_composite(const SoftmaxBackward& /*spec*/, const KernelLayouts& layouts) {
  return over_rows(layouts, row_length(layouts),
                   {"softmax.metal", "softmax_backward", {row_type(layouts)}}, 2);
}

Launch lower_composite(const LogSumExp& /*spec*/, const KernelLayouts& layouts) {
  return over_rows(
      layouts, row_length(layouts),
      {"softmax.metal", "log_sum_exp", {row_type(layouts), msl_type(layouts.outputs[0].dtype)}}, 1);
}

Launch lower_composite(const Norm& spec, const KernelLayouts& layouts) {
  const std::size_t inputs = layouts.inputs.size();
  const parameters::NormParams norm{spec.epsilon, spec.centred, inputs > 1, inputs > 2};
  return over_rows(layouts, row_length(layouts),
                   {"norms.metal", "norm_forward", {row_type(layouts)}}, 3, bytes_of(norm));
}

Launch lower_composite(const NormBackward& spec, const KernelLayouts& layouts) {
  const parameters::NormParams norm{spec.norm.epsilon, spec.norm.centred, layouts.inputs.size() > 2,
                                    false};
  return over_rows(layouts, row_length(layouts),
                   {"norms.metal", "norm_backward", {row_type(layouts)}}, 3, bytes_of(norm));
}

Launch lower_composite(const Rotate& spec, const KernelLayouts& layouts) {
  const parameters::RopeParams rope{layouts.inputs[1].shape.back(), spec.interleaved};
  return over_rows(layouts, row_length(layouts),
                   {"rope.metal", "rotate_pairs", {row_type(layouts)}}, 3, bytes_of(rope));
}

Launch lower_composite(const Dequantize& spec, const KernelLayouts& layouts) {
  const Layout& output = layouts.outputs[0];
  parameters::WeightLines lines{};
  for (std::size_t index = 0; index < layouts.inputs.size(); ++index) {
    lines.steps[index] = layouts.inputs[index].strides.back();
  }
  lines.group_shift = std::countr_zero(static_cast<unsigned>(spec.format.group_size));
  const std::string format = msl_format(spec.format, layouts.inputs[1].dtype, false);
  return over_rows(layouts, output.shape.back(),
                   {"dequantize.metal", "dequantize", {format, msl_type(output.dtype)}}, 3,
                   bytes_of(lines));
}

}  // namespace plait::metal
