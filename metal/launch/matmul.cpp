// Matmul, GatherMM, QuantizedMM and SegmentMM: choosing the kernel, and describing the operands.
//
// The first three are one product. Its left operand is a batch of entries (M, K), each multiplied
// by one matrix of weights: that of its own position, or that of its id.
#include <algorithm>
#include <optional>
#include <utility>

#include "core/sequences.h"
#include "launch/buckets.h"
#include "launch/composites.h"
#include "launch/matmul_operands.h"
#include "launch/reductions.h"

namespace plait::metal {
namespace {

using parameters::Routing;
using parameters::tile_side;

/// A matrix of no more elements than this would leave most of a threadgroup idle.
constexpr std::int64_t small_matrix = 256;
/// Up to here, reading the weights once for every few rows costs less than staging them in tiles.
constexpr std::int64_t few_rows = 2 * parameters::gemv_rows;
/// The GEMV kernels divide the depth among their threads, so they need more than this.
constexpr std::int64_t shallow = 32;
/// A product with fewer threadgroups than a large GPU has cores is split along its depth too
/// (split-K).
constexpr std::int64_t few_groups = 32;
constexpr std::int64_t wanted_groups = 256;
constexpr std::int64_t shortest_part = 1024;

/// A kernel with the parameters of `gemm`, and the block that one of its groups makes.
struct BlockKernel {
  const char* file;
  const char* name;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t threads;
  std::vector<std::string> last_template_arguments;
};

BlockKernel gemm_kernel(const char* name, const Panel& left, const Panel& right) {
  return {"gemm.metal",
          name,
          left.outer,
          right.outer,
          parameters::tile_threads,
          {left.type_beside(right), right.type_beside(left)}};
}

BlockKernel gemv_kernel(std::int64_t rows, bool along_depth) {
  using namespace parameters;
  const std::int64_t at_once = rows == 1 ? 1 : std::int64_t{gemv_rows};
  return {"gemv.metal",
          along_depth ? "gemv_dot" : "gemv_axpy",
          at_once,
          along_depth ? dot_columns : axpy_columns,
          along_depth ? dot_threads : axpy_threads,
          {std::to_string(at_once)}};
}

class MatmulLowering {
 public:
  MatmulLowering(const KernelLayouts& layouts, Entries x, Weights weights, std::int64_t columns,
                 std::optional<Operand> ids)
      : layouts_(layouts),
        dtype_(layouts.outputs[0].dtype),
        x_(std::move(x)),
        weights_(std::move(weights)),
        ids_(std::move(ids)) {
    const Loops matrices = weights_.loops();
    const auto is_zero = [](std::int64_t stride) { return stride == 0; };
    const bool shares = !ids_ && std::ranges::all_of(matrices.innermost().strides, is_zero);
    product_.entries = ids_ ? ids_->layout.shape[0] : matrices.size();
    product_.rows_per_entry = x_.rows.rows();
    product_.depth = x_.rows.columns();
    product_.columns = columns;
    product_.entries_per_matrix = shares ? matrices.innermost().extent : 1;
    product_.experts = matrices.size();
    product_.id_step = ids_ ? ids_->layout.strides[0] : 0;
    product_.x = x_.steps();
    product_.weights = weights_.lines();
    product_.routing = ids_ ? Routing::ById : Routing::ByPosition;
    // Fewer rows take as long, since the weights must still be read.
    launch_.multiply_adds =
        static_cast<double>(product_.depth * columns) *
        static_cast<double>(product_.entries * product_.rows_per_entry +
                            few_rows * std::min(product_.entries, product_.experts));
  }

  Launch lower() && {
    if (!weights_.format && (is_small() || !is_floating(dtype_))) {
      add_naive();
    } else if (needs_buckets()) {
      add_by_bucket();
    } else {
      add_by_entry();
    }
    return std::move(launch_);
  }

 private:
  std::int64_t result_size() const {
    return product_.entries * product_.rows_per_entry * product_.columns;
  }

  /// Unless the entries are sorted into buckets.
  std::int64_t rows_per_matrix() const {
    return product_.entries_per_matrix * product_.rows_per_entry;
  }

  /// Grouping gains little if entries are too few to share experts often, or fill their own tiles.
  bool needs_buckets() const {
    return ids_ && product_.entries > product_.experts && product_.rows_per_entry % tile_side != 0;
  }

  bool is_small() const {
    return product_.depth * product_.columns <= small_matrix ||
           (product_.depth <= shallow && rows_per_matrix() <= few_rows && !needs_buckets());
  }

  void add_naive() {
    if (weights_.along_depth) std::swap(product_.weights.line_steps, product_.weights.steps);
    const Operand& values = weights_.parts[0];
    launch_.dispatches.push_back(for_each_worker(
        result_size(),
        {"naive_gemm.metal",
         "naive_gemm",
         {x_.type(), msl_type(values.layout.dtype), msl_type(dtype_)}},
        {Input{x_.rows.index}, argument_for(x_.positions), Input{values.index}, argument_for(ids_),
         Output{0}, bytes_of(product_), x_.loops().table(), weights_.loops().table()}));
  }

  /// A run down the rows of x must stay within one entry, or else the runs are `along_depth`.
  BlockKernel gemm_for(std::int64_t rows, bool along_depth) const {
    const Operand& x = x_.rows;
    const Panel left{x.layout.dtype, Panel::side_for(rows), along_depth,
                     along_depth ? x.column_step() == 1 && is_whole_runs(x.columns())
                                 : x.row_step() == 1 && is_whole_runs(x.rows())};
    // Small floats times byte scales are exact in bfloat16. Other weights would be rounded.
    const bool is_exact = weights_.format && weights_.format->scale != ScaleCode::Float;
    const Dtype unpacked =
        is_exact && x.layout.dtype == Dtype::BFloat16 ? Dtype::BFloat16 : Dtype::Float32;
    const Panel right{weights_.format ? unpacked : weights_.parts[0].layout.dtype,
                      Panel::side_for(product_.columns), weights_.along_depth,
                      is_whole_runs(weights_.along_depth ? product_.depth : product_.columns)};
    return gemm_kernel("gemm", left, right);
  }

  void add_by_bucket() {
    // Room for 1.5 times the mean number of rows, so that most buckets are a single tile.
    const std::int64_t rows = product_.entries * product_.rows_per_entry;
    const BlockKernel kernel =
        gemm_for(rows / std::max<std::int64_t>(product_.experts, 1) * 3 / 2, true);
    const Buckets buckets = add_buckets(launch_, layouts_, ids_->index, product_.experts,
                                        product_.rows_per_entry, kernel.rows);
    product_.routing = Routing::ByBucket;
    // Whatever the routing, each bucket leaves at most one tile partly filled.
    product_.jobs = rows / kernel.rows + product_.experts + 1;
    add_blocks(kernel, buckets);
  }

  void add_by_entry() {
    const std::int64_t rows = rows_per_matrix();
    const BlockKernel kernel = rows > few_rows ? gemm_for(rows, product_.entries_per_matrix > 1 ||
                                                                    x_.rows.runs_along_rows())
                                               : gemv_kernel(rows, weights_.along_depth);
    product_.jobs = product_.entries / product_.entries_per_matrix * ceil_divide(rows, kernel.rows);
    add_blocks(kernel, {unused, unused});
  }

  void add_blocks(const BlockKernel& kernel, const Buckets& buckets) {
    const std::int64_t groups = product_.jobs * ceil_divide(product_.columns, kernel.columns);
    const std::int64_t wanted_parts =
        groups < few_groups ? std::min(wanted_groups / groups, product_.depth / shortest_part) : 1;
    const bool is_split_k = wanted_parts > 1;
    product_.part_depth = is_split_k
                              ? ceil_divide(product_.depth, wanted_parts * tile_side) * tile_side
                              : product_.depth;
    product_.parts = is_split_k ? ceil_divide(product_.depth, product_.part_depth) : 1;

    const Dtype written = is_split_k ? Dtype::Float32 : dtype_;
    const Scratch partials =
        is_split_k ? launch_.reserve(product_.parts * result_size() * size_of(written)) : Scratch{};
    const auto& [values, scales, biases] = weights_.parts;
    launch_.dispatches.push_back(for_each_group(
        groups * product_.parts, kernel.threads,
        {kernel.file, kernel.name,
         joined({x_.type(), weights_.type(), msl_type(written)}, kernel.last_template_arguments)},
        {Input{x_.rows.index}, argument_for(x_.positions), Input{values.index}, Input{scales.index},
         Input{biases.index}, argument_for(ids_), buckets.buckets, buckets.list,
         is_split_k ? Argument(partials) : Output{0}, bytes_of(product_), x_.loops().table(),
         weights_.loops().table()}));
    if (is_split_k) add_sum_of_parts(launch_, partials, product_.parts, result_size(), dtype_);
  }

  KernelLayouts layouts_;
  Dtype dtype_;
  Entries x_;
  Weights weights_;
  std::optional<Operand> ids_;
  parameters::MatmulParams product_{};
  Launch launch_;
};

}  // namespace

Launch lower(const Matmul& /*spec*/, const KernelLayouts& layouts) {
  Operand left = operand_at(layouts, 0);
  Operand right = operand_at(layouts, 1);
  // A matrix times a column is that column, as a row, times the transpose: the same memory.
  if (right.columns() == 1 && left.rows() > 1) {
    left = std::exchange(right, left.transposed()).transposed();
  }
  return MatmulLowering(layouts, {left}, dense_weights(right), right.columns(), {}).lower();
}

Launch lower(const GatherMM& /*spec*/, const KernelLayouts& layouts) {
  const Operand matrices = operand_at(layouts, 1);
  return MatmulLowering(layouts, {operand_at(layouts, 0), operand_if_any(layouts, 3)},
                        dense_weights(matrices), matrices.columns(), operand_at(layouts, 2))
      .lower();
}

Launch lower_composite(const QuantizedMM& spec, const KernelLayouts& layouts) {
  const std::size_t last = spec.format.operand_count();
  const Weights weights{{operand_at(layouts, 1), operand_at(layouts, 2), operand_at(layouts, last)},
                        spec.transposed,
                        spec.format};
  return MatmulLowering(layouts, {operand_at(layouts, 0), operand_if_any(layouts, last + 2)},
                        weights, layouts.outputs[0].shape.back(), operand_if_any(layouts, last + 1))
      .lower();
}

Launch lower(const SegmentMM& spec, const KernelLayouts& layouts) {
  Entries x{operand_at(layouts, 0)};
  Entries y{operand_at(layouts, 1)};
  if (spec.gathers_x) x.positions = operand_at(layouts, 3);
  if (spec.gathers_y) y.positions = operand_at(layouts, spec.gathers_x ? 4 : 3);
  const Dtype dtype = layouts.outputs[0].dtype;
  const parameters::SegmentMatmulParams product{spec.experts,     x.rows.rows(), x.rows.columns(),
                                                y.rows.columns(), x.steps(),     y.steps()};

  const std::int64_t rows = layouts.inputs[2].shape[0] * product.rows_per_entry;
  Launch launch{{},
                0,
                static_cast<double>(rows + few_rows * spec.experts) *
                    static_cast<double>(product.x_features * product.y_features)};
  const Buckets buckets =
      add_buckets(launch, layouts, 2, spec.experts, product.rows_per_entry, tile_side);
  const std::vector<std::string> types = {x.type(), y.type(), msl_type(dtype)};
  const std::vector<Argument> arguments = {Input{0},          argument_for(x.positions),
                                           Input{1},          argument_for(y.positions),
                                           buckets.buckets,   buckets.list,
                                           Output{0},         bytes_of(product),
                                           x.loops().table(), y.loops().table()};
  if (is_floating(dtype)) {
    const auto panel_of = [](const Operand& operand) {
      return Panel{operand.layout.dtype, Panel::side_for(operand.columns()), false,
                   operand.column_step() == 1 && is_whole_runs(operand.columns())};
    };
    const BlockKernel kernel = gemm_kernel("segment_gemm", panel_of(x.rows), panel_of(y.rows));
    const std::int64_t tiles = ceil_divide(product.x_features, kernel.rows) *
                               ceil_divide(product.y_features, kernel.columns);
    launch.dispatches.push_back(for_each_group(
        spec.experts * tiles, kernel.threads,
        {kernel.file, kernel.name, joined(types, kernel.last_template_arguments)}, arguments));
  } else {
    launch.dispatches.push_back(for_each_worker(element_count(layouts.outputs[0].shape),
                                                {"naive_gemm.metal", "naive_segment_gemm", types},
                                                arguments));
  }
  return launch;
}

}  // namespace plait::metal
