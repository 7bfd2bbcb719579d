// From a schedule to a plan: views become strides, and everything else a prepared kernel.
#include <algorithm>

#include "compile/control_flow_kernels.h"
#include "compile/kernel_cache.h"
#include "compile/plan.h"
#include "compile/view.h"
#include "core/communicator.h"
#include "core/dispatch.h"
#include "core/error.h"

namespace plait {
namespace {

/// Below this many bytes read and written, a plan is over before another thread could wake.
constexpr double long_plan_bytes = 1 << 20;

/// Whether the kernel treats each row apart, so that its operands' other axes may be in any order.
bool works_row_by_row(const CompositeKernel& kernel) {
  return std::visit(
      []<class Kind>(const Kind& /*kind*/) {
        return OneOf<Kind, Softmax, SoftmaxBackward, LogSumExp, Norm, NormBackward, Rotate>;
      },
      kernel);
}

/// For each value, whether it is an output or is reshaped next. Either is best served row-major.
std::vector<bool> find_row_major_values(const Schedule& schedule) {
  std::vector<bool> wanted(schedule.graph.types.size());
  for (const ValueId output : schedule.graph.outputs) wanted[output] = true;
  for (const Task& task : schedule.tasks) {
    const auto* primitive = std::get_if<Primitive>(&task.work);
    if (primitive != nullptr && std::holds_alternative<Reshape>(*primitive)) {
      wanted[task.inputs[0]] = true;
    }
  }
  return wanted;
}

class Planner {
 public:
  Planner(const Schedule& schedule, const std::vector<PlanInput>& inputs)
      : schedule_(schedule),
        views_(schedule.graph.types.size()),
        wanted_row_major_(find_row_major_values(schedule)),
        summarizes_(schedule.level == OptimizationLevel::Thorough || is_profiling()) {
    needs_.input_count = inputs.size();
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const ArrayType& type = schedule.graph.types[input];
      needs_.blocks.push_back({.bytes = byte_count(type), .writable = inputs[input].donated});
      views_[input] = {input, 0, {type.dtype, type.shape, inputs[input].strides}};
    }
  }

  Plan run(OutputForm form) && {
    for (const Task& task : schedule_.tasks) {
      task_ = &task;
      device_ = task.device;
      inputs_.clear();
      for (const ValueId input : task.inputs) inputs_.push_back(views_[input]);
      Views outputs = std::visit([&](const auto& work) { return lower(work); }, task.work);
      for (std::size_t index = 0; index < outputs.size(); ++index) {
        views_[task.outputs[index]] = std::move(outputs[index]);
      }
    }
    task_ = nullptr;
    Views outputs;
    for (const ValueId output : schedule_.graph.outputs) {
      View view = views_[output];
      if (form == OutputForm::Packed &&
          (view.block < needs_.input_count || needs_.blocks[view.block].is_output ||
           !fills_block(view))) {
        view = copy_of(view);
      }
      needs_.blocks[view.block].is_output = true;
      outputs.push_back(std::move(view));
    }
    // A body is given only a loop's own memory, which nobody needs after a failure.
    if (form == OutputForm::Packed) {
      needs_.last_fallible_step = -1;
      needs_.work.clear();
    }
    return assemble(outputs);
  }

 private:
  struct PendingStep {
    std::shared_ptr<const Kernel> kernel;
    const Backend* backend;
    Views inputs;
    Views outputs;
    std::optional<std::size_t> workspace;
    std::shared_ptr<StepSummary> summary;
    bool only_copies = false;
  };

  Views lower(const Program& program) {
    // Asking for a copy is how a row-major array is asked for.
    const bool copies =
        std::ranges::count(program.instructions, ElementOp::Copy, &Program::Instruction::op) > 0;
    return in_order(copies ? std::nullopt : operand_order(),
                    [&](const Views& outputs) { add_program(program, inputs_, outputs); });
  }

  Views lower(const MapReduce& fused) { return lower_kernel(fused); }

  Views lower(const Primitive& primitive) {
    Views outputs = std::visit([&](const auto& kind) { return lower_kind(kind); }, primitive);
    if (can_fail(primitive)) needs_.last_fallible_step = static_cast<int>(steps_.size()) - 1;
    return outputs;
  }

  Views lower_kind(const Reshape& reshape) {
    View view = inputs_[0];
    auto strides = reshaped_strides(view.layout, reshape.shape);
    if (!strides) {
      view = copy_of(view);
      strides = row_major_strides(reshape.shape);
    }
    view.layout = {view.layout.dtype, reshape.shape, std::move(*strides)};
    return {std::move(view)};
  }

  Views lower_kind(const Transpose& transpose) { return {transposed(inputs_[0], transpose.axes)}; }

  Views lower_kind(const Broadcast& stretch) { return {broadcast(inputs_[0], stretch.shape)}; }

  Views lower_kind(const Slice& slice) {
    return {window(inputs_[0], slice.starts, slice.steps, slice.shape)};
  }

  Views lower_kind(const Bitcast& bitcast) {
    View view = inputs_[0];
    const std::int64_t width = size_of(view.layout.dtype);
    if (size_of(bitcast.dtype) == width) {
      view.layout.dtype = bitcast.dtype;
      return {std::move(view)};
    }
    if (size_of(bitcast.dtype) > width || !is_row_major(view.layout)) view = copy_of(view);
    view.layout = row_major_layout(output_type(0));
    return {std::move(view)};
  }

  Views lower_kind(const Depends& depends) { return part_of(inputs_, 0, depends.count); }

  Views lower_kind(const SliceUpdate& update) {
    const View result = copy_of(inputs_[0]);
    add_copy(inputs_[1], window(result, update.starts, update.steps, inputs_[1].layout.shape));
    return {result};
  }

  Views lower_kind(const Concat& concat) {
    const View result = fresh(output_type(0));
    Shape starts(result.layout.shape.size());
    const Shape steps(starts.size(), 1);
    for (const View& part : inputs_) {
      add_copy(part, window(result, starts, steps, part.layout.shape));
      starts[concat.axis] += part.layout.shape[concat.axis];
    }
    return {result};
  }

  Views lower_kind(const Scatter& scatter) {
    Views result = {copy_of(inputs_[0])};
    add_kernel(scatter, part_of(inputs_, 1), result);
    return result;
  }

  Views lower_kind(const Composite& composite) {
    const CompositeKernel& kernel = composite.rules->kernel.value();
    if (std::holds_alternative<RepairConvolution>(kernel)) {
      Views result = {copy_of(inputs_[0])};
      add_kernel(kernel, part_of(inputs_, 1), result);
      return result;
    }
    if (const auto* custom = std::get_if<CustomKernel>(&kernel)) return lower_custom(*custom);
    auto order = works_row_by_row(kernel) ? operand_order() : std::nullopt;
    if (order) {  // The rows stay on the last axis.
      const int last = static_cast<int>(order->size()) - 1;
      std::erase(*order, last);
      order->push_back(last);
    }
    return in_order(order, [&](const Views& outputs) { add_kernel(kernel, inputs_, outputs); });
  }

  Views lower_custom(const CustomKernel& custom) {
    Views inputs = part_of(inputs_, 0, custom.kernel.input_names.size());
    Views outputs = custom.launch.init_value ? part_of(inputs_, inputs.size()) : fresh_outputs();
    for (View& input : inputs) {
      const bool may_be_misaligned =
          element_count(input.layout.shape) < CustomKernel::least_device_elements &&
          size_of(input.layout.dtype) < 4;
      // Kernels commonly keep offsets in unsigned variables.
      const bool runs_backward =
          std::ranges::any_of(input.layout.strides, [](std::int64_t step) { return step < 0; });
      if (may_be_misaligned || runs_backward ||
          (custom.kernel.ensure_row_contiguous && !is_row_major(input.layout))) {
        input = copy_of(input);
      }
    }
    if (custom.launch.init_value) {
      for (View& output : outputs) output = copy_of(output);
    }
    add_kernel(custom, inputs, outputs);
    return outputs;
  }

  template <OneOf<Iota, RandomBits, Gather, ArgSort, Reduce, ArgReduce, Cumulative, CheckIndex,
                  Matmul, GatherMM, SegmentMM>
                Kind>
  Views lower_kind(const Kind& kind) {
    return lower_kernel(kind);
  }

  template <OneOf<Cond, Scan, While> Kind>
  Views lower_kind(const Kind& kind) {
    Views outputs = fresh_outputs();
    for (std::size_t carry = 0; carry < carry_count(kind); ++carry) {
      if (!is_row_major(inputs_[carry].layout)) inputs_[carry] = copy_of(inputs_[carry]);
    }
    if (!all_empty(outputs) || communicates(*task_)) {
      add_step(cpu_backend(), prepare(kind, layouts_of(inputs_)), inputs_, outputs);
      bytes_touched_ += long_plan_bytes;
    }
    return outputs;
  }

  /// Devices share memory, so the host communicates for all of them.
  Views lower_kind(const Collective& collective) {
    if (collective.kind == CollectiveKind::Receive) inputs_.clear();
    for (View& input : inputs_) {
      if (!is_row_major(input.layout)) input = copy_of(input);
    }
    const bool sends = collective.kind == CollectiveKind::Send;
    const Views outputs = sends ? Views{} : fresh_outputs();
    add_step(cpu_backend(),
             collective.group->prepare(collective.kind, collective.peer,
                                       {layouts_of(inputs_), layouts_of(outputs)}),
             inputs_, outputs);
    bytes_touched_ += long_plan_bytes;
    return sends ? inputs_ : outputs;
  }

  template <OneOf<Literal, Map, StopGradient, Tracer, Call> Kind>
  Views lower_kind(const Kind& kind) {
    fail<std::logic_error>(name_of(kind), "a schedule holds no such task");
  }

  Views lower_kernel(const KernelSpec& spec) {
    Views outputs = fresh_outputs();
    add_kernel(spec, inputs_, outputs);
    return outputs;
  }

  /// The order in memory that the task's operands share, if its results may as well have it too.
  /// A transposed operand then costs no transposition.
  std::optional<Axes> operand_order() const {
    const auto is_wanted = [&](ValueId output) -> bool { return wanted_row_major_[output]; };
    if (std::ranges::any_of(task_->outputs, is_wanted)) return std::nullopt;
    return shared_memory_order(inputs_, output_type(0).shape.size());
  }

  /// Has `add` make the task's step with the axes of its operands in `order`.
  template <class Add>
  Views in_order(const std::optional<Axes>& order, const Add& add) {
    Views outputs = fresh_outputs();
    if (!order) {
      add(outputs);
      return outputs;
    }
    for (View& input : inputs_) {
      if (input.layout.shape.size() == order->size()) input = transposed(input, *order);
    }
    for (View& output : outputs) {
      output = transposed(output, *order);
      output.layout.strides = row_major_strides(output.layout.shape);
    }
    add(outputs);
    for (View& output : outputs) output = transposed(output, inverse_of(*order));
    return outputs;
  }

  const ArrayType& output_type(std::size_t index) const {
    return schedule_.graph.types[task_->outputs[index]];
  }

  std::size_t add_block(std::int64_t bytes) {
    needs_.blocks.push_back({.bytes = bytes});
    return needs_.blocks.size() - 1;
  }

  View fresh(const ArrayType& type) {
    return {add_block(byte_count(type)), 0, row_major_layout(type)};
  }

  Views fresh_outputs() {
    Views outputs;
    for (const ValueId output : task_->outputs) {
      outputs.push_back(fresh(schedule_.graph.types[output]));
    }
    return outputs;
  }

  bool fills_block(const View& view) const {
    return view.offset == 0 && is_row_major(view.layout) &&
           element_count(view.layout.shape) * size_of(view.layout.dtype) ==
               needs_.blocks[view.block].bytes;
  }

  /// A row-major copy. If the original is not needed again, the copy takes its place for nothing.
  View copy_of(const View& source) {
    View copy = fresh({source.layout.shape, source.layout.dtype});
    add_copy(source, copy);
    return copy;
  }

  void add_copy(const View& source, const View& destination) {
    const Program copy{{}, {{ElementOp::Copy, source.layout.dtype, {}}}, {1}};
    if (!add_program(copy, {source}, {destination})) return;
    steps_.back().only_copies = true;
    if (const auto& summary = steps_.back().summary) {
      summary->name = summary->name.empty() ? "copy" : "copy for " + summary->name;
    }
  }

  bool add_program(const Program& program, const Views& inputs, const Views& outputs) {
    const int step = static_cast<int>(steps_.size());
    if (!add_kernel(program, inputs, outputs)) return false;
    for (const View& input : inputs) {
      const bool read_one_way = std::ranges::all_of(
          inputs, [&](const View& other) { return other.block != input.block || other == input; });
      if (!read_one_way || !fills_block(input)) continue;
      for (const View& output : outputs) {
        if (output.layout.dtype == input.layout.dtype && fills_block(output) &&
            needs_.blocks[output.block].first_step == step) {
          needs_.in_place_candidates.push_back({step, input.block, output.block});
        }
      }
    }
    return true;
  }

  /// Adds a step unless it would have nothing to write.
  bool add_kernel(const KernelSpec& spec, const Views& inputs, const Views& outputs) {
    if (all_empty(outputs)) return false;
    const Backend& backend = backend_of(device_);
    add_step(backend, kernels_.prepare(backend, spec, layouts_of(inputs), layouts_of(outputs)),
             inputs, outputs);
    if (const auto& summary = steps_.back().summary) summary->count_work(spec);
    return true;
  }

  void add_step(const Backend& backend, std::shared_ptr<const Kernel> kernel, const Views& inputs,
                const Views& outputs) {
    const auto touch = [&, step = static_cast<int>(steps_.size())](std::size_t index) {
      Block& block = needs_.blocks[index];
      if (block.first_step < 0) block.first_step = step;
      block.last_step = step;
    };
    const auto touch_all = [&](const Views& views) {
      double bytes = 0;
      for (const View& view : views) {
        touch(view.block);
        bytes += static_cast<double>(element_count(view.layout.shape) * size_of(view.layout.dtype));
      }
      return bytes;
    };
    const double written = touch_all(outputs);
    const double read = touch_all(inputs);
    // Reads count for little, since a lookup reads few rows of its table and a view may repeat.
    constexpr double reads_per_write = 16;
    needs_.work.push_back(written + read / reads_per_write);
    bytes_touched_ += written + read;
    std::optional<std::size_t> workspace;
    if (kernel->workspace_bytes() > 0) {
      workspace = add_block(static_cast<std::int64_t>(kernel->workspace_bytes()));
      touch(*workspace);
    }
    steps_.push_back({std::move(kernel), &backend, inputs, outputs, workspace,
                      summarizes_ ? summary_of(backend, inputs, outputs) : nullptr});
  }

  std::shared_ptr<StepSummary> summary_of(const Backend& backend, const Views& inputs,
                                          const Views& outputs) const {
    return std::make_shared<StepSummary>(
        StepSummary{task_ != nullptr ? short_name(op_names(*task_)) : "",
                    task_ != nullptr ? task_->origin : Origin{},
                    &backend == &cpu_backend() ? Device::Cpu : device_, layouts_of(inputs),
                    layouts_of(outputs)});
  }

  Plan assemble(const Views& outputs) {
    Plan plan;
    plan.input_count = needs_.input_count;
    plan.can_fail = needs_.last_fallible_step >= 0;
    MemoryPlan memory = plan_memory(std::move(needs_));
    const auto address_of = [&](const View& view) {
      const Address& block = memory.addresses[view.block];
      return Address{block.region, block.offset + view.offset};
    };
    bool overwrites_input = false;
    for (PendingStep& pending : steps_) {
      if (pending.only_copies && address_of(pending.inputs[0]) == address_of(pending.outputs[0]))
        continue;
      plan.is_long |= pending.backend != &cpu_backend();
      plan.steps.push_back({std::move(pending.kernel), pending.backend, plan.operands.size(),
                            pending.inputs.size(), pending.outputs.size(),
                            std::move(pending.summary)});
      for (const View& view : pending.inputs) plan.operands.push_back(address_of(view));
      for (const View& view : pending.outputs) {
        plan.operands.push_back(address_of(view));
        overwrites_input |= plan.operands.back().region < plan.input_count;
      }
      plan.operands.push_back(pending.workspace ? memory.addresses[*pending.workspace] : Address{});
      if (!overwrites_input) plan.point_of_no_return = plan.steps.size();
    }
    for (const View& view : outputs)
      plan.outputs.push_back({address_of(view), view.layout.strides});
    plan.result_bytes = std::move(memory.result_bytes);
    plan.arena_bytes = memory.arena_bytes;
    plan.bytes_touched = bytes_touched_;
    plan.is_long |= bytes_touched_ >= long_plan_bytes;
    return plan;
  }

  const Schedule& schedule_;
  Views views_;  // Of each value.
  std::vector<bool> wanted_row_major_;
  bool summarizes_;
  MemoryNeeds needs_;
  KernelCache kernels_;
  std::vector<PendingStep> steps_;
  double bytes_touched_ = 0;

  const Task* task_ = nullptr;  // The task being lowered, and the views of its inputs.
  Views inputs_;
  Device device_ = Device::Cpu;  // That task's, which also makes the copies that follow it.
};

}  // namespace

Plan make_plan(const Schedule& schedule, const std::vector<PlanInput>& inputs, OutputForm form) {
  return Planner(schedule, inputs).run(form);
}

}  // namespace plait
