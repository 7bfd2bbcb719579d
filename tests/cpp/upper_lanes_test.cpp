// AVX routines must clear the upper lanes of the registers, or the SSE code that calls them stalls.
#include <doctest/doctest.h>

#include <array>
#include <vector>

#include "cpu/block/routines.h"
#include "cpu/instruction_set.h"

#if defined(__x86_64__)
namespace plait::testing {
namespace {

/// Whether bits 128 to 255 of any register are set when the routine returns. It clears them.
bool leaves_upper_lanes(cpu::BlockRoutine routine, const cpu::BlockCall& call) {
  std::array<std::uint64_t, 32> upper{};
  std::uint64_t* const saved = upper.data();
  routine(call);
  asm volatile(
      ".irp number,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
      "vextractf128 $1, %%ymm\\number, 16*\\number(%0)\n"
      ".endr\n"
      "vzeroupper"
      :
      : "r"(saved)
      : "memory");
  return upper != decltype(upper){};
}

TEST_CASE("an elementwise routine leaves no upper lanes in use") {
  if (!cpu::is_in_use(cpu::InstructionSet::Avx2)) return;
  const cpu::VectorRoutines& table = cpu::vector_routines();
  std::vector routines{table.element(ElementOp::Select), table.from_float16, table.from_bfloat16,
                       table.to_float16, table.to_bfloat16};
  for (int op = 0; op < static_cast<int>(ElementOp::Copy); ++op) {
    routines.push_back(table.element(static_cast<ElementOp>(op)));
  }
  std::erase(routines, nullptr);
  const std::vector<float> operand(100, 0.7F);
  std::vector<float> result(100);
  const auto* x = reinterpret_cast<const std::byte*>(operand.data());
  for (const std::int64_t count : {1, 7, 15, 100}) {
    CAPTURE(count);
    const cpu::BlockCall call{reinterpret_cast<std::byte*>(result.data()), {x, x, x}, count};
    int faulty = 0;
    for (const cpu::BlockRoutine routine : routines) faulty += leaves_upper_lanes(routine, call);
    CHECK(faulty == 0);
  }
}

}  // namespace
}  // namespace plait::testing
#endif
