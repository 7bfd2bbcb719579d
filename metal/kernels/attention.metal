// Flash attention: tiles with an online softmax, so that no score is written to device memory.
#include "attention_tiles.h"

template <typename T, uint Slabs>
kernel void attention_forward(
    const device T* queries [[buffer(0)]], const device T* keys [[buffer(1)]],
    const device T* values [[buffer(2)]], const device uchar* mask [[buffer(3)]],
    constant AttentionParams& shape [[buffer(4)]], device T* out [[buffer(5)]],
    device float* logsumexp [[buffer(6)]], uint2 group [[threadgroup_position_in_grid]],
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
  auto sums = tile.zero_sums();
  float row_max = -INFINITY;
  float own_total = 0.0f;
  const long key_end = key_end_of(first_query + attention_rows - 1, shape);
  for (long first_key = first_key_of(first_query, shape); first_key < key_end;
       first_key += attention_rows) {
    const Run products = tile.dots(held, heads.keys, first_key);
    const Run scores = tile.scores(products, score_mask, query, first_key);
    const float new_max = fmax(row_max, reduce_row(largest_of(scores), MaxOp{}));
    const float factor = fast_exp(row_max - score_shift(new_max));
    const Run weights = fast_exp(scores - score_shift(new_max));
    row_max = new_max;
    own_total = own_total * factor + sum_of(weights);
    tile.rescale(sums, factor);
    tile.add_weighted(sums, weights, heads.values, first_key);
  }

  const float total = reduce_row(own_total, SumOp{});
  tile.write(sums, normaliser(total), out + rows_before * shape.value_features, first_query,
             shape.queries, shape.value_features);
  if (query < shape.queries && tile.leads_row()) {
    logsumexp[rows_before + query] = row_max + log(total);
  }
}
