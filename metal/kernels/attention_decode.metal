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

inline long query_count(constant Attending& shape) {
  return shape.batches * shape.heads * shape.queries;
}

/// A simdgroup computes one part for one query. Neighbouring simdgroups take the queries that share
/// those keys.
template <typename T, uint Slabs>
kernel void attend_parts(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant Attending& shape [[buffer(4)]], device float* records [[buffer(5)]],
    constant KeyParts& parts [[buffer(6)]], uint2 group [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const long task =
      worker_at(group, simdgroup, lane).group * (attention_threads / lanes) + simdgroup;
  long part = task;
  const long query = take_digit(part, shape.queries);
  const long head = take_digit(part, shape.heads);
  const long batch = take_digit(part, shape.batches);
  if (part >= parts.count) return;
  const Heads<T> heads = heads_of(queries, keys, values, shape, batch, head);
  const Scoring scoring = scoring_of(mask, shape, batch, head);
  const uint first_feature = lane % lanes_per_key * run_length;

  Run held[Slabs];
  Run sums[Slabs] = {};
#pragma unroll
  for (uint slab = 0; slab < Slabs; ++slab) {
    held[slab] = heads.queries.run(query, slab * slab_features + first_feature);
  }
  float largest = -INFINITY;
  float total = 0.0f;
  const long key_end = lesser((part + 1) * parts.length, keys_seen_by(query, shape));
  const long key_begin = max(part * parts.length, first_key_of(query, shape));
  for (long first_key = key_begin; first_key < key_end; first_key += keys_at_once) {
    const long key = first_key + lane / lanes_per_key;
    float product = 0.0f;
#pragma unroll
    for (uint slab = 0; slab < Slabs; ++slab) {
      product =
          add_dot(product, held[slab], heads.keys.run(key, slab * slab_features + first_feature));
    }
    product = fold_lanes(product, Adding{}, lane, 1, lanes_per_key);
    const float score = key < key_end ? scoring.score(product, query, key) : -INFINITY;
    if (score != -INFINITY) {
      const float raised = fmax(largest, score);
      const float factor = weight_of(largest - score_shift(raised));
      const float weight = weight_of(score - score_shift(raised));
      largest = raised;
      total = total * factor + weight;
#pragma unroll
      for (uint slab = 0; slab < Slabs; ++slab) {
        const Run value = heads.values.run(key, slab * slab_features + first_feature);
        sums[slab] = multiply_add(value, weight, sums[slab] * factor);
      }
    }
  }

  const float overall = fold_lanes(largest, KeepingLarger{}, lane, lanes_per_key, lanes);
  const float factor = weight_of(largest - score_shift(overall));
  total = fold_lanes(total * factor, Adding{}, lane, lanes_per_key, lanes);
  device float* record = records + task * (shape.value_features + 2);
#pragma unroll
  for (uint slab = 0; slab < Slabs; ++slab) {
    Run run = sums[slab] * factor;
#pragma unroll
    for (uint i = 0; i < run_length; ++i) {
      run.values[i] = fold_lanes(run.values[i], Adding{}, lane, lanes_per_key, lanes);
    }
    const uint feature = slab * slab_features + first_feature;
    if (lane < lanes_per_key && feature < shape.value_features) {
      write_run(record + feature, run, shape.value_features - feature);
    }
  }
  if (lane == 0) {
    record[shape.value_features] = overall;
    record[shape.value_features + 1] = total;
  }
}

/// One thread for each element of the result.
template <typename T>
kernel void merge_parts(const device float* records [[buffer(0)]], device T* out [[buffer(1)]],
                        device float* logsumexp [[buffer(2)]],
                        constant Attending& shape [[buffer(3)]],
                        constant KeyParts& parts [[buffer(4)]],
                        uint2 group [[threadgroup_position_in_grid]],
                        uint simdgroup [[simdgroup_index_in_threadgroup]],
                        uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * team_threads + worker.member;
  const uint features = shape.value_features;
  long query = element;
  const long feature = take_digit(query, features);
  if (query >= query_count(shape)) return;
  records += query * (features + 2);
  const long part_step = query_count(shape) * (features + 2);

  float largest = -INFINITY;
  for (long part = 0; part < parts.count; ++part) {
    largest = fmax(largest, records[part * part_step + features]);
  }
  float sum = 0.0f;
  float total = 0.0f;
  for (long part = 0; part < parts.count; ++part) {
    const device float* record = records + part * part_step;
    const float factor = weight_of(record[features] - score_shift(largest));
    sum = fma(record[feature], factor, sum);
    total = fma(record[features + 1], factor, total);
  }
  out[element] = convert<T>(sum * normaliser(total));
  if (feature == 0) logsumexp[query] = largest + log(total);
}
