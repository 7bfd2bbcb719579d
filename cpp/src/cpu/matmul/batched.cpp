// Matmul as a list of equal products.
#include "cpu/matmul/batched.h"

#include <utility>

#include "cpu/matmul/batch.h"
#include "cpu/matmul/dot_batch.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/scheduler.h"
#include "cpu/matmul/small_batch.h"

namespace plait::cpu {
namespace {

/// Matrices that share their right operand become one taller matrix, so it is read only once.
void fold_batch_into_rows(MatmulProblem& problem) {
  const BatchAxis axis = problem.batch.innermost();
  Product& product = problem.product;
  if (axis.extent == 1 || axis.right_stride != 0) return;
  if (product.rows == 1) product.left.rows.stride = axis.left_stride;
  if (axis.left_stride != product.rows * product.left.rows.stride) return;
  product.rows *= problem.batch.take_innermost().extent;
}

/// A result of one column has the same memory as its transpose, a single row, which suits GEMV.
void transpose_single_column(MatmulProblem& problem) {
  Product& product = problem.product;
  if (product.columns != 1) return;
  std::swap(product.rows, product.columns);
  product.left = std::exchange(product.right, product.left.transposed()).transposed();
  product.result.rows.stride = product.columns;
  problem.swaps_operands = true;
}

MatmulProblem problem_of(const KernelLayouts& layouts) {
  const Layout& left = layouts.inputs[0];
  const Layout& right = layouts.inputs[1];
  const Extents extents = {left.shape.end()[-2], right.shape.back(), left.shape.back()};
  const auto result = strided_matrix<ResultMatrix>(layouts.outputs[0], extents.columns, 1);
  MatmulProblem problem = {Batch(left, right),
                           {extents, last_two_axes(left), last_two_axes(right), result}};
  fold_batch_into_rows(problem);
  transpose_single_column(problem);
  return problem;
}

class BatchProducts final : public ProductList {
 public:
  BatchProducts(const MatmulProblem& problem, const KernelArguments& arguments)
      : problem_(problem), arguments_(arguments) {}

  std::int64_t size() const override { return problem_.batch.size(); }
  std::int64_t cost_before(std::int64_t index) const override { return index; }

  Product at(std::int64_t index) const override {
    Product product = problem_.product;
    problem_.place(product, index, arguments_);
    return product;
  }

 private:
  const MatmulProblem& problem_;
  const KernelArguments& arguments_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_batched(const KernelLayouts& layouts) {
  MatmulProblem problem = problem_of(layouts);
  const Product& product = problem.product;
  if (product.rows == 1 && product.columns == 1 && product.depth > 0 &&
      sums_in_float(product.result.dtype)) {
    return prepare_dot_batch(layouts);
  }
  if (problem.batch.size() > 1 && is_small(product)) return prepare_small_batch(std::move(problem));
  Scheduler scheduler(product, product, problem.batch.size(), problem.batch.size() == 1);
  return std::make_unique<ScheduledKernel<MatmulProblem, BatchProducts>>(std::move(problem),
                                                                         std::move(scheduler));
}

}  // namespace plait::cpu
