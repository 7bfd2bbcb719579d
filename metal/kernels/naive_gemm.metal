// Naive GEMM, with one thread for each element of the result: for integers, for complex numbers,
// and for matrices too small to occupy a threadgroup.
#include "element_math.h"
#include "row_lists.h"

template <typename Sum, typename A, typename B>
Sum add_product(Sum total, A a, B b) {
  return convert<Sum>(total + widen(a) * widen(b));
}

/// The weights' lines are their rows, and entries are not routed by bucket.
template <typename X, typename W, typename Out>
kernel void naive_gemm(const device X* x [[buffer(0)]], const device long* positions [[buffer(1)]],
                       const device W* weights [[buffer(2)]], const device long* ids [[buffer(3)]],
                       device Out* out [[buffer(4)]], constant MatmulParams& product [[buffer(5)]],
                       constant long* entry_loops [[buffer(6)]],
                       constant long* matrix_loops [[buffer(7)]],
                       uint2 group [[threadgroup_position_in_grid]],
                       uint simdgroup [[simdgroup_index_in_threadgroup]],
                       uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * threads_per_group + worker.member;
  long entry = element;
  const long column = split_index(entry, product.columns);
  const long row = split_index(entry, product.rows_per_entry);
  if (entry >= product.entries) return;

  Wide<Out> total = convert<Wide<Out>>(0);
  const long matrix = matrix_of(entry, ids, product);
  if (matrix >= 0) {
    x = OperandRows<X>{x, positions, &product.x, entry_loops}.start(EntryRow{entry, row});
    weights += locate<3>(matrix, matrix_loops).of[0] + column * product.weights.steps[0];
    for (long depth = 0; depth < product.depth; ++depth) {
      total = add_product(total, x[depth * product.x.feature_step],
                          weights[depth * product.weights.line_steps[0]]);
    }
  }
  out[element] = convert<Out>(total);
}

template <typename X, typename Y, typename Out>
kernel void naive_segment_gemm(
    const device X* x [[buffer(0)]], const device long* x_positions [[buffer(1)]],
    const device Y* y [[buffer(2)]], const device long* y_positions [[buffer(3)]],
    const device Bucket* buckets [[buffer(4)]], const device uint* list [[buffer(5)]],
    device Out* out [[buffer(6)]], constant SegmentMatmulParams& product [[buffer(7)]],
    constant long* x_loops [[buffer(8)]], constant long* y_loops [[buffer(9)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * threads_per_group + worker.member;
  long expert = element;
  y += split_index(expert, product.y_features) * product.y.feature_step;
  x += split_index(expert, product.x_features) * product.x.feature_step;
  if (expert >= product.experts) return;

  const OperandRows<X> x_rows{x, x_positions, &product.x, x_loops};
  const OperandRows<Y> y_rows{y, y_positions, &product.y, y_loops};
  const RowList rows = rows_in(buckets + expert, list, product.rows_per_entry);
  const long count = row_count(buckets + expert, product.rows_per_entry);
  Wide<Out> total = convert<Wide<Out>>(0);
  for (long index = 0; index < count; ++index) {
    const EntryRow at = rows.at(index);
    total = add_product(total, *x_rows.start(at), *y_rows.start(at));
  }
  out[element] = convert<Out>(total);
}
