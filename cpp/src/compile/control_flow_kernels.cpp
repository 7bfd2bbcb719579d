// A body's arena and a loop's carries live in the kernel's workspace, so a loop allocates no
// arrays.
#include "compile/control_flow_kernels.h"

#include <cstring>

#include "compile/plan.h"
#include "core/locking.h"

namespace plait {
namespace {

/// The first `carries` inputs may each be overwritten by the output that follows it.
Plan plan_body(const Graph& body, const std::vector<Layout>& layouts, std::size_t carries = 0) {
  const Schedule schedule = make_schedule(body, OptimizationLevel::Thorough);
  std::vector<PlanInput> inputs;
  inputs.reserve(layouts.size());
  for (const Layout& layout : layouts) inputs.push_back({layout.strides, inputs.size() < carries});
  while (true) {
    Plan plan = make_plan(schedule, inputs, OutputForm::Packed);
    bool is_in_order = true;
    for (std::size_t output = 0; output < plan.outputs.size(); ++output) {
      const std::size_t region = plan.outputs[output].address.region;
      if (region < inputs.size() && region != output) is_in_order = inputs[region].donated = false;
    }
    if (is_in_order) return plan;
  }
}

/// A loop's carries. One that the body does not update in place has two copies, which take turns.
class Carries {
 public:
  Carries(const Graph& body, const Plan& plan, std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      const auto bytes = static_cast<std::size_t>(byte_count(body.types[index]));
      const std::size_t padded = (bytes / Buffer::alignment + 1) * Buffer::alignment;
      const std::size_t to_other = plan.outputs[index].address.region == index ? 0 : padded;
      slots_.push_back({bytes_, to_other, bytes});
      bytes_ += padded + to_other;
    }
  }

  std::size_t count() const { return slots_.size(); }
  std::size_t bytes() const { return bytes_; }

  void load(const KernelArguments& arguments) const {
    for (std::size_t index = 0; index < count(); ++index) {
      copy(index, arguments.inputs[index], before(0, index, arguments));
    }
  }

  void place_inputs(Frame& frame, std::int64_t iteration, const KernelArguments& arguments) const {
    for (std::size_t index = 0; index < count(); ++index) {
      frame.place_input(index, before(iteration, index, arguments));
    }
  }

  void place_outputs(Frame& frame, std::int64_t iteration, const KernelArguments& arguments) const {
    for (std::size_t index = 0; index < count(); ++index) {
      frame.place_output(index, before(iteration + 1, index, arguments));
    }
  }

  void store(std::int64_t iterations, const KernelArguments& arguments) const {
    for (std::size_t index = 0; index < count(); ++index) {
      copy(index, before(iterations, index, arguments), arguments.outputs[index]);
    }
  }

 private:
  struct Slot {
    std::size_t offset;
    std::size_t to_other;
    std::size_t bytes;
  };

  std::byte* before(std::int64_t iteration, std::size_t index,
                    const KernelArguments& arguments) const {
    const Slot& slot = slots_[index];
    return arguments.workspace + slot.offset + (iteration % 2 == 0 ? 0 : slot.to_other);
  }

  void copy(std::size_t index, const std::byte* from, std::byte* to) const {
    if (slots_[index].bytes > 0) std::memcpy(to, from, slots_[index].bytes);
  }

  std::vector<Slot> slots_;
  std::size_t bytes_ = 0;
};

class CondKernel : public Kernel {
 public:
  CondKernel(const Cond& cond, const std::vector<Layout>& operands)
      : if_true_(plan_body(*cond.if_true, operands)),
        if_false_(plan_body(*cond.if_false, operands)) {}

  std::size_t workspace_bytes() const override {
    return std::max(if_true_.arena_bytes, if_false_.arena_bytes);
  }

  void load() const override {
    if_true_.load();
    if_false_.load();
  }

  void run(const KernelArguments& arguments) const override {
    const Plan& branch = *arguments.inputs[0] != std::byte{0} ? if_true_ : if_false_;
    Frame frame(branch, arguments.inputs.subspan(1), arguments.workspace);
    for (std::size_t index = 0; index < arguments.outputs.size(); ++index) {
      frame.place_output(index, arguments.outputs[index]);
    }
    frame.run(branch.is_long);
  }

 private:
  Plan if_true_;
  Plan if_false_;
};

/// The layouts that a scan's body sees.
std::vector<Layout> with_one_row(const Scan& scan, std::vector<Layout> inputs) {
  for (Layout& sequence : std::span(inputs).subspan(scan.carries, scan.sequences)) {
    sequence.shape.erase(sequence.shape.begin());
    sequence.strides.erase(sequence.strides.begin());
  }
  return inputs;
}

class ScanKernel : public Kernel {
 public:
  ScanKernel(const Scan& scan, const std::vector<Layout>& inputs)
      : body_(plan_body(*scan.body, with_one_row(scan, inputs), scan.carries)),
        carries_(*scan.body, body_, scan.carries),
        length_(scan.length),
        reverse_(scan.reverse) {
    for (const Layout& sequence : std::span(inputs).subspan(scan.carries, scan.sequences)) {
      input_row_bytes_.push_back(sequence.strides.front() * size_of(sequence.dtype));
    }
    for (const ValueId row : part_of(scan.body->outputs, scan.carries)) {
      output_row_bytes_.push_back(byte_count(scan.body->types[row]));
    }
  }

  std::size_t workspace_bytes() const override { return carries_.bytes() + body_.arena_bytes; }

  void load() const override { body_.load(); }

  void run(const KernelArguments& arguments) const override {
    Frame frame(body_, arguments.inputs, arguments.workspace + carries_.bytes());
    carries_.load(arguments);
    for (std::int64_t iteration = 0; iteration < length_; ++iteration) {
      interruption_point();
      carries_.place_inputs(frame, iteration, arguments);
      carries_.place_outputs(frame, iteration, arguments);
      const std::int64_t row = reverse_ ? length_ - 1 - iteration : iteration;
      std::size_t index = carries_.count();
      for (const std::int64_t bytes : input_row_bytes_) {
        frame.place_input(index, arguments.inputs[index] + row * bytes);
        ++index;
      }
      index = carries_.count();
      for (const std::int64_t bytes : output_row_bytes_) {
        frame.place_output(index, arguments.outputs[index] + row * bytes);
        ++index;
      }
      frame.start(body_.is_long);
    }
    frame.finish();
    carries_.store(length_, arguments);
  }

 private:
  Plan body_;
  Carries carries_;
  std::int64_t length_;
  bool reverse_;
  std::vector<std::int64_t> input_row_bytes_;
  std::vector<std::int64_t> output_row_bytes_;
};

class WhileKernel : public Kernel {
 public:
  WhileKernel(const While& loop, const std::vector<Layout>& inputs)
      : condition_(plan_body(*loop.condition, inputs)),
        body_(plan_body(*loop.body, inputs, carry_count(loop))),
        carries_(*loop.body, body_, carry_count(loop)) {}

  std::size_t workspace_bytes() const override {
    return carries_.bytes() + verdict_bytes + std::max(condition_.arena_bytes, body_.arena_bytes);
  }

  void load() const override {
    condition_.load();
    body_.load();
  }

  void run(const KernelArguments& arguments) const override {
    std::byte* const goes_on = arguments.workspace + carries_.bytes();
    std::byte* const arena = goes_on + verdict_bytes;
    Frame condition(condition_, arguments.inputs, arena);
    Frame body(body_, arguments.inputs, arena);
    condition.place_output(0, goes_on);
    carries_.load(arguments);
    std::int64_t iteration = 0;
    for (;; ++iteration) {
      interruption_point();
      carries_.place_inputs(condition, iteration, arguments);
      condition.run(condition_.is_long);
      if (*goes_on == std::byte{0}) break;
      carries_.place_inputs(body, iteration, arguments);
      carries_.place_outputs(body, iteration, arguments);
      body.run(body_.is_long);
    }
    carries_.store(iteration, arguments);
  }

 private:
  static constexpr std::size_t verdict_bytes = Buffer::alignment;

  Plan condition_;
  Plan body_;
  Carries carries_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Cond& cond, const std::vector<Layout>& inputs) {
  return std::make_unique<CondKernel>(cond, part_of(inputs, 1));
}

std::unique_ptr<Kernel> prepare(const Scan& scan, const std::vector<Layout>& inputs) {
  return std::make_unique<ScanKernel>(scan, inputs);
}

std::unique_ptr<Kernel> prepare(const While& loop, const std::vector<Layout>& inputs) {
  return std::make_unique<WhileKernel>(loop, inputs);
}

}  // namespace plait
