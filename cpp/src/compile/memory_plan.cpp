// Blocks first take each other over in place; what is left shares one arena, by best fit.
#include "compile/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/buffer.h"
#include "core/error.h"

namespace plait {
namespace {

/// Hands out offsets in a span that grows as needed.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes) {
    auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove_gap(offset);
      if (size > bytes) add_gap(offset + bytes, size - bytes);
      return offset;
    }
    std::int64_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      remove_gap(offset);
    }
    if (__builtin_add_overflow(offset, bytes, &size_)) {
      fail("eval", "the arrays need more memory than can be addressed");
    }
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    if (auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) {
        offset = start;
        bytes += remove_gap(start);
      }
    }
    add_gap(offset, bytes);
  }

  std::int64_t size() const { return size_; }

 private:
  void add_gap(std::int64_t offset, std::int64_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  std::int64_t remove_gap(std::int64_t offset) {
    const std::int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> gaps_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t size_ = 0;
};

/// A plan ignores interrupts once it has overwritten an input. So the inputs stay intact through
/// this step, after which the work that is left is brief, or small beside the memory that they can
/// save.
int last_interruptible_step(const MemoryNeeds& needs) {
  constexpr double brief_bytes = 256 << 20;
  constexpr double most_writes_per_saved_byte = 32;
  double saved = 0;
  for (std::size_t input = 0; input < needs.input_count; ++input) {
    if (needs.blocks[input].writable) saved += static_cast<double>(needs.blocks[input].bytes);
  }
  double allowance = std::max(brief_bytes, most_writes_per_saved_byte * saved);
  for (auto step = static_cast<int>(needs.work.size()) - 1; step > 0; --step) {
    allowance -= needs.work[step];
    if (allowance < 0) return step - 1;
  }
  return -1;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(MemoryNeeds needs)
      : needs_(std::move(needs)),
        blocks_(needs_.blocks),
        hosts_(blocks_.size()),
        last_intact_step_(std::max(needs_.last_fallible_step, last_interruptible_step(needs_))) {
    std::iota(hosts_.begin(), hosts_.end(), std::size_t{0});
  }

  MemoryPlan run() {
    hand_over_in_place();
    house_outputs_in_dead_inputs();

    MemoryPlan plan;
    plan.addresses.resize(blocks_.size());
    std::vector<std::size_t> temporaries;
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      if (hosts_[block] != block) continue;
      if (is_input(block)) {
        plan.addresses[block].region = block;
      } else if (blocks_[block].is_output) {
        plan.addresses[block].region = needs_.input_count + plan.result_bytes.size();
        plan.result_bytes.push_back(blocks_[block].bytes);
      } else {
        temporaries.push_back(block);
      }
    }
    pack(std::move(temporaries), plan);
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      plan.addresses[block] = plan.addresses[host_of(block)];
    }
    return plan;
  }

 private:
  bool is_input(std::size_t block) const { return block < needs_.input_count; }

  std::size_t host_of(std::size_t block) const {
    while (hosts_[block] != block) block = hosts_[block];
    return block;
  }

  bool can_host(std::size_t host, const Block& guest) const {
    return blocks_[host].writable && !blocks_[host].is_output &&
           blocks_[host].bytes == guest.bytes &&
           (!is_input(host) || guest.first_step > last_intact_step_);
  }

  void move_into(std::size_t host, std::size_t guest) {
    hosts_[guest] = host;
    blocks_[host].last_step = blocks_[guest].last_step;
    blocks_[host].is_output = blocks_[guest].is_output;
  }

  void hand_over_in_place() {
    // Within a step, an output gets the first pick, and picks an input: that saves an allocation,
    // where any other pairing only saves room in the arena.
    std::ranges::stable_sort(
        needs_.in_place_candidates, {}, [&](const InPlaceCandidate& candidate) {
          const bool is_output = blocks_[candidate.to].is_output;
          return std::tuple(candidate.step, !is_output, is_input(candidate.from) != is_output);
        });
    std::vector<bool> given_away(blocks_.size());
    for (const auto& [step, from, to] : needs_.in_place_candidates) {
      const std::size_t host = host_of(from);
      if (hosts_[to] == to && !given_away[from] && blocks_[host].last_step == step &&
          can_host(host, blocks_[to])) {
        given_away[from] = true;
        move_into(host, to);
      }
    }
  }

  void house_outputs_in_dead_inputs() {
    std::set<std::tuple<std::int64_t, int, std::size_t>> donated;
    for (std::size_t input = 0; input < needs_.input_count; ++input) {
      const Block& block = blocks_[input];
      if (block.writable && !block.is_output) donated.emplace(block.bytes, block.last_step, input);
    }
    for (std::size_t block = needs_.input_count; block < blocks_.size(); ++block) {
      if (hosts_[block] != block || !blocks_[block].is_output) continue;
      const auto earliest = donated.lower_bound({blocks_[block].bytes, -1, 0});
      if (earliest == donated.end()) continue;
      const auto [bytes, last_step, input] = *earliest;
      if (last_step < blocks_[block].first_step && can_host(input, blocks_[block])) {
        move_into(input, block);
        donated.erase(earliest);
      }
    }
  }

  void pack(std::vector<std::size_t> by_birth, MemoryPlan& plan) const {
    const auto padded = [&](std::size_t block) {
      constexpr auto line = static_cast<std::int64_t>(Buffer::alignment);
      return std::max((blocks_[block].bytes + line - 1) / line, std::int64_t{1}) * line;
    };
    std::vector<std::size_t> by_death = by_birth;
    std::ranges::stable_sort(by_birth, {}, [&](auto block) { return blocks_[block].first_step; });
    std::ranges::stable_sort(by_death, {}, [&](auto block) { return blocks_[block].last_step; });
    const std::size_t region = needs_.input_count + plan.result_bytes.size();
    Arena arena;
    auto dead = by_death.begin();
    for (const std::size_t block : by_birth) {
      for (; blocks_[*dead].last_step < blocks_[block].first_step; ++dead) {
        arena.give_back(plan.addresses[*dead].offset, padded(*dead));
      }
      plan.addresses[block] = {region, arena.take(padded(block))};
    }
    plan.arena_bytes = arena.size();
  }

  MemoryNeeds needs_;
  std::vector<Block>& blocks_;
  /// The block whose memory each block uses. A host's lifetime grows to cover its guests'.
  std::vector<std::size_t> hosts_;
  int last_intact_step_;  // No input is overwritten until after it.
};

}  // namespace

MemoryPlan plan_memory(MemoryNeeds needs) { return MemoryPlanner(std::move(needs)).run(); }

}  // namespace plait
