// Products in float32 by the system's BLAS. On a Mac, only Accelerate reaches the matrix units.
#include <algorithm>
#include <limits>

#include "cpu/instruction_set.h"
#include "cpu/matmul/gemm.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/matmul/routines.h"

#if defined(__APPLE__)
#include <dlfcn.h>
#endif

namespace plait::cpu {
namespace {

// The values of CBLAS's enumerations.
constexpr int row_major = 101;
constexpr int as_stored = 111;
constexpr int transposed = 112;

/// How much of the depth is copied at a time, for an operand that BLAS cannot read where it lies.
constexpr std::int64_t block_depth = 1024;

/// Below this many multiplications, the call costs more than it saves.
constexpr std::int64_t least_volume = 32 * 32 * 32;

constexpr std::int64_t largest_int = std::numeric_limits<int>::max();

struct BlasOperand {
  const float* data;
  int orientation;
  int stride;
};

/// BLAS takes lines that are contiguous, evenly spaced, in order and apart.
bool is_in_lines(MatrixAxis lines, MatrixAxis elements, std::int64_t length) {
  return elements.is_contiguous() && lines.offsets == nullptr && lines.stride >= length &&
         lines.stride <= largest_int;
}

class BlasGemm final : public Gemm {
 public:
  BlasGemm(Sgemm* sgemm, const Product& largest)
      : sgemm_(sgemm), fallback_(make_blocked_gemm(microkernel_for(largest), largest)) {
    const std::int64_t depth = std::min(largest.depth, block_depth);
    left_floats_ = padded(largest.rows) * padded(depth);
    right_floats_ = padded(depth) * padded(largest.columns);
    sum_floats_ = largest.rows * padded(largest.columns);
  }

  const char* name() const override { return "blas"; }

  std::size_t scratch_bytes() const override {
    const auto floats = static_cast<std::size_t>(left_floats_ + right_floats_ + sum_floats_);
    return std::max(floats * sizeof(float), fallback_->scratch_bytes());
  }

  bool depends_on_cuts() const override { return true; }

  void multiply(const Piece& piece, Lookahead* next, std::byte* scratch) const override {
    if (piece.rows <= rows_per_pass ||
        piece.rows * piece.columns * std::min(piece.depth, block_depth) < least_volume) {
      return fallback_->multiply(piece, next, scratch);
    }
    auto* const left_scratch = reinterpret_cast<float*>(scratch);
    float* const right_scratch = left_scratch + left_floats_;
    const ResultMatrix& result = piece.result;
    const bool is_staged = !is_in_lines(result.rows, result.columns, piece.columns);
    const SumRows sums = is_staged
                             ? SumRows{right_scratch + right_floats_, padded(piece.columns)}
                             : SumRows{reinterpret_cast<float*>(result.origin), result.rows.stride};
    for (std::int64_t step = 0; step < piece.depth; step += block_depth) {
      const std::int64_t depth = std::min(block_depth, piece.depth - step);
      const BlasOperand left =
          blas_operand(piece.left.from(0, step), piece.rows, depth, left_scratch);
      const BlasOperand right =
          blas_operand(piece.right.from(step, 0), depth, piece.columns, right_scratch);
      sgemm_(row_major, left.orientation, right.orientation, static_cast<int>(piece.rows),
             static_cast<int>(piece.columns), static_cast<int>(depth), 1, left.data, left.stride,
             right.data, right.stride, step > 0 ? 1 : 0, sums.data, static_cast<int>(sums.stride));
    }
    if (is_staged) packing_.unpack(sums, piece.rows, piece.columns, result);
  }

 private:
  /// A block where it lies, or else a copy.
  BlasOperand blas_operand(const Matrix& block, std::int64_t rows, std::int64_t columns,
                           float* scratch) const {
    const auto* data = reinterpret_cast<const float*>(block.origin);
    if (is_in_lines(block.rows, block.columns, columns)) {
      return {data, as_stored, static_cast<int>(block.rows.stride)};
    }
    if (is_in_lines(block.columns, block.rows, rows)) {
      return {data, transposed, static_cast<int>(block.columns.stride)};
    }
    if (block.rows.is_contiguous()) {
      packing_.pack(block.transposed(), columns, rows, {scratch, padded(rows), 0});
      return {scratch, transposed, static_cast<int>(padded(rows))};
    }
    packing_.pack(block, rows, columns, {scratch, padded(columns), 0});
    return {scratch, as_stored, static_cast<int>(padded(columns))};
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  Sgemm* sgemm_;
  std::unique_ptr<Gemm> fallback_;
  std::int64_t left_floats_;
  std::int64_t right_floats_;
  std::int64_t sum_floats_;
};

}  // namespace

Sgemm* system_sgemm() {
#if defined(__APPLE__)
  // Loading it on first use keeps it out of start-up, and the build needs no framework.
  static Sgemm* const sgemm = [] {
    void* library = dlopen("/System/Library/Frameworks/Accelerate.framework/Accelerate", RTLD_LAZY);
    // The plain name belongs to the interface that Apple has deprecated.
    void* routine = library != nullptr ? dlsym(library, "cblas_sgemm$NEWLAPACK") : nullptr;
    return reinterpret_cast<Sgemm*>(routine);
  }();
  return sgemm;
#else
  return nullptr;
#endif
}

bool suits_system_sgemm(const Product& product) {
  return system_sgemm() != nullptr && product.is_all_float32() && product.volume() >= least_volume;
}

std::unique_ptr<Gemm> make_blas_gemm(Sgemm* sgemm, const Product& largest) {
  return std::make_unique<BlasGemm>(sgemm, largest);
}

}  // namespace plait::cpu
