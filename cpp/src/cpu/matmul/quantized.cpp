// QuantizedMM as a list of products. Given ids, it is a product of experts.
#include "cpu/kernels.h"
#include "cpu/matmul/experts.h"
#include "cpu/matmul/scheduler.h"
#include "cpu/matmul/weights.h"

namespace plait::cpu {
namespace {

/// Without ids, matrix r of x meets matrix r of the weights.
struct QuantizedProblem {
  Product product;
  Weights weights;
  std::int64_t count;
  std::int64_t left_stride;
};

QuantizedProblem problem_of(const KernelLayouts& layouts, const Weights& weights) {
  const Layout x = with_safe_strides(layouts.inputs[0]);
  const Layout& result = layouts.outputs[0];
  Product product = {{x.shape[1], result.shape[2], x.shape[2]},
                     last_two_axes(x),
                     {},
                     strided_matrix<ResultMatrix>(result, result.shape[2], 1)};
  weights.lay_out(product);
  if (product.rows == 1) product.left.rows.stride = x.strides[0];
  if (weights.is_broadcast() && x.strides[0] == product.rows * product.left.rows.stride) {
    product.rows *= x.shape[0];
    return {product, weights, 1, 0};
  }
  return {product, weights, x.shape[0], x.strides[0]};
}

class QuantizedProducts final : public ProductList {
 public:
  QuantizedProducts(const QuantizedProblem& problem, const KernelArguments& arguments)
      : problem_(problem), arguments_(arguments) {}

  std::int64_t size() const override { return problem_.count; }
  std::int64_t cost_before(std::int64_t index) const override { return index; }

  Product at(std::int64_t index) const override {
    Product product = problem_.product;
    product.left = product.left.placed_at(arguments_.inputs[0], index * problem_.left_stride);
    problem_.weights.place(product, arguments_, index);
    product.result =
        product.result.placed_at(arguments_.outputs[0], index * product.rows * product.columns);
    return product;
  }

 private:
  const QuantizedProblem& problem_;
  const KernelArguments& arguments_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const QuantizedMM& spec, const KernelLayouts& layouts) {
  const Weights weights(layouts, spec);
  if (layouts.inputs.size() > weights.end()) return prepare_gathered(layouts, weights);
  const QuantizedProblem problem = problem_of(layouts, weights);
  return std::make_unique<ScheduledKernel<QuantizedProblem, QuantizedProducts>>(
      problem, Scheduler(problem.product, problem.product, problem.count, problem.count == 1));
}

}  // namespace plait::cpu
