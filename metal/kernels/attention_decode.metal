// Attention for a few queries, which streams the keys and the values once from memory.
//
// Few queries would leave most of the GPU idle, so their keys are split into parts, as in flash
// decoding. A part's partial result is its weighted sum of values, then its largest score, then its
// total weight.
#include "attention.h"

enum : uint {
  /// The lanes that together read one slab of a key.
  lanes_per_key = slab_features / run_length,
  keys_at_once = lanes / lanes_per_key,
};

inline long query_count(constant AttentionParams& shape) {
  return shape.batches * shape.heads * shape.queries;
}

/// A simdgroup computes one part for one query. Neighbouring simdgroups take the queries that share
/// those keys.
template <typename T, uint Slabs>
kernel void attention_decode(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant AttentionParams& shape [[buffer(4)]], device float* partials [[buffer(5)]],
    constant KeyParts& parts [[buffer(6)]], uint2 group [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const long task =
      worker_at(group, simdgroup, lane).group * (attention_threads / lanes) + simdgroup;
  long part = task;
  const long query = split_index(part, shape.queries);
  const long head = split_index(part, shape.heads);
  const long batch = split_index(part, shape.batches);
  if (part >= parts.count) return;
  const Heads<T> heads = heads_of(queries, keys, values, shape, batch, head);
  const ScoreMask score_mask = score_mask_of(mask, shape, batch, head);
  const uint first_feature = lane % lanes_per_key * run_length;

  Run held[Slabs];
  Run sums[Slabs] = {};
#pragma unroll
  for (uint slab = 0; slab < Slabs; ++slab) {
    held[slab] = heads.queries.run(query, slab * slab_features + first_feature);
  }
  float row_max = -INFINITY;
  float total = 0.0f;
  const long key_end = lesser((part + 1) * parts.length, key_end_of(query, shape));
  const long key_begin = max(part * parts.length, first_key_of(query, shape));
  for (long first_key = key_begin; first_key < key_end; first_key += keys_at_once) {
    const long key = first_key + lane / lanes_per_key;
    float product = 0.0f;
#pragma unroll
    for (uint slab = 0; slab < Slabs; ++slab) {
      product =
          add_dot(product, held[slab], heads.keys.run(key, slab * slab_features + first_feature));
    }
    product = reduce_lanes(product, SumOp{}, lane, 1, lanes_per_key);
    const float score = key < key_end ? score_mask.score(product, query, key) : -INFINITY;
    if (score != -INFINITY) {
      const float new_max = fmax(row_max, score);
      const float factor = fast_exp(row_max - score_shift(new_max));
      const float weight = fast_exp(score - score_shift(new_max));
      row_max = new_max;
      total = total * factor + weight;
#pragma unroll
      for (uint slab = 0; slab < Slabs; ++slab) {
        const Run value = heads.values.run(key, slab * slab_features + first_feature);
        sums[slab] = multiply_add(value, weight, sums[slab] * factor);
      }
    }
  }

  const float overall = reduce_lanes(row_max, MaxOp{}, lane, lanes_per_key, lanes);
  const float factor = fast_exp(row_max - score_shift(overall));
  total = reduce_lanes(total * factor, SumOp{}, lane, lanes_per_key, lanes);
  device float* partial = partials + task * (shape.value_features + 2);
#pragma unroll
  for (uint slab = 0; slab < Slabs; ++slab) {
    Run run = sums[slab] * factor;
#pragma unroll
    for (uint i = 0; i < run_length; ++i) {
      run.values[i] = reduce_lanes(run.values[i], SumOp{}, lane, lanes_per_key, lanes);
    }
    const uint feature = slab * slab_features + first_feature;
    if (lane < lanes_per_key && feature < shape.value_features) {
      write_run(partial + feature, run, shape.value_features - feature);
    }
  }
  if (lane == 0) {
    partial[shape.value_features] = overall;
    partial[shape.value_features + 1] = total;
  }
}

/// One thread for each element of the result.
template <typename T>
kernel void attention_decode_merge(
    const device float* partials [[buffer(0)]], device T* out [[buffer(1)]],
    device float* logsumexp [[buffer(2)]], constant AttentionParams& shape [[buffer(3)]],
    constant KeyParts& parts [[buffer(4)]], uint2 group [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * threads_per_group + worker.member;
  const uint features = shape.value_features;
  long query = element;
  const long feature = split_index(query, features);
  if (query >= query_count(shape)) return;
  partials += query * (features + 2);
  const long part_step = query_count(shape) * (features + 2);

  float row_max = -INFINITY;
  for (long part = 0; part < parts.count; ++part) {
    row_max = fmax(row_max, partials[part * part_step + features]);
  }
  float sum = 0.0f;
  float total = 0.0f;
  for (long part = 0; part < parts.count; ++part) {
    const device float* partial = partials + part * part_step;
    const float factor = fast_exp(partial[features] - score_shift(row_max));
    sum = fma(partial[feature], factor, sum);
    total = fma(partial[features + 1], factor, total);
  }
  out[element] = convert<T>(sum * normaliser(total));
  if (feature == 0) logsumexp[query] = row_max + log(total);
}
