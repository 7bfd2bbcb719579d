// Dealing a loop's tasks to its threads, so that each finds its data in its own cache.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "cpu/sizes.h"

namespace plait::cpu {

/// Each thread starts on its own share of consecutive tasks, and then steals from the other shares.
///
/// So it takes the same part of an array in one kernel after another. That matters most where cores
/// have no cache in common, as on an EPYC. Nor do the threads compete for one counter.
class TaskShares {
 public:
  TaskShares(std::int64_t task_count, int threads) : count_(std::clamp(threads, 1, most_shares)) {
    for (int index = 0; index < count_; ++index) {
      shares_[index].next.store(task_count * index / count_, relaxed);
      shares_[index].end = task_count * (index + 1) / count_;
    }
  }

  /// Claims tasks for this thread until none is left, and calls `body(task)` for each.
  template <class Body>
  void run(int thread, const Body& body) {
    for (int turn = 0; turn < count_; ++turn) {
      auto& [next, end] = shares_[(thread + turn) % count_];
      // Reading first spares an empty share's cache line a write from every thread.
      while (next.load(relaxed) < end) {
        if (const std::int64_t task = next.fetch_add(1, relaxed); task < end) body(task);
      }
    }
  }

 private:
  struct alignas(cache_line_pair) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  /// Every thread ends by reading every share, so more threads than this have shares in common.
  static constexpr int most_shares = 64;
  static constexpr auto relaxed = std::memory_order_relaxed;

  int count_;
  std::array<Share, most_shares> shares_;
};

}  // namespace plait::cpu
