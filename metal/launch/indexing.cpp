// Launching the kernels that deal in positions: CheckIndex, Gather and Scatter.
#include <stdexcept>
#include <utility>

#include "core/error.h"
#include "kernels/element_parameters.h"
#include "launch/loops.h"

namespace plait::metal {
namespace {

/// Up to this many updates along the axis, comparing each pair is cheaper than a sort.
constexpr std::int64_t longest_unsorted = 64;

Strides without_stride(int axis, Strides strides) {
  strides[axis] = 0;
  return strides;
}

/// Where the order that sorts each line of positions lies.
struct Order {
  Scratch start;
  Strides strides;
};

/// Starts an empty launch with a sort of the positions. Lines that are broadcasts of one another,
/// as when whole rows are scattered, are sorted once.
Order sort_positions(Layout positions, int axis, Launch& launch) {
  for (const int other : axes_except(positions.shape, {axis})) {
    if (positions.strides[other] == 0) positions.shape[other] = 1;
  }
  const ArrayType type{positions.shape, Dtype::UInt32};
  const Layout sorted = row_major_layout(type);
  launch = lower(ArgSort{axis}, {{&positions, 1}, {&sorted, 1}});
  Order order{launch.reserve(byte_count(type)), sorted.strides};
  for (Dispatch& dispatch : launch.dispatches) {
    for (Argument& argument : dispatch.arguments) {
      if (std::holds_alternative<Output>(argument)) argument = order.start;
    }
  }
  for (std::size_t other = 0; other < type.shape.size(); ++other) {
    if (type.shape[other] == 1) order.strides[other] = 0;
  }
  return order;
}

}  // namespace

Launch lower(const CheckIndex& spec, const KernelLayouts& layouts) {
  constexpr std::int64_t most_threads = std::int64_t{1} << 30;
  const Layout& indices = layouts.inputs[0];
  if (!is_integer(indices.dtype)) {
    fail<std::logic_error>(spec.operation, "indices must be integers, not ", indices.dtype);
  }
  const Loops loops(indices.shape, {indices.strides});
  const bool wraps = spec.wraps && !is_unsigned(indices.dtype);
  const parameters::IndexRange range{loops.size(), ceil_divide(loops.size(), most_threads),
                                     spec.extent, wraps ? spec.extent : 0, spec.proven};
  const std::string type = msl_type(indices.dtype);
  Launch launch{{for_each_thread(
      ceil_divide(range.count, range.run), {"check_index.metal", "check_indices", {type}},
      {Input{0}, loops.table(), bytes_of(range), Output{1}, Output{0}})}};
  if (!spec.proven) {
    launch.dispatches.push_back(
        for_each_thread(1, {"check_index.metal", "record_bad_index", {type}},
                        {Input{0}, loops.table(), bytes_of(range), Output{1}}));
  }
  return launch;
}

Launch lower(const Gather& spec, const KernelLayouts& layouts) {
  const Layout& table = layouts.inputs[0];
  const Layout& positions = layouts.inputs[1];
  const Loops loops(positions.shape, {without_stride(spec.axis, table.strides), positions.strides});
  const parameters::GatherShape shape{loops.size(), table.strides[spec.axis]};
  return {{for_each_thread(shape.count,
                           {"gather.metal", "gather_elements", {msl_type(bits_of(table.dtype))}},
                           {Input{0}, Input{1}, Output{0}, bytes_of(shape), loops.table()})}};
}

Launch lower(const Scatter& spec, const KernelLayouts& layouts) {
  const int axis = spec.axis;
  const Layout& positions = layouts.inputs[0];
  const Layout& updates = layouts.inputs[1];
  const Layout& table = layouts.outputs[0];
  const std::int64_t length = updates.shape[axis];
  if (length == 0) return {};

  Launch launch;
  Strides ranks(updates.shape.size());
  const Order order = length > longest_unsorted ? sort_positions(positions, axis, launch)
                                                : Order{launch.reserve(0), ranks};
  ranks[axis] = 1;
  const Loops loops(
      updates.shape,
      {without_stride(axis, table.strides), without_stride(axis, positions.strides),
       without_stride(axis, updates.strides), without_stride(axis, order.strides), ranks});
  const parameters::ScatterShape shape{loops.size(),
                                       length,
                                       table.strides[axis],
                                       positions.strides[axis],
                                       updates.strides[axis],
                                       order.strides[axis],
                                       static_cast<parameters::ScatterOp>(spec.mode)};
  const bool assigns = spec.mode == ScatterMode::Assign;
  Shader shader{"scatter.metal",
                "scatter_elements",
                {msl_type(assigns ? bits_of(table.dtype) : table.dtype),
                 assigns ? "ScatterAssign" : "ScatterCombine"}};
  launch.dispatches.push_back(for_each_thread(
      shape.count, std::move(shader),
      {Input{0}, Input{1}, order.start, Output{0}, bytes_of(shape), loops.table()}));
  return launch;
}

}  // namespace plait::metal
