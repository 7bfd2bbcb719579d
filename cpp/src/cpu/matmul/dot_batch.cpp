// Batches of dot products, taken many at a time: neighbours in a batch often share cache lines.
#include "cpu/matmul/dot_batch.h"

#include <algorithm>
#include <array>

#include "cpu/instruction_set.h"
#include "cpu/matmul/batch.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/routines.h"
#include "cpu/sizes.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

// A block of each operand fits the L2 cache, and spans whole cache lines along either axis.
constexpr std::int64_t block_rows = 32;
constexpr std::int64_t block_depth = 512;
constexpr std::int64_t packed_stride = block_depth + 16;
constexpr std::int64_t packed_floats = block_rows * packed_stride;

/// Each operand is seen as a matrix whose rows run along the innermost batch axis.
class DotBatchKernel final : public Kernel {
 public:
  explicit DotBatchKernel(const KernelLayouts& layouts)
      : batch_(layouts.inputs[0], layouts.inputs[1]) {
    const Layout& left = layouts.inputs[0];
    const Layout& right = layouts.inputs[1];
    const BatchAxis axis = batch_.take_innermost();
    rows_ = axis.extent;
    depth_ = left.shape.back();
    left_ = strided_matrix(left, axis.left_stride, left.strides.back());
    right_ = strided_matrix(right, axis.right_stride, right.strides.end()[-2]);
    result_ = strided_matrix<ResultMatrix>(layouts.outputs[0], rows_, 1);
    const double nanoseconds_each = 3 + 0.25 * static_cast<double>(depth_);
    team_ = Team(batch_.size() * divide_up(rows_, block_rows),
                 static_cast<double>(batch_.size() * rows_) * nanoseconds_each);
    team_.reserve(2 * packed_floats * std::int64_t{sizeof(float)});
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }
  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    const std::int64_t blocks = divide_up(rows_, block_rows);
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      for (std::int64_t block = begin; block < end; ++block) {
        run_block(arguments, block / blocks, block % blocks * block_rows,
                  reinterpret_cast<float*>(scratch));
      }
    });
  }

 private:
  void run_block(const KernelArguments& arguments, std::int64_t position, std::int64_t row,
                 float* scratch) const {
    const Batch::Offsets offsets = batch_.offsets(position);
    const Matrix left = left_.placed_at(arguments.inputs[0], offsets.left);
    const Matrix right = right_.placed_at(arguments.inputs[1], offsets.right);
    const std::int64_t rows = std::min(block_rows, rows_ - row);
    std::array<float, block_rows> sums{};
    for (std::int64_t step = 0; step < depth_; step += block_depth) {
      const std::int64_t depth = std::min(block_depth, depth_ - step);
      gemv_.add_row_dots(float_rows(left.from(row, step), rows, depth, scratch),
                         float_rows(right.from(row, step), rows, depth, scratch + packed_floats),
                         rows, depth, sums.data());
    }
    const ResultMatrix result = result_.placed_at(arguments.outputs[0], 0).from(position, row);
    packing_.unpack({sums.data(), 0}, 1, rows, result);
  }

  FloatRows float_rows(const Matrix& block, std::int64_t rows, std::int64_t depth,
                       float* scratch) const {
    if (block.dtype == Dtype::Float32 && block.columns.is_contiguous()) {
      return {reinterpret_cast<const float*>(block.origin), block.rows.stride};
    }
    packing_.pack(block, rows, depth, {scratch, packed_stride, 0});
    return {scratch, packed_stride};
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const GemvRoutines& gemv_ = routines<GemvRoutines>();
  Batch batch_;
  std::int64_t rows_;
  std::int64_t depth_;
  Matrix left_;
  Matrix right_;
  ResultMatrix result_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_dot_batch(const KernelLayouts& layouts) {
  return std::make_unique<DotBatchKernel>(layouts);
}

}  // namespace plait::cpu
