// GatherMM and SegmentMM as lists of products, one for each expert.
#include "cpu/matmul/experts.h"

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/matmul/routing.h"
#include "cpu/matmul/scheduler.h"

namespace plait::cpu {
namespace {

/// Reading an expert's matrix takes as long as multiplying two rows by it if it is in the cache,
/// and a dozen or more if not. This lies between.
constexpr std::int64_t read_cost_in_rows = 6;

/// The same for writing its gradient.
constexpr std::int64_t write_cost_in_rows = 12;

IndexInput index_input(const KernelLayouts& layouts, std::size_t input) {
  return {input, layouts.inputs[input].strides[0]};
}

RoutedOperand routed(const Layout& layout, std::optional<IndexInput> sources = {}) {
  const Strides strides = with_safe_strides(layout).strides;
  return {strides[0], strides[1], sources};
}

ResultMatrix result_of(const KernelLayouts& layouts) {
  return strided_matrix<ResultMatrix>(layouts.outputs[0], layouts.outputs[0].shape[2], 1);
}

/// The routed operands are x and the result. `product` is one expert's, if it got every row.
struct GatherProblem {
  RoutingShape routing;
  Product product;
  Weights weights;
};

/// An expert's rows times its weights. The skipped rows come last, as a product of no depth.
class GatherProducts final : public ProductList {
 public:
  GatherProducts(const GatherProblem& problem, const KernelArguments& arguments)
      : problem_(problem), arguments_(arguments), routing_(problem.routing, arguments) {}

  std::int64_t size() const override { return problem_.routing.experts + 1; }

  std::int64_t cost_before(std::int64_t index) const override {
    const std::int64_t experts = std::min(index, problem_.routing.experts);
    const std::int64_t rows =
        routing_.rows_before(experts) + read_cost_in_rows * routing_.busy_before(experts);
    const std::int64_t skipped_rows = routing_.rows_before(index) - routing_.rows_before(experts);
    // The unit is writing one row, which takes about as long as 16 steps along the depth.
    return rows * (problem_.product.depth / 16 + 1) + skipped_rows;
  }

  Product at(std::int64_t index) const override {
    Product product = problem_.product;
    product.rows = routing_.row_count(index);
    product.left = routing_.select(index, 0, product.left, arguments_.inputs[0]);
    product.result = routing_.select(index, 1, product.result, arguments_.outputs[0]);
    if (index == problem_.routing.experts) {
      product.depth = 0;
    } else {
      problem_.weights.place(product, arguments_, index);
    }
    return product;
  }

 private:
  const GatherProblem& problem_;
  const KernelArguments& arguments_;
  Routing routing_;
};

/// The routed operands are x and y. `product` is one expert's, if it got every row.
struct SegmentProblem {
  RoutingShape routing;
  Product product;
};

/// An expert's rows of one operand, transposed, times its rows of the other.
class SegmentProducts final : public ProductList {
 public:
  SegmentProducts(const SegmentProblem& problem, const KernelArguments& arguments)
      : problem_(problem), arguments_(arguments), routing_(problem.routing, arguments) {}

  std::int64_t size() const override { return problem_.routing.experts; }

  std::int64_t cost_before(std::int64_t index) const override {
    // Zeroing an empty expert's matrix costs about half as much.
    return routing_.rows_before(index) +
           write_cost_in_rows / 2 * (index + routing_.busy_before(index));
  }

  Product at(std::int64_t index) const override {
    const Product& all = problem_.product;
    return {{all.rows, all.columns, routing_.row_count(index)},
            routing_.select(index, 0, all.left.transposed(), arguments_.inputs[0]).transposed(),
            routing_.select(index, 1, all.right, arguments_.inputs[1]),
            all.result.placed_at(arguments_.outputs[0], index * all.rows * all.columns)};
  }

 private:
  const SegmentProblem& problem_;
  const KernelArguments& arguments_;
  Routing routing_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_gathered(const KernelLayouts& layouts, const Weights& weights) {
  const Layout x = with_safe_strides(layouts.inputs[0]);
  const Layout result = row_major_layout({layouts.outputs[0].shape, layouts.outputs[0].dtype});
  const std::size_t ids = weights.end();
  std::optional<IndexInput> sources;
  if (layouts.inputs.size() > ids + 1) sources = index_input(layouts, ids + 1);
  const RoutingShape routing = {.experts = layouts.inputs[1].shape[0],
                                .blocks = result.shape[0],
                                .rows_per_block = result.shape[1],
                                .ids = index_input(layouts, ids),
                                .operands = {routed(x, sources), routed(result)}};
  Product product = {
      {routing.row_count(), result.shape[2], x.shape[2]}, last_two_axes(x), {}, result_of(layouts)};
  weights.lay_out(product);
  const std::int64_t busy = std::clamp<std::int64_t>(routing.experts, 1, routing.blocks);
  const Extents typical = {product.rows / busy, product.columns, product.depth};
  return std::make_unique<ScheduledKernel<GatherProblem, GatherProducts>>(
      GatherProblem{routing, product, weights}, Scheduler(product, typical, busy, false),
      routing.workspace_bytes());
}

std::unique_ptr<Kernel> prepare(const GatherMM& /*spec*/, const KernelLayouts& layouts) {
  return prepare_gathered(layouts, Weights(layouts));
}

std::unique_ptr<Kernel> prepare(const SegmentMM& spec, const KernelLayouts& layouts) {
  const Layout x = with_safe_strides(layouts.inputs[0]);
  const Layout y = with_safe_strides(layouts.inputs[1]);
  std::optional<IndexInput> x_sources;
  std::optional<IndexInput> y_sources;
  if (spec.gathers_x) x_sources = index_input(layouts, 3);
  if (spec.gathers_y) y_sources = index_input(layouts, spec.gathers_x ? 4 : 3);
  const RoutingShape routing = {.experts = spec.experts,
                                .blocks = layouts.inputs[2].shape[0],
                                .rows_per_block = x.shape[1],
                                .ids = index_input(layouts, 2),
                                .operands = {routed(x, x_sources), routed(y, y_sources)}};
  const Product product = {{x.shape[2], y.shape[2], routing.row_count()},
                           last_two_axes(x).transposed(),
                           last_two_axes(y),
                           result_of(layouts)};
  const Extents typical = {product.rows, product.columns, product.depth / routing.experts};
  return std::make_unique<ScheduledKernel<SegmentProblem, SegmentProducts>>(
      SegmentProblem{routing, product}, Scheduler(product, typical, routing.experts, false),
      routing.workspace_bytes());
}

}  // namespace plait::cpu
