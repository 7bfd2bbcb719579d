// Flash attention: tiles with an online softmax, so that no score is written to device memory.
#include "attention_tiles.h"

template <typename T, uint Slabs>
kernel void attend(const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
                   const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
                   constant Attending& shape [[buffer(4)]], device T* out [[buffer(5)]],
                   device float* logsumexp [[buffer(6)]],
                   uint2 group [[threadgroup_position_in_grid]],
                   uint simdgroup [[simdgroup_index_in_threadgroup]],
                   uint lane [[thread_index_in_simdgroup]]) {
  threadgroup Slab<T> slab;
  const AttentionTile<T, Slabs> tile{worker_at(group, simdgroup, lane), &slab};
  long batch = tile.worker.group;
  const long first_query =
      take_digit(batch, blocks_of(shape.queries, attention_rows)) * attention_rows;
  const long rows_before = batch * shape.queries;
  const long head = take_digit(batch, shape.heads);
  if (batch >= shape.batches) return;
  const Heads<T> heads = heads_of(queries, keys, values, shape, batch, head);
  const Scoring scoring = scoring_of(mask, shape, batch, head);
  const long query = first_query + tile.own_row();

  const auto held = tile.hold(heads.queries, first_query);
  auto sums = tile.zero_sums();
  float largest = -INFINITY;
  float own_total = 0.0f;
  const long key_end = keys_seen_by(first_query + attention_rows - 1, shape);
  for (long first_key = first_key_of(first_query, shape); first_key < key_end;
       first_key += attention_rows) {
    const Run products = tile.dots(held, heads.keys, first_key);
    const Run scores = tile.scores(products, scoring, query, first_key);
    const float raised = fmax(largest, fold_row(largest_of(scores), KeepingLarger{}));
    const float factor = weight_of(largest - score_shift(raised));
    const Run weights = weights_of(scores - score_shift(raised));
    largest = raised;
    own_total = own_total * factor + sum_of(weights);
    tile.rescale(sums, factor);
    tile.add_weighted(sums, weights, heads.values, first_key);
  }

  const float total = fold_row(own_total, Adding{});
  tile.write(sums, normaliser(total), out + rows_before * shape.value_features, first_query,
             shape.queries, shape.value_features);
  if (query < shape.queries && tile.leads_row()) {
    logsumexp[rows_before + query] = largest + log(total);
  }
}
