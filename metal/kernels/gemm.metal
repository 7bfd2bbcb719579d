// Tiled GEMM for Matmul, GatherMM, QuantizedMM and SegmentMM. All the rows of a tile are multiplied
// by the same matrix.
#include "gemm_jobs.h"
#include "gemm_tile.h"
#include "weights.h"

template <typename T, typename P>
struct RowReader {
  const device T* row;
  long depth_step;
  long run_step;

  Run run(long depth, long further, long count) const {
    const long step = P::whole_runs ? 1 : run_step;
    return read_run(row + depth * (P::along_depth ? step : depth_step) + further * step, step,
                    count);
  }
};

template <typename Format, typename P>
struct WeightReader {
  Weights<Format> weights;
  long column;

  Run run(long depth, long further, long count) const {
    return P::along_depth ? weights.run(column, depth + further, count)
                          : weights.run(depth, column + further, count);
  }
};

template <typename X, typename Format, typename Out, typename Left, typename Right>
kernel void gemm(const device X* x [[buffer(0)]], const device long* positions [[buffer(1)]],
                 const device typename Format::Value* values [[buffer(2)]],
                 const device typename Format::Scale* scales [[buffer(3)]],
                 const device typename Format::Scale* biases [[buffer(4)]],
                 const device long* ids [[buffer(5)]], const device Bucket* buckets [[buffer(6)]],
                 const device uint* list [[buffer(7)]], device Out* out [[buffer(8)]],
                 constant MatmulParams& product [[buffer(9)]],
                 constant long* entry_loops [[buffer(10)]],
                 constant long* matrix_loops [[buffer(11)]],
                 uint2 group [[threadgroup_position_in_grid]],
                 uint simdgroup [[simdgroup_index_in_threadgroup]],
                 uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Left left_panel;
  threadgroup Right right_panel;
  const Worker worker = worker_at(group, simdgroup, lane);
  const Job job = job_of(worker, Left::outer, Right::outer, product, ids, buckets, list);
  if (job.rows == 0) return;

  const OperandRows<X> x_rows{x, positions, &product.x, entry_loops};
  const RowReader<X, Left> left{
      x_rows.start(job.row(min(slot_of<Left>(worker).outer, job.rows - 1))), product.x.feature_step,
      Left::along_depth ? product.x.feature_step : product.x.row_step};
  const WeightReader<Format, Right> right{
      weights_at<Format>(locate<3>(job.matrix, matrix_loops), values, scales, biases,
                         product.weights),
      job.first_column + slot_of<Right>(worker).outer};
  multiply_tile(worker, left, right, JobResult<Out>{out, job, &product},
                TileBounds{job.rows, job.columns, job.depth_begin, job.depth_end}, left_panel,
                right_panel);
}

/// Reads an operand whose depth is an expert's list of rows.
template <typename P>
struct ListReader {
  OperandRows<typename P::Element> rows;
  RowList list;
  long first_feature;

  Run run(long depth, long further, long count) const {
    const long step = P::whole_runs ? 1 : rows.steps->feature_step;
    return read_run(rows.start(list.at(depth)) + (first_feature + further) * step, step, count);
  }
};

template <typename T>
struct MatrixResult {
  device T* corner;
  long pitch;

  device T* row(uint index) const { return corner + index * pitch; }
};

/// One threadgroup sums all of an expert's rows for its tile, in the order of the list.
template <typename X, typename Y, typename Out, typename Left, typename Right>
kernel void segment_gemm(
    const device X* x [[buffer(0)]], const device long* x_positions [[buffer(1)]],
    const device Y* y [[buffer(2)]], const device long* y_positions [[buffer(3)]],
    const device Bucket* buckets [[buffer(4)]], const device uint* list [[buffer(5)]],
    device Out* out [[buffer(6)]], constant SegmentMatmulParams& product [[buffer(7)]],
    constant long* x_loops [[buffer(8)]], constant long* y_loops [[buffer(9)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Left left_panel;
  threadgroup Right right_panel;
  const Worker worker = worker_at(group, simdgroup, lane);
  long expert = worker.group;
  const long column =
      split_index(expert, ceil_divide(product.y_features, Right::outer)) * Right::outer;
  const long row = split_index(expert, ceil_divide(product.x_features, Left::outer)) * Left::outer;
  if (expert >= product.experts) return;

  const RowList rows = rows_in(buckets + expert, list, product.rows_per_entry);
  const ListReader<Left> left{OperandRows<X>{x, x_positions, &product.x, x_loops}, rows,
                              row + slot_of<Left>(worker).outer};
  const ListReader<Right> right{OperandRows<Y>{y, y_positions, &product.y, y_loops}, rows,
                                column + slot_of<Right>(worker).outer};
  const MatrixResult<Out> result{
      out + (expert * product.x_features + row) * product.y_features + column, product.y_features};
  const TileBounds bounds{static_cast<uint>(lesser(Left::outer, product.x_features - row)),
                          static_cast<uint>(lesser(Right::outer, product.y_features - column)), 0,
                          row_count(buckets + expert, product.rows_per_entry)};
  multiply_tile(worker, left, right, result, bounds, left_panel, right_panel);
}
