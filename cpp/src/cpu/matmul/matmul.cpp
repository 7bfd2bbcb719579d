// The Matmul kernel. It is a batched product, or split-K if the result is too small or too narrow
// to share among threads and the depth is long: the parts of the depth become one more batch axis,
// and are summed.
#include <algorithm>
#include <array>
#include <bit>

#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/matmul/batched.h"
#include "cpu/matmul/gemm.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/routines.h"

namespace plait::cpu {
namespace {

/// A larger result has enough rows and columns to cut.
constexpr std::int64_t largest_result = 128 * 128;

constexpr std::int64_t most_parts = 32;

// A part must repay the adding of its result, and the starting of a task.
constexpr std::int64_t least_depth = 1024;
constexpr std::int64_t least_volume = 1 << 15;
constexpr std::int64_t least_streamed_weights = 1 << 17;

/// Half such a row of float32 is a page, at whose end the hardware stops prefetching.
constexpr std::int64_t most_uncut_columns = 2048;

/// The kernel for `count` parts of this depth, each with a float32 result.
std::unique_ptr<Kernel> prepare_parts(const KernelLayouts& layouts, std::int64_t count,
                                      std::int64_t depth) {
  std::array operands = {layouts.inputs[0], layouts.inputs[1]};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    Layout& operand = operands[index];
    const std::size_t axis = operand.shape.size() - 1 - index;
    operand.shape[axis] = depth;
    operand.shape.insert(operand.shape.begin(), count);
    operand.strides.insert(operand.strides.begin(), depth * operand.strides[axis]);
  }
  Shape shape = layouts.outputs[0].shape;
  shape.insert(shape.begin(), count);
  const Layout result = row_major_layout({shape, Dtype::Float32});
  return prepare_batched({operands, {&result, 1}});
}

/// The workspace holds the result of each part and of the rest, and then that of the kernels.
class SplitKKernel final : public Kernel {
 public:
  SplitKKernel(const KernelLayouts& layouts, std::int64_t parts)
      : parts_(parts),
        size_(element_count(layouts.outputs[0].shape)),
        result_(strided_matrix<ResultMatrix>(layouts.outputs[0], 0, 1)) {
    const std::int64_t depth = layouts.inputs[0].shape.back();
    const std::int64_t part_depth = depth / parts / cache_line_floats * cache_line_floats;
    const std::int64_t covered = parts * part_depth;
    of_parts_ = prepare_parts(layouts, parts, part_depth);
    if (covered == depth) return;
    of_rest_ = prepare_parts(layouts, 1, depth - covered);
    const Matrix left = last_two_axes(layouts.inputs[0]);
    const Matrix right = last_two_axes(layouts.inputs[1]);
    rest_bytes_ = {covered * left.columns.stride * left.element_bytes,
                   covered * right.rows.stride * right.element_bytes};
  }

  std::size_t workspace_bytes() const override {
    return sum_bytes() +
           std::max(of_parts_->workspace_bytes(), of_rest_ ? of_rest_->workspace_bytes() : 0);
  }

  WorkEstimate estimate() const override { return of_parts_->estimate(); }

  void run(const KernelArguments& arguments) const override {
    auto* const sums = reinterpret_cast<float*>(arguments.workspace);
    std::byte* const workspace = arguments.workspace + sum_bytes();
    of_parts_->run({arguments.inputs, {&arguments.workspace, 1}, workspace});
    if (of_rest_) {
      const std::array inputs = {arguments.inputs[0] + rest_bytes_[0],
                                 arguments.inputs[1] + rest_bytes_[1]};
      const std::array outputs = {reinterpret_cast<std::byte*>(sums + parts_ * size_)};
      of_rest_->run({inputs, outputs, workspace});
    }
    for (std::int64_t part = 1; part < parts_ + (of_rest_ ? 1 : 0); ++part) {
      gemv_.add(sums + part * size_, size_, sums);
    }
    packing_.unpack({sums, 0}, 1, size_, result_.placed_at(arguments.outputs[0], 0));
  }

 private:
  std::size_t sum_bytes() const {
    return static_cast<std::size_t>(padded((parts_ + 1) * size_)) * sizeof(float);
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const GemvRoutines& gemv_ = routines<GemvRoutines>();
  std::int64_t parts_;
  std::int64_t size_;
  ResultMatrix result_;
  std::unique_ptr<Kernel> of_parts_;
  std::unique_ptr<Kernel> of_rest_;
  std::array<std::int64_t, 2> rest_bytes_{};  ///< Where the rest starts in each operand.
};

/// Whether it is one GEMV over row-major weights, whose rows are too short to cut: each thread's
/// cache would fetch the others' columns as well.
bool has_short_rows_to_stream(const KernelLayouts& layouts) {
  const Shape& result = layouts.outputs[0].shape;
  const std::int64_t rows = result.end()[-2];
  const std::int64_t columns = result.back();
  return element_count(result) == rows * columns && rows <= rows_per_pass &&
         columns >= cache_line_floats && columns <= most_uncut_columns &&
         layouts.inputs[1].strides.back() == 1;
}

/// How many parts the depth is worth splitting into, or fewer than two. It depends on the layouts
/// alone, so the result does not depend on the number of threads.
std::int64_t count_parts(const KernelLayouts& layouts) {
  const Layout& result = layouts.outputs[0];
  const std::int64_t size = element_count(result.shape);
  if (!sums_in_float(result.dtype) || size > largest_result) return 1;
  const std::int64_t depth = layouts.inputs[0].shape.back();
  const std::int64_t parts =
      std::min(most_parts, depth / std::max(least_depth, least_volume / size));
  if (has_short_rows_to_stream(layouts)) {
    const auto streams =
        static_cast<std::uint64_t>(depth * result.shape.back() / least_streamed_weights);
    return std::clamp(static_cast<std::int64_t>(std::bit_floor(streams)), parts, most_parts);
  }
  // A matrix and a vector are read once whichever way they are cut, and fastest in long lines.
  const auto [shorter, longer] = std::minmax(result.shape.end()[-2], result.shape.back());
  if (shorter <= rows_per_pass && longer > 256) return 1;
  return parts;
}

}  // namespace

std::unique_ptr<Kernel> prepare(const Matmul& /*spec*/, const KernelLayouts& layouts) {
  const std::int64_t parts = count_parts(layouts);
  if (parts < 2) return prepare_batched(layouts);
  return std::make_unique<SplitKKernel>(layouts, parts);
}

}  // namespace plait::cpu
