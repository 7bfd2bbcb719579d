// Running a program on tiles that another kernel chooses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/layout.h"
#include "cpu/program/interpreter.h"
#include "cpu/strided/tile.h"

namespace plait::cpu {

/// Works out a tile of the program's one output, from the same tile of each input.
class TileProgram {
 public:
  /// No tile is larger than `largest`, and unless `cuts_rows`, none has shorter rows. The next
  /// tile is usually the one below if it `goes_down`, and otherwise the next in memory.
  TileProgram(const Program& program, std::span<const Layout> inputs, std::vector<Pitch> pitches,
              Tile largest, bool cuts_rows, bool goes_down);

  std::int64_t scratch_bytes() const {
    return result_bytes_ + Interpreter::scratch_bytes(schedule_);
  }
  double nanoseconds_per_element() const { return schedule_.nanoseconds_per_element; }

  /// Where to put the address of each input's tile before calling `run`.
  std::span<std::byte*> inputs(std::byte* scratch) const {
    return Interpreter(schedule_, scratch + result_bytes_).operands().subspan(1);
  }
  /// Gives the tile, row-major and in the output's dtype.
  const std::byte* run(Tile tile, std::byte* scratch) const;

 private:
  std::vector<Pitch> pitches_;
  std::int64_t result_bytes_;
  Schedule schedule_;
};

/// The dtype of the program's first output.
Dtype output_dtype(const Program& program, std::size_t input_count);

}  // namespace plait::cpu
