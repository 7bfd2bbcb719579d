// The interpreter that executes the steps of a schedule for one block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/block/bits.h"
#include "cpu/program/schedule.h"
#include "cpu/sizes.h"

namespace plait::cpu {

/// One thread's use of a schedule: its registers, and the addresses of the operands' blocks.
class Interpreter {
 public:
  static std::int64_t scratch_bytes(const Schedule& schedule) {
    const std::size_t bases = Schedule::first_operand + schedule.operand_count;
    return schedule.register_bytes + static_cast<std::int64_t>(bases * sizeof(std::byte*));
  }

  Interpreter(const Schedule& schedule, std::byte* scratch)
      : schedule_(schedule), bases_(as<std::byte*>(scratch + schedule.register_bytes)) {
    bases_[Schedule::registers] = scratch;
    bases_[Schedule::constant_pool] =
        reinterpret_cast<std::byte*>(const_cast<std::uint64_t*>(schedule.constants.data()));
  }

  /// To be set before steps are executed. Nothing is written through an input's address.
  std::span<std::byte*> operands() const {
    return {bases_ + Schedule::first_operand, schedule_.operand_count};
  }

  /// Executes a step for a block of `count` elements. One that loads or stores an operand which is
  /// not dense is left to `transfer(destination, source)`.
  template <class Transfer>
  void execute(const Schedule::Step& step, std::int64_t count, const Transfer& transfer) const {
    prefetch(step);
    const auto [x, y, z] = step.operands;
    if (step.action == Schedule::Action::Chain) return run_chain(step, count);
    if (step.action != Schedule::Action::Compute) return transfer(address(step.result), address(x));
    step.routine({address(step.result),
                  {address(x), address(y), address(z)},
                  schedule_.slots[step.result].is_uniform ? 1 : count,
                  step.uniform_operands});
  }

 private:
  void run_chain(const Schedule::Step& step, std::int64_t count) const {
    ChainCall call;
    call.result = as<float>(address(step.result));
    call.first = as<float>(address(step.operands[0]));
    call.count = count;
    call.link_count = step.link_count;
    for (int position = 0; position < step.link_count; ++position) {
      const auto [op, operand] = schedule_.links[step.first_link + position];
      call.links[position] = {op, schedule_.slots[operand].is_uniform, as<float>(address(operand))};
    }
    schedule_.run_chain(call);
  }

  /// Inlined by force, or GCC takes it for a function with no effect and drops the call.
  [[gnu::always_inline]] void prefetch(const Schedule::Step& step) const {
    for (const auto& [base, bytes, gap] : schedule_.streams) {
      // The last block has no successor, so the address is a number and not a pointer.
      const std::uintptr_t next = reinterpret_cast<std::uintptr_t>(bases_[base]) + bytes + gap;
      const std::int64_t end = bytes * step.prefetch_end / Schedule::whole_block;
      for (std::int64_t offset = bytes * step.prefetch_begin / Schedule::whole_block; offset < end;
           offset += cache_line) {
        __builtin_prefetch(reinterpret_cast<const void*>(next + offset), 0, 2);
      }
    }
  }

  std::byte* address(int slot) const {
    return bases_[schedule_.slots[slot].base] + schedule_.slots[slot].offset;
  }

  const Schedule& schedule_;
  std::byte** bases_;
};

}  // namespace plait::cpu
