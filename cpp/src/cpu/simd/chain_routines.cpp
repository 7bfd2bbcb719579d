// Chains of arithmetic, written with vectors.
#include "cpu/block/chain.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Enough that choosing a link's op costs little beside doing it.
constexpr int strip_vectors = register_count / 2;

Floats rounded_to_float16(Floats x) { return widen_float16(narrow_to_float16(x)); }

// These round as `narrow_to_bfloat16` does, but the bits stay in their lanes.

Floats arithmetic_rounded_to_bfloat16(Floats x) {
  const auto bits = bit_cast<Words>(x);
  return bit_cast<Floats>((bits + 0x7fffU + ((bits >> 16) & 1U)) & 0xffff0000U);
}

Floats rounded_to_bfloat16(Floats x) {
  return bit_cast<Floats>(round_to_bfloat16(x) & 0xffff0000U);
}

/// `fetch` gives an operand's vector at an address.
template <int Vectors, class Fetch>
[[gnu::always_inline]] inline void run_links(Floats (&values)[Vectors], const ChainCall& call,
                                             std::int64_t index, const Fetch& fetch) {
  const float* first = opaque(call.first + index);
#pragma GCC unroll 16
  for (int vector = 0; vector < Vectors; ++vector) {
    values[vector] = fetch(first + vector * lanes);
  }
  for (int position = 0; position < call.link_count; ++position) {
    const ChainCall::Link& link = call.links[position];
    const auto apply = [&](const auto& op) __attribute__((always_inline)) {
      if (link.is_uniform) {
        const Floats operand = broadcast(*link.operand);
#pragma GCC unroll 16
        for (int vector = 0; vector < Vectors; ++vector)
          values[vector] = op(values[vector], operand);
      } else {
        const float* operand = opaque(link.operand + index);
#pragma GCC unroll 16
        for (int vector = 0; vector < Vectors; ++vector) {
          values[vector] = op(values[vector], fetch(operand + vector * lanes));
        }
      }
    };
    const auto apply_alone = [&](const auto& op) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int vector = 0; vector < Vectors; ++vector) values[vector] = op(values[vector]);
    };
    switch (link.op) {
      case LinkOp::Add: apply([](Floats x, Floats y) { return x + y; }); break;
      case LinkOp::Subtract: apply([](Floats x, Floats y) { return x - y; }); break;
      case LinkOp::Multiply: apply([](Floats x, Floats y) { return x * y; }); break;
      case LinkOp::Divide: apply([](Floats x, Floats y) { return x / y; }); break;
      case LinkOp::Square: apply_alone([](Floats x) { return x * x; }); break;
      case LinkOp::SubtractFrom: apply([](Floats x, Floats y) { return y - x; }); break;
      case LinkOp::DivideInto: apply([](Floats x, Floats y) { return y / x; }); break;
      case LinkOp::RoundToFloat16:
        apply_alone([](Floats x) { return rounded_to_float16(x); });
        break;
      case LinkOp::RoundArithmeticToBFloat16:
        apply_alone([](Floats x) { return arithmetic_rounded_to_bfloat16(x); });
        break;
      case LinkOp::RoundToBFloat16:
        apply_alone([](Floats x) { return rounded_to_bfloat16(x); });
        break;
    }
  }
}

/// Takes strips from `index` on while they fit, and returns where it stopped.
template <int Vectors>
std::int64_t run_strips(const ChainCall& call, std::int64_t index) {
  for (; index + Vectors * lanes <= call.count; index += Vectors * lanes) {
    Floats values[Vectors];
    run_links(values, call, index, [](const float* source) { return load(source); });
    float* result = opaque(call.result + index);
#pragma GCC unroll 16
    for (int vector = 0; vector < Vectors; ++vector) store(result + vector * lanes, values[vector]);
  }
  return index;
}

void run(const ChainCall& call) {
  std::int64_t index = run_strips<4>(call, run_strips<strip_vectors>(call, 0));
  index = run_strips<1>(call, index);
  if (const std::int64_t rest = call.count - index; rest > 0) {
    Floats value[1];
    run_links(value, call, index, [rest](const float* source) { return load_first(source, rest); });
    store_first(call.result + index, value[0], rest);
  }
}

constexpr ChainRoutines table = {run};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const ChainRoutines& routines_for<ChainRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
