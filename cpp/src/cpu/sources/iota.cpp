// The Iota kernel.
#include "core/convert.h"
#include "cpu/block/bits.h"
#include "cpu/kernels.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

bool is_whole(const Scalar& scalar) {
  return std::visit([]<class T>(T) { return std::is_integral_v<T>; }, scalar.number());
}

class IotaKernel final : public Kernel {
 public:
  explicit IotaKernel(const Iota& spec)
      : spec_(spec), team_(spec.length, 0.5 * static_cast<double>(spec.length)) {}

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    team_.share(nullptr, [&](std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
      visit_dtype(spec_.dtype, [&]<class T>() { count(as<T>(arguments.outputs[0]), begin, end); });
    });
  }

 private:
  template <class T>
  void count(T* output, std::int64_t begin, std::int64_t end) const {
    const auto count_in = [&]<class Wide>(Wide start, Wide step) {
      for (std::int64_t index = begin; index < end; ++index) {
        output[index] = convert<T>(start + static_cast<Wide>(index) * step);
      }
    };
    if constexpr (std::is_integral_v<T>) {
      if (is_whole(spec_.start) && is_whole(spec_.step)) {
        return count_in(static_cast<std::uint64_t>(spec_.start.to_int64()),
                        static_cast<std::uint64_t>(spec_.step.to_int64()));
      }
    }
    count_in(spec_.start.to_double(), spec_.step.to_double());
  }

  Iota spec_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Iota& spec, const KernelLayouts& /*layouts*/) {
  return std::make_unique<IotaKernel>(spec);
}

}  // namespace plait::cpu
