// A list of right operands, dense or quantized, among a kernel's inputs.
#pragma once

#include <array>
#include <cstdint>

#include "core/backend.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/matrix.h"

namespace plait::cpu {

/// They are input 1, of three axes. If they are quantized, their scales and any biases follow.
class Weights {
 public:
  explicit Weights(const KernelLayouts& layouts) : words_(describe(layouts, 1, false)) {}

  Weights(const KernelLayouts& layouts, const QuantizedMM& spec)
      : last_(spec.format.operand_count()),
        words_(describe(layouts, 1, spec.transposed)),
        groups_(QuantizationGroups{describe(layouts, 2, spec.transposed),
                                   describe(layouts, last_, spec.transposed), spec.format,
                                   spec.transposed}) {}

  /// The position of the input that follows them.
  std::size_t end() const { return last_ + 1; }

  /// Whether all are the same matrix.
  bool is_broadcast() const { return strides_ == Steps{}; }

  /// Gives the product a right operand that has no origin yet.
  void lay_out(Product& product) const {
    product.right = words_;
    product.groups = groups_;
  }

  /// Points the right operand of such a product at one matrix.
  void place(Product& product, const KernelArguments& arguments, std::int64_t index) const {
    const auto point = [&](Matrix& matrix, std::size_t input) {
      matrix.origin = arguments.inputs[input] + index * strides_[input] * matrix.element_bytes;
    };
    point(product.right, 1);
    if (!product.groups) return;
    point(product.groups->scales, 2);
    point(product.groups->biases, last_);
  }

 private:
  using Steps = std::array<std::int64_t, 4>;

  Matrix describe(const KernelLayouts& layouts, std::size_t input, bool transposed) {
    const Layout layout = with_safe_strides(layouts.inputs[input]);
    strides_[input] = layout.strides[0];
    Matrix matrix = last_two_axes(layout);
    // A row of one element, such as a single group's scale, is contiguous whatever its stride.
    if (layout.shape.back() == 1) matrix.columns.stride = 1;
    return transposed ? matrix.transposed() : matrix;
  }

  Steps strides_{};  ///< From one matrix to the next, for each input.
  std::size_t last_ = 1;
  Matrix words_;
  std::optional<QuantizationGroups> groups_;
};

}  // namespace plait::cpu
