// From the layout of a kernel's operand to a matrix.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/layout.h"
#include "cpu/matmul/matrix.h"

namespace plait::cpu {

/// A matrix of `layout`'s dtype with these strides, and no origin yet.
template <class View = Matrix>
View strided_matrix(const Layout& layout, std::int64_t row_stride, std::int64_t column_stride) {
  const auto element_bytes = static_cast<std::int32_t>(size_of(layout.dtype));
  return {nullptr, layout.dtype, element_bytes, {row_stride, nullptr}, {column_stride, nullptr}};
}

inline Matrix last_two_axes(const Layout& layout) {
  return strided_matrix(layout, layout.strides.end()[-2], layout.strides.back());
}

/// The strides of an operand without elements may be anything, and must not move its origin.
inline Layout with_safe_strides(Layout layout) {
  if (std::ranges::find(layout.shape, 0) != layout.shape.end()) {
    std::ranges::fill(layout.strides, 0);
  }
  return layout;
}

}  // namespace plait::cpu
