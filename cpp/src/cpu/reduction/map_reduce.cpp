// The MapReduce kernel: fused where that is faster, and otherwise its two kernels in turn.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/kernels.h"
#include "cpu/program/tile_program.h"
#include "cpu/reduction/reduce.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

/// The bytes that the layout shows, with those that a broadcast repeats counted once.
std::int64_t footprint(const Layout& layout) {
  std::int64_t bytes = size_of(layout.dtype);
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] != 0) bytes *= layout.shape[axis];
  }
  return bytes;
}

/// A layout with no gaps whose axes lie in the same order as the model's, broadcast ones outermost.
Layout dense_like(const Layout& model, Dtype dtype) {
  std::vector<std::size_t> order(model.shape.size());
  std::iota(order.rbegin(), order.rend(), std::size_t{0});
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    return std::pair(model.strides[axis] == 0, std::abs(model.strides[axis]));
  });
  Layout dense{dtype, model.shape, model.strides};
  std::int64_t stride = 1;
  for (const std::size_t axis : order) {
    dense.strides[axis] = stride;
    stride *= model.shape[axis];
  }
  return dense;
}

/// Keeps the program's output at the start of its workspace.
class StagedKernel final : public Kernel {
 public:
  StagedKernel(const MapReduce& spec, const KernelLayouts& layouts, const Layout& terms)
      : term_bytes_(whole_cache_lines(byte_count({terms.shape, terms.dtype}))),
        map_(term_bytes_ == 0 ? nullptr : prepare(spec.program, {layouts.inputs, {&terms, 1}})),
        reduce_(prepare(spec.reduce, {{&terms, 1}, layouts.outputs})) {}

  std::size_t workspace_bytes() const override {
    return term_bytes_ + std::max(map_ ? map_->workspace_bytes() : 0, reduce_->workspace_bytes());
  }

  WorkEstimate estimate() const override {
    const WorkEstimate last = reduce_->estimate();
    const WorkEstimate first = map_ ? map_->estimate() : last;
    return {std::min(first.pieces, last.pieces), last.nanoseconds + (map_ ? first.nanoseconds : 0)};
  }

  void run(const KernelArguments& arguments) const override {
    std::byte* const terms = arguments.workspace;
    if (map_) map_->run({arguments.inputs, {&terms, 1}, terms + term_bytes_});
    reduce_->run({{&terms, 1}, arguments.outputs, terms + term_bytes_});
  }

 private:
  std::int64_t term_bytes_;
  std::unique_ptr<Kernel> map_;
  std::unique_ptr<Kernel> reduce_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const MapReduce& spec, const KernelLayouts& layouts) {
  const Layout& leader = *std::ranges::max_element(layouts.inputs, {}, footprint);
  if (element_count(leader.shape) > 0) {
    if (auto fused = prepare_fused(spec, layouts, leader)) return fused;
  }
  return std::make_unique<StagedKernel>(
      spec, layouts, dense_like(leader, output_dtype(spec.program, layouts.inputs.size())));
}

}  // namespace plait::cpu
