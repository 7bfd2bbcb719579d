// Checking indices, and gathering and scattering by the positions that result.
#include "ops/positions.h"

#include <algorithm>
#include <limits>

#include "core/dispatch.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "graph/view_search.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/eval.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// Whether it is a view of its first input, or a cast of integers.
bool is_view_or_integer_cast(const Operation& operation) {
  if (const auto* map = std::get_if<Map>(&operation.primitive)) {
    return map->op == ElementOp::Cast && is_integer(operation.inputs[0].dtype());
  }
  return std::visit(
      []<class Kind>(const Kind&) {
        return OneOf<Kind, Reshape, Transpose, Broadcast, Slice, StopGradient>;
      },
      operation.primitive);
}

/// If its result is known to hold positions along an axis, the extent of that axis.
std::optional<std::int64_t> produced_bound(const Operation& operation) {
  const Primitive& primitive = operation.primitive;
  if (const auto* sort = std::get_if<ArgSort>(&primitive))
    return operation.inputs[0].shape(sort->axis);
  if (const auto* best = std::get_if<ArgReduce>(&primitive))
    return operation.inputs[0].shape(best->axis);
  if (const auto* check = std::get_if<CheckIndex>(&primitive)) return check->extent;
  return std::nullopt;
}

bool is_provably_below(Array source, std::int64_t extent) {
  for (int views = 0; views < most_views_searched; ++views) {
    const auto producer = source.value()->producer();
    if (!producer) return false;
    if (const auto bound = produced_bound(*producer)) return *bound <= extent;
    if (!is_view_or_integer_cast(*producer) && !std::holds_alternative<Gather>(producer->primitive))
      return false;
    // A narrow dtype on the way could turn a position negative.
    if (overflows(extent - 1, source.dtype())) return false;
    source = producer->inputs[0];
  }
  return false;
}

/// Whether it is evaluated or a literal, or only a view of such an array.
bool is_cheap_to_read(Array source) {
  if (is_staging() || !is_concrete(source)) return false;
  for (int views = 0; views < most_views_searched; ++views) {
    const auto producer = source.value()->producer();
    if (source.value()->storage() || std::holds_alternative<Literal>(producer->primitive))
      return true;
    if (!is_view_or_integer_cast(*producer)) return false;
    source = producer->inputs[0];
  }
  return false;
}

/// The positions in a row along `axis`, ready to broadcast over the table's other axes.
Array across_slices(const Array& table, const Array& positions, int axis) {
  return reshape(positions, with_extent(Shape(table.shape().size(), 1), axis, positions.size()));
}

}  // namespace

Array checked_positions(const Array& indices, CheckIndex check) {
  require_integer(check.operation, check.argument.empty() ? "indices" : check.argument,
                  indices.dtype());
  check.proven = is_provably_below(indices, check.extent);
  const bool checks_now = !check.proven && is_cheap_to_read(indices);
  Array positions = emit(std::move(check), {indices});
  // Failing now names the caller's line, and leaves no array behind that cannot be evaluated.
  if (checks_now) eval({positions});
  return positions;
}

Array checked_positions(std::string_view operation, const Array& indices, std::int64_t extent) {
  return checked_positions(indices, CheckIndex{extent, true, std::string(operation), "", ""});
}

std::int64_t checked_position(std::string_view operation, std::int64_t index, std::int64_t extent) {
  if (index < -extent || index >= extent) {
    fail<std::out_of_range>(operation, "index ", index, " is out of range for an axis of size ",
                            extent);
  }
  return index < 0 ? index + extent : index;
}

Array true_positions(const Array& mask, std::int64_t count) {
  // Elements that are false, or too late, all go to one spare slot.
  const Array rank = cumsum(astype(mask, Dtype::Int64), 0) - 1;
  const Array slots = where(mask, minimum(rank, count), count);
  const Array table = zeros({checked_sum("nonzero", count, 1)}, Dtype::Int64);
  const Array filled =
      scatter_elements(table, slots, arange(mask.size(), Dtype::Int64), 0, ScatterMode::Assign);
  return slice_axis(filled, 0, {0, count});
}

std::int64_t read_true_count(const Array& mask, std::string_view action, std::string_view remedy) {
  prepare_to_read(mask, action, remedy);
  // Evaluating the mask as well keeps it for the work that follows.
  const Array count = sum(astype(mask, Dtype::Int64));
  eval({mask, count});
  return count.item().to_int64();
}

Array gather_elements(const Array& table, const Array& positions, int axis) {
  const Shape shape = with_extent(table.shape(), axis, positions.shape(axis));
  return emit(Gather{axis}, {table, broadcast_to(positions, shape)});
}

Array scatter_elements(const Array& table, const Array& positions, const Array& updates, int axis,
                       ScatterMode mode) {
  const Shape shape = with_extent(table.shape(), axis, positions.shape(axis));
  return emit(Scatter{axis, mode},
              {table, broadcast_to(positions, shape), broadcast_to(updates, shape)});
}

Array gather_slices(const Array& table, const Array& positions, int axis) {
  const Array slices = gather_elements(table, across_slices(table, positions, axis), axis);
  return reshape(slices, spliced(table.shape(), axis, axis + 1, positions.shape()));
}

Array scatter_slices(const Array& table, const Array& positions, const Array& updates, int axis,
                     ScatterMode mode) {
  return scatter_elements(table, across_slices(table, positions, axis), updates, axis, mode);
}

}  // namespace plait
