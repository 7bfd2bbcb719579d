// Running a program one block at a time, so that its intermediate values stay in the L1 cache.
#include <span>

#include "cpu/kernels.h"
#include "cpu/program/interpreter.h"
#include "cpu/program/tiling.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

/// Lists the operands as the tiling numbers them. Nothing is written through an input's address.
void list_addresses(const KernelArguments& arguments, std::span<std::byte*> addresses) {
  auto next = addresses.begin();
  for (std::byte* output : arguments.outputs) *next++ = output;
  for (const std::byte* input : arguments.inputs) *next++ = const_cast<std::byte*>(input);
}

/// A single op reads steadily, so the hardware prefetches for it, and a burst would only stall it.
bool streams(const Program& program, const KernelLayouts& layouts) {
  return program.instructions.size() > 1 &&
         element_count(layouts.outputs[0].shape) >= least_elements_to_stream;
}

Schedule schedule_for(const Program& program, const KernelLayouts& layouts, const Tiling& tiling) {
  std::vector<BlockLayout> block_layouts;
  block_layouts.reserve(layouts.outputs.size() + layouts.inputs.size());
  for (const auto& side : {layouts.outputs, layouts.inputs}) {
    for (const Layout& layout : side) {
      const auto operand = static_cast<int>(block_layouts.size());
      const bool is_dense = tiling.is_dense(operand, size_of(layout.dtype));
      const bool is_invariant = tiling.is_invariant(operand);
      block_layouts.push_back({layout.dtype, is_dense, tiling.is_uniform(operand), is_invariant,
                               streams(program, layouts) && is_dense && !is_invariant});
    }
  }
  return schedule_program(program, block_layouts, tiling.full_block().count);
}

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(const Program& program, const KernelLayouts& layouts)
      : tiling_(layouts, block_capacity, square_side),
        schedule_(schedule_for(program, layouts, tiling_)),
        team_(tiling_.block_count(),
              schedule_.nanoseconds_per_element *
                  static_cast<double>(tiling_.block_count() * tiling_.full_block().count)) {
    team_.reserve(Interpreter::scratch_bytes(schedule_));
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      run_blocks(arguments, begin, end, scratch);
    });
  }

 private:
  /// Four cache lines of float32. Shorter pieces of rows come from memory much more slowly.
  static constexpr std::int64_t square_side = 64;

  void run_blocks(const KernelArguments& arguments, std::int64_t begin, std::int64_t end,
                  std::byte* scratch) const {
    const Interpreter interpreter(schedule_, scratch);
    const std::span steps(schedule_.steps);
    list_addresses(arguments, interpreter.operands());
    execute(steps.first(schedule_.invariant_step_count), tiling_.full_block(), interpreter);
    for (std::int64_t index = begin; index < end; ++index) {
      list_addresses(arguments, interpreter.operands());
      const Tiling::Block block = tiling_.locate(index, interpreter.operands());
      execute(steps.subspan(schedule_.invariant_step_count), block, interpreter);
    }
  }

  void execute(std::span<const Schedule::Step> steps, const Tiling::Block& block,
               const Interpreter& interpreter) const {
    for (const Schedule::Step& step : steps) {
      interpreter.execute(step, block.count, [&](std::byte* destination, const std::byte* source) {
        const bool is_load = step.action == Schedule::Action::Load;
        tiling_.copy({destination, is_load ? Tiling::scratch : step.result, source,
                      is_load ? step.operands[0] : Tiling::scratch,
                      size_of(schedule_.slots[step.result].dtype)},
                     block);
      });
    }
  }

  Tiling tiling_;
  Schedule schedule_;
  Team team_;
};

/// A program that only copies needs no registers: the bits go straight from input to output.
class CopyKernel final : public Kernel {
 public:
  explicit CopyKernel(const KernelLayouts& layouts)
      : tiling_(layouts, capacity, square_side),
        size_(size_of(layouts.outputs[0].dtype)),
        team_(tiling_.block_count(),
              0.2 * static_cast<double>(tiling_.block_count() * tiling_.full_block().count)) {}

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    team_.share(nullptr, [&](std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
      for (std::int64_t index = begin; index < end; ++index) {
        std::array<std::byte*, 2> addresses{};
        list_addresses(arguments, addresses);
        const Tiling::Block block = tiling_.locate(index, addresses);
        tiling_.copy({addresses[0], 0, addresses[1], 1, size_}, block);
      }
    });
  }

 private:
  /// Nothing is read twice, so blocks need not fit a cache; they only divide the work.
  static constexpr std::int64_t capacity = 16 * block_capacity;
  static constexpr std::int64_t square_side = 128;

  Tiling tiling_;
  std::int64_t size_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Program& spec, const KernelLayouts& layouts) {
  if (layouts.inputs.size() == 1 && spec.constants.empty() && spec.instructions.size() == 1 &&
      spec.instructions[0].op == ElementOp::Copy) {
    return std::make_unique<CopyKernel>(layouts);
  }
  return std::make_unique<ProgramKernel>(spec, layouts);
}

}  // namespace plait::cpu
