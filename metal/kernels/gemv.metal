// GEMV: Matmul, GatherMM and QuantizedMM for a few rows, which read the weights from memory once.
#include "blocks.h"
#include "gemm_jobs.h"
#include "weights.h"

template <typename T, uint Rows>
struct FewRows {
  const device T* starts[Rows];
};

/// If the job has fewer than `Rows` rows, its last one is repeated.
template <uint Rows, typename T>
FewRows<T, Rows> rows_of(Job job, OperandRows<T> x) {
  FewRows<T, Rows> rows;
#pragma unroll
  for (uint row = 0; row < Rows; ++row) rows.starts[row] = x.start(job.row(min(row, job.rows - 1)));
  return rows;
}

/// One lane's partial sums of the dot products of a few rows with a few columns.
template <typename Format, uint Rows>
struct DotSums {
  enum : uint { columns = dot_columns_per_simdgroup };

  float totals[Rows][columns];

  /// Adds a chunk of each column. `count` elements of the rows remain from their starts.
  template <typename X>
  void add(FewRows<X, Rows> rows, long row_step, thread const Cursor<Format>* chunks, long step,
           long count) {
    float dots[Rows][columns] = {};
    float row_sums[Rows] = {};
#pragma unroll
    for (uint within = 0; within < Format::chunk_length; within += run_length) {
      Run runs[Rows];
#pragma unroll
      for (uint i = 0; i < Rows; ++i) {
        runs[i] = read_run(rows.starts[i] + within * row_step, row_step, count - within);
        if (Format::has_biases) row_sums[i] += sum_of(runs[i]);
      }
#pragma unroll
      for (uint j = 0; j < columns; ++j) {
        const Run codes = Format::codes(chunks[j].values, step, within, count - within);
#pragma unroll
        for (uint i = 0; i < Rows; ++i) dots[i][j] = add_dot(dots[i][j], runs[i], codes);
      }
    }
#pragma unroll
    for (uint j = 0; j < columns; ++j) {
      const float scale = Format::scale(chunks[j]);
      const float bias = Format::bias(chunks[j]);
#pragma unroll
      for (uint i = 0; i < Rows; ++i) {
        totals[i][j] +=
            Format::has_biases ? fma(dots[i][j], scale, row_sums[i] * bias) : dots[i][j] * scale;
      }
    }
  }
};

/// For weights whose lines are columns. A simdgroup takes a few, and its lanes divide the depth.
template <typename X, typename Format, typename Out, uint Rows>
kernel void gemv_dot(
    const device X* x [[buffer(0)]], const device long* positions [[buffer(1)]],
    const device typename Format::Value* values [[buffer(2)]],
    const device typename Format::Scale* scales [[buffer(3)]],
    const device typename Format::Scale* biases [[buffer(4)]], const device long* ids [[buffer(5)]],
    const device Bucket* buckets [[buffer(6)]], const device uint* list [[buffer(7)]],
    device Out* out [[buffer(8)]], constant MatmulParams& product [[buffer(9)]],
    constant long* entry_loops [[buffer(10)]], constant long* matrix_loops [[buffer(11)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  enum : uint { share = dot_columns_per_simdgroup };
  const Worker worker = worker_at(group, simdgroup, lane);
  const Job job = job_of(worker, Rows, dot_columns, product, ids, buckets, list);
  const uint first_column = simdgroup * share;
  if (job.rows == 0 || first_column >= job.columns) return;
  FewRows<X, Rows> rows = rows_of<Rows>(job, OperandRows<X>{x, positions, &product.x, entry_loops});
  const Weights<Format> weights = weights_at<Format>(locate<3>(job.matrix, matrix_loops), values,
                                                     scales, biases, product.weights);

  const long step = product.x.feature_step;
  const long first_depth = job.depth_begin + lane * Format::chunk_length;
  const long stride = lanes * Format::chunk_length;
  Cursor<Format> chunks[share];
#pragma unroll
  for (uint j = 0; j < share; ++j) {
    chunks[j] = weights.at(job.first_column + min(first_column + j, job.columns - 1), first_depth);
  }
#pragma unroll
  for (uint i = 0; i < Rows; ++i) rows.starts[i] += first_depth * step;

  DotSums<Format, Rows> sums = {};
  for (long depth = first_depth; depth < job.depth_end; depth += stride) {
    sums.add(rows, step, chunks, weights.step(0), job.depth_end - depth);
#pragma unroll
    for (uint j = 0; j < share; ++j) chunks[j] = weights.advanced(chunks[j], stride);
#pragma unroll
    for (uint i = 0; i < Rows; ++i) rows.starts[i] += stride * step;
  }

  const JobResult<Out> result{out, job, &product};
#pragma unroll
  for (uint i = 0; i < Rows; ++i) {
    if (i >= job.rows) continue;
    device Out* row = result.row(i);
#pragma unroll
    for (uint j = 0; j < share; ++j) {
      const float total = simd_sum(sums.totals[i][j]);
      if (lane == 0 && first_column + j < job.columns) row[first_column + j] = convert<Out>(total);
    }
  }
}

/// For weights whose lines are rows. Each thread adds up scaled rows, for a run of columns and a
/// slice of the depth.
template <typename X, typename Format, typename Out, uint Rows>
kernel void gemv_axpy(
    const device X* x [[buffer(0)]], const device long* positions [[buffer(1)]],
    const device typename Format::Value* values [[buffer(2)]],
    const device typename Format::Scale* scales [[buffer(3)]],
    const device typename Format::Scale* biases [[buffer(4)]], const device long* ids [[buffer(5)]],
    const device Bucket* buckets [[buffer(6)]], const device uint* list [[buffer(7)]],
    device Out* out [[buffer(8)]], constant MatmulParams& product [[buffer(9)]],
    constant long* entry_loops [[buffer(10)]], constant long* matrix_loops [[buffer(11)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  enum : uint { runs = axpy_columns / run_length, slices = axpy_threads / runs };
  threadgroup float partial_sums[slices * axpy_columns];
  const Worker worker = worker_at(group, simdgroup, lane);
  const Job job = job_of(worker, Rows, axpy_columns, product, ids, buckets, list);
  if (job.rows == 0) return;
  FewRows<X, Rows> rows = rows_of<Rows>(job, OperandRows<X>{x, positions, &product.x, entry_loops});
  const Weights<Format> weights = weights_at<Format>(locate<3>(job.matrix, matrix_loops), values,
                                                     scales, biases, product.weights);

  const uint slice = worker.member / runs;
  const uint column = worker.member % runs * run_length;
  Run sums[Rows] = {};
  for (long depth = job.depth_begin + slice; column < job.columns && depth < job.depth_end;
       depth += slices) {
    const Run run = weights.run(depth, job.first_column + column, job.columns - column);
#pragma unroll
    for (uint i = 0; i < Rows; ++i) {
      if (i >= job.rows) continue;
      sums[i] = multiply_add(run, widen(rows.starts[i][depth * product.x.feature_step]), sums[i]);
    }
  }

  const JobResult<Out> result{out, job, &product};
#pragma unroll
  for (uint i = 0; i < Rows; ++i) {
    if (i >= job.rows) continue;
    stage(partial_sums + slice * axpy_columns + column, staged<float>(sums[i]));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (worker.member < job.columns) {
      float total = 0.0f;
      for (uint other = 0; other < slices; ++other) {
        total += partial_sums[other * axpy_columns + worker.member];
      }
      result.row(i)[worker.member] = convert<Out>(total);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}
