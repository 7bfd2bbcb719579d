// Joining arrays, cutting them up, and growing them by repeats and padding.
#include <algorithm>

#include "core/memory_reservation.h"
#include "graph/node.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/positions.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// Parts of equal length, one after another along the axis.
Arrays equal_parts(std::string_view operation, const Array& a, int axis, std::int64_t count,
                   std::int64_t length) {
  require_memory(operation, count, sizeof(Operation) + sizeof(Value));
  Arrays parts;
  parts.reserve(static_cast<std::size_t>(count));
  for (std::int64_t part = 0; part < count; ++part) {
    parts.push_back(slice_axis(a, axis, {part * length, (part + 1) * length}));
  }
  return parts;
}

Array pad_with_value(const Array& a, const std::vector<PadWidth>& widths, const Shape& shape,
                     const Operand& value) {
  Slice window = whole_window(a.shape());
  for (int axis = 0; axis < a.ndim(); ++axis) window.starts[axis] = widths[axis].first;
  require_broadcasts("pad", "the value", value.shape(), shape);
  return write_window(full(shape, cast_operand("pad", value, a.dtype())), window, a);
}

/// For each element of a padded axis, the position that it is copied from.
Array padding_sources(std::int64_t extent, const PadWidth& width, std::string_view mode) {
  const Array positions = arange(-width.first, extent + width.second, 1, Dtype::Int64);
  if (mode == "edge" || extent == 1) return clip(positions, 0, extent - 1);
  // Both kinds of mirror are periodic. A symmetric one shows the edge twice.
  const bool repeats_edge = mode == "symmetric";
  const std::int64_t period = 2 * (repeats_edge ? extent : extent - 1);
  const Array phase = remainder(positions, period);
  return minimum(phase, (repeats_edge ? period - 1 : period) - phase);
}

Array pad_from_edges(Array a, const std::vector<PadWidth>& widths, std::string_view mode) {
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (widths[axis] == PadWidth{0, 0}) continue;
    if (a.shape(axis) == 0) {
      fail("pad", "axis ", axis, " is empty, so it can be padded only in mode 'constant'");
    }
    a = gather_slices(a, padding_sources(a.shape(axis), widths[axis], mode), axis);
  }
  return a;
}

}  // namespace

Array concatenate(const Arrays& arrays, std::optional<int> axis) {
  if (arrays.empty()) fail("concatenate", "needs at least one array");
  const Dtype dtype = common_dtype(arrays);
  Arrays parts;
  for (const Array& array : arrays) parts.push_back(astype(axis ? array : flatten(array), dtype));

  const Array first = parts.front();
  if (first.ndim() == 0) {
    if (parts.size() == 1) return first;
    fail<std::out_of_range>("concatenate", "cannot join arrays with no axes; use stack");
  }
  const int joint = checked_axis("concatenate", axis.value_or(0), first.ndim());
  std::int64_t total = 0;
  for (const Array& part : parts) {
    if (part.ndim() != first.ndim() ||
        with_extent(part.shape(), joint, first.shape(joint)) != first.shape()) {
      fail("concatenate", "the shapes ", to_string(first.shape()), " and ", to_string(part.shape()),
           " must be equal on every axis but ", joint);
    }
    total = checked_sum("concatenate", total, part.shape(joint));
  }
  std::erase_if(parts, [&](const Array& part) { return part.shape(joint) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts.front();
  return emit(Concat{joint}, std::move(parts));
}

Array stack(const Arrays& arrays, int axis) {
  if (arrays.empty()) fail("stack", "needs at least one array");
  axis = checked_axis("stack", axis, arrays.front().ndim() + 1);
  Arrays parts;
  for (const Array& array : arrays) {
    if (array.shape() != arrays.front().shape()) {
      fail("stack", "the arrays must have one shape, but the first has ",
           to_string(arrays.front().shape()), " and array ", parts.size(), " has ",
           to_string(array.shape()));
    }
    parts.push_back(expand_dims(array, axis));
  }
  return concatenate(parts, axis);
}

Arrays unstack(const Array& a, int axis) {
  axis = checked_axis("unstack", axis, a.ndim());
  Arrays parts = equal_parts("unstack", a, axis, a.shape(axis), 1);
  for (Array& part : parts) part = squeeze(part, axis);
  return parts;
}

Arrays split(const Array& a, std::int64_t sections, int axis) {
  axis = checked_axis("split", axis, a.ndim());
  if (sections <= 0 || a.shape(axis) % sections != 0) {
    fail("split", "axis ", axis, " of ", to_string(a.shape()), " cannot be cut into ", sections,
         " equal sections; give a number that divides it, or the positions of the cuts");
  }
  return equal_parts("split", a, axis, sections, a.shape(axis) / sections);
}

Arrays split_at(const Array& a, const Shape& positions, int axis) {
  axis = checked_axis("split", axis, a.ndim());
  Arrays parts;
  std::int64_t start = 0;
  for (const std::int64_t stop : joined(positions, {a.shape(axis)})) {
    parts.push_back(slice_axis(a, axis, {start, stop}));
    start = stop;
  }
  return parts;
}

Array tile(const Array& a, const Shape& repeats) {
  const Shape shape = with_rank(a.shape(), repeats.size());
  const Shape counts = with_rank(repeats, shape.size());
  Shape single;
  Shape repeated;
  Shape result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    require_not_negative("tile", "a number of repeats", counts[axis]);
    single.insert(single.end(), {1, shape[axis]});
    repeated.insert(repeated.end(), {counts[axis], shape[axis]});
    result.push_back(checked_product("tile", counts[axis], shape[axis]));
  }
  if (repeated == single) return reshape(a, result);
  return reshape(broadcast_to(reshape(a, single), repeated), result);
}

Array repeat(const Array& a, std::int64_t repeats, std::optional<int> axis) {
  require_not_negative("repeat", "the number of repeats", repeats);
  const Along source = along("repeat", a, axis);
  if (repeats == 1) return source.array;
  const std::int64_t extent = checked_product("repeat", source.extent(), repeats);
  const Array single = expand_dims(source.array, source.axis + 1);
  const Array copies = broadcast_to(single, with_extent(single.shape(), source.axis + 1, repeats));
  return reshape(copies, with_extent(source.array.shape(), source.axis, extent));
}

Array pad(const Array& a, const std::vector<PadWidth>& widths, std::string_view mode,
          const Operand& value) {
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "symmetric") {
    fail("pad", "the mode must be 'constant', 'edge', 'reflect' or 'symmetric', not '", mode, "'");
  }
  if (widths.size() != 1 && std::ssize(widths) != a.ndim()) {
    fail("pad", "got ", widths.size(), " widths for the shape ", to_string(a.shape()),
         "; give one for each axis, or one for all");
  }
  const auto each = widths.size() == 1 ? std::vector(a.shape().size(), widths.front()) : widths;
  Shape shape = a.shape();
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const auto [before, after] = each[axis];
    require_not_negative("pad", "a width", std::min(before, after));
    shape[axis] = checked_sum("pad", shape[axis], checked_sum("pad", before, after));
  }
  require_valid_shape("pad", shape);
  if (shape == a.shape()) return a;
  return mode == "constant" ? pad_with_value(a, each, shape, value) : pad_from_edges(a, each, mode);
}

}  // namespace plait
