// The leading axes of a Matmul's two operands.
#pragma once

#include <cstdint>
#include <vector>

#include "core/layout.h"

namespace plait::cpu {

struct BatchAxis {
  std::int64_t extent = 1;
  std::int64_t left_stride = 0;
  std::int64_t right_stride = 0;
};

/// The axes, with those of extent 1 dropped and neighbours merged wherever the strides allow.
class Batch {
 public:
  Batch(const Layout& left, const Layout& right) {
    for (std::size_t index = 0; index + 2 < left.shape.size(); ++index) {
      BatchAxis axis = {left.shape[index], left.strides[index], right.strides[index]};
      if (axis.extent == 1) continue;
      // Empty operands have no elements to find, and their strides may be anything.
      if (left.shape.back() == 0) axis = {axis.extent, 0, 0};
      if (innermost().left_stride == axis.extent * axis.left_stride &&
          innermost().right_stride == axis.extent * axis.right_stride) {
        axis.extent *= take_innermost().extent;
      }
      axes_.push_back(axis);
    }
  }

  /// An axis of extent 1 if there are none.
  BatchAxis innermost() const { return axes_.empty() ? BatchAxis{} : axes_.back(); }

  BatchAxis take_innermost() {
    const BatchAxis axis = innermost();
    if (!axes_.empty()) axes_.pop_back();
    return axis;
  }

  std::int64_t size() const {
    std::int64_t size = 1;
    for (const BatchAxis& axis : axes_) size *= axis.extent;
    return size;
  }

  struct Offsets {
    std::int64_t left = 0;
    std::int64_t right = 0;
  };

  /// In elements, for the matrices at this row-major position.
  Offsets offsets(std::int64_t position) const {
    Offsets offsets;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      const std::int64_t index = position % axis->extent;
      offsets.left += index * axis->left_stride;
      offsets.right += index * axis->right_stride;
      position /= axis->extent;
    }
    return offsets;
  }

 private:
  std::vector<BatchAxis> axes_;
};

}  // namespace plait::cpu
