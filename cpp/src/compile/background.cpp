// One thread, started when it is first needed, which sleeps between evaluations.
#include "compile/background.h"

#include <pthread.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "core/host.h"
#include "core/locking.h"

namespace plait {
namespace {

/// That of a main thread, since planning recurses. macOS would give a sixteenth of it.
constexpr std::size_t background_stack_bytes = std::size_t{8} << 20;

thread_local bool is_in_background = false;

/// The real host does not know this thread, and is never called on it.
class BackgroundHost final : public Host {
 public:
  void check_interrupt() override {
    if (evaluation_mutex().waiter_was_interrupted()) throw std::runtime_error("interrupted");
  }
};

class BackgroundThread {
 public:
  /// Null if the system has no thread to give. It is never destroyed.
  static BackgroundThread* start() {
    auto made = std::make_unique<BackgroundThread>();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, background_stack_bytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    const int error = pthread_create(
        &thread, &attributes,
        [](void* self) -> void* { static_cast<BackgroundThread*>(self)->serve(); }, made.get());
    pthread_attr_destroy(&attributes);
    return error == 0 ? made.release() : nullptr;
  }

  void give(std::function<void()> work) {
    evaluation_mutex().hand_over();
    {
      const std::scoped_lock lock(mutex_);
      work_ = std::move(work);
    }
    has_work_.notify_one();
  }

 private:
  std::function<void()> next_work() {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return work_ != nullptr; });
    return std::exchange(work_, nullptr);
  }

  [[noreturn]] void serve() {
    BackgroundHost own_host;
    set_host_of_thread(own_host);
    is_in_background = true;
    while (true) {
      try {
        const std::function<void()> work = next_work();
        evaluation_mutex().take_over();
        work();
      } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs the arrays tries again.
      }
      evaluation_mutex().unlock();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::function<void()> work_;
};

/// Guarded by the evaluation mutex. The child of a fork starts another.
BackgroundThread* background = nullptr;

[[maybe_unused]] const int background_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { background = nullptr; });

/// A thread's variables are destroyed before the program's statics, which kernels may read.
struct WaitAtThreadExit {
  ~WaitAtThreadExit() { const std::scoped_lock lock(evaluation_mutex()); }
};

}  // namespace

bool background_is_ready() {
  if (!evaluation_mutex().is_locked_once() || !host().allows_background()) return false;
  if (background == nullptr) background = BackgroundThread::start();
  return background != nullptr;
}

void start_in_background(std::function<void()> work) {
  if (!host().borrows_at_fork_and_exit()) {
    thread_local const WaitAtThreadExit wait;
  }
  background->give(std::move(work));
}

bool errors_go_unseen() { return is_in_background && !evaluation_mutex().waiter_was_interrupted(); }

}  // namespace plait
