// Elementwise ops, and the short programs that fusion makes of them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/elementwise_table.h"
#include "plait/scalar.h"

namespace plait {

enum class ElementOp : std::uint8_t {
#define PLAIT_ENUMERATOR(Op, ...) Op,
  PLAIT_ELEMENTWISE_TABLE(PLAIT_ENUMERATOR)
#undef PLAIT_ENUMERATOR
  // These three move values and compute none, so they need no expression.
  Copy,
  Cast,    ///< To the result's dtype, as `convert` does.
  Select,  ///< (condition, if true, if false)
};

/// A set of dtypes.
enum class Domain : std::uint8_t {
  Boolean = 1,
  Integer = 2,
  Floating = 4,
  Complex = 8,
  Bits = Boolean | Integer,
  Real = Integer | Floating,
  Inexact = Floating | Complex,
  Number = Real | Complex,
  Any = Boolean | Number,
};

constexpr bool contains(Domain domain, Dtype dtype) {
  const Domain own = is_complex(dtype)    ? Domain::Complex
                     : is_floating(dtype) ? Domain::Floating
                     : is_integer(dtype)  ? Domain::Integer
                                          : Domain::Boolean;
  return (static_cast<int>(domain) & static_cast<int>(own)) != 0;
}

enum class ResultKind : std::uint8_t { Same, Boolean, Component };

struct ElementOpInfo {
  std::string_view name;
  int arity;
  Domain domain;
  ResultKind result;
};

const ElementOpInfo& info_of(ElementOp op);

/// Elementwise ops over operands of one shape, run as one kernel.
///
/// Values are numbered: the kernel's inputs, then the constants, then one for each instruction.
/// Half-precision values are held in float32, and rounded only by a Cast or when they are stored.
/// An output may be strided, and may be the very memory of an input that has the same layout.
struct Program {
  struct Constant {
    Scalar value;  ///< Already rounded to `dtype`.
    Dtype dtype;
    bool operator==(const Constant&) const = default;
  };
  struct Instruction {
    ElementOp op;
    Dtype dtype;  ///< Of the result.
    std::array<int, 3> operands;
    bool operator==(const Instruction&) const = default;
  };

  std::vector<Constant> constants;
  std::vector<Instruction> instructions;
  std::vector<int> outputs;  ///< Distinct values, each the result of an instruction.

  bool operator==(const Program&) const = default;
};

}  // namespace plait
