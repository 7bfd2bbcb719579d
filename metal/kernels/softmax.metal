// Softmax, SoftmaxBackward and LogSumExp.
#include "rows.h"

struct Exponentials {
  float largest;
  float total;  ///< Of exp(x - shift_for(largest)).
};

/// Reads the row once: each thread rescales its total whenever it meets a larger value.
template <typename T>
Exponentials exponentials_of(Row<T> x, RowShare share) {
  float largest = -INFINITY;
  float total = 0.0f;
  for (long at = share.begin; at < share.end; at += share.stride) {
    const Run run = x.run(at, -INFINITY);
    const float new_max = fmax(largest, largest_of(run));
    const float shift = shift_for(new_max);
    total = total * exp(largest - shift) + sum_of(exp_of(run - shift));
    largest = new_max;
  }
  const float overall = share.largest(largest);
  return Exponentials{overall, share.sum(total * exp(largest - shift_for(overall)))};
}

template <typename T>
kernel void softmax(const device T* input [[buffer(0)]], device T* out [[buffer(1)]],
                    constant Rows& rows [[buffer(2)]], constant long* loops [[buffer(3)]],
                    uint2 group [[threadgroup_position_in_grid]],
                    uint simdgroup [[simdgroup_index_in_threadgroup]],
                    uint lane [[thread_index_in_simdgroup]]) {
  threadgroup float exchange[threads_per_group];
  const RowShare share = share_of(worker_at(group, simdgroup, lane), rows, exchange);
  const Row<T> x = row_of(share, input, 0, rows, loops);
  const Exponentials all = exponentials_of(x, share);
  const float factor = isfinite(all.largest) ? 1.0f / all.total : NAN;
  for (long at = share.begin; at < share.end; at += share.stride) {
    share.write(out, at, exp_of(x.run(at) - all.largest) * factor);
  }
}

template <typename T>
kernel void softmax_backward(const device T* probabilities [[buffer(0)]],
                             const device T* cotangents [[buffer(1)]], device T* out [[buffer(2)]],
                             constant Rows& rows [[buffer(3)]], constant long* loops [[buffer(4)]],
                             uint2 group [[threadgroup_position_in_grid]],
                             uint simdgroup [[simdgroup_index_in_threadgroup]],
                             uint lane [[thread_index_in_simdgroup]]) {
  threadgroup float exchange[threads_per_group];
  const RowShare share = share_of(worker_at(group, simdgroup, lane), rows, exchange);
  const Row<T> p = row_of(share, probabilities, 0, rows, loops);
  const Row<T> cotangent = row_of(share, cotangents, 1, rows, loops);
  float own = 0.0f;
  for (long at = share.begin; at < share.end; at += share.stride) {
    own = add_dot(own, p.run(at), cotangent.run(at));
  }
  const float expected = share.sum(own);
  for (long at = share.begin; at < share.end; at += share.stride) {
    share.write(out, at, p.run(at) * (cotangent.run(at) - expected));
  }
}

template <typename T, typename Out>
kernel void log_sum_exp(const device T* input [[buffer(0)]], device Out* out [[buffer(1)]],
                        constant Rows& rows [[buffer(2)]], constant long* loops [[buffer(3)]],
                        uint2 group [[threadgroup_position_in_grid]],
                        uint simdgroup [[simdgroup_index_in_threadgroup]],
                        uint lane [[thread_index_in_simdgroup]]) {
  threadgroup float exchange[threads_per_group];
  const RowShare share = share_of(worker_at(group, simdgroup, lane), rows, exchange);
  const Exponentials all = exponentials_of(row_of(share, input, 0, rows, loops), share);
  if (share.team.has_task && share.team.rank == 0) {
    out[share.team.task] = convert<Out>(shift_for(all.largest) + log(all.total));
  }
}
