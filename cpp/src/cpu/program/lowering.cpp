// Lowering a program to steps: its loads, casts and stores made explicit, and its arithmetic
// chained.
#include "cpu/program/lowering.h"

#include <optional>
#include <utility>

#include "cpu/instruction_set.h"

namespace plait::cpu {
namespace {

using Action = Schedule::Action;
using Slot = Schedule::Slot;
using Link = Schedule::Link;

constexpr int none = -1;
/// For a cast, a copy, or the traffic of an operand.
constexpr double nanoseconds_to_move = 0.1;

constexpr double nanoseconds_per_link = 0.02;

int arity_of(ElementOp op) {
  if (op == ElementOp::Copy || op == ElementOp::Cast) return 1;
  return op == ElementOp::Select ? 3 : info_of(op).arity;
}

/// The op as a link, if it can be one. The running value is its right operand if `reversed`.
std::optional<LinkOp> link_op(ElementOp op, bool reversed) {
  if (op == ElementOp::Add) return LinkOp::Add;
  if (op == ElementOp::Multiply) return LinkOp::Multiply;
  if (op == ElementOp::Square) return LinkOp::Square;
  if (op == ElementOp::Subtract) return reversed ? LinkOp::SubtractFrom : LinkOp::Subtract;
  if (op == ElementOp::Divide) return reversed ? LinkOp::DivideInto : LinkOp::Divide;
  return std::nullopt;
}

/// Arithmetic that has no step yet, since the op that uses its result may join it.
struct Chain {
  /// The first op and its operands, for the routine that is quicker if no other joins it.
  ElementOp opening = ElementOp::Add;
  std::array<int, 3> operands{};
  int first = none;
  int length = 0;
  std::array<Link, most_links> links{};
};

/// A value of the program, in the two forms that it may take. They differ only in half precision,
/// and each is made when it is first needed.
struct Value {
  Dtype dtype = Dtype::Float32;
  int stored = none;
  int working = none;
  Chain chain{};  ///< If it has links, neither form is made yet.
  int uses = 0;
};

class Lowering {
 public:
  Lowering(const Program& program, std::span<const BlockLayout> operands)
      : operands_(operands),
        output_count_(static_cast<int>(program.outputs.size())),
        operand_count_(static_cast<int>(operands.size())) {
    const std::size_t value_count =
        operands.size() + program.constants.size() + program.instructions.size();
    values_.reserve(value_count);
    schedule_.operand_count = operands.size();
    schedule_.slots.reserve(value_count + program.outputs.size() + operands.size());
    schedule_.steps.reserve(program.instructions.size() + operands.size());
    schedule_.constants.reserve(program.constants.size());

    for (int operand = 0; operand < operand_count_; ++operand) add_operand(operand);
    for (const Program::Constant& constant : program.constants) add_constant(constant);
    const std::size_t first_result = values_.size();
    values_.resize(first_result + program.instructions.size());
    for (const auto& [op, dtype, arguments] : program.instructions) {
      for (int position = 0; position < arity_of(op); ++position)
        ++values_[arguments[position]].uses;
    }
    for (const int output : program.outputs) ++values_[output].uses;
    for (std::size_t index = 0; index < program.instructions.size(); ++index) {
      Value& value = values_[first_result + index];
      const int uses = value.uses;
      value = lower(program.instructions[index]);
      if (value.chain.length == most_links || uses != 1) end_chain(value);
    }
    // Every output is worked out before any is stored, since a store may overwrite an input.
    for (int output = 0; output < output_count_; ++output) {
      Value& value = values_[program.outputs[output]];
      value.stored = own_block(stored(value));
    }
    for (int output = 0; output < output_count_; ++output) {
      store(values_[program.outputs[output]].stored, output);
    }
  }

  Schedule finish() && { return std::move(schedule_); }

 private:
  Slot& slot(int index) { return schedule_.slots[index]; }

  int add_slot(const Slot& added) {
    schedule_.slots.push_back(added);
    return static_cast<int>(schedule_.slots.size()) - 1;
  }

  void add_operand(int operand) {
    const BlockLayout& layout = operands_[operand];
    schedule_.nanoseconds_per_element += nanoseconds_to_move;
    add_slot(
        {layout.dtype, layout.is_uniform, layout.is_invariant, Schedule::first_operand + operand});
    if (operand >= output_count_) values_.push_back({layout.dtype, operand});
  }

  void add_constant(const Program::Constant& constant) {
    const Dtype dtype = working_dtype(constant.dtype);
    const auto offset = static_cast<std::int64_t>(schedule_.constants.size() * sizeof(double));
    constant.value.store(reinterpret_cast<std::byte*>(&schedule_.constants.emplace_back()), dtype);
    const int working = add_slot({dtype, true, true, Schedule::constant_pool, offset});
    values_.push_back({constant.dtype, none, working});
  }

  int add_step(Action action, BlockRoutine routine, int result, std::array<int, 3> operands,
               double nanoseconds = nanoseconds_to_move) {
    const int step = static_cast<int>(schedule_.steps.size());
    unsigned uniform_operands = 0;
    for (int position = 0; position < 3; ++position) {
      slot(operands[position]).last_reader = step;
      if (slot(operands[position]).is_uniform) uniform_operands |= 1U << position;
    }
    slot(result).producer = step;
    schedule_.steps.push_back({action, routine, result, operands, uniform_operands, nanoseconds});
    return result;
  }

  int compute(BlockRoutine routine, Dtype dtype, std::array<int, 3> operands, double nanoseconds) {
    Slot result{dtype, true, true};
    for (const int operand : operands) {
      result.is_uniform &= slot(operand).is_uniform;
      result.is_invariant &= slot(operand).is_invariant;
    }
    if (!result.is_uniform) schedule_.nanoseconds_per_element += nanoseconds;
    return add_step(Action::Compute, routine, add_slot(result), operands,
                    result.is_uniform ? 1e-3 : nanoseconds);
  }

  int cast(int source, Dtype dtype) {
    if (slot(source).dtype == dtype) return source;
    return compute(cast_routine(slot(source).dtype, dtype), dtype, {source, source, source},
                   nanoseconds_to_move);
  }

  bool is_dense(int operand) const { return operands_[operand].is_dense; }

  void end_chain(Value& value) {
    const Chain chain = std::exchange(value.chain, {});
    if (chain.length == 0) return;
    if (chain.length == 1 && chain.opening != ElementOp::Cast) {
      value.working = compute(element_routine(chain.opening, Dtype::Float32), Dtype::Float32,
                              chain.operands, nanoseconds_to_move);
      return;
    }
    const double nanoseconds = nanoseconds_to_move + chain.length * nanoseconds_per_link;
    schedule_.nanoseconds_per_element += nanoseconds;
    schedule_.run_chain = routines<ChainRoutines>().run;
    value.working = add_step(Action::Chain, nullptr, add_slot({Dtype::Float32}),
                             {chain.first, chain.first, chain.first}, nanoseconds);
    schedule_.steps.back().first_link = static_cast<int>(schedule_.links.size());
    schedule_.steps.back().link_count = chain.length;
    for (const Link& link : std::span(chain.links).first(chain.length)) {
      slot(link.operand).last_reader = slot(value.working).producer;
      schedule_.links.push_back(link);
    }
  }

  /// Whether the value is neither uniform within a block nor the same for every block.
  bool varies(Value& value) {
    if (value.chain.length > 0) return true;
    const Slot& layout = slot(working(value));
    return !layout.is_uniform && !layout.is_invariant;
  }

  /// Adds the op to the longer of its operands' chains, or starts one.
  std::optional<Chain> extend_chain(ElementOp op, Value& left, Value& right) {
    if (!link_op(op, false) || working_dtype(left.dtype) != Dtype::Float32) return std::nullopt;
    const bool reversed = right.chain.length > left.chain.length || !varies(left);
    Value& running = reversed ? right : left;
    if (!varies(running)) return std::nullopt;
    Chain chain = running.chain;
    if (chain.length == 0) {
      chain = {op, {working(left), working(right), working(left)}, working(running)};
    }
    const int operand = op == ElementOp::Square ? chain.first : working(reversed ? left : right);
    chain.links[chain.length++] = {*link_op(op, reversed), operand};
    return chain;
  }

  /// Rounds a half-precision value that varies, without leaving float32.
  Chain with_rounding(Value& value) {
    Chain chain = value.chain;
    const LinkOp rounding = value.dtype == Dtype::Float16 ? LinkOp::RoundToFloat16
                            : chain.length > 0            ? LinkOp::RoundArithmeticToBFloat16
                                                          : LinkOp::RoundToBFloat16;
    if (chain.length == 0) chain = {ElementOp::Cast, {}, working(value)};
    chain.links[chain.length++] = {rounding, chain.first};
    return chain;
  }

  int stored(Value& value) {
    end_chain(value);
    const int source = value.stored;
    if (source == none) {
      value.stored = cast(value.working, value.dtype);
    } else if (source < operand_count_ && !slot(source).is_uniform && !is_dense(source)) {
      schedule_.nanoseconds_per_element += 2 * nanoseconds_to_move;
      const int loaded = add_slot({value.dtype, false, slot(source).is_invariant});
      value.stored = add_step(Action::Load, nullptr, loaded, {source, source, source});
    }
    return value.stored;
  }

  int working(Value& value) {
    end_chain(value);
    if (value.working == none) value.working = cast(stored(value), working_dtype(value.dtype));
    return value.working;
  }

  Value lower(const Program::Instruction& instruction) {
    const auto [op, dtype, arguments] = instruction;
    Value& first = values_[arguments[0]];
    if (op == ElementOp::Copy) {
      end_chain(first);
      return first;
    }
    if (op == ElementOp::Cast) {
      if (is_half(dtype) && first.dtype == dtype && varies(first)) {
        return {dtype, none, none, with_rounding(first)};
      }
      return {dtype, cast(cast(working(first), working_dtype(dtype)), dtype)};
    }

    const int arity = arity_of(op);
    if (const auto chain = extend_chain(op, first, values_[arguments[arity - 1]])) {
      return {dtype, none, none, *chain};
    }
    std::array<int, 3> operands{};
    for (int position = 0; position < 3; ++position) {
      operands[position] = working(values_[arguments[position < arity ? position : 0]]);
    }
    const Dtype operand_dtype = slot(operands[arity - 1]).dtype;
    return {dtype, none,
            compute(element_routine(op, operand_dtype), working_dtype(dtype), operands,
                    nanoseconds_per_element(op, operand_dtype))};
  }

  /// The slot itself if a step writes all of it for every block, and otherwise a copy that one
  /// does.
  int own_block(int source) {
    const Slot original = slot(source);
    if (original.producer != none && !original.is_uniform && !original.is_invariant) return source;
    return add_step(Action::Compute, copy_routine(original.dtype), add_slot({original.dtype}),
                    {source, source, source});
  }

  /// Whether an input that could alias this output is read after the step.
  bool may_overwrite_input(int output, int step) {
    for (int input = output_count_; input < operand_count_; ++input) {
      const Slot& candidate = slot(input);
      if (candidate.last_reader > step && candidate.dtype == slot(output).dtype &&
          is_dense(input)) {
        return true;
      }
    }
    return false;
  }

  void store(int source, int output) {
    if (slot(source).base == Schedule::registers && is_dense(output) &&
        !may_overwrite_input(output, slot(source).producer)) {
      slot(source).base = slot(output).base;
    } else {
      add_step(Action::Store, nullptr, output, {source, source, source});
    }
  }

  std::span<const BlockLayout> operands_;
  int output_count_;
  int operand_count_;
  std::vector<Value> values_;
  Schedule schedule_;
};

}  // namespace

Schedule lower_program(const Program& program, std::span<const BlockLayout> operands) {
  return Lowering(program, operands).finish();
}

}  // namespace plait::cpu
