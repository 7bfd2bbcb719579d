// Norm and NormBackward.
#include "rows.h"

/// A row, less its mean if the norm is centred, and the inverse RMS of that.
template <typename T>
struct CentredRow {
  Row<T> x;
  float mean;
  float inverse_rms;

  /// Past the row's end it is zero.
  Run run(long position) const { return x.run(position, mean) - mean; }
};

/// The mean has a pass of its own, so that a large one costs the variance no digits.
template <typename T>
CentredRow<T> centred_row(Row<T> x, RowShare share, constant NormParams& norm) {
  CentredRow<T> centred{x, 0.0f, 0.0f};
  const float count = static_cast<float>(x.length);
  if (norm.centred) {
    float own = 0.0f;
    for (long at = share.begin; at < share.end; at += share.stride) own += sum_of(x.run(at));
    centred.mean = share.sum(own) / count;
  }
  float squares = 0.0f;
  for (long at = share.begin; at < share.end; at += share.stride) {
    const Run run = centred.run(at);
    squares = add_dot(squares, run, run);
  }
  centred.inverse_rms = rsqrt(share.sum(squares) / count + norm.epsilon);
  return centred;
}

template <typename T>
Run weighted(Run run, Row<T> weight, long position, constant NormParams& norm) {
  return norm.has_weight ? run * weight.run(position) : run;
}

template <typename T>
kernel void norm_forward(const device T* input [[buffer(0)]], const device T* weights [[buffer(1)]],
                         const device T* biases [[buffer(2)]], device T* out [[buffer(3)]],
                         constant Rows& rows [[buffer(4)]], constant long* loops [[buffer(5)]],
                         constant NormParams& norm [[buffer(6)]],
                         uint2 group [[threadgroup_position_in_grid]],
                         uint simdgroup [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  threadgroup float exchange[threads_per_group];
  const RowShare share = share_of(worker_at(group, simdgroup, lane), rows, exchange);
  const CentredRow<T> x = centred_row(row_of(share, input, 0, rows, loops), share, norm);
  const Row<T> weight = row_of(share, weights, 1, rows, loops);
  const Row<T> bias = row_of(share, biases, 2, rows, loops);
  for (long at = share.begin; at < share.end; at += share.stride) {
    const Run scaled = weighted(x.run(at) * x.inverse_rms, weight, at, norm);
    share.write(out, at, norm.has_bias ? scaled + bias.run(at) : scaled);
  }
}

/// With n the normalised row and g the weighted cotangent, the result is
/// inverse_rms * (g - n * mean(g * n)), and g loses its own mean if the norm is centred.
template <typename T>
kernel void norm_backward(const device T* input [[buffer(0)]],
                          const device T* cotangents [[buffer(1)]],
                          const device T* weights [[buffer(2)]], device T* out [[buffer(3)]],
                          constant Rows& rows [[buffer(4)]], constant long* loops [[buffer(5)]],
                          constant NormParams& norm [[buffer(6)]],
                          uint2 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]],
                          uint lane [[thread_index_in_simdgroup]]) {
  threadgroup float exchange[threads_per_group];
  const RowShare share = share_of(worker_at(group, simdgroup, lane), rows, exchange);
  const CentredRow<T> x = centred_row(row_of(share, input, 0, rows, loops), share, norm);
  const Row<T> cotangent = row_of(share, cotangents, 1, rows, loops);
  const Row<T> weight = row_of(share, weights, 2, rows, loops);
  float own_total = 0.0f;
  float own_dot = 0.0f;
  for (long at = share.begin; at < share.end; at += share.stride) {
    const Run g = weighted(cotangent.run(at), weight, at, norm);
    own_total += sum_of(g);
    own_dot = add_dot(own_dot, g, x.run(at) * x.inverse_rms);
  }
  const float count = static_cast<float>(rows.length);
  const float mean = norm.centred ? share.sum(own_total) / count : 0.0f;
  const float mean_dot = share.sum(own_dot) / count;
  for (long at = share.begin; at < share.end; at += share.stride) {
    const Run g = weighted(cotangent.run(at), weight, at, norm);
    share.write(out, at,
                multiply_add(x.run(at) * x.inverse_rms, -mean_dot, g - mean) * x.inverse_rms);
  }
}
