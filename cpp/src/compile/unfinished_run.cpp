#include "compile/unfinished_run.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "core/host.h"
#include "core/locking.h"

namespace plait {
namespace {

class Outcome final : public Dependency {
 public:
  void wait() const override {
    if (!is_known_) finish_unfinished_run();
    if (error_) std::rethrow_exception(error_);
  }
  void require_intact() const override { wait(); }

  void set(std::exception_ptr error) {
    error_ = std::move(error);
    is_known_ = true;
  }

 private:
  std::exception_ptr error_;
  std::atomic<bool> is_known_ = false;
};

struct UnfinishedRun {
  std::function<void()> finish;
  std::shared_ptr<Outcome> outcome;
};

/// It is never destroyed, since the GPU may be using its memory when the process exits.
UnfinishedRun& unfinished() {
  static auto* const run = new UnfinishedRun;
  return *run;
}

}  // namespace

std::shared_ptr<const Dependency> leave_unfinished(std::function<void()> finish) {
  unfinished() = {std::move(finish), std::make_shared<Outcome>()};
  return unfinished().outcome;
}

std::exception_ptr finish_unfinished_run() {
  const std::scoped_lock lock(evaluation_mutex());
  if (!unfinished().outcome) return nullptr;
  const UnfinishedRun run = std::exchange(unfinished(), {});
  std::exception_ptr error;
  try {
    host().run_unlocked(run.finish);
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  run.outcome->set(error);
  return error;
}

std::shared_ptr<const Dependency> failed_run(std::exception_ptr error) {
  auto outcome = std::make_shared<Outcome>();
  outcome->set(std::move(error));
  return outcome;
}

}  // namespace plait
