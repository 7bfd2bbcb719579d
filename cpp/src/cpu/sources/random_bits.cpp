// The RandomBits kernel, which shares out the pairs of words that each key gives.
#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/sources/random_routines.h"
#include "cpu/strided/loop_nest.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

class RandomBitsKernel final : public Kernel {
 public:
  RandomBitsKernel(const RandomBits& spec, const Layout& keys, const Layout& output, int last_axis)
      : keys_(LoopNest::over_all_but(last_axis, keys.shape, std::array{&output, &keys})),
        key_stride_(byte_stride(keys, last_axis)),
        count_(spec.count),
        pairs_((spec.count + 1) / 2),
        team_(keys_.size() * pairs_, 2 * static_cast<double>(keys_.size() * pairs_)) {}

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    team_.share(nullptr, [&](std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
      for (std::int64_t index = begin / pairs_; index * pairs_ < end; ++index) {
        const auto [output_offset, key_offset] = keys_.offsets<2>(index);
        const std::byte* key = arguments.inputs[0] + key_offset;
        routines_.threefry(as<std::uint32_t>(arguments.outputs[0] + output_offset), count_,
                           std::max<std::int64_t>(begin - index * pairs_, 0),
                           std::min(end - index * pairs_, pairs_), read<std::uint32_t>(key),
                           read<std::uint32_t>(key + key_stride_));
      }
    });
  }

 private:
  const RandomRoutines& routines_ = routines<RandomRoutines>();
  LoopNest keys_;
  std::int64_t key_stride_;
  std::int64_t count_;
  std::int64_t pairs_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const RandomBits& spec, const KernelLayouts& layouts) {
  const Layout& keys = layouts.inputs[0];
  return std::make_unique<RandomBitsKernel>(spec, keys, layouts.outputs[0],
                                            static_cast<int>(keys.shape.size()) - 1);
}

}  // namespace plait::cpu
