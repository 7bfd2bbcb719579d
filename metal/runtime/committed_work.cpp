#include "runtime/committed_work.h"

#include <cstdint>
#include <stdexcept>
#include <utility>

#include "core/bad_index.h"
#include "core/error.h"
#include "launch/launch.h"
#include "runtime/gpu.h"
#include "runtime/residency.h"

namespace plait::metal {
namespace {

/// A queue holds 64 command buffers, which other threads share.
constexpr std::size_t most_committed = 48;

}  // namespace

CommittedWork::~CommittedWork() {
  if (gpu().is_inherited) {  // Only the parent can release them.
    for (auto& commands : command_buffers_) commands.detach();
    reports_.detach();
    return;
  }
  const AutoreleaseScope scope;
  command_buffers_.clear();
  reports_.reset();
}

void CommittedWork::commit(Owned<MTL::CommandBuffer> commands, bool holds_checks) {
  if (command_buffers_.size() == most_committed) wait_for_oldest();
  commit_residency();
  commands->commit();
  command_buffers_.push_back(std::move(commands));
  if (holds_checks) buffers_with_checks_ = command_buffers_.size();
  ++gpu().command_buffers;
}

void CommittedWork::wait_for_oldest() {
  MTL::CommandBuffer* const oldest = command_buffers_.front().get();
  oldest->waitUntilCompleted();
  if (oldest->status() == MTL::CommandBufferStatusError && !failure_) {
    failure_ = describe(oldest->error());
  }
  command_buffers_.pop_front();
  if (buffers_with_checks_ > 0) --buffers_with_checks_;
}

Binding CommittedWork::new_report(const CheckIndex& check, Dtype dtype) {
  if (!reports_) reports_ = buffer_holding(bytes_of(std::vector<IndexReport>(most_reports)));
  static_cast<IndexReport*>(reports_->contents())[checks_.size()] = {};
  checks_.push_back({check, dtype});
  return {reports_, (checks_.size() - 1) * sizeof(IndexReport)};
}

void CommittedWork::wait_for_checks() {
  while (buffers_with_checks_ > 0) wait_for_oldest();
  const auto is_bad = [&](std::size_t index) {
    return static_cast<const IndexReport*>(reports_->contents())[index].first_bad_thread !=
           IndexReport::no_thread;
  };
  for (std::size_t index = 0; index < checks_.size(); ++index) {
    if (failure_ || is_bad(index)) wait();
  }
}

void CommittedWork::wait() {
  if (!is_idle()) {
    require_own_gpu();
    ++gpu().waits;
  }
  const AutoreleaseScope scope;
  while (!is_idle()) wait_for_oldest();

  const std::vector<Check> checks = std::exchange(checks_, {});
  if (const auto failure = std::exchange(failure_, std::nullopt)) {
    fail<std::runtime_error>("metal", "the GPU failed to run its work: ", *failure);
  }
  for (std::size_t index = 0; index < checks.size(); ++index) {
    const IndexReport& report = static_cast<const IndexReport*>(reports_->contents())[index];
    if (report.first_bad_thread == IndexReport::no_thread) continue;
    report_bad_index(checks[index].spec,
                     is_unsigned(checks[index].dtype)
                         ? std::to_string(report.index)
                         : std::to_string(static_cast<std::int64_t>(report.index)),
                     report.element);
  }
}

}  // namespace plait::metal
