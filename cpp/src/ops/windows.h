// Reading and replacing windows whose place is known: the Slice and SliceUpdate primitives.
#pragma once

#include <cstdint>

#include "graph/primitive.h"
#include "plait/ops/indexing.h"

namespace plait {

/// The window that covers all of `shape`.
Slice whole_window(const Shape& shape);
/// Cuts an axis that the window still covers down to `range`, whose step is not zero.
void narrow(Slice& window, int axis, const Range& range);

Array read_window(const Array& a, const Slice& window);
/// `update` has the window's shape and the dtype of `a`.
Array write_window(const Array& a, const Slice& window, const Array& update);

/// `a`, cut down to `range` on one axis.
Array slice_axis(const Array& a, int axis, const Range& range);
/// The block of `shape` whose corner is at `starts`, with zeros wherever it lies outside `a`.
Array padded_slice(const Array& a, const Shape& starts, const Shape& shape);
/// Cuts an axis, or pads its end with zeros.
Array resized(const Array& a, int axis, std::int64_t extent);

}  // namespace plait
