// Reading and replacing windows whose place is known.
#include "ops/windows.h"

#include <algorithm>

#include "graph/node.h"
#include "ops/extents.h"
#include "plait/ops/creation.h"

namespace plait {

Slice whole_window(const Shape& shape) {
  return {Shape(shape.size(), 0), Shape(shape.size(), 1), shape};
}

void narrow(Slice& window, int axis, const Range& range) {
  const std::int64_t extent = window.shape[axis];
  const bool forwards = range.step > 0;
  const std::int64_t lowest = forwards ? 0 : -1;
  const std::int64_t highest = forwards ? extent : extent - 1;
  const auto clipped = [&](std::optional<std::int64_t> end, std::int64_t fallback) {
    return end ? std::clamp(*end < 0 ? *end + extent : *end, lowest, highest) : fallback;
  };
  const std::int64_t start = clipped(range.start, forwards ? lowest : highest);
  const std::int64_t stop = clipped(range.stop, forwards ? highest : lowest);
  const std::int64_t last = forwards ? stop - 1 : stop + 1;
  const bool is_empty = forwards ? last < start : last > start;
  const std::int64_t count = is_empty ? 0 : (last - start) / range.step + 1;
  window.shape[axis] = count;
  // A start or a step that is never used could overflow an offset or a stride.
  window.starts[axis] = count > 0 ? start : 0;
  window.steps[axis] = count > 1 ? range.step : 1;
}

Array read_window(const Array& a, const Slice& window) {
  return window == whole_window(a.shape()) ? a : emit(window, {a});
}

Array write_window(const Array& a, const Slice& window, const Array& update) {
  if (window == whole_window(a.shape())) return update;
  if (update.size() == 0) return a;
  return emit(SliceUpdate{window.starts, window.steps}, {a, update});
}

Array slice_axis(const Array& a, int axis, const Range& range) {
  Slice window = whole_window(a.shape());
  narrow(window, axis, range);
  return read_window(a, window);
}

Array padded_slice(const Array& a, const Shape& starts, const Shape& shape) {
  Slice source = whole_window(a.shape());
  Slice target = whole_window(shape);
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const std::int64_t begin = std::max<std::int64_t>(starts[axis], 0);
    const std::int64_t end = std::min(starts[axis] + shape[axis], a.shape(axis));
    if (end <= begin) return zeros(shape, a.dtype());
    source.starts[axis] = begin;
    target.starts[axis] = begin - starts[axis];
    source.shape[axis] = target.shape[axis] = end - begin;
  }
  return write_window(zeros(shape, a.dtype()), target, read_window(a, source));
}

Array resized(const Array& a, int axis, std::int64_t extent) {
  return padded_slice(a, Shape(a.ndim(), 0), with_extent(a.shape(), axis, extent));
}

}  // namespace plait
