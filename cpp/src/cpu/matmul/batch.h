// The leading axes of a Matmul's two operands, and the product at each position along them.
#pragma once

#include <cstdint>
#include <vector>

#include "core/backend.h"
#include "core/layout.h"
#include "cpu/matmul/matrix.h"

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
      // Dividing takes much of a tiny product's time, and the outermost axis needs none.
      const std::int64_t outer = position < axis->extent ? 0 : position / axis->extent;
      const std::int64_t index = position - outer * axis->extent;
      offsets.left += index * axis->left_stride;
      offsets.right += index * axis->right_stride;
      position = outer;
    }
    return offsets;
  }

 private:
  std::vector<BatchAxis> axes_;
};

/// The products of a batch, which differ only in their origins.
struct MatmulProblem {
  Batch batch;
  Product product;
  bool swaps_operands = false;

  /// Gives a copy of `product` the origins of this position.
  void place(Product& copy, std::int64_t position, const KernelArguments& arguments) const {
    const Batch::Offsets offsets = batch.offsets(position);
    Matrix& first = swaps_operands ? copy.right : copy.left;
    Matrix& second = swaps_operands ? copy.left : copy.right;
    first.origin = arguments.inputs[0] + offsets.left * first.element_bytes;
    second.origin = arguments.inputs[1] + offsets.right * second.element_bytes;
    copy.result.origin =
        arguments.outputs[0] + position * copy.rows * copy.columns * copy.result.element_bytes;
  }
};

}  // namespace plait::cpu
