// The common part of kernels that work along one axis. A *line* is a 1-D slice along that axis.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/backend.h"
#include "cpu/strided/loop_nest.h"
#include "cpu/strided/tile.h"
#include "cpu/team.h"

namespace plait::cpu {

/// Maps a line of each input to a line of the output. Whatever their layouts, the lines reach
/// `process` in batches, each line with adjacent elements of the working dtype. An input that is
/// a vector is one line, which goes with every line of the first input.
class AxisKernel : public Kernel {
 public:
  std::size_t workspace_bytes() const final { return team_.workspace_bytes(); }
  WorkEstimate estimate() const final { return team_.estimate(batch_size_); }
  void run(const KernelArguments& arguments) const final;

 protected:
  static constexpr int most_inputs = 3;

  struct Lines {
    const std::byte* first = nullptr;  ///< Null for an input that the kernel was not given.
    std::int64_t pitch = 0;

    const std::byte* operator[](std::int64_t line) const { return first + line * pitch; }
  };

  struct Batch {
    std::byte* output;  ///< Its lines are adjacent.
    std::array<Lines, most_inputs> inputs;
    std::int64_t lines;
    std::int64_t length;  ///< Of a line of the first input.
    std::byte* scratch;
  };

  AxisKernel(const KernelLayouts& layouts, int axis, double nanoseconds_per_element);

  std::int64_t most_lines() const { return batch_size_; }
  /// Sets aside scratch for `process`, and returns its offset.
  std::int64_t reserve(std::int64_t bytes) { return team_.reserve(bytes); }
  virtual void process(const Batch& batch) const = 0;

 private:
  /// How an input's lines are loaded.
  enum class Loading : std::uint8_t {
    First,     ///< Only the first: the others are the same line, or can be read in place.
    Together,  ///< Into a buffer.
    Ahead,     ///< The same, for several batches at once, since they lie side by side.
  };

  struct Operand {
    TileAccess access;
    Loading loading;
    std::int64_t length;
    std::int64_t pitch;  ///< Of the lines once they are loaded.
    std::int64_t buffer;
  };
  using Loaded = std::array<const std::byte*, most_inputs>;

  Operand describe(const Layout& layout, int axis, int place);
  /// `ahead` has the first of these lines for each input that is loaded ahead.
  void run_batches(const KernelArguments& arguments, std::int64_t begin, std::int64_t end,
                   Loaded ahead, std::byte* scratch) const;

  LoopNest lines_;
  /// The same iterations, for only the inputs that are loaded ahead, so that more loops merge.
  std::optional<LoopNest> strided_lines_;
  Team team_;
  std::int64_t batch_size_;
  std::optional<Operand> output_;
  std::array<std::optional<Operand>, most_inputs> inputs_;
};

}  // namespace plait::cpu
