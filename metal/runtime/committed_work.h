// Command buffers that the GPU has been given, and the errors that they may come back with.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/backend.h"
#include "runtime/binding.h"
#include "runtime/objects.h"

namespace plait::metal {

class CommittedWork final : public QueuedWork {
 public:
  static constexpr std::size_t most_reports = 1024;

  CommittedWork() = default;
  CommittedWork(const CommittedWork&) = delete;
  CommittedWork& operator=(const CommittedWork&) = delete;
  ~CommittedWork() override;

  /// Commits it. If the CPU is far ahead of the GPU, it first waits for the oldest.
  void commit(Owned<MTL::CommandBuffer> commands, bool holds_checks);
  bool is_idle() const { return command_buffers_.empty(); }

  /// A fresh IndexReport for one run of a check, which `wait` will read.
  Binding new_report(const CheckIndex& check, Dtype dtype);
  std::size_t report_count() const { return checks_.size(); }
  MTL::Buffer* reports() const { return reports_.get(); }

  /// Waits for the command buffers that hold checks. If one has failed, it goes on as `wait`.
  void wait_for_checks();
  /// Afterwards more work can be committed.
  void wait() override;

 private:
  struct Check {
    CheckIndex spec;
    Dtype dtype;
  };

  void wait_for_oldest();

  std::deque<Owned<MTL::CommandBuffer>> command_buffers_;
  std::optional<std::string> failure_;
  Owned<MTL::Buffer> reports_;
  std::vector<Check> checks_;            // One for each report in use.
  std::size_t buffers_with_checks_ = 0;  // No later one has any.
};

}  // namespace plait::metal
