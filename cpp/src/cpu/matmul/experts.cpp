// GatherMM and SegmentMM as lists of products, one for each expert.
#include "cpu/matmul/experts.h"

#include <algorithm>
#include <cstring>

#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/matmul/routing.h"
#include "cpu/matmul/scheduler.h"
#include "cpu/thread_pool.h"

namespace plait::cpu {
namespace {

/// Reading an expert's matrix takes as long as multiplying two rows by it if it is in the cache,
/// and a dozen or more if not. This lies between.
constexpr std::int64_t read_cost_in_rows = 6;

/// The same for writing its gradient.
constexpr std::int64_t write_cost_in_rows = 12;

constexpr std::int64_t bytes_zeroed_by_a_task = 32 << 10;
constexpr double nanoseconds_to_zero_a_byte = 0.05;

/// On AMD's cores without AVX-512, a string instruction is slower than vectors. glibc's memset
/// takes one for over 2 KiB, and GCC does if it sees a bound on the length. So there the runs are
/// short, and of a length that it cannot see.
void zero_bytes(std::byte* data, std::int64_t size) {
  const std::int64_t run = is_in_use(InstructionSet::Avx512)
                               ? size
                               : whole_cache_lines(divide_up(size, divide_up(size, 2048)));
  for (std::int64_t start = 0; start < size; start += run) {
    std::memset(data + start, 0, static_cast<std::size_t>(std::min(run, size - start)));
  }
}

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

  std::int64_t matrix_bytes() const {
    return product.rows * product.columns * product.result.element_bytes;
  }
  double nanoseconds_to_zero(std::int64_t experts) const {
    return static_cast<double>(experts * matrix_bytes()) * nanoseconds_to_zero_a_byte;
  }
};

/// An expert's rows of one operand, transposed, times its rows of the other. An empty expert has no
/// cost, and so is left out.
class SegmentProducts final : public ProductList {
 public:
  SegmentProducts(const SegmentProblem& problem, const KernelArguments& arguments,
                  const Routing& routing)
      : problem_(problem), arguments_(arguments), routing_(routing) {}

  std::int64_t size() const override { return problem_.routing.experts; }

  std::int64_t cost_before(std::int64_t index) const override {
    return routing_.rows_before(index) + write_cost_in_rows * routing_.busy_before(index);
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
  const Routing& routing_;
};

/// The empty experts are zeroed in a loop of their own, in which a thread takes the same memory on
/// every run. Memory that another core wrote last can take three times as long.
class SegmentKernel final : public Kernel {
 public:
  explicit SegmentKernel(const SegmentProblem& problem)
      : problem_(problem),
        scheduler_(problem.product,
                   {problem.product.rows, problem.product.columns,
                    problem.product.depth / problem.routing.most_busy()},
                   problem.routing.most_busy(), false) {}

  std::size_t workspace_bytes() const override {
    return problem_.routing.workspace_bytes() + scheduler_.workspace_bytes();
  }

  WorkEstimate estimate() const override {
    const std::int64_t empty = problem_.routing.experts - problem_.routing.most_busy();
    WorkEstimate estimate = scheduler_.estimate();
    estimate.nanoseconds += problem_.nanoseconds_to_zero(empty);
    estimate.pieces =
        std::max(estimate.pieces, empty * problem_.matrix_bytes() / bytes_zeroed_by_a_task);
    return estimate;
  }

  void run(const KernelArguments& arguments) const override {
    const Routing routing(problem_.routing, arguments);
    zero_empty_experts(routing, arguments.outputs[0]);
    scheduler_.run(SegmentProducts(problem_, arguments, routing),
                   arguments.workspace + problem_.routing.workspace_bytes());
  }

 private:
  void zero_empty_experts(const Routing& routing, std::byte* result) const {
    const std::int64_t experts = problem_.routing.experts;
    const std::int64_t empty = experts - routing.busy_before(experts);
    if (empty == 0) return;
    const std::int64_t matrix_bytes = problem_.matrix_bytes();
    const auto zero = [&](std::int64_t begin, std::int64_t end, int /*thread*/) {
      for (std::int64_t expert = begin / matrix_bytes; expert * matrix_bytes < end; ++expert) {
        if (routing.row_count(expert) > 0) continue;
        const std::int64_t first = std::max(begin, expert * matrix_bytes);
        zero_bytes(result + first, std::min(end, (expert + 1) * matrix_bytes) - first);
      }
    };
    parallel_ranges(experts * matrix_bytes, bytes_zeroed_by_a_task,
                    threads_for(problem_.nanoseconds_to_zero(empty)), zero);
  }

  SegmentProblem problem_;
  Scheduler scheduler_;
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
  const std::int64_t busy = routing.most_busy();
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
  return std::make_unique<SegmentKernel>(SegmentProblem{routing, product});
}

}  // namespace plait::cpu
