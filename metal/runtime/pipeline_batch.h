// The pipelines of one plan.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "launch/launch.h"
#include "runtime/pipeline_cache.h"

namespace plait::metal {

/// The kernels that a thread prepares, until one of them runs, form a batch: in effect, a plan's.
/// The first to run has all their shaders compiled in parallel, so a shader that Metal refuses
/// stops the plan before the GPU has written anything.
class PipelineBatch {
 public:
  /// A kernel's part of a batch.
  class Share {
   public:
    /// Joins the thread's open batch, or opens one.
    explicit Share(std::span<const Dispatch> dispatches);
    /// One for each dispatch. If any of the batch cannot be made, every call throws.
    std::span<const Pipeline> pipelines() const;

   private:
    std::shared_ptr<PipelineBatch> batch_;
    std::size_t first_ = 0;
    std::size_t count_;
  };

  PipelineBatch() = default;
  PipelineBatch(const PipelineBatch&) = delete;
  PipelineBatch& operator=(const PipelineBatch&) = delete;
  ~PipelineBatch();

 private:
  /// Where the dispatches start in the batch, or nothing if it is closed.
  std::optional<std::size_t> join(std::span<const Dispatch> dispatches);
  void build();

  std::mutex mutex_;
  bool is_closed_ = false;
  std::atomic<bool> is_built_ = false;
  std::vector<Shader> shaders_;
  std::vector<std::int64_t> group_sizes_;
  std::vector<Pipeline> pipelines_;
};

}  // namespace plait::metal
