// The block routines for float32, written with vectors.
#include "cpu/block/routines.h"
#include "cpu/simd/vector_math.h"
#include "cpu/simd/vector_powers.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

#define PLAIT_FUNCTION(Op, name, arity, domain, result, expression, ...)                          \
  struct Op {                                                                                     \
    template <class T>                                                                            \
    [[gnu::always_inline]] static auto apply(T x, [[maybe_unused]] T y) -> decltype(expression) { \
      return expression;                                                                          \
    }                                                                                             \
  };
PLAIT_ELEMENTWISE_TABLE(PLAIT_FUNCTION)
#undef PLAIT_FUNCTION

// Each kind of operand gives a whole vector at an index, or its first few elements.

template <class Element>
struct Elements {
  const std::byte* data;

  const Element* at(std::int64_t index) const {
    return reinterpret_cast<const Element*>(data) + index;
  }
  Floats whole(std::int64_t index) const { return load(at(index)); }
  [[gnu::noinline]] Floats first(std::int64_t count) const { return load_first(at(0), count); }
};

struct Flags {
  const std::byte* data;

  Ints whole(std::int64_t index) const { return load_flags(data + index); }
  [[gnu::noinline]] Ints first(std::int64_t count) const {
    Ints mask = {};
    for (int lane = 0; lane < lanes && lane < count; ++lane) {
      mask[lane] = data[lane] != std::byte{0} ? -1 : 0;
    }
    return mask;
  }
};

struct Uniform {
  Floats value;

  explicit Uniform(const std::byte* data)
      : value(bit_cast<Floats>(Words{} + load_bits<std::uint32_t>(data))) {}
  Floats whole(std::int64_t /*index*/) const { return value; }
  Floats first(std::int64_t /*count*/) const { return value; }
};

template <class Element>
void put(Element* destination, Floats x) {
  store(destination, x);
}
void put(bool* destination, Ints mask) { store_flags(destination, mask); }

template <class Element>
[[gnu::noinline]] void put_first(Element* destination, Floats x, std::int64_t count) {
  store_first(destination, x, count);
}
[[gnu::noinline]] void put_first(bool* destination, Ints mask, std::int64_t count) {
  for (int lane = 0; lane < lanes && lane < count; ++lane) destination[lane] = mask[lane] != 0;
}

template <class Op, class Result, class... Operands>
void map(const BlockCall& call, Operands... operands) {
  const UpperLaneGuard guard;
  auto* result = reinterpret_cast<Result*>(call.result);
  const std::int64_t count = call.count;
  if (count < lanes) return put_first(result, Op::apply(operands.first(count)...), count);
  // The last vector may overlap the one before it, so it is read before anything is overwritten.
  const auto last = Op::apply(operands.whole(count - lanes)...);
  const auto at = [&](std::int64_t index) __attribute__((always_inline)) {
    return Op::apply(operands.whole(index)...);
  };
  std::int64_t index = 0;
  // No store comes between the four, so the compiler may interleave their long chains.
  for (; index + 4 * lanes <= count; index += 4 * lanes) {
    const decltype(last) four[] = {at(index), at(index + lanes), at(index + 2 * lanes),
                                   at(index + 3 * lanes)};
#pragma GCC unroll 4
    for (int vector = 0; vector < 4; ++vector) put(result + index + vector * lanes, four[vector]);
  }
#pragma GCC unroll 1
  for (; index < count - lanes; index += lanes) put(result + index, at(index));
  put(result + count - lanes, last);
}

using Varying = Elements<float>;

template <class Op>
struct Unary {
  [[gnu::always_inline]] static auto apply(Floats x) { return Op::apply(x, x); }
};

template <class Op, class Result, class From = float>
void unary(const BlockCall& call) {
  map<Unary<Op>, Result>(call, Elements<From>{call.operands[0]});
}

/// When both operands are uniform there is one element, which either loop can handle.
template <class Op, class Result>
void binary(const BlockCall& call) {
  const std::byte* x = call.operands[0];
  const std::byte* y = call.operands[1];
  if ((call.uniform & 1U) != 0) return map<Op, Result>(call, Uniform(x), Varying{y});
  if ((call.uniform & 2U) != 0) return map<Op, Result>(call, Varying{x}, Uniform(y));
  map<Op, Result>(call, Varying{x}, Varying{y});
}

struct Identity {
  static Floats apply(Floats x, Floats /*y*/) { return x; }
};

struct Select {
  static Floats apply(Ints mask, Floats x, Floats y) { return mask ? x : y; }
};

void select(const BlockCall& call) {
  const auto with_operand = [&](int position, const auto& next) {
    if ((call.uniform >> position & 1U) != 0) return next(Uniform(call.operands[position]));
    return next(Varying{call.operands[position]});
  };
  if ((call.uniform & 1U) != 0) {
    return with_operand(*call.operands[0] != std::byte{0} ? 1 : 2,
                        [&](auto x) { map<Unary<Identity>, float>(call, x); });
  }
  with_operand(1, [&](auto x) {
    with_operand(2, [&](auto y) { map<Select, float>(call, Flags{call.operands[0]}, x, y); });
  });
}

template <class Op, int Arity, Domain OpDomain, ResultKind Kind>
constexpr BlockRoutine routine_of_row() {
  using Result = std::conditional_t<Kind == ResultKind::Boolean, bool, float>;
  if constexpr (!contains(OpDomain, Dtype::Float32) || !requires(Floats x) { Op::apply(x, x); }) {
    return nullptr;
  } else if constexpr (Arity == 1) {
    return unary<Op, Result>;
  } else {
    return binary<Op, Result>;
  }
}

BlockRoutine element(ElementOp op) {
#define PLAIT_ROUTINE(Op, name, arity, domain, result, ...) \
  routine_of_row<Op, arity, Domain::domain, ResultKind::result>(),
  static constexpr BlockRoutine by_op[] = {PLAIT_ELEMENTWISE_TABLE(PLAIT_ROUTINE)};
#undef PLAIT_ROUTINE
  return op == ElementOp::Select ? select : by_op[static_cast<int>(op)];
}

/// Combines `count` vectors, lane by lane. `fetch` gives the one at an index.
template <class Op, class Fetch>
[[gnu::always_inline]] inline Floats reduce_vectors(std::int64_t count, float identity,
                                                    const Fetch& fetch) {
  Floats total = broadcast(identity);
  std::int64_t index = 0;
  if (count >= 4) {
    // Four running totals hide the latency of one.
    Floats totals[4] = {total, total, total, total};
    for (; index + 4 <= count; index += 4) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) {
        totals[part] = Op::apply(totals[part], fetch(index + part));
      }
    }
    total = Op::apply(Op::apply(totals[0], totals[1]), Op::apply(totals[2], totals[3]));
  }
  for (; index < count; ++index) total = Op::apply(total, fetch(index));
  return total;
}

/// Each group of `2 * Run` lanes gets the halves of that group of `a` combined, and then of `b`.
template <class Op, int Run>
[[gnu::always_inline]] inline Floats combine_halves(Floats a, Floats b) {
  interleave<Run, 2 * Run>(a, b);
  return Op::apply(a, b);
}

/// Leaves a row's lanes still to be combined.
template <class Op>
[[gnu::always_inline]] inline Floats reduce_to_vector(const float* x, std::int64_t length,
                                                      float identity) {
  const Floats total = reduce_vectors<Op>(
      length / lanes, identity, [x](std::int64_t index) { return load(x + index * lanes); });
  return length % lanes == 0 ? total : Op::apply(total, load_tail(x, length, identity));
}

/// Combining the lanes is most of a short row's work. Four rows share that, in the order that one
/// has by itself. It returns how many rows it took.
template <class Op, const float& Neutral>
[[gnu::noinline]] std::int64_t reduce_rows_in_fours(float* totals, const float* x,
                                                    std::int64_t count, std::int64_t length) {
  if (length >= 4 * lanes) return 0;
  std::int64_t row = 0;
  for (; row + 4 <= count; row += 4) {
    Floats rows[4];
#pragma GCC unroll 4
    for (int index = 0; index < 4; ++index) {
      rows[index] = reduce_to_vector<Op>(x + (row + index) * length, length, Neutral);
    }
    const Floats four = reduce_groups<lanes / 4>(
        combine_halves<Op, lanes / 4>(combine_halves<Op, lanes / 2>(rows[0], rows[2]),
                                      combine_halves<Op, lanes / 2>(rows[1], rows[3])),
        [](Floats a, Floats b) { return Op::apply(a, b); });
#pragma GCC unroll 4
    for (int index = 0; index < 4; ++index) totals[row + index] = four[index * lanes / 4];
  }
  return row;
}

template <class Op, const float& Neutral>
void reduce_rows(std::byte* results, const std::byte* elements, std::int64_t count,
                 std::int64_t length) {
  auto* totals = reinterpret_cast<float*>(results);
  const float* x = Varying{elements}.at(0);
  std::int64_t row = count < 4 ? 0 : reduce_rows_in_fours<Op, Neutral>(totals, x, count, length);
  for (; row < count; ++row) {
    totals[row] = reduce_lanes(reduce_to_vector<Op>(x + row * length, length, Neutral),
                               [](Floats a, Floats b) { return Op::apply(a, b); });
  }
}

template <class Op, const float& Neutral>
void reduce_columns(std::byte* results, const std::byte* elements, std::int64_t count,
                    std::int64_t length) {
  const Varying x{elements};
  auto* totals = reinterpret_cast<float*>(results);
  if (count < lanes) {
    const auto fetch = [&](std::int64_t row) { return load_first(x.at(row * count), count); };
    return store_first(totals, reduce_vectors<Op>(length, Neutral, fetch), count);
  }
  for (std::int64_t next = 0; next < count; next += lanes) {
    // The last vector may overlap the one before it.
    const std::int64_t column = next + lanes <= count ? next : count - lanes;
    const auto fetch = [&](std::int64_t row) { return x.whole(row * count + column); };
    store(totals + column, reduce_vectors<Op>(length, Neutral, fetch));
  }
}

template <class Op>
struct InTurn {
  [[gnu::always_inline]] static Floats apply(Floats total, Floats a, Floats b, Floats c, Floats d) {
    return Op::apply(Op::apply(Op::apply(Op::apply(total, a), b), c), d);
  }
};

template <class Op, const float& Neutral>
void fold_rows(std::byte* totals, bool accumulates, const std::byte* const (&rows)[4],
               std::int64_t count) {
  const auto fold_after = [&](auto start) {
    map<InTurn<Op>, float>({totals, {}, count}, start, Varying{rows[0]}, Varying{rows[1]},
                           Varying{rows[2]}, Varying{rows[3]});
  };
  if (accumulates) return fold_after(Varying{totals});
  fold_after(Uniform(reinterpret_cast<const std::byte*>(&Neutral)));
}

template <class Op, const float& Neutral>
constexpr ReduceRoutines reductions_by = {reduce_rows<Op, Neutral>, reduce_columns<Op, Neutral>,
                                          fold_rows<Op, Neutral>};

ReduceRoutines reductions(Combiner combiner) {
  static constexpr float zero = 0;
  static constexpr float one = 1;
  static constexpr float lowest = -infinity;
  switch (combiner) {
    case Combiner::Sum: return reductions_by<Add, zero>;
    case Combiner::Product: return reductions_by<Multiply, one>;
    case Combiner::Max: return reductions_by<Maximum, lowest>;
    case Combiner::Min: return reductions_by<Minimum, infinity>;
    case Combiner::LogAddExp: break;
  }
  return {};
}

std::int64_t find_extreme(const std::byte* row, std::int64_t length, const std::byte* extreme) {
  const float* x = Varying{row}.at(0);
  const Floats target = Uniform(extreme).value;
  const auto matches = [&](Floats some) { return (some == target) | (some != some); };
  std::int64_t start = 0;
  for (; start + lanes < length; start += lanes) {
    const Ints found = matches(load(x + start));
    if (any_lane(found)) return start + first_lane(found);
  }
  // The padding may match too, but only after the extreme has.
  return start + first_lane(matches(load_first(x + start, length - start)));
}

/// A square of elements of `Size` bytes that is transposed in registers, a vector for each row.
template <int Size>
struct RegisterSquare {
  static constexpr int side = Size == 8 ? lanes / 2 : lanes;

  static Floats read(const std::byte* row) {
    if constexpr (Size == 2) return bit_cast<Floats>(zero_extend(load_bits<HalfWords>(row)));
    return load_bits<Floats>(row);
  }

  static void write(std::byte* row, Floats bits) {
    if constexpr (Size == 2) {
      store_bits(row, narrow_lanes(bit_cast<Words>(bits)));
    } else {
      store_bits(row, bits);
    }
  }

  /// Elements that take two lanes: swaps the off-diagonal blocks of every size from `Block` up.
  template <int Block = 1>
  [[gnu::always_inline]] static void transpose_pairs(Floats (&rows)[side]) {
    if constexpr (Block < side) {
#pragma GCC unroll 8
      for (int row = 0; row < side; ++row) {
        if ((row & Block) == 0) interleave<2 * Block, 4 * Block>(rows[row], rows[row | Block]);
      }
      transpose_pairs<2 * Block>(rows);
    }
  }
};

/// Calls `visit(line, offset)` for `Count` rows from number `first` on.
template <int Count, class Visitor>
[[gnu::always_inline]] inline void for_each_row(RowPlaces places, std::int64_t first,
                                                const Visitor& visit) {
  if (places.listed != nullptr) {
#pragma GCC unroll 16
    for (int line = 0; line < Count; ++line) visit(line, places.listed[first + line]);
  } else {
#pragma GCC unroll 16
    for (int line = 0; line < Count; ++line) visit(line, (first + line) * places.pitch);
  }
}

template <int Size>
void transpose_tile(std::byte* destination, RowPlaces to, const std::byte* source, RowPlaces from,
                    std::int64_t rows, std::int64_t columns) {
  using Registers = RegisterSquare<Size>;
  for (std::int64_t row = 0; row < rows; row += Registers::side) {
    for (std::int64_t column = 0; column < columns; column += Registers::side) {
      Floats square[Registers::side];
      for_each_row<Registers::side>(from, row, [&](int line, std::int64_t offset) {
        square[line] = Registers::read(source + offset + column * Size);
      });
      if constexpr (Size == 8) {
        Registers::transpose_pairs(square);
      } else {
        transpose(square);
      }
      for_each_row<Registers::side>(to, column, [&](int line, std::int64_t offset) {
        Registers::write(destination + offset + row * Size, square[line]);
      });
    }
  }
}

constexpr VectorRoutines table = {
    .element = element,
    .reductions = reductions,
    .find = find_extreme,
    .from_float16 = unary<Identity, float, Float16>,
    .from_bfloat16 = unary<Identity, float, BFloat16>,
    .to_float16 = unary<Identity, Float16>,
    .to_bfloat16 = unary<Identity, BFloat16>,
    .transpose_half_words = transpose_tile<2>,
    .transpose_words = transpose_tile<4>,
    .transpose_double_words = transpose_tile<8>,
    .lanes = lanes,
};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const VectorRoutines& routines_for<VectorRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
