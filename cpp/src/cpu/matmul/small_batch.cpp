// Batches of small products, each of which is a plain loop, one GEMV or one call of the float32
// microkernel.
#include "cpu/matmul/small_batch.h"

#include <utility>

#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"
#include "cpu/matmul/gemm.h"
#include "cpu/matmul/gemv.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

/// In the operands and the result together, which as float32 then about fit the L1 cache.
constexpr std::int64_t most_small_elements = 3 * 64 * 64;

/// The hardware's own prefetching runs further ahead than this.
constexpr std::int64_t fewest_elements_to_prefetch = 1024;

std::int64_t elements_in(const Extents& size) {
  return (size.rows + size.columns) * size.depth + size.rows * size.columns;
}

/// Unlike the plain GEMM, it packs nothing.
void multiply_tiny(const Product& product) {
  const Matrix& left = product.left;
  const Matrix& right = product.right;
  auto* result = reinterpret_cast<float*>(product.result.origin);
  for (std::int64_t row = 0; row < product.rows; ++row) {
    for (std::int64_t column = 0; column < product.columns; ++column) {
      const float* x = as<float>(left.origin) + row * left.rows.stride;
      const float* y = as<float>(right.origin) + column * right.columns.stride;
      float sum = 0;
      for (std::int64_t step = 0; step < product.depth; ++step) {
        sum += x[step * left.columns.stride] * y[step * right.rows.stride];
      }
      *result++ = sum;
    }
  }
}

class SmallBatchKernel final : public Kernel {
 public:
  explicit SmallBatchKernel(MatmulProblem problem)
      : problem_(std::move(problem)),
        gemv_(problem_.product, microkernel_for(problem_.product).blocking.gemv_rows),
        is_gemv_(gemv_.takes(problem_.product)) {
    const auto [rows, columns, depth] = Extents{problem_.product};
    const double nanoseconds_each = 40 + 0.015 * problem_.product.volume() +
                                    0.2 * static_cast<double>(elements_in(problem_.product));
    const std::int64_t count = problem_.batch.size();
    team_ = Team(count, static_cast<double>(count) * nanoseconds_each);
    right_ = rows * padded(depth);
    sums_ = right_ + depth * round_up(columns, microkernel_.panel_width);
    const std::int64_t floats = is_gemv_ ? gemv_.scratch_floats() : sums_ + rows * padded(columns);
    team_.reserve(floats * std::int64_t{sizeof(float)});
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }

  WorkEstimate estimate() const override {
    WorkEstimate estimate = team_.estimate();
    estimate.microkernel = is_tiny_   ? "plain"
                           : is_gemv_ ? "gemv"
                                      : microkernel_for(problem_.product).name;
    return estimate;
  }

  void run(const KernelArguments& arguments) const override {
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      auto* const floats = reinterpret_cast<float*>(scratch);
      Product product = problem_.product;
      Product next = product;
      for (std::int64_t position = begin; position < end; ++position) {
        problem_.place(product, position, arguments);
        if (is_tiny_) {
          multiply_tiny(product);
        } else if (is_gemv_) {
          gemv_.multiply(product, floats);
        } else {
          const bool looks_ahead = prefetches_ && position + 1 < end;
          if (looks_ahead) problem_.place(next, position + 1, arguments);
          multiply(product, looks_ahead ? sources_of(next) : PrefetchTargets{}, floats);
        }
      }
    });
  }

 private:
  static PackedOperand lines_of(const void* floats, std::int64_t stride) {
    return {static_cast<const std::byte*>(floats), {stride, nullptr}, sizeof(float)};
  }

  static PrefetchTargets sources_of(const Product& product) {
    return {runs_of(product.right, product.depth, product.columns),
            runs_of(product.left, product.rows, product.depth)};
  }

  /// As contiguous rows of float32, which are written to `scratch` if need be.
  PackedOperand rows_of_left(const Product& product, float* scratch) const {
    const Matrix& left = product.left;
    if (left.dtype == Dtype::Float32 && left.columns.is_contiguous()) {
      return lines_of(left.origin, left.rows.stride);
    }
    const std::int64_t stride = padded(product.depth);
    packing_.pack(left, product.rows, product.depth, {scratch, stride, 0});
    return lines_of(scratch, stride);
  }

  void multiply(const Product& product, const PrefetchTargets& next, float* scratch) const {
    const auto [rows, columns, depth] = Extents{product};
    const PackedOperand left = rows_of_left(product, scratch);
    const std::int64_t width = microkernel_.panel_width;
    packing_.pack(product.right, depth, columns, {scratch + right_, width, depth * width});
    const auto in_result = sums_in_result(product, 1);
    const SumRows sums = in_result.value_or(SumRows{scratch + sums_, padded(columns)});
    microkernel_.multiply({product, left, lines_of(scratch + right_, depth), sums, false, 0, next});
    if (!in_result) packing_.unpack(sums, rows, columns, product.result);
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const FloatMicrokernel& microkernel_ = routines<FloatMicrokernel>();
  MatmulProblem problem_;
  Gemv gemv_;
  bool is_gemv_;
  bool is_tiny_ = is_tiny(problem_.product);
  bool prefetches_ = elements_in(problem_.product) >= fewest_elements_to_prefetch;
  Team team_;
  std::int64_t right_;  ///< These two count floats of the scratch, which starts with the left rows.
  std::int64_t sums_;
};

}  // namespace

bool is_small(const Product& product) {
  // This kernel's prefetching outweighs the packing that a narrow GEMM saves, but not idle lanes.
  const bool repays_transposing =
      is_narrow(product) && 2 * product.columns <= routines<FloatMicrokernel>().lanes;
  return sums_in_float(product.result.dtype) && !repays_transposing &&
         !suits_system_sgemm(product) && product.depth > 0 &&
         elements_in(product) <= most_small_elements &&
         microkernel_for(product).multiply == routines<FloatMicrokernel>().multiply;
}

std::unique_ptr<Kernel> prepare_small_batch(MatmulProblem problem) {
  return std::make_unique<SmallBatchKernel>(std::move(problem));
}

}  // namespace plait::cpu
