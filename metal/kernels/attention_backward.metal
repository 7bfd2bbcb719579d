// AttentionBackward in tiles. A threadgroup owns its rows of a cotangent, so no two add to one
// place.
//
// That takes seven products, since the dQ kernel and the dK/dV kernel each compute the scores and
// dP, the cotangent of the probabilities. Five would need atomic sums, whose results differ from
// run to run, or the scores' cotangents in device memory, whose traffic costs what the two products
// do.
#include "attention_tiles.h"

/// Writes each query's logsumexp and delta. If some logsumexp in a tile is too large to be
/// accurate, the tile recomputes both from the scores, exactly as the later kernels will compute
/// those.
template <typename T, uint Slabs>
kernel void attention_backward_prepare(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant AttentionParams& shape [[buffer(4)]], const device float* logsumexp [[buffer(5)]],
    const device float* deltas [[buffer(6)]], const device T* cotangents [[buffer(7)]],
    device QueryTerms* out [[buffer(8)]], constant QueryTermParams& given [[buffer(9)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Slab<T> slab;
  const AttentionTile<T, Slabs> tile{worker_at(group, simdgroup, lane), &slab};
  long batch = tile.worker.group;
  const long first_query =
      split_index(batch, ceil_divide(shape.queries, attention_rows)) * attention_rows;
  out += batch * shape.queries;
  const long head = split_index(batch, shape.heads);
  if (batch >= shape.batches) return;
  logsumexp += head_offset(given.logsumexp_steps, batch, head);
  deltas += head_offset(given.delta_steps, batch, head);
  const long query = first_query + tile.own_row();
  const bool writes = query < shape.queries && tile.leads_row();

  const float delta = writes ? deltas[query * given.delta_steps.row] : 0.0f;

  bool is_trusted = true;
  for (long row = first_query; row < lesser(first_query + attention_rows, shape.queries); ++row) {
    const float size = fabs(logsumexp[row * given.logsumexp_steps.row]);
    if (size > given.largest_trusted && size != INFINITY) is_trusted = false;
  }
  if (is_trusted) {
    if (writes) out[query] = QueryTerms{logsumexp[query * given.logsumexp_steps.row], 0.0f, delta};
    return;
  }

  const Heads<T> heads = heads_of(queries, keys, values, shape, batch, head);
  const ScoreMask score_mask = score_mask_of(mask, shape, batch, head);
  const auto held = tile.hold(heads.queries, first_query);
  const auto held_cotangent = tile.hold(
      head_of(cotangents, given.cotangent_steps, batch, head, shape.queries, shape.value_features),
      first_query);
  float row_max = -INFINITY;
  float own_total = 0.0f;
  float own_delta = 0.0f;
  const long key_end = key_end_of(first_query + attention_rows - 1, shape);
  for (long first_key = first_key_of(first_query, shape); first_key < key_end;
       first_key += attention_rows) {
    const Run products = tile.dots(held, heads.keys, first_key);
    const Run scores = tile.scores(products, score_mask, query, first_key);
    const float new_max = fmax(row_max, reduce_row(largest_of(scores), MaxOp{}));
    const float shift = score_shift(new_max);
    const float rescale = fast_exp(row_max - shift);
    const Run weights = fast_exp(scores - shift);
    const Run dp = tile.dots(held_cotangent, heads.values, first_key);
    own_total = own_total * rescale + sum_of(weights);
    own_delta *= rescale;
    for (uint i = 0; i < run_length; ++i) {
      if (weights.values[i] != 0.0f) own_delta += weights.values[i] * dp.values[i];
    }
    row_max = new_max;
  }
  const float total = reduce_row(own_total, SumOp{});
  const float mean = reduce_row(own_delta, SumOp{}) / total;
  if (writes) out[query] = QueryTerms{row_max, log(total), given.delta_is_mean ? mean : delta};
}

/// For a pair of a query and a key, its weight in the softmax and the cotangent of its score.
struct PairWeights {
  float probability;
  float cotangent;
};

/// `product` is query . key, and `dp` is cotangent . value.
inline PairWeights weigh(ScoreMask score_mask, const device QueryTerms* terms, float product,
                         float dp, long query, long key) {
  const float score = score_mask.score(product, query, key);
  if (score == -INFINITY) return PairWeights{0.0f, 0.0f};
  const float probability = fast_exp(score - terms[query].shift - terms[query].remainder);
  return PairWeights{probability, probability * (dp - terms[query].delta)};
}

template <typename T, uint Slabs>
kernel void attention_backward_dq(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant AttentionParams& shape [[buffer(4)]], const device QueryTerms* terms [[buffer(5)]],
    const device T* cotangents [[buffer(6)]], constant HeadSteps& cotangent_steps [[buffer(7)]],
    device T* out [[buffer(8)]], uint2 group [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Slab<T> slab;
  const AttentionTile<T, Slabs> tile{worker_at(group, simdgroup, lane), &slab};
  long batch = tile.worker.group;
  const long first_query =
      split_index(batch, ceil_divide(shape.queries, attention_rows)) * attention_rows;
  const long rows_before = batch * shape.queries;
  const long head = split_index(batch, shape.heads);
  if (batch >= shape.batches) return;
  const Heads<T> heads = heads_of(queries, keys, values, shape, batch, head);
  const ScoreMask score_mask = score_mask_of(mask, shape, batch, head);
  const long query = first_query + tile.own_row();

  const auto held = tile.hold(heads.queries, first_query);
  const auto held_cotangent = tile.hold(
      head_of(cotangents, cotangent_steps, batch, head, shape.queries, shape.value_features),
      first_query);
  auto sums = tile.zero_sums();
  const long key_end = key_end_of(first_query + attention_rows - 1, shape);
  for (long first = first_key_of(first_query, shape); first < key_end; first += attention_rows) {
    const Run products = tile.dots(held, heads.keys, first);
    Run weights = tile.dots(held_cotangent, heads.values, first);
#pragma unroll
    for (uint i = 0; i < run_length; ++i) {
      weights.values[i] = weigh(score_mask, terms + rows_before, products.values[i],
                                weights.values[i], query, first + tile.other_row(i))
                              .cotangent;
    }
    tile.add_weighted(sums, weights, heads.keys, first);
  }
  tile.write(sums, shape.scale, out + rows_before * shape.features, first_query, shape.queries,
             shape.features);
}

/// It also sums over the query heads that share the keys.
template <typename T, uint Slabs>
kernel void attention_backward_dkdv(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant AttentionParams& shape [[buffer(4)]], const device QueryTerms* terms [[buffer(5)]],
    const device T* cotangents [[buffer(6)]], constant HeadSteps& cotangent_steps [[buffer(7)]],
    device T* keys_out [[buffer(8)]], device T* values_out [[buffer(9)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Slab<T> slab;
  const AttentionTile<T, Slabs> tile{worker_at(group, simdgroup, lane), &slab};
  long batch = tile.worker.group;
  const long first_key =
      split_index(batch, ceil_divide(shape.keys, attention_rows)) * attention_rows;
  const long rows_before = batch * shape.keys;
  const long heads_per_group = shape.heads_per_key_head;
  const long first_head =
      split_index(batch, quotient(shape.heads, heads_per_group)) * heads_per_group;
  if (batch >= shape.batches) return;
  const long own_query = first_key + shape.queries - shape.keys;  // At the first key's position.
  const long query_begin = max(own_query + 1 - shape.ahead, long(0));
  const long query_end = lesser(own_query + attention_rows - 1 + shape.behind, shape.queries);
  const long key = first_key + tile.own_row();

  const Heads<T> shared = heads_of(queries, keys, values, shape, batch, first_head);
  const auto held_keys = tile.hold(shared.keys, first_key);
  const auto held_values = tile.hold(shared.values, first_key);
  auto key_sums = tile.zero_sums();
  auto value_sums = tile.zero_sums();
  for (long head = first_head; head < first_head + heads_per_group; ++head) {
    const Head<T> head_queries = heads_of(queries, keys, values, shape, batch, head).queries;
    const Head<T> cotangent =
        head_of(cotangents, cotangent_steps, batch, head, shape.queries, shape.value_features);
    const ScoreMask score_mask = score_mask_of(mask, shape, batch, head);
    const device QueryTerms* own_terms = terms + (batch * shape.heads + head) * shape.queries;
    for (long first = query_begin; first < query_end; first += attention_rows) {
      Run probabilities = tile.dots(held_keys, head_queries, first);
      Run weights = tile.dots(held_values, cotangent, first);
#pragma unroll
      for (uint i = 0; i < run_length; ++i) {
        const PairWeights pair = weigh(score_mask, own_terms, probabilities.values[i],
                                       weights.values[i], first + tile.other_row(i), key);
        probabilities.values[i] = pair.probability;
        weights.values[i] = pair.cotangent;
      }
      tile.add_weighted(value_sums, probabilities, cotangent, first);
      tile.add_weighted(key_sums, weights, head_queries, first);
    }
  }
  tile.write(key_sums, shape.scale, keys_out + rows_before * shape.features, first_key, shape.keys,
             shape.features);
  tile.write(value_sums, 1.0f, values_out + rows_before * shape.value_features, first_key,
             shape.keys, shape.value_features);
}
