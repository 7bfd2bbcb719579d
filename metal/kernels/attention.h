// What all the attention kernels share: the matrix of one head, and the masking of its scores.
#pragma once

// No fused multiply-adds: the largest score minus itself must be zero, however large it is.
#pragma METAL fp contract(off)

#include "runs.h"
#include "teams.h"

template <typename T>
struct Head {
  const device T* data;
  long row_step;
  long feature_step;
  long rows;
  uint features;

  /// Elements outside the matrix read as zero.
  Run run(long row, uint feature) const {
    if (row >= rows || feature >= features) return filled(0.0f);
    return read_run(data + row * row_step + feature * feature_step, feature_step,
                    features - feature);
  }
};

inline long head_offset(constant HeadSteps& steps, long batch, long head) {
  return batch * steps.batch + head * steps.head;
}

template <typename T>
Head<T> head_of(const device T* data, constant HeadSteps& steps, long batch, long head, long rows,
                uint features) {
  return Head<T>{data + head_offset(steps, batch, head), steps.row, steps.feature, rows, features};
}

/// The queries of one head, and the keys and values that they use.
template <typename T>
struct Heads {
  Head<T> queries;
  Head<T> keys;
  Head<T> values;
};

template <typename T>
Heads<T> heads_of(const device T* queries, const device T* keys, const device T* values,
                  constant AttentionParams& shape, long batch, long head) {
  const long key_head = quotient(head, shape.heads_per_key_head);
  return Heads<T>{
      head_of(queries, shape.query_steps, batch, head, shape.queries, shape.features),
      head_of(keys, shape.key_steps, batch, key_head, shape.keys, shape.features),
      head_of(values, shape.value_steps, batch, key_head, shape.keys, shape.value_features)};
}

/// The end of the range of keys that this query, or any earlier one, can see.
inline long key_end_of(long query, constant AttentionParams& shape) {
  return lesser(query + shape.keys - shape.queries + shape.ahead, shape.keys);
}

/// The start of the range of keys that this query, or any later one, can see.
inline long first_key_of(long query, constant AttentionParams& shape) {
  return max(query + shape.keys - shape.queries + 1 - shape.behind, long(0));
}

/// Scales and masks the scores of one head. The mask's dtype is a value and not a template
/// argument, as all threads take the same branch.
struct ScoreMask {
  const device uchar* mask;
  long mask_offset;
  constant AttentionParams* shape;

  /// The score of a product, or -infinity for a pair that is hidden or does not exist.
  float score(float product, long query, long key) const {
    if (query >= shape->queries || key < first_key_of(query, *shape) ||
        key >= key_end_of(query, *shape)) {
      return -INFINITY;
    }
    const float scaled = product * shape->scale;
    if (shape->mask_kind == MaskKind::None) return scaled;
    const long at = mask_offset + query * shape->mask_steps.row + key * shape->mask_steps.feature;
    switch (shape->mask_kind) {
      case MaskKind::Boolean: return mask[at] != 0 ? scaled : -INFINITY;
      case MaskKind::Float16: return scaled + widen(reinterpret_cast<const device half*>(mask)[at]);
      case MaskKind::BFloat16:
        return scaled + widen(reinterpret_cast<const device bfloat*>(mask)[at]);
      default: return scaled + reinterpret_cast<const device float*>(mask)[at];
    }
  }

  /// Whether the query sees all these keys, and there is no mask to apply.
  bool sees_all(long query, long first_key, long count) const {
    return shape->mask_kind == MaskKind::None && query < shape->queries &&
           first_key >= first_key_of(query, *shape) &&
           first_key + count <= key_end_of(query, *shape);
  }
};

inline ScoreMask score_mask_of(const device uchar* mask, constant AttentionParams& shape,
                               long batch, long head) {
  return ScoreMask{mask, head_offset(shape.mask_steps, batch, head), &shape};
}

/// What to subtract from scores before `exp`. An infinite score gives NaN, as it does in a softmax.
inline float score_shift(float reference) { return reference == -INFINITY ? 0.0f : reference; }

/// The factor that makes weights of this total sum to 1. A query that sees no key gets zeros.
inline float normaliser(float total) { return total == 0.0f ? 0.0f : 1.0f / total; }

/// `exp`, by the function that the GPU has an instruction for.
inline float fast_exp(float shifted_score) { return exp2(shifted_score * M_LOG2E_F); }
