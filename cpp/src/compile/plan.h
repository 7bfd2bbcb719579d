// A flat list of prepared kernels and the addresses of their operands: all that is left to run.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "compile/memory_plan.h"
#include "compile/schedule.h"
#include "compile/step_summary.h"
#include "core/backend.h"
#include "graph/node.h"

namespace plait {

struct Plan {
  struct Step {
    std::shared_ptr<const Kernel> kernel;
    const Backend* backend = nullptr;
    /// Where its inputs, its outputs and then its workspace start in `operands`.
    std::size_t first_operand = 0;
    std::size_t input_count = 0;
    std::size_t output_count = 0;
    /// A quick plan has these only if it was made while a profile recorded.
    std::shared_ptr<const StepSummary> summary{};
  };
  struct Output {
    Address address;
    Strides strides;
  };

  std::size_t input_count = 0;
  std::vector<Step> steps;
  std::vector<Address> operands;
  std::vector<Output> outputs;
  std::vector<std::int64_t> result_bytes;
  std::int64_t arena_bytes = 0;
  /// Roughly, the sizes of all its steps' operands.
  double bytes_touched = 0;
  /// The first step that overwrites an input. From there on the plan must finish.
  std::size_t point_of_no_return = 0;
  /// Whether a step before that point can throw.
  bool can_fail = false;
  /// Whether it runs long enough to be worth letting the host's other threads go on.
  bool is_long = false;

  /// What a run allocates.
  std::int64_t peak_bytes() const;
  /// `Kernel::load`, for each step.
  void load() const;
};

/// What a plan is specialised for, beside the types of its inputs.
struct PlanInput {
  Strides strides;
  bool donated = false;  ///< Nothing else holds its memory, which is row-major: it may be reused.

  bool operator==(const PlanInput&) const = default;
};

enum class OutputForm : std::uint8_t {
  Views,   ///< Each output is whatever view it happens to be.
  Packed,  ///< Each output fills a region of its own: a result, or a donated input.
};

Plan make_plan(const Schedule& schedule, const std::vector<PlanInput>& inputs,
               OutputForm form = OutputForm::Views);

/// The memory of one run of a plan, or of one run after another.
class Frame {
 public:
  Frame(const Plan& plan, std::span<const std::byte* const> inputs, std::byte* arena);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  /// Waits for queued work, so that an exception frees no memory that a GPU is using.
  ~Frame();

  void place_input(std::size_t index, const std::byte* memory);
  void place_result(std::size_t index, std::byte* memory);
  /// For a plan with packed outputs.
  void place_output(std::size_t index, std::byte* memory);
  /// Runs every step, though a GPU may still be at work when it returns.
  void start(bool interruptible);
  /// Waits until all that was started is done.
  void finish();
  void run(bool interruptible);
  /// In place of `finish`: gives the work that a GPU still has, or null.
  std::unique_ptr<QueuedWork> submit();
  /// How many steps have been run or queued since `start`.
  std::size_t steps_started() const { return steps_started_; }

 private:
  void run_timed(const Plan::Step& step, const KernelArguments& arguments);

  const Plan& plan_;
  std::vector<std::byte*> regions_;
  std::vector<std::byte*> operands_;
  const Backend* busy_ = nullptr;  // The one that may have work queued.
  std::size_t steps_started_ = 0;
};

enum class Completion : std::uint8_t {
  Awaited,
  Deferred,  ///< A GPU's last work may be left unfinished: see compile/unfinished_run.h.
};

/// Allocates what the plan needs, and runs it. If it throws, each input is as it was, or throws
/// when it is used.
std::vector<Storage> execute(const Plan& plan, const Arrays& inputs,
                             Completion completion = Completion::Awaited);

/// Starts an evaluation's `KernelArguments::working_set_bytes`, to which `execute` adds.
void begin_working_set();

/// Whether a plan could overwrite an evaluated array that nothing else holds.
bool can_donate(const Array& array);

}  // namespace plait
