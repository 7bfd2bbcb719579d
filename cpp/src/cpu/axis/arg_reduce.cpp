// The ArgReduce kernel.
#include "cpu/axis/axis_kernel.h"
#include "cpu/block/bits.h"
#include "cpu/block/routines.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

/// Finds the extreme value first and its position after, since both passes are then free of
/// branches that are hard to predict.
class ArgReduceKernel final : public AxisKernel {
 public:
  ArgReduceKernel(const ArgReduce& spec, const KernelLayouts& layouts)
      : AxisKernel(layouts, spec.axis, 0.4),
        reduce_rows_(reduce_routines(spec.combiner, working_dtype(layouts.inputs[0].dtype)).rows),
        find_(find_routine(working_dtype(layouts.inputs[0].dtype))),
        size_(size_of(working_dtype(layouts.inputs[0].dtype))),
        extremes_(reserve(most_lines() * size_)) {}

 private:
  void process(const Batch& batch) const override {
    const Lines& lines = batch.inputs[0];
    std::byte* const extremes = batch.scratch + extremes_;
    const std::int64_t together = lines.pitch == batch.length * size_ ? batch.lines : 1;
    for (std::int64_t line = 0; line < batch.lines; line += together) {
      reduce_rows_(extremes + line * size_, lines[line], together, batch.length);
    }
    for (std::int64_t line = 0; line < batch.lines; ++line) {
      as<std::uint32_t>(batch.output)[line] =
          static_cast<std::uint32_t>(find_(lines[line], batch.length, extremes + line * size_));
    }
  }

  ReduceRoutine reduce_rows_;
  FindRoutine find_;
  std::int64_t size_;
  std::int64_t extremes_;  ///< An offset in scratch.
};

}  // namespace

std::unique_ptr<Kernel> prepare(const ArgReduce& spec, const KernelLayouts& layouts) {
  return std::make_unique<ArgReduceKernel>(spec, layouts);
}

}  // namespace plait::cpu
