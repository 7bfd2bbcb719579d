// Waiting for an interruptible mutex, and taking the locks across a fork.
#include "core/locking.h"

#include <pthread.h>

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "core/host.h"

namespace plait {
namespace {

/// How long a thread waits before it looks for an interrupt, and before others must let it go
/// first.
constexpr std::chrono::milliseconds patience(5);

/// The short lock is seldom held for as long as it takes to sleep and to wake.
constexpr int tries_before_sleeping = 64;

struct Locks {
  std::recursive_mutex short_mutex;
  std::vector<InterruptibleMutex*> long_mutexes;
};

Locks& locks() {
  static auto* const instance = new Locks;
  return *instance;
}

void before_fork() {
  if (!host().borrows_at_fork_and_exit()) evaluation_mutex().borrow();
  locks().short_mutex.lock();
}

void after_fork_in_parent() {
  locks().short_mutex.unlock();
  if (!host().borrows_at_fork_and_exit()) evaluation_mutex().unlock();
}

void after_fork_in_child() {
  // A recursive mutex knows its holder by a number that the fork has changed.
  std::construct_at(&locks().short_mutex);
  for (InterruptibleMutex* mutex : locks().long_mutexes) mutex->forget_other_threads();
  if (!host().borrows_at_fork_and_exit()) evaluation_mutex().unlock();
}

// The locks are made at start-up, so that no fork finds another thread in the middle of that.
[[maybe_unused]] const int fork_handlers = [] {
  evaluation_mutex();
  return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}();

}  // namespace

ShortLock::ShortLock() {
  std::recursive_mutex& mutex = locks().short_mutex;
  for (int tries = 0; tries < tries_before_sleeping; ++tries) {
    if (mutex.try_lock()) return;
    cpu_relax();
  }
  mutex.lock();
}

ShortLock::~ShortLock() { locks().short_mutex.unlock(); }

InterruptibleMutex& InterruptibleMutex::make() {
  const ShortLock lock;
  return *locks().long_mutexes.emplace_back(new InterruptibleMutex);
}

bool InterruptibleMutex::is_free(bool is_overdue) const {
  return depth_ == 0 && !is_lent_ && borrowers_ == 0 && (is_overdue || overdue_ == 0);
}

void InterruptibleMutex::take() {
  holder_ = std::this_thread::get_id();
  ++depth_;
}

bool InterruptibleMutex::wait_briefly(bool is_overdue) {
  std::unique_lock lock(mutex_);
  overdue_ += is_overdue;
  if (++waiters_ == 1 && is_handed_over_) changed_.notify_all();
  const bool has_come = changed_.wait_for(lock, patience, [&] { return is_free(is_overdue); });
  --waiters_;
  overdue_ -= is_overdue;
  if (has_come) take();
  return has_come;
}

void InterruptibleMutex::lock() {
  if (const std::scoped_lock lock(mutex_); is_mine() || is_free(false)) return take();
  host().run_unlocked([&] {
    for (bool is_overdue = false; !wait_briefly(is_overdue); is_overdue = true) {
      try {
        host().check_interrupt();
      } catch (...) {
        waiter_was_interrupted_ = true;
        throw;
      }
    }
  });
}

bool InterruptibleMutex::try_lock() {
  const std::scoped_lock lock(mutex_);
  if (!is_free(false)) return false;
  take();
  return true;
}

void InterruptibleMutex::unlock() {
  const std::scoped_lock lock(mutex_);
  if (--depth_ > 0) return;
  if (!is_lent_) is_handed_over_ = false;
  holder_ = {};
  changed_.notify_all();
}

void InterruptibleMutex::borrow() {
  if (const std::scoped_lock lock(mutex_); is_mine() || depth_ == 0) return take();
  host().run_unlocked([&] {
    std::unique_lock lock(mutex_);
    ++borrowers_;
    changed_.wait(lock, [&] { return depth_ == 0; });
    --borrowers_;
    take();
  });
}

void InterruptibleMutex::lend() {
  if (borrowers_ == 0) return;
  std::unique_lock lock(mutex_);
  if (!is_mine() || is_lent_) return;
  const int depth = std::exchange(depth_, 0);
  holder_ = {};
  is_lent_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return depth_ == 0 && borrowers_ == 0; });
  is_lent_ = false;
  holder_ = std::this_thread::get_id();
  depth_ = depth;
}

bool InterruptibleMutex::is_locked_once() {
  const std::scoped_lock lock(mutex_);
  return depth_ == 1 && !is_lent_;
}

void InterruptibleMutex::hand_over() {
  const std::scoped_lock lock(mutex_);
  holder_ = {};
  is_handed_over_ = true;
  waiter_was_interrupted_ = false;
}

void InterruptibleMutex::take_over() {
  const std::scoped_lock lock(mutex_);
  holder_ = std::this_thread::get_id();
}

void InterruptibleMutex::wait_while_unattended() {
  if (!is_unattended()) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !is_unattended(); });
}

void InterruptibleMutex::forget_other_threads() {
  const int depth = is_mine() ? depth_ : 0;
  new (this) InterruptibleMutex;  // The old mutex and condition may remember threads, and cannot be
                                  // destroyed.
  while (depth_ < depth) take();
}

InterruptibleMutex& evaluation_mutex() {
  static InterruptibleMutex& mutex = InterruptibleMutex::make();
  return mutex;
}

void interruption_point() {
  evaluation_mutex().lend();
  host().check_interrupt();
}

}  // namespace plait
