// What the executor asks of a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "core/kernel_spec.h"
#include "core/layout.h"
#include "plait/device.h"

namespace plait {

/// The layouts that a kernel is prepared for.
struct KernelLayouts {
  std::span<const Layout> inputs;
  std::span<const Layout> outputs;
};

/// The address of each operand's first element, aligned to its dtype only.
struct KernelArguments {
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* workspace = nullptr;  ///< Uninitialised, and aligned to a cache line.
  /// If so, the kernel must write nothing once work that was queued before it has met a bad index.
  bool is_conditional = false;
  /// The sizes of all operands in this plan, and in the evaluation's earlier ones. If that is
  /// little, they are likely to be in the cache still. It is only a hint for prefetching.
  double working_set_bytes = 0;
};

/// How a kernel shares its work among threads, as estimated when it is prepared.
struct WorkEstimate {
  std::int64_t pieces = 1;        ///< The tasks that threads can take at the same time.
  double nanoseconds = 0;         ///< Roughly what all of them would take one thread.
  std::int64_t packed_bytes = 0;  ///< What a product copies of its operands, repeats included.
  const char* microkernel = "";
};

/// While it exists, this thread prepares kernels for so many threads, whatever the process has.
class AssumedThreads {
 public:
  explicit AssumedThreads(int count) : outer_(std::exchange(assumed, count)) {}
  AssumedThreads(const AssumedThreads&) = delete;
  AssumedThreads& operator=(const AssumedThreads&) = delete;
  ~AssumedThreads() { assumed = outer_; }

  static int or_else(int count) { return assumed > 0 ? assumed : count; }

 private:
  static inline thread_local int assumed = 0;
  int outer_;
};

/// Exists while this thread runs a plan. A signal handler can start another inside it, whose queued
/// work and errors a backend must keep apart.
class RunningPlan {
 public:
  RunningPlan() { ++count; }
  RunningPlan(const RunningPlan&) = delete;
  RunningPlan& operator=(const RunningPlan&) = delete;
  ~RunningPlan() { --count; }

  static std::size_t depth() { return count; }

 private:
  static inline thread_local std::size_t count = 0;
};

/// Work whose layouts are fixed. All that depends on them is decided when it is prepared, so that
/// running it allocates nothing.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::size_t workspace_bytes() const { return 0; }
  virtual WorkEstimate estimate() const { return {}; }
  /// Does whatever could refuse the kernel, so that a plan fails before any step has written.
  virtual void load() const {}
  /// It may only queue the work, behind all that its backend was given before.
  virtual void run(const KernelArguments& arguments) const = 0;
};

/// Work that a backend has started, for which any thread may wait.
class QueuedWork {
 public:
  virtual ~QueuedWork() = default;
  /// As `Backend::finish`. It must be called once.
  virtual void wait() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// Whether it has this optional kernel for operands of these types.
  virtual bool supports(const CompositeKernel& kernel, std::span<const ArrayType> inputs) const = 0;
  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec,
                                          const KernelLayouts& layouts) const = 0;
  /// Whether products of bfloat16 operands are known to outrun those of float32 ones.
  virtual bool has_fast_bfloat16_products() const { return false; }
  /// Waits for the work that its kernels have queued, whose memory must live until then. Only once
  /// none is left does it throw the first error that the work met.
  virtual void finish() const {}
  /// Waits only until no bad index can be met, and leaves the rest to the caller. Null if nothing
  /// is queued.
  virtual std::unique_ptr<QueuedWork> submit() const { return nullptr; }
};

/// Throws std::invalid_argument, with the reason, if the device is not available.
const Backend& backend_of(Device device);

// The backends define these two.

const Backend& cpu_backend();

struct GpuSearch {
  const Backend* backend;
  std::string why_absent;  ///< Completes "the GPU was asked for, but ...".
};
const GpuSearch& find_gpu();

}  // namespace plait
