// The Dequantize kernel, which writes quantized weights out.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/routines.h"
#include "cpu/sizes.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

/// Packs a block of weights as a product would, and rounds it into the result.
class DequantizeKernel final : public Kernel {
 public:
  DequantizeKernel(const Dequantize& spec, const KernelLayouts& layouts) : format_(spec.format) {
    const Layout& result = layouts.outputs[0];
    columns_ = result.shape.back();
    result_ = strided_matrix<ResultMatrix>(result, columns_, 1);
    for (std::size_t axis = 0; axis + 1 < result.shape.size(); ++axis) add_axis(layouts, axis);
    rows_ = outer_.back();
    outer_.pop_back();
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const Layout& layout = layouts.inputs[present(input)];
      inputs_[input] = strided_matrix(layout, rows_.strides[input], layout.strides.back());
    }
    const std::int64_t elements = element_count(result.shape);
    matrices_ = elements / (rows_.extent * columns_);
    team_ =
        Team(matrices_ * divide_up(rows_.extent, block_rows), 0.2 * static_cast<double>(elements));
    team_.reserve(block_floats * std::int64_t{sizeof(float)});
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }
  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    const std::int64_t row_blocks = divide_up(rows_.extent, block_rows);
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      for (std::int64_t row_block = begin; row_block < end; ++row_block) {
        run_row_block(arguments, row_block / row_blocks, row_block % row_blocks * block_rows,
                      reinterpret_cast<float*>(scratch));
      }
    });
  }

 private:
  // A block fits the L1 cache, and holds whole groups.
  static constexpr std::int64_t block_rows = 16;
  static constexpr std::int64_t block_columns = 256;
  static constexpr std::int64_t block_floats = block_rows * block_columns;

  struct Axis {
    std::int64_t extent = 1;
    std::array<std::int64_t, 3> strides{};
  };

  /// The scales stand in for biases that the format lacks.
  std::size_t present(std::size_t input) const {
    return std::min(input, format_.operand_count() - 1);
  }

  /// Merges it with the axis before wherever the strides allow.
  void add_axis(const KernelLayouts& layouts, std::size_t index) {
    Axis axis = {layouts.outputs[0].shape[index]};
    if (axis.extent == 1) return;
    bool continues = true;
    for (std::size_t input = 0; input < axis.strides.size(); ++input) {
      axis.strides[input] = layouts.inputs[present(input)].strides[index];
      continues = continues && outer_.back().strides[input] == axis.extent * axis.strides[input];
    }
    if (continues) {
      outer_.back() = {outer_.back().extent * axis.extent, axis.strides};
    } else {
      outer_.push_back(axis);
    }
  }

  Matrix input_at(const KernelArguments& arguments, std::size_t input, std::int64_t matrix) const {
    std::int64_t offset = 0;
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); matrix /= axis++->extent) {
      offset += matrix % axis->extent * axis->strides[input];
    }
    return inputs_[input].placed_at(arguments.inputs[present(input)], offset);
  }

  void run_row_block(const KernelArguments& arguments, std::int64_t matrix, std::int64_t row,
                     float* scratch) const {
    const Matrix words = input_at(arguments, 0, matrix);
    const Matrix scales = input_at(arguments, 1, matrix);
    const Matrix biases = input_at(arguments, 2, matrix);
    const ResultMatrix result =
        result_.placed_at(arguments.outputs[0], matrix * rows_.extent * columns_);
    const std::int64_t rows = std::min(block_rows, rows_.extent - row);
    for (std::int64_t column = 0; column < columns_; column += block_columns) {
      const std::int64_t columns = std::min(block_columns, columns_ - column);
      const QuantizationGroups groups = {scales, biases, format_, /*run_down_columns=*/false};
      dequantize_.pack(groups.words_from(words, row, column), groups.from(row, column), rows,
                       columns, {scratch, block_columns, 0});
      packing_.unpack({scratch, block_columns}, rows, columns, result.from(row, column));
    }
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const DequantizeRoutines& dequantize_ = routines<DequantizeRoutines>();
  QuantizedFormat format_;
  std::vector<Axis> outer_ = {Axis{}};
  Axis rows_;
  std::int64_t columns_;
  std::int64_t matrices_;
  std::array<Matrix, 3> inputs_;
  ResultMatrix result_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Dequantize& spec, const KernelLayouts& layouts) {
  return std::make_unique<DequantizeKernel>(spec, layouts);
}

}  // namespace plait::cpu
