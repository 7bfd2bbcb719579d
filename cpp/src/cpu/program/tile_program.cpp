// A program's schedule for tiles, and the loads that go with it.
#include "cpu/program/tile_program.h"

#include <utility>

#include "cpu/sizes.h"

namespace plait::cpu {

Dtype output_dtype(const Program& program, std::size_t input_count) {
  return program.instructions[program.outputs[0] - input_count - program.constants.size()].dtype;
}

TileProgram::TileProgram(const Program& program, std::span<const Layout> inputs,
                         std::vector<Pitch> pitches, Tile largest, bool cuts_rows, bool goes_down)
    : pitches_(std::move(pitches)) {
  std::vector<BlockLayout> block_layouts{
      {output_dtype(program, inputs.size()), true, false, false, false}};
  const bool is_large = element_count(inputs[0].shape) >= least_elements_to_stream;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const auto [row, column] = pitches_[input];
    const std::int64_t size = size_of(inputs[input].dtype);
    const bool is_one_row = largest.rows == 1;
    const bool is_one_column = largest.columns == 1;
    const bool has_adjacent_rows = is_one_row || (!cuts_rows && row == largest.columns * size);
    const bool is_dense = has_adjacent_rows && (is_one_column || column == size);
    block_layouts.push_back(
        {.dtype = inputs[input].dtype,
         .is_dense = is_dense,
         .is_uniform = (is_one_row || row == 0) && (is_one_column || column == 0),
         .is_invariant = false,
         .is_streamed = is_large && is_dense,
         .gap = goes_down ? largest.rows * row - largest.count() * size : 0});
  }
  result_bytes_ = whole_cache_lines(largest.count() * size_of(block_layouts[0].dtype));
  schedule_ = schedule_program(program, block_layouts, largest.count());
}

const std::byte* TileProgram::run(Tile tile, std::byte* scratch) const {
  const Interpreter interpreter(schedule_, scratch + result_bytes_);
  interpreter.operands()[0] = scratch;
  for (const Schedule::Step& step : schedule_.steps) {
    interpreter.execute(step, tile.count(), [&](std::byte* destination, const std::byte* source) {
      const std::int64_t size = size_of(schedule_.slots[step.result].dtype);
      const Pitch dense{tile.columns * size, size};
      const bool is_load = step.action == Schedule::Action::Load;
      copy_tile(destination, dense, source, is_load ? pitches_[step.operands[0] - 1] : dense, tile,
                size);
    });
  }
  return scratch;
}

}  // namespace plait::cpu
