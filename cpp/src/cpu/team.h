// Dividing a kernel's work and its workspace among threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/backend.h"
#include "cpu/sizes.h"
#include "cpu/thread_pool.h"

namespace plait::cpu {

/// The threads that share a kernel's items, each with scratch memory of its own.
class Team {
 public:
  Team() = default;
  Team(std::int64_t items, double nanoseconds)
      : items_(items),
        nanoseconds_(nanoseconds),
        threads_(static_cast<int>(std::clamp<std::int64_t>(items, 1, threads_for(nanoseconds)))) {}

  /// Sets aside part of every thread's scratch, and returns where that part starts.
  std::int64_t reserve(std::int64_t bytes) {
    const std::int64_t offset = scratch_bytes_;
    scratch_bytes_ += whole_cache_lines(bytes);
    return offset;
  }

  int threads() const { return threads_; }
  std::int64_t workspace_bytes() const { return threads_ * scratch_bytes_; }
  /// For `share` with this `multiple`.
  WorkEstimate estimate(std::int64_t multiple = 1) const {
    const std::int64_t most = threads_ == 1 ? 1 : threads_ * tasks_per_thread;
    return {std::clamp<std::int64_t>(divide_up(items_, multiple), 1, most), nanoseconds_};
  }

  /// Calls `body(begin, end, scratch)` for ranges that cover the items, and start at multiples of
  /// `multiple`. The ranges depend on the number of threads, so results must not depend on the
  /// ranges.
  template <class Body>
  void share(std::byte* workspace, const Body& body, std::int64_t multiple = 1) const {
    if (threads_ == 1) return body(std::int64_t{0}, items_, workspace);
    const std::int64_t grain = divide_up(items_, multiple * threads_ * tasks_per_thread) * multiple;
    parallel_ranges(items_, grain, threads_, [&](std::int64_t begin, std::int64_t end, int thread) {
      body(begin, end, workspace + thread * scratch_bytes_);
    });
  }

  /// Calls `body(item, scratch)` for each item in turn: for items that are large, and unequal.
  template <class Body>
  void share_singly(std::byte* workspace, const Body& body) const {
    parallel_for(items_, threads_, [&](std::int64_t item, int thread) {
      body(item, workspace + thread * scratch_bytes_);
    });
  }

  /// The same for items that are about equal. A thread starts on the same ones in every run.
  template <class Body>
  void deal_singly(std::byte* workspace, const Body& body) const {
    parallel_ranges(items_, 1, threads_, [&](std::int64_t item, std::int64_t /*end*/, int thread) {
      body(item, workspace + thread * scratch_bytes_);
    });
  }

 private:
  /// Several, so that the others can make up for a thread that starts late.
  static constexpr std::int64_t tasks_per_thread = 4;

  std::int64_t items_ = 0;
  double nanoseconds_ = 0;
  int threads_ = 1;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace plait::cpu
