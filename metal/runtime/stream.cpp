// Filling command buffers, with barriers only between launches that conflict.
#include "runtime/stream.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <utility>

#include "core/error.h"
#include "runtime/gpu.h"
#include "runtime/pipeline_cache.h"

namespace plait::metal {
namespace {

/// Enough to hide the cost of a commit, and few enough that the GPU starts on a long plan while the
/// CPU encodes the rest.
constexpr std::size_t most_dispatches = 48;
/// About 10 ms of an M1's arithmetic. macOS ends a command buffer that holds up the display.
constexpr double most_cost = 1e10;

using Grid = MTL::DispatchThreadgroupsIndirectArguments;

MTL::Size size_from(const Extent& extent) {
  return {static_cast<NS::UInteger>(extent[0]), static_cast<NS::UInteger>(extent[1]),
          static_cast<NS::UInteger>(extent[2])};
}

}  // namespace

Stream& Stream::of_this_thread() {
  thread_local std::map<std::size_t, Stream> by_depth;
  return by_depth[RunningPlan::depth()];
}

Stream::~Stream() {
  // Every plan has finished or been submitted by now, so only the fence is left.
  const AutoreleaseScope scope;
  fence_.reset();
}

MTL::ComputeCommandEncoder& Stream::begin_launch(const Launch& launch, const Footprint& footprint,
                                                 double cost, bool is_conditional) {
  is_gated_ = is_conditional && committed_->report_count() > 0;
  if (is_gated_ && std::ranges::any_of(launch.dispatches, &Dispatch::is_ragged)) {
    is_gated_ = false;
    finish();  // Metal reads only whole groups from a buffer.
  }
  const std::size_t count = launch.dispatches.size();
  if (open_ && (dispatches_ + count > most_dispatches || cost_ + cost > most_cost)) commit();
  if (!open_) begin();
  cost_ += cost;
  holds_checks_ |= std::exchange(is_check_, false);
  if (is_gated_ && !gated_grids_) open_gate(std::max(most_dispatches, count));
  launch_ = footprint;
  if (footprint.conflicts_with(since_barrier_)) {
    barrier();
  } else {
    since_barrier_.include(footprint);
  }
  return *encoder_.get();
}

void Stream::barrier() {
  encoder_->memoryBarrier(MTL::BarrierScopeBuffers);
  since_barrier_ = launch_;
}

void Stream::dispatch(const Dispatch& dispatch) {
  const MTL::Size threads = size_from(dispatch.threads);
  if (is_gated_) {
    Grid& grid = static_cast<Grid*>(gated_grids_->contents())[dispatches_];
    std::ranges::transform(dispatch.groups, grid.threadgroupsPerGrid,
                           [](std::int64_t count) { return static_cast<std::uint32_t>(count); });
    encoder_->dispatchThreadgroups(gated_grids_.get(), dispatches_ * sizeof(Grid), threads);
  } else if (dispatch.is_ragged) {
    encoder_->dispatchThreads(size_from(dispatch.groups), threads);
  } else {
    encoder_->dispatchThreadgroups(size_from(dispatch.groups), threads);
  }
  ++dispatches_;
}

// The CPU writes the grids before the commit, and so before this kernel can empty them.
void Stream::open_gate(std::size_t dispatches) {
  const Shader shader{"check_index.metal", "close_gate", {}};
  const Pipeline pipeline = pipelines_of({&shader, 1}).front();
  gated_grids_ = buffer_holding(bytes_of(std::vector<Grid>(dispatches)));
  const std::array counts{
      static_cast<std::uint32_t>(committed_->report_count()),
      static_cast<std::uint32_t>(dispatches * std::size(Grid{}.threadgroupsPerGrid))};
  launch_ = {};
  if (dispatches_ > 0) barrier();
  encoder_->setComputePipelineState(pipeline.get());
  encoder_->setBuffer(committed_->reports(), 0, 0);
  encoder_->setBuffer(gated_grids_.get(), 0, 1);
  encoder_->setBytes(counts.data(), sizeof counts, 2);
  encoder_->dispatchThreadgroups({1, 1, 1}, {1, 1, 1});
  barrier();
}

// Metal tracks no hazard of our buffers, so a fence puts each command buffer after the last.

void Stream::begin() {
  if (!fence_) fence_ = NS::TransferPtr(gpu().device->newFence());
  auto commands = NS::RetainPtr(fence_ ? gpu().queue->commandBuffer() : nullptr);
  if (commands)
    encoder_ = NS::RetainPtr(commands->computeCommandEncoder(MTL::DispatchTypeConcurrent));
  if (!encoder_) fail<std::runtime_error>("metal", "the GPU would not take more work");
  open_ = std::move(commands);
  if (!committed_->is_idle()) encoder_->waitForFence(fence_.get());
}

void Stream::commit() {
  encoder_->updateFence(fence_.get());
  encoder_->endEncoding();
  encoder_.reset();
  committed_->commit(open_, std::exchange(holds_checks_, false));
  open_.reset();
  gated_grids_.reset();
  dispatches_ = 0;
  cost_ = 0;
  since_barrier_ = {};
}

Binding Stream::new_report(const CheckIndex& check, Dtype dtype) {
  if (committed_->report_count() == CommittedWork::most_reports) finish();
  gated_grids_.reset();  // The gate that is open knows nothing of this report.
  is_check_ = true;
  return committed_->new_report(check, dtype);
}

void Stream::finish() {
  if (open_) commit();
  committed_->wait();
}

std::unique_ptr<QueuedWork> Stream::submit() {
  if (open_) commit();
  committed_->wait_for_checks();
  return std::exchange(committed_, std::make_unique<CommittedWork>());
}

}  // namespace plait::metal
