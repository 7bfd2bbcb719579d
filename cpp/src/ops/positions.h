// Positions: int64 indices that are known to be in range, and the gathers and scatters by them.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/kernel_spec.h"
#include "plait/array.h"

namespace plait {

/// The user's indices as positions. If they are already evaluated, a bad one throws here.
Array checked_positions(const Array& indices, CheckIndex check);
/// The same, for an axis on which negative indices count from the end.
Array checked_positions(std::string_view operation, const Array& indices, std::int64_t extent);
std::int64_t checked_position(std::string_view operation, std::int64_t index, std::int64_t extent);

/// The positions of the first `count` true elements of a vector, padded with zeros.
Array true_positions(const Array& mask, std::int64_t count);
/// Reads how many elements are true. `action` and `remedy` word the error if that is not known.
std::int64_t read_true_count(const Array& mask, std::string_view action, std::string_view remedy);

/// Picks one element for each position. Positions have the table's rank, and broadcast to its
/// extents on the other axes.
Array gather_elements(const Array& table, const Array& positions, int axis);
/// The reverse. Updates have the table's dtype, and broadcast to the shape that is gathered.
Array scatter_elements(const Array& table, const Array& positions, const Array& updates, int axis,
                       ScatterMode mode);

/// Picks a whole slice for each position, so that the axes of `positions` replace the axis.
Array gather_slices(const Array& table, const Array& positions, int axis);
/// The reverse, with updates that have the positions flattened into one axis.
Array scatter_slices(const Array& table, const Array& positions, const Array& updates, int axis,
                     ScatterMode mode);

}  // namespace plait
