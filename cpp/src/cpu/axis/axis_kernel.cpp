// Batching lines, and moving them to and from dense memory.
#include "cpu/axis/axis_kernel.h"

#include <cstdlib>

namespace plait::cpu {
namespace {

/// The operands of a nest. The guide is one of the others, and decides the order of the loops.
enum Place : std::uint8_t { Guide, Output, FirstInput, PlaceCount = FirstInput + 3 };

// Lines that lie side by side are taken together: enough to read a cache line of float32 only once,
// and more, for memory to stream, while they fill no more than a part of the L2 cache.
constexpr std::int64_t fewest_side_by_side = 16;
constexpr std::int64_t most_side_by_side = 64;
constexpr std::int64_t elements_side_by_side = 32 * block_capacity;

bool is_vector(const Layout& layout) { return layout.shape.size() == 1; }

bool is_strided(const Layout& layout, int axis) {
  return !is_vector(layout) && layout.shape[axis] > 1 && std::abs(layout.strides[axis]) > 1;
}

const Layout* first_strided_input(const KernelLayouts& layouts, int axis) {
  for (const Layout& input : layouts.inputs) {
    if (is_strided(input, axis)) return &input;
  }
  return nullptr;
}

/// Operands that are missing, left out, or the same for every line get strides of zero.
LoopNest nest_of(const KernelLayouts& layouts, int axis, bool only_strided) {
  const Shape& shape = layouts.inputs[0].shape;
  const Layout& output = layouts.outputs[0];
  const Layout* strided = first_strided_input(layouts, axis);
  const Layout still{Dtype::Bool, {}, Strides(shape.size())};
  std::array<const Layout*, PlaceCount> operands{};
  operands.fill(&still);
  operands[Guide] = strided == nullptr || is_strided(output, axis) ? &output : strided;
  if (!only_strided) operands[Output] = &output;
  for (std::size_t index = 0; index < layouts.inputs.size(); ++index) {
    const Layout& input = layouts.inputs[index];
    if (only_strided ? is_strided(input, axis) : !is_vector(input)) {
      operands.at(FirstInput + index) = &input;
    }
  }
  return LoopNest::over_all_but(axis, shape, operands);
}

}  // namespace

AxisKernel::AxisKernel(const KernelLayouts& layouts, int axis, double nanoseconds_per_element)
    : lines_(nest_of(layouts, axis, false)) {
  const std::int64_t length = std::max<std::int64_t>(layouts.inputs[0].shape[axis], 1);
  team_ =
      Team(lines_.size(), nanoseconds_per_element * static_cast<double>(lines_.size() * length));
  if (first_strided_input(layouts, axis) != nullptr) strided_lines_ = nest_of(layouts, axis, true);
  batch_size_ = std::max<std::int64_t>(block_capacity / length, 1);
  if (strided_lines_ || is_strided(layouts.outputs[0], axis)) {
    const std::int64_t fitting = elements_side_by_side / length & -fewest_side_by_side;
    batch_size_ =
        std::max(batch_size_, std::clamp(fitting, fewest_side_by_side, most_side_by_side));
  }
  batch_size_ = std::min(batch_size_, (strided_lines_ ? *strided_lines_ : lines_).inner_extent());

  output_ = describe(layouts.outputs[0], axis, Output);
  for (int input = 0; input < std::ssize(layouts.inputs); ++input) {
    inputs_.at(input) = describe(layouts.inputs[input], axis, FirstInput + input);
  }
}

AxisKernel::Operand AxisKernel::describe(const Layout& layout, int axis, int place) {
  const bool is_ahead = place != Output && is_strided(layout, axis);
  if (is_vector(layout)) axis = 0;
  const std::int64_t length = layout.shape[axis];
  const std::int64_t pitch = (is_ahead ? *strided_lines_ : lines_).inner_stride(place);
  Operand operand{TileAccess(layout.dtype, {pitch, byte_stride(layout, axis)}),
                  is_ahead ? Loading::Ahead : Loading::Together, length,
                  length * size_of(working_dtype(layout.dtype)), 0};
  if (place != Output && !is_ahead && (pitch == 0 || operand.access.is_in_place({1, length}))) {
    operand.loading = Loading::First;
    operand.pitch = pitch;
  }
  const Tile tile{operand.loading == Loading::First ? 1 : batch_size_, length};
  if (!operand.access.is_in_place(tile)) {
    operand.buffer = team_.reserve(operand.access.buffer_bytes(tile));
  }
  return operand;
}

void AxisKernel::run_batches(const KernelArguments& arguments, std::int64_t begin, std::int64_t end,
                             Loaded ahead, std::byte* scratch) const {
  lines_.for_each_run<PlaceCount>(begin, end, batch_size_, [&](auto offsets, std::int64_t lines) {
    std::byte* destination = arguments.outputs[0] + offsets[Output];
    std::byte* results = scratch + output_->buffer;
    const Tile tile{lines, output_->length};
    Batch batch{output_->access.block_for(destination, tile, results),
                {},
                lines,
                inputs_[0]->length,
                scratch};
    for (std::size_t index = 0; index < arguments.inputs.size(); ++index) {
      const auto& [access, loading, length, pitch, buffer] = *inputs_[index];
      batch.inputs[index] = {ahead[index], pitch};
      if (loading == Loading::Ahead) {
        ahead[index] += lines * pitch;
      } else {
        batch.inputs[index].first =
            access.load(arguments.inputs[index] + offsets[FirstInput + index],
                        {loading == Loading::First ? 1 : lines, length}, scratch + buffer);
      }
    }
    process(batch);
    output_->access.store(destination, tile, results);
  });
}

void AxisKernel::run(const KernelArguments& arguments) const {
  const auto run_lines = [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
    if (!strided_lines_) return run_batches(arguments, begin, end, {}, scratch);
    strided_lines_->for_each_run<PlaceCount>(
        begin, end, batch_size_, [&](auto offsets, std::int64_t lines) {
          Loaded ahead{};
          for (std::size_t index = 0; index < arguments.inputs.size(); ++index) {
            const Operand& input = *inputs_[index];
            if (input.loading != Loading::Ahead) continue;
            ahead[index] = input.access.load(arguments.inputs[index] + offsets[FirstInput + index],
                                             {lines, input.length}, scratch + input.buffer);
          }
          run_batches(arguments, begin, begin + lines, ahead, scratch);
          begin += lines;
        });
  };
  team_.share(arguments.workspace, run_lines, batch_size_);
}

}  // namespace plait::cpu
