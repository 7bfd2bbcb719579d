// Routines over blocks: short runs of adjacent elements, from which the kernels are put together.
//
// A routine knows one op and one dtype, and nothing of layouts, so the number of routines is a sum
// over those and not a product. Only casts take half precision; everything else holds it in
// float32.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/kernel_spec.h"

namespace plait::cpu {

/// Elements in a block. Eight blocks of float32 fit a 32 KiB L1 cache.
inline constexpr std::int64_t block_capacity = 1024;

/// The result may alias an operand whose elements are of the same size.
struct BlockCall {
  std::byte* result;
  const std::byte* operands[3];
  std::int64_t count;
  /// Bit i says that operand i is one element, broadcast over the block. Of the routines with one
  /// operand, only a copy heeds it.
  unsigned uniform = 0;
};

using BlockRoutine = void (*)(const BlockCall& call);

/// Makes `count` results from a dense tile, each by combining `length` of its elements.
using ReduceRoutine = void (*)(std::byte* results, const std::byte* elements, std::int64_t count,
                               std::int64_t length);

/// Combines four rows of `count` elements in turn, after the totals so far if it `accumulates`.
using FoldRoutine = void (*)(std::byte* totals, bool accumulates, const std::byte* const (&rows)[4],
                             std::int64_t count);

/// All but the first are null if the op has no vector form.
struct ReduceRoutines {
  ReduceRoutine rows;               ///< Gives a result for each row.
  ReduceRoutine columns = nullptr;  ///< Gives one for each column.
  FoldRoutine fold = nullptr;
};

/// The first position of `extreme`, which is the row's maximum or minimum. A NaN matches any NaN.
using FindRoutine = std::int64_t (*)(const std::byte* row, std::int64_t length,
                                     const std::byte* extreme);

/// Where rows start, in bytes: as listed, or if there is no list, `pitch` apart.
struct RowPlaces {
  std::int64_t pitch;
  const std::int64_t* listed = nullptr;
};

/// Makes each of the source's rows a column. Both extents must be multiples of the vectors' lanes.
using TransposeRoutine = void (*)(std::byte* destination, RowPlaces to, const std::byte* source,
                                  RowPlaces from, std::int64_t rows, std::int64_t columns);

/// The dtype in which values of `dtype` are computed on.
constexpr Dtype working_dtype(Dtype dtype) { return is_half(dtype) ? Dtype::Float32 : dtype; }

/// For an op of the table or Select, on operands of a working dtype.
BlockRoutine element_routine(ElementOp op, Dtype dtype);
/// Between working dtypes, or between half precision and float32.
BlockRoutine cast_routine(Dtype from, Dtype to);
BlockRoutine copy_routine(Dtype dtype);
ReduceRoutines reduce_routines(Combiner combiner, Dtype dtype);
FindRoutine find_routine(Dtype dtype);

/// Roughly how long `element_routine` takes for each element.
double nanoseconds_per_element(ElementOp op, Dtype dtype);

ElementOp op_of(Combiner combiner);

/// The routines that are compiled for each instruction set. They compute in float32.
struct VectorRoutines {
  /// These two give null for an op that has no vector form.
  BlockRoutine (*element)(ElementOp op);
  ReduceRoutines (*reductions)(Combiner combiner);
  FindRoutine find;
  BlockRoutine from_float16;
  BlockRoutine from_bfloat16;
  BlockRoutine to_float16;
  BlockRoutine to_bfloat16;
  /// For any elements of two, four and eight bytes.
  TransposeRoutine transpose_half_words;
  TransposeRoutine transpose_words;
  TransposeRoutine transpose_double_words;
  std::int64_t lanes;
};

const VectorRoutines& vector_routines();

}  // namespace plait::cpu
