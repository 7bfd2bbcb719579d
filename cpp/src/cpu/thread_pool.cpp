// A persistent pool whose threads claim tasks from a counter.
#include "cpu/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <vector>

#include "core/backend.h"
#include "core/locking.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

/// Longer than the gap between two kernels of a plan, and about the cost of a few wake-ups.
constexpr std::chrono::microseconds spin_time{100};

/// Lets one thread wait for a condition on atomics: it spins briefly, and then sleeps.
class SpinCondition {
 public:
  /// A waiter that `yields` gives up its core while it spins, if any other thread wants it.
  explicit SpinCondition(bool yields) : yields_(yields) {}

  template <class Condition>
  void wait_until(const Condition& condition) {
    if (spin_until(condition)) return;
    std::unique_lock lock(mutex_);
    sleeping_ = true;
    wakeup_.wait(lock, condition);
    sleeping_ = false;
  }

  /// To be called after making the condition true.
  void notify() {
    if (!sleeping_) return;
    // Once the lock is free, the sleeper is either waiting or yet to test its condition.
    {
      const std::lock_guard lock(mutex_);
    }
    wakeup_.notify_one();
  }

 private:
  template <class Condition>
  bool spin_until(const Condition& condition) const {
    if (condition()) return true;
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    do {
      for (int spin = 0; spin < 64; ++spin) {
        if (condition()) return true;
        cpu_relax();
      }
      if (yields_) std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

  bool yields_;
  std::atomic<bool> sleeping_ = false;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

class Loop {
 public:
  Loop(std::int64_t task_count, ThreadBody body)
      : tasks_(task_count, /*is_shared=*/true), body_(body) {}

  void run_tasks(int thread) {
    try {
      body_.call(body_.context, tasks_, thread);
    } catch (...) {
      tasks_.drop_unclaimed();
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  TaskQueue tasks_;
  ThreadBody body_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

/// A loop is only offered to a worker. If the tasks run out before the worker gets a core, the
/// offer is withdrawn, so a crowded machine never makes the caller wait for an idle thread.
class alignas(cache_line_pair) Worker {
 public:
  explicit Worker(int thread) {
    std::thread([this, thread] { serve(thread); }).detach();
  }

  void offer(Loop& loop) {
    loop_ = &loop;
    state_ = State::Offered;
    offered_.notify();
  }

  void withdraw_or_wait() {
    State expected = State::Offered;
    if (state_.compare_exchange_strong(expected, State::Idle)) return;
    finished_.wait_until([this] { return state_ == State::Idle; });
  }

 private:
  enum class State : std::uint8_t { Idle, Offered, Running };

  [[noreturn]] void serve(int thread) {
    const bool has_last_processor = thread == processor_count() - 1;
    while (true) {
      offered_.wait_until([this] { return state_ == State::Offered; });
      // The caller of `async_eval` needs a processor, until it comes to wait for the result.
      if (has_last_processor) evaluation_mutex().wait_while_unattended();
      State expected = State::Offered;
      if (!state_.compare_exchange_strong(expected, State::Running)) continue;
      loop_->run_tasks(thread);
      state_ = State::Idle;
      finished_.notify();
    }
  }

  std::atomic<State> state_ = State::Idle;
  Loop* loop_ = nullptr;
  // An idle worker may be spinning on the caller's core. So it yields, while the caller, which has
  // more to do, does not.
  SpinCondition offered_{/*yields=*/true};
  SpinCondition finished_{/*yields=*/false};
};

/// It is never destroyed, so kernels can still run while the process exits.
class Pool {
 public:
  static Pool& instance() {
    static Pool* const pool = [] {
      pthread_atfork(nullptr, nullptr, [] { instance().forget_workers(); });
      return new Pool;
    }();
    return *pool;
  }

  void run(Loop& loop, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      loop.run_tasks(0);
      return;
    }
    const std::span<Worker* const> helpers = start_workers(static_cast<std::size_t>(threads) - 1);
    for (Worker* worker : helpers) worker->offer(loop);
    loop.run_tasks(0);
    for (Worker* worker : helpers) worker->withdraw_or_wait();
    busy_.store(false, std::memory_order_release);
  }

 private:
  Pool() = default;

  /// Up to `count` workers, each started when it is first needed.
  std::span<Worker* const> start_workers(std::size_t count) {
    try {
      workers_.reserve(count);  // So that no worker is started and then lost.
      while (workers_.size() < count) {
        workers_.push_back(new Worker(static_cast<int>(workers_.size()) + 1));
      }
    } catch (const std::exception&) {
      count = workers_.size();  // The system has no more threads to give, and fewer will do.
    }
    return std::span(workers_).first(count);
  }

  /// The child of a fork has none of its parent's threads.
  void forget_workers() {
    workers_.clear();
    busy_ = false;
  }

  std::atomic<bool> busy_ = false;
  std::vector<Worker*> workers_;
};

// Made at start-up: a fork waits for an evaluation, which could not register a handler meanwhile.
[[maybe_unused]] const Pool& early_pool = Pool::instance();

}  // namespace

int threads_for(double nanoseconds) {
  const double useful = nanoseconds / least_nanoseconds_per_thread;
  return static_cast<int>(
      std::clamp(useful, 1.0, static_cast<double>(AssumedThreads::or_else(thread_count()))));
}

void run_on_pool(std::int64_t task_count, int threads, ThreadBody body) {
  if (threads <= 1 || task_count <= 1) {
    TaskQueue tasks(task_count, /*is_shared=*/false);
    return body.call(body.context, tasks, 0);
  }
  const auto usable =
      std::min<std::int64_t>({task_count, threads, thread_count(), processor_count()});
  Loop loop(task_count, body);
  Pool::instance().run(loop, static_cast<int>(usable));
  loop.rethrow_failure();
}

}  // namespace plait::cpu
