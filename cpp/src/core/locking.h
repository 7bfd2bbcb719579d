// The library's two kinds of lock. Both stay usable in the child of a fork.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace plait {

/// For each turn of a loop that waits by spinning.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Holds the one mutex of all shared bookkeeping, which is recursive. Being one, it has no order to
/// get wrong, and a fork need take no other. Its holder must not wait, evaluate or call the host,
/// as freeing a graph or borrowed memory may.
class ShortLock {
 public:
  ShortLock();
  ShortLock(const ShortLock&) = delete;
  ShortLock& operator=(const ShortLock&) = delete;
  ~ShortLock();
};

/// A recursive lock for work of any length. A thread waits for it with the host unlocked, can be
/// interrupted meanwhile, and is not starved. The child of a fork finds it free of other threads.
class InterruptibleMutex {
 public:
  /// It is never destroyed, so that threads may still use it while the process exits.
  static InterruptibleMutex& make();

  void lock();
  /// Succeeds only if no thread has it, not even this one.
  bool try_lock();
  void unlock();

  /// Locks it ahead of all others, and if need be while its holder pauses in `lend`.
  void borrow();
  /// If this thread has the lock and another wants to borrow it, waits until that one is done.
  void lend();

  /// For its holder: whether one `unlock` would free it, with no thread paused in `lend`.
  bool is_locked_once();
  /// Leaves such a lock to the thread that calls `take_over`. No other can get it in between.
  void hand_over();
  void take_over();
  bool is_handed_over() const { return is_handed_over_; }
  /// Sleeps for as long as it is handed over, and no thread waits for it.
  void wait_while_unattended();
  /// Whether Ctrl-C has ended a wait for it since it was handed over.
  bool waiter_was_interrupted() const { return waiter_was_interrupted_; }

  /// For the child of a fork, where only the calling thread goes on.
  void forget_other_threads();

 private:
  InterruptibleMutex() = default;

  bool is_mine() const { return holder_ == std::this_thread::get_id(); }
  bool is_free(bool is_overdue) const;
  bool is_unattended() const { return is_handed_over_ && waiters_ == 0; }
  void take();
  bool wait_briefly(bool is_overdue);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread::id holder_;
  int depth_ = 0;
  int overdue_ = 0;  // Threads that have waited long, and go before any newcomer.
  std::atomic<int> borrowers_ = 0;
  bool is_lent_ = false;
  std::atomic<bool> is_handed_over_ = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> waiter_was_interrupted_ = false;
};

/// One evaluation runs at a time. graph/node.h says who else must hold this.
InterruptibleMutex& evaluation_mutex();

/// For a running plan, with the host unlocked, at a point where stopping for good would do no harm.
/// It throws if the user asked to stop, and pauses while another thread forks or ends the process.
void interruption_point();

}  // namespace plait
