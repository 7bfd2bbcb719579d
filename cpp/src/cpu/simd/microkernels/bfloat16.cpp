// The microkernels for pairs of bfloat16 values: vdpbf16ps, or Arm's bfdot and bfmmla.
#include "cpu/simd/dot_instructions.h"
#include "cpu/simd/microkernels/register_tiles.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

constexpr BFloat16Microkernels table = {
    multiply_block<FloatLoop<ByLanes<Word, Floats, dot_bfloat16>, 2>>,
#if defined(__aarch64__)
    multiply_block<FloatLoop<ByMmla<Floats, mmla_bfloat16>, 2>>,
#else
    nullptr,
#endif
};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const BFloat16Microkernels&
routines_for<BFloat16Microkernels, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
