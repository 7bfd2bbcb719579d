// The block sizes and parameter structs of the kernels whose threads each have their own elements.
// The host and the GPU both compile this file, as they do "parameters.h".
#pragma once

#ifdef __METAL_VERSION__
#include <metal_stdlib>
#else
#include <stdint.h>
#endif

namespace plait {
namespace parameters {

enum : int32_t {
  /// What each thread of a fused region computes.
  elements_per_thread = 4,
  /// The side of a tile of a transposing copy, of which a simdgroup moves one line at a time.
  transpose_side = 32,
};

/// A row is contiguous in the output, and a column in the input.
struct TransposeShape {
  int64_t rows;
  int64_t columns;
  int64_t input_column_stride;
  int64_t output_row_stride;
};

struct IndexRange {
  int64_t count;
  int64_t run;  ///< Elements for each thread, enough for a thread's number to fit 32 bits.
  int64_t extent;
  int64_t wrap;  ///< What is added to a negative index.
  bool is_proven;
};

struct GatherShape {
  int64_t count;
  int64_t table_stride;  ///< Along the axis.
};

/// The enumerators of `plait::ScatterMode`.
enum class ScatterOp : uint8_t { Assign, Add, Multiply, Max, Min };

/// Each stride is along the axis.
struct ScatterShape {
  int64_t count;
  int64_t length;
  int64_t table_stride;
  int64_t position_stride;
  int64_t update_stride;
  int64_t order_stride;  ///< Zero if the positions were not sorted.
  ScatterOp mode;
};

/// significand * 2^exponent.
struct Dyadic {
  int64_t significand;
  int64_t exponent;
};

struct IotaParams {
  int64_t length;
  Dyadic start;  ///< If both are whole and so is the result, their exponents are unused.
  Dyadic step;
  float unbounded_start;  ///< Each of these is zero unless its number is infinite or NaN.
  float unbounded_step;
};

struct RandomShape {
  int64_t keys;
  int64_t count;       ///< Of the words from each key.
  int64_t key_stride;  ///< Between a key's two words.
};

}  // namespace parameters
}  // namespace plait
