// Giving a lowered program's values registers, and ordering its steps and its prefetching.
#include "cpu/program/schedule.h"

#include <algorithm>

#include "cpu/program/lowering.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

using Slot = Schedule::Slot;
using Step = Schedule::Step;

constexpr int none = -1;

/// Slots that are whole blocks share registers, each holding one from its making to its last use.
class RegisterAllocation {
 public:
  RegisterAllocation(Schedule& schedule, std::int64_t block_length)
      : schedule_(schedule), block_length_(block_length) {
    for (int index = 0; index < std::ssize(schedule.steps); ++index) {
      const Step& step = schedule.steps[index];
      // Releasing first lets a result replace an operand, which then must be of its size.
      for (const int operand : step.operands) release(schedule.slots[operand], index);
      for (int link = step.first_link; link < step.first_link + step.link_count; ++link) {
        release(schedule.slots[schedule.links[link].operand], index);
      }
      acquire(schedule.slots[step.result]);
    }
  }

 private:
  struct Register {
    std::int64_t offset;
    std::int64_t element_size;
  };

  static bool is_shared(const Slot& slot) { return !slot.is_uniform && !slot.is_invariant; }

  void release(Slot& slot, int step) {
    if (slot.base != Schedule::registers || slot.last_reader != step || !is_shared(slot)) return;
    slot.last_reader = none;
    free_.push_back({slot.offset, size_of(slot.dtype)});
  }

  void acquire(Slot& slot) {
    if (slot.base != Schedule::registers) return;
    const std::int64_t size = size_of(slot.dtype);
    const auto latest = std::find_if(free_.rbegin(), free_.rend(), [size](const Register& free) {
      return free.element_size == size;
    });
    if (is_shared(slot) && latest != free_.rend()) {
      slot.offset = latest->offset;
      free_.erase(std::next(latest).base());
    } else {
      slot.offset = schedule_.register_bytes;
      schedule_.register_bytes += whole_cache_lines(slot.is_uniform ? size : size * block_length_);
    }
  }

  Schedule& schedule_;
  std::int64_t block_length_;
  std::vector<Register> free_;
};

void hoist_invariant_steps(Schedule& schedule) {
  auto boundary = schedule.steps.begin();
  for (auto step = boundary; step != schedule.steps.end(); ++step) {
    if (schedule.slots[step->result].is_invariant) std::rotate(boundary++, step, step + 1);
  }
  schedule.invariant_step_count = boundary - schedule.steps.begin();
}

/// Each step prefetches a share of the next blocks, in proportion to the time that it takes.
void plan_prefetching(Schedule& schedule, std::span<const BlockLayout> operands,
                      std::int64_t block_length) {
  for (int operand = 0; operand < std::ssize(operands); ++operand) {
    if (!operands[operand].is_streamed) continue;
    schedule.streams.push_back({Schedule::first_operand + operand,
                                block_length * size_of(operands[operand].dtype),
                                operands[operand].gap});
  }
  if (schedule.streams.empty()) return;
  const std::span steps = std::span(schedule.steps).subspan(schedule.invariant_step_count);
  double total = 0;
  for (const Step& step : steps) total += step.nanoseconds;
  double elapsed = 0;
  for (Step& step : steps) {
    step.prefetch_begin = static_cast<int>(Schedule::whole_block * elapsed / total);
    elapsed += step.nanoseconds;
    step.prefetch_end = static_cast<int>(Schedule::whole_block * elapsed / total);
  }
}

}  // namespace

Schedule schedule_program(const Program& program, std::span<const BlockLayout> operands,
                          std::int64_t block_length) {
  Schedule schedule = lower_program(program, operands);
  const RegisterAllocation allocation(schedule, block_length);
  hoist_invariant_steps(schedule);
  plan_prefetching(schedule, operands, block_length);
  return schedule;
}

}  // namespace plait::cpu
