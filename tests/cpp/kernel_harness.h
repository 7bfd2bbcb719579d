// Running one kernel on operands of any layout, without the graph.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "core/backend.h"

namespace plait::testing {

using Index = std::vector<std::int64_t>;

/// Calls `visit(index)` for each element, in row-major order.
template <class Visitor>
void for_each_index(const Shape& shape, const Visitor& visit) {
  Index index(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

/// Elements in memory that fits them exactly. Copies share the memory.
struct Operand {
  Layout layout;
  std::shared_ptr<std::vector<std::byte>> memory;
  std::byte* data;

  explicit Operand(Layout wanted) : layout(std::move(wanted)) {
    std::int64_t before = 0;
    std::int64_t span = 1;
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      const auto reach = std::max<std::int64_t>(layout.shape[axis] - 1, 0) * layout.strides[axis];
      before -= std::min<std::int64_t>(reach, 0);
      span += std::abs(reach);
    }
    memory = std::make_shared<std::vector<std::byte>>(span * size_of(layout.dtype));
    data = memory->data() + before * size_of(layout.dtype);
  }
  Operand(Dtype dtype, const Shape& shape) : Operand(row_major_layout({shape, dtype})) {}

  template <class T>
  static Operand of(const std::vector<T>& values, Dtype dtype = dtype_of<T>()) {
    const Operand operand(dtype, {std::ssize(values)});
    std::copy(values.begin(), values.end(), reinterpret_cast<T*>(operand.data));
    return operand;
  }

  template <class T>
  std::vector<T> values() const {
    const auto* first = reinterpret_cast<const T*>(data);
    return {first, first + element_count(layout.shape)};
  }

  std::byte* at(const Index& index) const {
    return data + size_of(layout.dtype) * std::inner_product(index.begin(), index.end(),
                                                             layout.strides.begin(),
                                                             std::int64_t{0});
  }
  double get(const Index& index) const { return Scalar::load(at(index), layout.dtype).to_double(); }
  void set(const Index& index, double value) const { Scalar(value).store(at(index), layout.dtype); }
};

inline void run(const KernelSpec& spec, const std::vector<Operand>& inputs,
                const std::vector<Operand>& outputs, double working_set_bytes = 0) {
  std::vector<Layout> input_layouts;
  std::vector<Layout> output_layouts;
  std::vector<const std::byte*> input_data;
  std::vector<std::byte*> output_data;
  for (const Operand& input : inputs) {
    input_layouts.push_back(input.layout);
    input_data.push_back(input.data);
  }
  for (const Operand& output : outputs) {
    output_layouts.push_back(output.layout);
    output_data.push_back(output.data);
  }
  const auto kernel = cpu_backend().prepare(spec, {input_layouts, output_layouts});
  struct alignas(64) CacheLine {
    unsigned char bytes[64];
  };
  std::vector<CacheLine> lines((kernel->workspace_bytes() + 63) / 64);
  auto* workspace = reinterpret_cast<std::byte*>(lines.data());
  std::fill_n(workspace, kernel->workspace_bytes(), std::byte{0xff});
  kernel->run({input_data, output_data, workspace, false, working_set_bytes});
}

/// Applies one op to whole vectors.
template <class T, class Result = T>
std::vector<Result> apply_op(ElementOp op, const std::vector<T>& x, const std::vector<T>& y = {}) {
  const Operand result(dtype_of<Result>(), {std::ssize(x)});
  const Program program{{}, {{op, dtype_of<Result>(), {0, 1, 0}}}, {2}};
  run(program, {Operand::of(x), Operand::of(y.empty() ? x : y)}, {result});
  return result.values<Result>();
}

/// The number of elements that differ from `expected(index)`, rounded to the operand's dtype, by
/// more than a relative tolerance.
template <class Expected>
int mismatches(const Operand& actual, const Expected& expected, double tolerance = 0) {
  int count = 0;
  for_each_index(actual.layout.shape, [&](const Index& index) {
    const double wanted = Scalar(expected(index)).rounded_to(actual.layout.dtype).to_double();
    const double got = actual.get(index);
    count += !(got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
               (std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * std::abs(wanted)));
  });
  return count;
}

/// Draws shapes and layouts on both sides of the sizes at which the kernels change their ways.
class Cases {
 public:
  int below(std::int64_t bound) { return static_cast<int>(engine_() % bound); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Dtype dtype() {
    return pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16, Dtype::Float16, Dtype::Float64,
                 Dtype::Int16, Dtype::Int32, Dtype::Int64, Dtype::Complex64});
  }

  Shape shape(std::int64_t most_elements = 6000) {
    while (true) {
      Shape drawn(1 + below(4));
      for (auto& extent : drawn)
        extent = pick({1, 2, 3, 5, 8, 17, 32, 45, 70, 130, 600, 1024, 2100});
      if (element_count(drawn) <= most_elements) return drawn;
    }
  }

  /// Its axes may be permuted, reversed, spaced out, and broadcast if `may_broadcast`.
  Layout layout(Dtype dtype, const Shape& shape, bool may_broadcast) {
    Layout drawn = row_major_layout({shape, dtype});
    if (below(3) == 0) return drawn;
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(2) == 0) std::shuffle(order.begin(), order.end(), engine_);
    std::int64_t stride = 1;
    for (const int axis : order) {
      drawn.strides[axis] = 0;
      if (may_broadcast && below(4) == 0) continue;
      stride *= pick({1, 1, 1, 1, 1, 2});
      drawn.strides[axis] = stride * pick({1, 1, 1, 1, 1, -1});
      stride *= shape[axis];
    }
    return drawn;
  }

  /// Whole numbers in [least, least + range), which keep arithmetic exact.
  Operand input(Dtype dtype, const Shape& shape, int least = -4, std::int64_t range = 9) {
    const Operand operand(layout(dtype, shape, true));
    for_each_index(shape, [&](const Index& index) { operand.set(index, least + below(range)); });
    return operand;
  }

 private:
  std::mt19937_64 engine_{7};
};

}  // namespace plait::testing
