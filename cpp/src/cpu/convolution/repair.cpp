// The RepairConvolution kernel: a quick search for NaN, and plain sums where it finds one.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.h"
#include "core/convolution_geometry.h"
#include "core/dispatch.h"
#include "core/error.h"
#include "cpu/block/bits.h"
#include "cpu/block/routines.h"
#include "cpu/kernels.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

using Axis = ConvolutionGeometry::Axis;

template <class T>
double widen(T element) {
  if constexpr (HalfType<T>) {
    return static_cast<float>(element);
  } else {
    return element;
  }
}

class RepairKernel final : public Kernel {
 public:
  RepairKernel(const RepairConvolution& spec, const KernelLayouts& layouts)
      : geometry_(geometry_of(spec, layouts)),
        shape_(layouts.outputs[0].shape),
        dtype_(layouts.outputs[0].dtype),
        widen_(is_half(dtype_) ? cast_routine(dtype_, Dtype::Float32) : nullptr),
        add_up_(reduce_routines(Combiner::Sum, working_dtype(dtype_)).rows),
        team_(element_count(shape_), 0.1 * static_cast<double>(element_count(shape_))) {}

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    visit_dtype(dtype_, [&]<class T>() {
      if constexpr (HalfType<T> || std::is_floating_point_v<T>) {
        team_.share(nullptr, [&](std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
          for (; begin < end; begin += block_capacity) {
            repair<T>(arguments, begin, std::min(block_capacity, end - begin));
          }
        });
      } else {
        fail<std::logic_error>("conv", "has no kernel for ", dtype_);
      }
    });
  }

 private:
  /// A sum shows any NaN among its terms, and has a vector routine.
  bool may_hold_nan(const std::byte* elements, std::int64_t count) const {
    alignas(cache_line) std::array<std::byte, block_capacity * sizeof(float)> floats;
    if (widen_ != nullptr) widen_({floats.data(), {elements}, count});
    alignas(double) std::array<std::byte, sizeof(double)> total{};
    add_up_(total.data(), widen_ != nullptr ? floats.data() : elements, 1, count);
    return dtype_ == Dtype::Float64 ? std::isnan(read<double>(total.data()))
                                    : std::isnan(read<float>(total.data()));
  }

  template <class T>
  void repair(const KernelArguments& arguments, std::int64_t first, std::int64_t count) const {
    if (!may_hold_nan(arguments.outputs[0] + first * sizeof(T), count)) return;
    T* results = as<T>(arguments.outputs[0]);
    for (std::int64_t element = first; element < first + count; ++element) {
      if (!std::isnan(widen(results[element]))) continue;
      const std::array<std::int64_t, 5> at = locate(element);
      const double total = sum_over<0>(as<T>(arguments.inputs[0]) + at[0],
                                       as<T>(arguments.inputs[1]) + at[1], &at[2]);
      results[element] = T(static_cast<std::conditional_t<HalfType<T>, float, T>>(total));
    }
  }

  std::array<std::int64_t, 5> locate(std::int64_t element) const {
    std::array<std::int64_t, 5> offsets{};
    for (std::size_t axis = shape_.size(); axis-- > 0; element /= shape_[axis]) {
      for (std::size_t walk = 0; walk < offsets.size(); ++walk) {
        offsets[walk] += element % shape_[axis] * geometry_.walks[walk][axis];
      }
    }
    return offsets;
  }

  /// Sums over the taps of this axis and the later ones, and over the channels. It stops at a NaN,
  /// so operands that are full of them cost little.
  template <std::size_t Index, class T>
  double sum_over(const T* signal, const T* weights, const std::int64_t* positions) const {
    double total = 0;
    if constexpr (Index == 3) {
      for (std::int64_t channel = 0; channel < geometry_.channels && !std::isnan(total);
           ++channel) {
        total += widen(signal[channel * geometry_.signal_step]) *
                 widen(weights[channel * geometry_.weight_step]);
      }
    } else {
      const Axis& axis = geometry_.axes[Index];
      for (std::int64_t tap = 0; tap < axis.taps && !std::isnan(total); ++tap) {
        const std::int64_t place = axis.start + positions[Index] + tap * axis.dilation;
        const std::int64_t input = axis.gap > 1 ? place / axis.gap : place;
        if (place < 0 || input >= axis.inputs || input * axis.gap != place) continue;
        total += sum_over<Index + 1>(signal + input * axis.signal_step,
                                     weights + tap * axis.weight_step, positions);
      }
    }
    return total;
  }

  ConvolutionGeometry geometry_;
  Shape shape_;
  Dtype dtype_;
  BlockRoutine widen_;
  ReduceRoutine add_up_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const RepairConvolution& spec, const KernelLayouts& layouts) {
  return std::make_unique<RepairKernel>(spec, layouts);
}

}  // namespace plait::cpu
