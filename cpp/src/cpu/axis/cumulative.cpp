// The Cumulative kernel, which passes once along each line, in order.
#include "cpu/axis/axis_kernel.h"
#include "cpu/block/bits.h"
#include "cpu/block/combine.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

/// `step` is 1 or -1, and the pointers are to the elements that come first in that direction.
template <Combiner Kind, class Stored>
void accumulate(std::byte* output, const std::byte* input, std::int64_t length, std::int64_t step) {
  using T = element::Number<Stored>;
  // A running sum in float32 would stop growing at 2^24 times the size of its terms.
  constexpr bool is_sum = Kind == Combiner::Sum || Kind == Combiner::LogAddExp;
  using Total = std::conditional_t<is_sum && std::is_same_v<T, float>, double, T>;
  Total total = as<T>(input)[0];
  as<T>(output)[0] = static_cast<T>(total);
  for (std::int64_t index = step; index != length * step; index += step) {
    total = combine<Kind, Total>(total, as<T>(input)[index]);
    as<T>(output)[index] = static_cast<T>(total);
  }
}

class CumulativeKernel final : public AxisKernel {
 public:
  CumulativeKernel(const Cumulative& spec, const KernelLayouts& layouts)
      : AxisKernel(layouts, spec.axis, spec.combiner == Combiner::LogAddExp ? 20 : 1),
        accumulate_(visit_combiner(
            spec.combiner, layouts.inputs[0].dtype,
            []<Combiner Kind, class Stored>() { return &accumulate<Kind, Stored>; })),
        size_(size_of(working_dtype(layouts.inputs[0].dtype))),
        reverse_(spec.reverse) {}

 private:
  void process(const Batch& batch) const override {
    for (std::int64_t line = 0; line < batch.lines; ++line) {
      const std::int64_t start = reverse_ ? (batch.length - 1) * size_ : 0;
      accumulate_(batch.output + line * batch.length * size_ + start, batch.inputs[0][line] + start,
                  batch.length, reverse_ ? -1 : 1);
    }
  }

  void (*accumulate_)(std::byte*, const std::byte*, std::int64_t, std::int64_t);
  std::int64_t size_;
  bool reverse_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Cumulative& spec, const KernelLayouts& layouts) {
  return std::make_unique<CumulativeKernel>(spec, layouts);
}

}  // namespace plait::cpu
