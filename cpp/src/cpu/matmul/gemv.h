// GEMV: products of so few rows that their right operand is read once, in place.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/instruction_set.h"
#include "cpu/matmul/routines.h"

namespace plait::cpu {

class Gemv {
 public:
  /// For pieces like `largest`, of which dense ones have up to `dense_rows` rows.
  Gemv(const Product& largest, std::int64_t dense_rows);

  bool takes(const Product& piece) const;
  std::int64_t scratch_floats() const { return left_floats_ + encoded_floats_ + sum_floats_; }
  void multiply(const Product& piece, float* scratch) const;

 private:
  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const GemvRoutines& dense_ = routines<GemvRoutines>();
  const QuantizedGemvRoutines& quantized_;
  std::int64_t lanes_ = routines<FloatMicrokernel>().lanes;
  std::int64_t most_rows_;
  std::int64_t left_floats_;
  std::int64_t encoded_floats_;
  std::int64_t sum_floats_;
};

/// The result itself, if sums can be stored there a vector at a time.
inline std::optional<SumRows> sums_in_result(const Product& piece, std::int64_t lanes) {
  const ResultMatrix& result = piece.result;
  if (result.dtype != Dtype::Float32 || result.rows.offsets != nullptr ||
      (piece.columns & (lanes - 1)) != 0) {
    return std::nullopt;
  }
  return SumRows{reinterpret_cast<float*>(result.origin), result.rows.stride};
}

}  // namespace plait::cpu
