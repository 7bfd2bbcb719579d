// The kernels that a backend provides, each described by its parameters.
//
// Inputs may have any strides, and may be empty. Outputs are never empty, and are row-major and
// apart from the inputs unless the kernel says otherwise. Sums of half-precision values are
// accumulated in float32. The graph uses these same structs as its primitives.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "core/composite_spec.h"
#include "core/elementwise.h"
#include "plait/shape.h"

namespace plait {

/// () -> (length): start + i * step, worked out in 64 bits and then cast.
struct Iota {
  Scalar start;
  Scalar step;
  std::int64_t length;
  Dtype dtype;
  bool operator==(const Iota&) const = default;
};

/// keys (..., 2) -> (..., count), all uint32, by Threefry-2x32 with 20 rounds. With h = ceil(count
/// / 2), the counter pair (i, i + h) gives words i and i + h; a counter that reaches `count` is 0.
struct RandomBits {
  std::int64_t count;
  bool operator==(const RandomBits&) const = default;
};

/// Integers of any dtype -> int64 positions in [0, extent), or std::out_of_range. Every index that
/// another kernel receives has passed through this one, so no other kernel can fail.
struct CheckIndex {
  std::int64_t extent;
  bool wraps;             ///< Whether negative indices count from the end.
  std::string operation;  ///< These three word the error: "[gather_mm] expert index 32 is out of
  std::string noun;       ///< range for 32 experts (element 17 of rhs_indices)" has the noun
  std::string argument;   ///< "expert". With none: "index 9 is out of range for an axis of size 4".
  bool proven = false;    ///< The indices are known to be in range, as those from a sort are.
  bool operator==(const CheckIndex&) const = default;
};

/// (table, positions) -> the shape of `positions`, which is the table's on every other axis:
/// out[i, j, k] = table[i, positions[i, j, k], k]. Taking whole rows shows as zero strides.
struct Gather {
  int axis;
  bool operator==(const Gather&) const = default;
};

enum class ScatterMode : std::uint8_t { Assign, Add, Multiply, Max, Min };

/// (table, positions, updates) -> table, the reverse of Gather: updates apply in order along the
/// axis. The kernel's inputs are (positions, updates), and its output already holds the table.
struct Scatter {
  int axis;
  ScatterMode mode;
  bool operator==(const Scatter&) const = default;
};

/// x -> uint32 positions that sort it along the axis: stable, ascending, NaN last.
///
/// It may be asked for only the ranks [begin, end). The positions of lower and of higher rank are
/// then still before and after those, but in any order, so that a kernel may select and not sort.
struct ArgSort {
  int axis;
  std::int64_t begin = 0;
  std::int64_t end = 0;  ///< Zero for all ranks.
  bool operator==(const ArgSort&) const = default;
};

/// Max and Min propagate NaN. On booleans, Max is "any" and Min is "all".
enum class Combiner : std::uint8_t { Sum, Product, Max, Min, LogAddExp };

/// x -> the same dtype and rank, with extent 1 on `axes` (ascending). Not for LogAddExp.
struct Reduce {
  Combiner combiner;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

/// The program's inputs, at least one -> the reduction of its one output, which is rounded to its
/// dtype as if it had been stored.
struct MapReduce {
  Program program;
  Reduce reduce;
  bool operator==(const MapReduce&) const = default;
};

/// x -> the uint32 position of the first Max or Min (or NaN), with extent 1 on the axis.
struct ArgReduce {
  Combiner combiner;
  int axis;
  bool operator==(const ArgReduce&) const = default;
};

/// x -> the same type: each element combined with all before it, or after it if `reverse`.
struct Cumulative {
  Combiner combiner;
  int axis;
  bool reverse;
  bool operator==(const Cumulative&) const = default;
};

// The three products take every dtype but bool. In the graph both operands have the result's dtype.
// A kernel with a float32 result may also be given half-precision operands, in any mix.

/// (..., M, K) x (..., K, N) -> (..., M, N), with equal leading axes.
struct Matmul {
  bool operator==(const Matmul&) const = default;
};

/// The expert id that selects no expert: its rows give zeros and cost no work.
inline constexpr std::int64_t skip_expert = -1;

/// x (R, M, K), weights (E, K, N), int64 ids (R) -> (R, M, N): out[r] = x[r] weights[ids[r]].
/// A kernel may have a fourth input, int64 rows (R): x is then (S, M, K), and x[rows[r]] is read.
struct GatherMM {
  bool operator==(const GatherMM&) const = default;
};

/// x (R, M, K), y (R, M, N), int64 ids (R) -> (experts, K, N): out[e] is the sum of
/// transpose(x[r]) y[r] over the rows with ids[r] == e.
struct SegmentMM {
  std::int64_t experts;
  /// For each of these that is set, a kernel has one more input of int64 rows (R), through which
  /// it reads that operand as GatherMM does. The graph sets neither.
  bool gathers_x = false;
  bool gathers_y = false;
  bool operator==(const SegmentMM&) const = default;
};

using KernelSpec =
    std::variant<Program, Iota, RandomBits, CheckIndex, Gather, Scatter, ArgSort, Reduce, ArgReduce,
                 MapReduce, Cumulative, Matmul, GatherMM, SegmentMM, CompositeKernel>;

}  // namespace plait
