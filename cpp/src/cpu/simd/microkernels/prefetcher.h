// Bringing the next block of a product into the cache while a microkernel works on this one.
#pragma once

#include "cpu/matmul/routines.h"
#include "cpu/simd/vectors.h"
#include "cpu/sizes.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

/// The locality that `__builtin_prefetch` takes.
inline constexpr int into_l2_cache = 2;

/// About what fast memory can deliver in the time of one round, which is some 200 cycles.
inline constexpr int most_lines_per_round = 32;

/// A round's lines, asked for one at a time. Most requests repeat a line, which costs little.
struct SpreadPrefetch {
  [[gnu::always_inline]] void run_step() {
    __builtin_prefetch(reinterpret_cast<const void*>(next), /*rw=*/0, into_l2_cache);
    next += step;
  }

  std::uintptr_t next;
  std::uintptr_t step;
};

/// Prefetches the next operands a few cache lines at a time, so that memory works while the
/// arithmetic does. Asking in bursts would fill the queue of cache misses, which the microkernel
/// needs too.
class Prefetcher {
 public:
  Prefetcher(const PrefetchTargets& prefetch, std::int64_t rounds)
      : runs_(prefetch.right), later_(prefetch.left) {
    const std::int64_t lines = line_count(runs_) + line_count(later_);
    const std::int64_t needed = lines == 0 ? 0 : (lines + rounds - 1) / rounds;
    lines_per_round_ = needed < most_lines_per_round ? needed : most_lines_per_round;
  }

  void run_round() {
    std::uintptr_t next = next_;
    for (std::int64_t line = lines_per_round_; line > 0; --line, next += cache_line) {
      if (next >= end_) [[unlikely]] {
        if (!start_run()) return;
        next = next_;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(next), /*rw=*/0, into_l2_cache);
    }
    next_ = next;
  }

  /// In place of `run_round`, for a caller that can prefetch at each of the round's `steps`.
  [[gnu::always_inline]] SpreadPrefetch spread_round(int steps) {
    const auto bytes = static_cast<std::uintptr_t>(lines_per_round_ * cache_line);
    if (bytes > 0 && lines_per_round_ <= steps && next_ + bytes <= end_) [[likely]] {
      next_ += bytes;
      return {next_ - bytes, bytes / steps};
    }
    run_round();
    // To prefetch an address that is not mapped would walk the page tables each time.
    return {reinterpret_cast<std::uintptr_t>(this), 0};
  }

 private:
  static std::int64_t line_count(const Runs& runs) {
    return runs.count * ((runs.bytes + cache_line - 1) / cache_line);
  }

  bool start_run() {
    if (run_ == runs_.count) {
      runs_ = later_;
      later_.count = 0;
      run_ = 0;
      if (runs_.count == 0) {
        lines_per_round_ = 0;
        return false;
      }
    }
    const std::int64_t position = runs_.offsets != nullptr ? runs_.offsets[run_] : run_;
    const auto start = reinterpret_cast<std::uintptr_t>(runs_.start + position * runs_.stride);
    ++run_;
    next_ = start / cache_line * cache_line;
    end_ = start + static_cast<std::uintptr_t>(runs_.bytes);
    return true;
  }

  Runs runs_;
  Runs later_;
  std::int64_t run_ = 0;
  std::uintptr_t next_ = 0;
  std::uintptr_t end_ = 0;
  std::int64_t lines_per_round_;
};

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
