// Writing updates into a table at positions along one axis, in order and with no atomics.
//
// There is a thread for each update. Of the updates that share a position, one thread applies them
// all and the others do nothing, so results never vary, and half precision is rounded once. Along a
// short axis a thread finds the duplicates of its position by looking at every position. Along a
// long one the positions have been sorted, stably, and duplicates are neighbours in that order.
#include "element_math.h"
#include "element_parameters.h"

using namespace plait::parameters;

/// The updates along the axis at one place on the other axes, by their rank in the order.
struct Line {
  device const long* positions;
  device const uint* order;
  ScatterShape shape;

  bool is_sorted() const { return shape.order_stride != 0; }
  long update_at(long rank) const { return is_sorted() ? order[rank * shape.order_stride] : rank; }
  long position_at(long rank) const { return positions[update_at(rank) * shape.position_stride]; }

  /// The nearest rank in a direction, 1 or -1, that has the same position. It is -1 if none has.
  long next_duplicate(long rank, long direction) const {
    const long position = position_at(rank);
    for (long other = rank + direction; other >= 0 && other < shape.length; other += direction) {
      if (position_at(other) == position) return other;
      if (is_sorted()) break;
    }
    return -1;
  }
};

template <typename T>
T combine(ScatterOp mode, T total, T update) {
  if (mode == ScatterOp::Add) return convert<T>(total + update);
  if (mode == ScatterOp::Multiply) return convert<T>(total * update);
  return mode == ScatterOp::Max ? element::maximum(total, update) : element::minimum(total, update);
}

/// Only the last update to a position matters.
struct ScatterAssign {
  template <typename T>
  static void apply(device T* target, device const T* updates, Line line, long rank) {
    if (line.next_duplicate(rank, 1) >= 0) return;
    *target = updates[line.update_at(rank) * line.shape.update_stride];
  }
};

struct ScatterCombine {
  template <typename T>
  static void apply(device T* target, device const T* updates, Line line, long rank) {
    if (line.next_duplicate(rank, -1) >= 0) return;
    Wide<T> total = widen(*target);
    for (; rank >= 0; rank = line.next_duplicate(rank, 1)) {
      const Wide<T> update = widen(updates[line.update_at(rank) * line.shape.update_stride]);
      total = combine(line.shape.mode, total, update);
    }
    *target = convert<T>(total);
  }
};

/// The loops walk the updates' shape. They give where the line starts in the table, the positions,
/// the updates and the order, and then the thread's rank in the line.
template <typename T, typename Action>
kernel void scatter_elements(device const long* positions [[buffer(0)]],
                             device const T* updates [[buffer(1)]],
                             device const uint* order [[buffer(2)]], device T* table [[buffer(3)]],
                             constant ScatterShape& shape [[buffer(4)]],
                             constant long* loops [[buffer(5)]],
                             uint group [[threadgroup_position_in_grid]],
                             uint group_size [[threads_per_threadgroup]],
                             uint member [[thread_position_in_threadgroup]]) {
  const long index = thread_number(group, group_size, member);
  if (index >= shape.count) return;
  const Offsets<5> at = locate<5>(index, loops);
  const Line line = {positions + at.of[1], order + at.of[3], shape};
  const long rank = at.of[4];
  device T* target = table + at.of[0] + line.position_at(rank) * shape.table_stride;
  Action::apply(target, updates + at.of[2], line, rank);
}
