// Attention and AttentionBackward.
#include <algorithm>

#include "core/sequences.h"
#include "launch/composites.h"
#include "launch/loops.h"
#include "launch/teams.h"

namespace plait::metal {
namespace {

using parameters::attention_rows;
using parameters::attention_threads;
using parameters::AttentionParams;
using parameters::MaskKind;

/// So few queries would fill under half of one simdgroup's rows in a tile.
constexpr std::int64_t few_queries = 4;
/// Decoding splits the keys until it has as many simdgroups as a large GPU can run at once.
constexpr std::int64_t wanted_simdgroups = 2048;
/// With more or shorter parts, the merge, where one thread visits every part, would dominate.
constexpr std::int64_t most_parts = 64;
constexpr std::int64_t fewest_keys = 32;

enum Axis : std::uint8_t { Batch, Head, Row, Feature };

parameters::HeadSteps steps_of(const Layout& layout) {
  const Strides& strides = layout.strides;
  return {strides[Batch], strides[Head], strides[Row], strides[Feature]};
}

MaskKind kind_of(Dtype mask) {
  switch (mask) {
    case Dtype::Bool: return MaskKind::Boolean;
    case Dtype::Float16: return MaskKind::Float16;
    case Dtype::BFloat16: return MaskKind::BFloat16;
    default: return MaskKind::Float32;
  }
}

/// What every attention shader starts with.
struct Operands {
  AttentionParams shape;
  std::vector<std::string> template_arguments;
  std::vector<Argument> arguments;
};

/// If there is a mask, it is the input `mask`.
Operands operands_of(const Attention& spec, const KernelLayouts& layouts, std::size_t mask) {
  const Layout& queries = layouts.inputs[0];
  const Layout& keys = layouts.inputs[1];
  const Layout& values = layouts.inputs[2];
  const bool is_masked = mask < layouts.inputs.size();
  const std::int64_t reach = spec.window > 0 ? spec.window : queries.shape[Row] + keys.shape[Row];
  const AttentionParams shape{
      .batches = queries.shape[Batch],
      .heads = queries.shape[Head],
      .heads_per_key_head = queries.shape[Head] / keys.shape[Head],
      .queries = queries.shape[Row],
      .keys = keys.shape[Row],
      .behind = reach,
      .ahead = spec.causal ? 1 : reach,
      .query_steps = steps_of(queries),
      .key_steps = steps_of(keys),
      .value_steps = steps_of(values),
      .mask_steps = is_masked ? steps_of(layouts.inputs[mask]) : parameters::HeadSteps{},
      .features = static_cast<std::uint32_t>(queries.shape[Feature]),
      .value_features = static_cast<std::uint32_t>(values.shape[Feature]),
      .scale = spec.scale,
      .mask_kind = is_masked ? kind_of(layouts.inputs[mask].dtype) : MaskKind::None,
  };
  const std::int64_t slabs =
      ceil_divide(std::max(shape.features, shape.value_features), parameters::slab_features);
  return {shape,
          {msl_type(queries.dtype), std::to_string(slabs)},
          {Input{0}, Input{1}, Input{2}, Input{is_masked ? mask : 0}, bytes_of(shape)}};
}

/// The tiles that cover the rows of an operand.
std::int64_t tiles_of(const Layout& layout) {
  return layout.shape[Batch] * layout.shape[Head] * ceil_divide(layout.shape[Row], attention_rows);
}

/// The cost of so many matrix products, as if no key were masked.
double multiply_adds_of(const AttentionParams& shape, int products) {
  const double pairs = static_cast<double>(shape.batches * shape.heads * shape.queries) *
                       static_cast<double>(shape.keys);
  return pairs * products * std::max(shape.features, shape.value_features);
}

Launch decode(const Operands& operands) {
  const AttentionParams& shape = operands.shape;
  const std::int64_t queries = shape.batches * shape.heads * shape.queries;
  const std::int64_t wanted_parts = std::min(ceil_divide(wanted_simdgroups, queries), most_parts);
  const std::int64_t length = std::max(ceil_divide(shape.keys, wanted_parts), fewest_keys);
  const parameters::KeyParts parts{ceil_divide(shape.keys, length), length};

  Launch launch;
  const std::int64_t tasks = parts.count * queries;
  const Scratch partials =
      launch.reserve(tasks * (shape.value_features + 2) * size_of(Dtype::Float32));
  launch.dispatches.push_back(
      for_each_group(ceil_divide(tasks * parameters::lanes, attention_threads), attention_threads,
                     {"attention_decode.metal", "attention_decode", operands.template_arguments},
                     joined(operands.arguments, {partials, bytes_of(parts)})));
  launch.dispatches.push_back(for_each_worker(
      queries * shape.value_features,
      {"attention_decode.metal", "attention_decode_merge", {operands.template_arguments[0]}},
      {partials, Output{0}, Output{1}, bytes_of(shape), bytes_of(parts)}));
  return launch;
}

}  // namespace

bool heads_fit(std::span<const ArrayType> inputs) {
  constexpr std::int64_t widest = parameters::most_slabs * parameters::slab_features;
  return inputs[0].shape[Feature] <= widest && inputs[2].shape[Feature] <= widest;
}

Launch lower_composite(const Attention& spec, const KernelLayouts& layouts) {
  const Operands operands = operands_of(spec, layouts, 3);
  if (operands.shape.queries <= few_queries) return decode(operands);
  return {{for_each_group(tiles_of(layouts.inputs[0]), attention_threads,
                          {"attention.metal", "attention_forward", operands.template_arguments},
                          joined(operands.arguments, {Output{0}, Output{1}}))},
          0,
          multiply_adds_of(operands.shape, 2)};
}

Launch lower_composite(const AttentionBackward& spec, const KernelLayouts& layouts) {
  const Operands operands = operands_of(spec.attention, layouts, 6);
  Launch launch{{}, 0, multiply_adds_of(operands.shape, 7)};
  const Scratch terms = launch.reserve(element_count(layouts.inputs[3].shape) *
                                       std::int64_t{sizeof(parameters::QueryTerms)});
  const parameters::QueryTermParams given{
      steps_of(layouts.inputs[3]), steps_of(layouts.inputs[4]), steps_of(layouts.inputs[5]),
      AttentionBackward::largest_trusted_logsumexp, spec.delta_is_mean};
  const auto add = [&](const char* name, const Layout& rows, const std::vector<Argument>& own) {
    launch.dispatches.push_back(
        for_each_group(tiles_of(rows), attention_threads,
                       {"attention_backward.metal", name, operands.template_arguments},
                       joined(operands.arguments, own)));
  };
  const Bytes steps = bytes_of(steps_of(layouts.inputs[5]));
  add("attention_backward_prepare", layouts.inputs[0],
      {Input{3}, Input{4}, Input{5}, terms, bytes_of(given)});
  add("attention_backward_dq", layouts.inputs[0], {terms, Input{5}, steps, Output{0}});
  add("attention_backward_dkdv", layouts.inputs[1], {terms, Input{5}, steps, Output{1}, Output{2}});
  launch.dispatches.back().is_independent = true;
  return launch;
}

}  // namespace plait::metal
