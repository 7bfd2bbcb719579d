// Handing the rows of a GEMV to its SIMD routine as float32, a block of the depth at a time.
#include "cpu/matmul/gemv.h"

#include <algorithm>

#include "cpu/matmul/packers.h"

namespace plait::cpu {
namespace {

/// There is no packed right operand to fit, so only the few rows of the left one bound the depth.
constexpr std::int64_t block_depth = 4096;

const QuantizedGemvRoutines& fastest_quantized_routines() {
  for (const auto* table : {extended_routines<QuantizedGemvRoutines, InstructionSet::Avx512Vnni>(),
                            extended_routines<QuantizedGemvRoutines, InstructionSet::NeonDot>()}) {
    if (table != nullptr) return *table;
  }
  return routines<QuantizedGemvRoutines>();
}

/// From this depth on, copying the sums is a small part of the work.
constexpr std::int64_t depth_that_repays_copying = 64;

/// Row-major weights are added to the sums of all the rows, again and again. In the result, two
/// threads would hand the cache line between their pieces back and forth. Rows a multiple of 2 KiB
/// apart would also compete with each other and with the weights for one set of the L1 cache.
bool needs_own_sums(const Product& piece) {
  const bool has_conflicting_rows = piece.rows > 1 && piece.result.rows.stride % 512 == 0;
  return !piece.right.rows.is_contiguous() &&
         (piece.depth >= depth_that_repays_copying || has_conflicting_rows);
}

}  // namespace

Gemv::Gemv(const Product& largest, std::int64_t dense_rows)
    : quantized_(fastest_quantized_routines()),
      most_rows_(largest.groups
                     ? quantized_.most_rows(largest.result.dtype, *largest.groups, largest.depth)
                     : dense_rows) {
  const std::int64_t rows = std::min(largest.rows, most_rows_);
  const std::int64_t depth = std::min(largest.depth, block_depth);
  left_floats_ = rows * padded(depth);
  encoded_floats_ = largest.groups ? rows * encoded_row_floats(depth) : 0;
  sum_floats_ = rows * padded(largest.columns);
}

bool Gemv::takes(const Product& piece) const {
  if (piece.rows > most_rows_) return false;
  if (const auto& groups = piece.groups) {
    return groups->run_down_columns && piece.right.rows.is_contiguous() &&
           groups->scales.rows.is_contiguous() && groups->biases.rows.is_contiguous();
  }
  if (!piece.right.rows.is_contiguous()) {
    return piece.rows <= rows_per_pass && piece.right.columns.is_contiguous();
  }
  // Dot products must be long enough for adding up their lanes to cost less than packing would.
  return piece.depth >= (piece.rows <= rows_per_pass ? 32 : 2 * lanes_ * piece.rows);
}

void Gemv::multiply(const Product& piece, float* scratch) const {
  float* const encoded = scratch + left_floats_;
  const auto in_result = needs_own_sums(piece) ? std::nullopt : sums_in_result(piece, lanes_);
  const SumRows sums =
      in_result.value_or(SumRows{encoded + encoded_floats_, padded(piece.columns)});
  for (std::int64_t step = 0; step < piece.depth; step += block_depth) {
    const std::int64_t depth = std::min(block_depth, piece.depth - step);
    const Matrix x = piece.left.from(0, step);
    FloatRows left = {scratch, padded(depth)};
    if (x.dtype == Dtype::Float32 && x.rows.offsets == nullptr && x.columns.is_contiguous()) {
      left = {reinterpret_cast<const float*>(x.origin), x.rows.stride};
    } else {
      packing_.pack(x, piece.rows, depth, {scratch, left.stride, 0});
    }
    const GemvProduct block = {{piece.rows, piece.columns, depth}, left, sums, step > 0};
    if (piece.groups) {
      quantized_.multiply(block, piece.right_from(step, 0), piece.groups->from(step, 0), encoded);
    } else {
      dense_.multiply(block, piece.right_from(step, 0));
    }
  }
  if (!in_result) packing_.unpack(sums, piece.rows, piece.columns, piece.result);
}

}  // namespace plait::cpu
