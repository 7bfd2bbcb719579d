// The kernels of the composites that work row by row: the softmaxes, the norms and the rotation.
#include "cpu/axis/axis_kernel.h"
#include "cpu/axis/row_routines.h"
#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

class RowKernel final : public AxisKernel {
 public:
  RowKernel(RowRoutine routine, RowOptions options, const KernelLayouts& layouts,
            double nanoseconds_per_element)
      : AxisKernel(layouts, static_cast<int>(layouts.inputs[0].shape.size()) - 1,
                   nanoseconds_per_element),
        routine_(routine),
        options_(options) {}

 private:
  void process(const Batch& batch) const override {
    RowCall call{as<float>(batch.output), {}, batch.lines, batch.length, options_};
    for (int input = 0; input < most_inputs; ++input) {
      call.inputs[input] = {as<float>(batch.inputs[input].first), batch.inputs[input].pitch / 4};
    }
    routine_(call);
  }

  RowRoutine routine_;
  RowOptions options_;
};

std::unique_ptr<Kernel> row_kernel(RowRoutine RowRoutines::* routine, const KernelLayouts& layouts,
                                   double nanoseconds_per_element, RowOptions options = {}) {
  return std::make_unique<RowKernel>(routines<RowRoutines>().*routine, options, layouts,
                                     nanoseconds_per_element);
}

}  // namespace

std::unique_ptr<Kernel> prepare(const Softmax& /*spec*/, const KernelLayouts& layouts) {
  return row_kernel(&RowRoutines::softmax, layouts, 0.6);
}

std::unique_ptr<Kernel> prepare(const SoftmaxBackward& /*spec*/, const KernelLayouts& layouts) {
  return row_kernel(&RowRoutines::softmax_backward, layouts, 0.3);
}

std::unique_ptr<Kernel> prepare(const LogSumExp& /*spec*/, const KernelLayouts& layouts) {
  return row_kernel(&RowRoutines::logsumexp, layouts, 0.5);
}

std::unique_ptr<Kernel> prepare(const Norm& spec, const KernelLayouts& layouts) {
  return row_kernel(&RowRoutines::norm, layouts, 0.3, {.norm = spec});
}

std::unique_ptr<Kernel> prepare(const NormBackward& spec, const KernelLayouts& layouts) {
  return row_kernel(&RowRoutines::norm_backward, layouts, 0.4, {.norm = spec.norm});
}

std::unique_ptr<Kernel> prepare(const Rotate& spec, const KernelLayouts& layouts) {
  return row_kernel(
      spec.interleaved ? &RowRoutines::rotate_interleaved : &RowRoutines::rotate_halves, layouts,
      0.3, {.pairs = layouts.inputs[1].shape.back()});
}

}  // namespace plait::cpu
