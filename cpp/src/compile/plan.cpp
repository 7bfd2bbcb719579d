// The executor.
#include "compile/plan.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "compile/profile.h"
#include "compile/unfinished_run.h"
#include "core/error.h"
#include "core/locking.h"
#include "core/memory_reservation.h"

namespace plait {
namespace {

/// Guarded by the evaluation mutex.
double working_set_bytes = 0;

/// Puts this thread after all that other threads did before they dropped their references, which
/// reading the count does not. Dropping a copy does, and unlike a fence, ThreadSanitizer sees it.
template <class T>
void synchronize_with_former_owners(const std::shared_ptr<T>& shared) {
  std::shared_ptr<T>(shared).reset();
}

using Buffers = std::vector<std::shared_ptr<Buffer>>;
using Dependencies = std::vector<std::shared_ptr<const Dependency>>;

Dependencies dependencies_of(const Buffers& buffers) {
  Dependencies all;
  for (const auto& buffer : buffers) {
    if (buffer->dependency()) all.push_back(buffer->dependency());
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

/// Makes the inputs that the plan's first `steps` steps overwrite depend on `source`.
void tie_overwritten_inputs(const Plan& plan, std::size_t steps, const Buffers& buffers,
                            const std::shared_ptr<const Dependency>& source) {
  for (const Plan::Step& step : std::span(plan.steps).first(steps)) {
    const Address* outputs = &plan.operands[step.first_operand + step.input_count];
    for (const Address& output : std::span(outputs, step.output_count)) {
      if (output.region < plan.input_count) buffers[output.region]->depend_on(source);
    }
  }
}

/// For a plan that has run. If a file changed under it, the inputs that it overwrote cannot be put
/// back, so from now on they raise that file's error too.
void require_intact(const Dependencies& sources, const Plan& plan, const Buffers& buffers) {
  for (const auto& source : sources) {
    try {
      source->require_intact();
    } catch (const ChangedFileError&) {
      tie_overwritten_inputs(plan, plan.steps.size(), buffers, source);
      throw;
    }
  }
}

/// Gives the work that is left unfinished, if any.
std::unique_ptr<QueuedWork> run_steps(const Plan& plan, Frame& frame, const Buffers& buffers,
                                      Completion completion) {
  std::unique_ptr<QueuedWork> queued;
  try {
    if (!plan.is_long) {
      frame.run(false);
    } else {
      host().run_unlocked([&] {
        plan.load();
        frame.start(true);
        if (completion == Completion::Deferred && RunningPlan::depth() == 1)
          queued = frame.submit();
        frame.finish();
      });
    }
  } catch (const std::out_of_range&) {
    throw;  // After a bad index, the steps that would overwrite an input do nothing.
  } catch (const std::exception& error) {
    if (frame.steps_started() <= plan.point_of_no_return) throw;
    const std::runtime_error loss(text(
        "[eval] this array is lost: it was being updated in place by a step that failed with: ",
        error.what()));
    tie_overwritten_inputs(plan, frame.steps_started(), buffers,
                           failed_run(std::make_exception_ptr(loss)));
    throw;
  }
  return queued;
}

}  // namespace

std::int64_t Plan::peak_bytes() const {
  return std::accumulate(result_bytes.begin(), result_bytes.end(), arena_bytes);
}

void Plan::load() const {
  for (const Step& step : steps) step.kernel->load();
}

Frame::Frame(const Plan& plan, std::span<const std::byte* const> inputs, std::byte* arena)
    : plan_(plan),
      regions_(plan.input_count + plan.result_bytes.size() + 1),
      operands_(plan.operands.size()) {
  for (std::size_t index = 0; index < inputs.size(); ++index) place_input(index, inputs[index]);
  regions_.back() = arena;
}

Frame::~Frame() {
  try {
    finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an earlier one is on its way.
  }
}

void Frame::place_input(std::size_t index, const std::byte* memory) {
  regions_[index] = const_cast<std::byte*>(memory);  // Written only if it was donated.
}

void Frame::place_result(std::size_t index, std::byte* memory) {
  regions_[plan_.input_count + index] = memory;
}

void Frame::place_output(std::size_t index, std::byte* memory) {
  regions_[plan_.outputs[index].address.region] = memory;
}

void Frame::finish() {
  if (busy_ != nullptr) std::exchange(busy_, nullptr)->finish();
}

std::unique_ptr<QueuedWork> Frame::submit() {
  return busy_ != nullptr ? std::exchange(busy_, nullptr)->submit() : nullptr;
}

void Frame::run(bool interruptible) {
  start(interruptible);
  finish();
}

void Frame::start(bool interruptible) {
  std::ranges::transform(plan_.operands, operands_.begin(), [&](const Address& address) {
    return regions_[address.region] + address.offset;
  });
  const bool is_timed = is_profiling();
  for (steps_started_ = 0; steps_started_ < plan_.steps.size(); ++steps_started_) {
    if (interruptible && steps_started_ <= plan_.point_of_no_return) interruption_point();
    const Plan::Step& step = plan_.steps[steps_started_];
    if (step.backend != busy_) finish();
    busy_ = step.backend;
    std::byte* const* inputs = &operands_[step.first_operand];
    std::byte* const* outputs = inputs + step.input_count;
    const KernelArguments arguments{{inputs, step.input_count},
                                    {outputs, step.output_count},
                                    outputs[step.output_count],
                                    plan_.can_fail && steps_started_ >= plan_.point_of_no_return,
                                    working_set_bytes};
    if (is_timed && step.summary) {
      run_timed(step, arguments);
    } else {
      step.kernel->run(arguments);
    }
  }
}

void Frame::run_timed(const Plan::Step& step, const KernelArguments& arguments) {
  TimedEvent event(step.summary);
  step.kernel->run(arguments);
  finish();  // A GPU has only queued the work.
  event.finish(arguments);
}

std::vector<Storage> execute(const Plan& plan, const Arrays& inputs, Completion completion) {
  const RunningPlan running;
  const ReservationScope reservations;
  // Holding the inputs' buffers also keeps a signal handler's evaluation from being given them.
  Buffers buffers;
  buffers.reserve(inputs.size() + plan.result_bytes.size());
  const auto arena = std::make_shared<const Buffer>(plan.arena_bytes);
  Frame frame(plan, {}, arena->data());
  for (const Array& input : inputs) {
    const Storage& storage = *input.value()->storage();
    frame.place_input(buffers.size(), storage.first());
    buffers.push_back(storage.buffer);
  }
  const Dependencies sources = dependencies_of(buffers);
  for (const auto& source : sources) source->require_intact();
  for (std::size_t result = 0; result < plan.result_bytes.size(); ++result) {
    buffers.push_back(std::make_shared<Buffer>(plan.result_bytes[result]));
    frame.place_result(result, buffers.back()->data());
  }

  std::vector<Storage> outputs;
  outputs.reserve(plan.outputs.size());
  for (const auto& [address, strides] : plan.outputs) {
    const std::int64_t start =
        address.region < inputs.size() ? inputs[address.region].value()->storage()->offset : 0;
    outputs.push_back({buffers[address.region], start + address.offset, strides});
  }

  working_set_bytes += plan.bytes_touched;
  const std::shared_ptr<QueuedWork> queued = run_steps(plan, frame, buffers, completion);
  if (!queued) {
    require_intact(sources, plan, buffers);
    return outputs;
  }
  const auto outcome = leave_unfinished([queued, sources, buffers, arena] {
    queued->wait();
    for (const auto& source : sources) source->require_intact();
  });
  tie_overwritten_inputs(plan, plan.steps.size(), buffers, outcome);
  for (const auto& result : std::span(buffers).subspan(inputs.size())) result->depend_on(outcome);
  return outputs;
}

void begin_working_set() { working_set_bytes = 0; }

bool can_donate(const Array& array) {
  const Storage& storage = *array.value()->storage();
  synchronize_with_former_owners(array.value());
  const bool is_sole_user = storage.buffer.use_count() == 1 && storage.offset == 0 &&
                            std::cmp_equal(storage.buffer->writable_size(), array.nbytes()) &&
                            is_row_major(array.shape(), storage.strides);
  if (is_sole_user) synchronize_with_former_owners(storage.buffer);
  return is_sole_user;
}

}  // namespace plait
