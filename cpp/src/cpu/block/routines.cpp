// A block routine for each row of the elementwise table and each dtype of its domain.
#include "cpu/block/routines.h"

#include <algorithm>
#include <array>

#include "core/convert.h"
#include "core/error.h"
#include "cpu/block/bits.h"
#include "cpu/block/element_math.h"
#include "cpu/instruction_set.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace element {
namespace {

#define PLAIT_FUNCTION(Op, name, arity, domain, result, expression, ...) \
  struct Op {                                                            \
    template <class T>                                                   \
    static auto apply(T x, [[maybe_unused]] T y) {                       \
      return expression;                                                 \
    }                                                                    \
  };
PLAIT_ELEMENTWISE_TABLE(PLAIT_FUNCTION)
#undef PLAIT_FUNCTION

}  // namespace
}  // namespace element

namespace {

/// Reads an operand a chunk at a time, and repeats a uniform one, so that one loop serves whether
/// it is uniform or not.
class ChunkedOperand {
 public:
  static constexpr std::int64_t length = 128;

  /// Kept out of line, since hundreds of routines call it.
  [[gnu::noinline]] ChunkedOperand(const BlockCall& call, int operand, std::int64_t size)
      : data_(call.operands[operand]), step_(size) {
    if ((call.uniform >> operand & 1U) == 0) return;
    visit_size(size, [&]<class Bits>() {
      fill(copies_.data(), read<Bits>(data_), std::min(length, call.count));
    });
    data_ = copies_.data();
    step_ = 0;
  }

  const std::byte* from(std::int64_t start) const { return data_ + start * step_; }

 private:
  alignas(cache_line) std::array<std::byte, length * sizeof(double)> copies_;
  const std::byte* data_;
  std::int64_t step_;
};

template <class Op, class T, class Result>
void unary(const BlockCall& call) {
  auto* result = as<Result>(call.result);
  const auto* x = as<T>(call.operands[0]);
  for (std::int64_t index = 0, count = call.count; index < count; ++index) {
    result[index] = static_cast<Result>(Op::apply(x[index], x[index]));
  }
}

template <class Op, class T, class Result>
void binary(const BlockCall& call) {
  const ChunkedOperand left(call, 0, sizeof(T));
  const ChunkedOperand right(call, 1, sizeof(T));
  for (std::int64_t start = 0; start < call.count; start += ChunkedOperand::length) {
    const std::int64_t count = std::min(ChunkedOperand::length, call.count - start);
    auto* result = as<Result>(call.result) + start;
    const auto* x = as<T>(left.from(start));
    const auto* y = as<T>(right.from(start));
    for (std::int64_t index = 0; index < count; ++index) {
      result[index] = static_cast<Result>(Op::apply(x[index], y[index]));
    }
  }
}

template <class Bits>
void select(const BlockCall& call) {
  const ChunkedOperand conditions(call, 0, 1);
  const ChunkedOperand left(call, 1, sizeof(Bits));
  const ChunkedOperand right(call, 2, sizeof(Bits));
  for (std::int64_t start = 0; start < call.count; start += ChunkedOperand::length) {
    const std::int64_t count = std::min(ChunkedOperand::length, call.count - start);
    std::byte* result = call.result + start * sizeof(Bits);
    const std::byte* condition = conditions.from(start);
    const std::byte* x = left.from(start);
    const std::byte* y = right.from(start);
    for (std::int64_t index = 0; index < count; ++index) {
      const Bits if_true = read<Bits>(x + index * sizeof(Bits));
      const Bits if_false = read<Bits>(y + index * sizeof(Bits));
      write(result + index * sizeof(Bits), condition[index] != std::byte{0} ? if_true : if_false);
    }
  }
}

template <class Bits>
void copy(const BlockCall& call) {
  if (call.uniform != 0) return fill(call.result, read<Bits>(call.operands[0]), call.count);
  std::memmove(call.result, call.operands[0], call.count * sizeof(Bits));
}

template <class Op, int Arity, Domain OpDomain, ResultKind Kind, class Stored>
constexpr BlockRoutine routine_of_row() {
  using T = element::Number<Stored>;
  using Result = std::conditional_t<Kind == ResultKind::Same, T,
                                    std::conditional_t<Kind == ResultKind::Boolean, bool, float>>;
  if constexpr (HalfType<Stored> || !contains(OpDomain, dtype_of<Stored>())) {
    return nullptr;
  } else if constexpr (Arity == 1) {
    return unary<Op, T, Result>;
  } else {
    return binary<Op, T, Result>;
  }
}

#define PLAIT_ROUTINE(Op, name, arity, domain, result, ...) \
  routine_of_row<element::Op, arity, Domain::domain, ResultKind::result, Stored>(),
template <class Stored>
constexpr std::array routines_by_op = {PLAIT_ELEMENTWISE_TABLE(PLAIT_ROUTINE)};
#undef PLAIT_ROUTINE

BlockRoutine vector_routine(ElementOp op, Dtype dtype) {
  const bool takes_floats = op == ElementOp::Select ? size_of(dtype) == 4 : dtype == Dtype::Float32;
  return takes_floats ? vector_routines().element(op) : nullptr;
}

}  // namespace

const VectorRoutines& vector_routines() {
  static const VectorRoutines& table = routines<VectorRoutines>();
  return table;
}

BlockRoutine element_routine(ElementOp op, Dtype dtype) {
  if (const BlockRoutine routine = vector_routine(op, dtype)) return routine;
  if (op == ElementOp::Select) {
    return visit_size(size_of(dtype), []<class Bits>() -> BlockRoutine { return select<Bits>; });
  }
  const BlockRoutine routine = visit_dtype(
      dtype, [op]<class Stored>() { return routines_by_op<Stored>.at(static_cast<int>(op)); });
  if (routine == nullptr) fail<std::logic_error>(info_of(op).name, "has no kernel for ", dtype);
  return routine;
}

BlockRoutine copy_routine(Dtype dtype) {
  return visit_size(size_of(dtype), []<class Bits>() -> BlockRoutine { return copy<Bits>; });
}

double nanoseconds_per_element(ElementOp op, Dtype dtype) {
  // What is not defined for integers is a function that takes a polynomial or a call to libm.
  const bool is_function = op == ElementOp::Power || !contains(info_of(op).domain, Dtype::Int32);
  if (vector_routine(op, dtype) != nullptr) return is_function ? 0.4 : 0.1;
  return is_function && is_inexact(dtype) ? 8 : 0.3;
}

ElementOp op_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return ElementOp::Add;
    case Combiner::Product: return ElementOp::Multiply;
    case Combiner::Max: return ElementOp::Maximum;
    case Combiner::Min: return ElementOp::Minimum;
    case Combiner::LogAddExp: break;
  }
  return ElementOp::LogAddExp;
}

}  // namespace plait::cpu
