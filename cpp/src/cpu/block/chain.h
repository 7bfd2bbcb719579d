// Several steps of float32 arithmetic in one pass over a block.
//
// Arithmetic on a block takes longer to store its result than to compute it. A chain keeps a strip
// of the running value in registers through all its steps, each rounded as it would be alone.
#pragma once

#include <cstdint>

namespace plait::cpu {

/// What a link does to the running value. SubtractFrom and DivideInto take it as their right
/// operand. The last three round it to half precision, and it stays in float32.
enum class LinkOp : std::uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  Square,
  SubtractFrom,
  DivideInto,
  RoundToFloat16,
  RoundToBFloat16,
  /// Quicker, for the result of arithmetic on bfloat16. If that is NaN it has the payload of an
  /// operand or none, so its low bits are zero and it needs no care.
  RoundArithmeticToBFloat16
};

inline constexpr int most_links = 8;

/// The result may alias any operand.
struct ChainCall {
  struct Link {
    LinkOp op;
    bool is_uniform;  ///< The operand is one element, broadcast over the block.
    const float* operand;
  };

  float* result;
  const float* first;
  std::int64_t count;
  int link_count;
  Link links[most_links];
};

struct ChainRoutines {
  void (*run)(const ChainCall& call);
};

}  // namespace plait::cpu
