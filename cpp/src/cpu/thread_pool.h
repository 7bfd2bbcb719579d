// Running the tasks of a kernel on the one pool of threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "cpu/sizes.h"
#include "cpu/task_shares.h"
#include "plait/cpu.h"

namespace plait::cpu {

/// The hardware threads that the process may run on. A loop never takes more threads than this: one
/// that lost its processor in the middle of a task would keep all the others waiting.
int processor_count();

/// A thread must get this much work to repay the cost of handing it over.
inline constexpr double least_nanoseconds_per_thread = 10'000;

/// How many threads are worth using for work that takes one thread about this long.
int threads_for(double nanoseconds);

/// The tasks of a loop, which its threads claim in order.
class TaskQueue {
 public:
  TaskQueue(std::int64_t count, bool is_shared) : count_(count), is_shared_(is_shared) {}

  std::optional<std::int64_t> claim() {
    constexpr auto relaxed = std::memory_order_relaxed;
    // An atomic addition would be a good part of a tiny kernel's time.
    const std::int64_t task = is_shared_ ? next_.fetch_add(1, relaxed) : next_.load(relaxed);
    if (!is_shared_) next_.store(task + 1, relaxed);
    return task < count_ ? std::optional(task) : std::nullopt;
  }
  /// It may be more than there are.
  std::int64_t claimed() const { return next_.load(std::memory_order_relaxed); }
  void drop_unclaimed() { next_ = count_; }

 private:
  std::int64_t count_;
  bool is_shared_;
  std::atomic<std::int64_t> next_ = 0;
};

/// A callable that is borrowed, so that starting a loop allocates nothing.
struct ThreadBody {
  const void* context;
  void (*call)(const void* context, TaskQueue& tasks, int thread);
};

void run_on_pool(std::int64_t task_count, int threads, ThreadBody body);

/// `parallel_for` for a body that claims its own tasks, and so can prepare for the next one. Each
/// thread that joins calls `body(tasks, thread)`, which must go on until no task is left.
template <class Body>
void parallel_claims(std::int64_t task_count, int threads, const Body& body) {
  const auto call = [](const void* context, TaskQueue& tasks, int thread) {
    (*static_cast<const Body*>(context))(tasks, thread);
  };
  run_on_pool(task_count, threads, {&body, call});
}

/// Calls `body(task, thread)` for each task in [0, task_count), and returns when all have ended.
///
/// Tasks start in order. `thread` is below `threads`, and no two tasks of this loop run at once
/// with the same value, so it can select scratch memory. Any number of the tasks may run on the
/// caller: all do if the pool is busy with another loop. If a task throws, the tasks that have not
/// started are dropped and the caller gets the exception.
template <class Body>
void parallel_for(std::int64_t task_count, int threads, const Body& body) {
  parallel_claims(task_count, threads, [&](TaskQueue& tasks, int thread) {
    while (const std::optional<std::int64_t> task = tasks.claim()) body(*task, thread);
  });
}

/// Calls `body(begin, end, thread)` for consecutive ranges of `grain` items that cover [0, count).
/// The ranges do not depend on the number of threads. They start in no order, and may go on
/// starting after one has thrown.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t grain, int threads, const Body& body) {
  const std::int64_t ranges = divide_up(count, grain);
  TaskShares shares(ranges, threads);
  parallel_claims(ranges, threads, [&](TaskQueue& /*in_order*/, int thread) {
    shares.run(thread, [&](std::int64_t range) {
      body(range * grain, std::min(count, (range + 1) * grain), thread);
    });
  });
}

}  // namespace plait::cpu
