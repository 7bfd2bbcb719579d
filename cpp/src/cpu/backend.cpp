// The CPU backend, which hands each spec to its kernel.
#include "core/backend.h"

#include <algorithm>

#include "core/dispatch.h"
#include "cpu/kernels.h"
#include "cpu/matmul/microkernels.h"

namespace plait {
namespace {

/// The composites whose kernels compute in float32, and so leave float64 to their bodies.
template <class Kind>
concept ComputesInFloat32 = OneOf<Kind, Softmax, SoftmaxBackward, LogSumExp, Norm, NormBackward,
                                  Rotate, Attention, AttentionBackward, Dequantize, QuantizedMM>;

bool has_float64(std::span<const ArrayType> types) {
  return std::ranges::count(types, Dtype::Float64, &ArrayType::dtype) > 0;
}

class CpuBackend final : public Backend {
 public:
  bool supports(const CompositeKernel& kernel, std::span<const ArrayType> inputs) const override {
    return std::visit(Overloaded{
                          [&](const ComputesInFloat32 auto&) { return !has_float64(inputs); },
                          [](const OneOf<RepairConvolution, Decompose> auto&) { return true; },
                          [](const CustomKernel&) { return false; },
                      },
                      kernel);
  }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec,
                                  const KernelLayouts& layouts) const override {
    const Overloaded prepare_kind{
        [&](const auto& kind) { return cpu::prepare(kind, layouts); },
        [](const CustomKernel&) -> std::unique_ptr<Kernel> {
          throw std::logic_error("a Metal kernel was planned for the CPU");
        }};
    return std::visit(
        Overloaded{prepare_kind,
                   [&](const CompositeKernel& kernel) { return std::visit(prepare_kind, kernel); }},
        spec);
  }

  bool has_fast_bfloat16_products() const override { return cpu::has_fast_bfloat16_products(); }
};

}  // namespace

const Backend& cpu_backend() {
  static const CpuBackend backend;
  return backend;
}

}  // namespace plait
