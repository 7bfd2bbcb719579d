// The CheckIndex kernel, which stands between a user's indices and every kernel that trusts them.
#include <stdexcept>

#include "core/bad_index.h"
#include "core/dispatch.h"
#include "core/error.h"
#include "cpu/block/bits.h"
#include "cpu/kernels.h"
#include "cpu/strided/loop_nest.h"

namespace plait::cpu {
namespace {

/// Runs on one thread, so that the index that it reports is always the first bad one.
class CheckIndexKernel final : public Kernel {
 public:
  CheckIndexKernel(CheckIndex spec, const Layout& indices, const Layout& output)
      : spec_(std::move(spec)),
        dtype_(indices.dtype),
        nest_(LoopNest::over_all(output.shape, std::array{&output, &indices})) {}

  WorkEstimate estimate() const override { return {1, static_cast<double>(nest_.size())}; }

  void run(const KernelArguments& arguments) const override {
    visit_dtype(dtype_, [&]<class T>() {
      if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        check<T>(as<std::int64_t>(arguments.outputs[0]), arguments.inputs[0]);
      } else {
        fail<std::logic_error>(spec_.operation, "indices must be integers, not ", dtype_);
      }
    });
  }

 private:
  template <class T>
  void check(std::int64_t* positions, const std::byte* indices) const {
    const std::int64_t stride = nest_.inner_stride(1);
    const auto extent = static_cast<std::uint64_t>(spec_.extent);
    const std::uint64_t wrap = std::is_signed_v<T> && spec_.wraps ? extent : 0;
    std::int64_t element = 0;
    nest_.for_each_run<2>(0, nest_.size(), nest_.size(), [&](auto offsets, std::int64_t length) {
      for (std::int64_t step = 0; step < length; ++step, ++element) {
        const T index = read<T>(indices + offsets[1] + step * stride);
        // What is still negative after wrapping is, as an unsigned number, beyond any extent.
        const auto bits = static_cast<std::uint64_t>(index);
        const std::uint64_t position = bits >> 63 != 0 ? bits + wrap : bits;
        if (position >= extent && !spec_.proven) {
          report_bad_index(spec_, std::to_string(index), element);
        }
        positions[element] = static_cast<std::int64_t>(position);
      }
    });
  }

  CheckIndex spec_;
  Dtype dtype_;
  LoopNest nest_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const CheckIndex& spec, const KernelLayouts& layouts) {
  return std::make_unique<CheckIndexKernel>(spec, layouts.inputs[0], layouts.outputs[0]);
}

}  // namespace plait::cpu
