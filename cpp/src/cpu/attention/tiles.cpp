// Blocks of queries, their operands and their masks.
#include "cpu/attention/tiles.h"

#include <algorithm>
#include <limits>

#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"
#include "cpu/matmul/layouts.h"
#include "cpu/sizes.h"
#include "cpu/strided/loop_nest.h"

namespace plait::cpu {
namespace {

/// A block of more heads has fewer queries, and so wastes less on the diagonal of a causal mask,
/// but is read in shorter pieces.
constexpr std::int64_t usual_heads = 4;

const AttentionRoutines& attention_routines() {
  static const AttentionRoutines& table = routines<AttentionRoutines>();
  return table;
}

}  // namespace

KeyRange KeyRange::part(std::int64_t index, std::int64_t parts) const {
  const std::int64_t tiles = divide_up(count, tile_side);
  const std::int64_t start = tiles * index / parts * tile_side;
  return {first + start, std::min(tiles * (index + 1) / parts * tile_side, count) - start};
}

std::int64_t in_whole_vectors(std::int64_t count) {
  const std::int64_t lanes = attention_routines().lanes;
  return (count + lanes - 1) & -lanes;
}

void transpose_rows(PaddedRows destination, PaddedRows source, Tile tile) {
  vector_routines().transpose_words(reinterpret_cast<std::byte*>(destination.data),
                                    {destination.stride * 4},
                                    reinterpret_cast<std::byte*>(source.data), {source.stride * 4},
                                    in_whole_vectors(tile.rows), in_whole_vectors(tile.columns));
}

KeyRange without_masked_end(KeyRange keys, const float* biases, std::int64_t queries) {
  std::int64_t seen = 0;
  for (const float* row = biases; row < biases + queries * tile_side; row += tile_side) {
    std::int64_t end = keys.count;
    while (end > seen && row[end - 1] == -std::numeric_limits<float>::infinity()) --end;
    seen = end;
  }
  return {keys.first, std::min(in_whole_vectors(seen), keys.count)};
}

void add_transposed_biases(float* scores, float* biases, std::int64_t queries, std::int64_t keys,
                           float* spare) {
  const std::int64_t padded = in_whole_vectors(queries);
  std::fill(biases + queries * tile_side, biases + padded * tile_side, 0.0F);
  transpose_rows({spare, tile_side}, {biases, tile_side}, {padded, keys});
  attention_routines().add_biases(scores, spare, {keys, padded});
}

HeadArray::HeadArray(const Layout& layout)
    : rows_(last_two_axes(layout)),
      batch_pitch_(byte_stride(layout, 0)),
      head_pitch_(byte_stride(layout, 1)),
      pitch_{byte_stride(layout, 2), byte_stride(layout, 3)},
      features_(layout.shape[3]),
      width_(in_whole_vectors(features_)),
      has_whole_vectors_(layout.strides[3] == 1 && width_ == features_),
      read_(attention_routines().reader(layout.dtype)),
      write_(attention_routines().writer(layout.dtype)) {}

PaddedRows HeadArray::read(const std::byte* data, const QueryBlock& block, float* buffer,
                           float factor) const {
  for (std::int64_t head = 0; head < block.heads; ++head) {
    read_({buffer + head * block.queries * width_, width_},
          data + offset(block.batch, block.first_head + head, block.first_query), pitch_,
          {block.queries, features_}, factor);
  }
  std::fill(buffer + block.rows() * width_, buffer + in_whole_vectors(block.rows()) * width_, 0.0F);
  return {buffer, width_};
}

void HeadArray::read_columns(const std::byte* data, const QueryBlock& block, KeyRange keys,
                             float* tile) const {
  data += keys.first * pitch_.column;
  for (std::int64_t head = 0; head < block.heads; ++head) {
    read_({tile + head * block.queries * tile_side, tile_side},
          data + offset(block.batch, block.first_head + head, block.first_query), pitch_,
          {block.queries, keys.count}, 1);
  }
}

void HeadArray::read_numbers(const std::byte* data, const QueryBlock& block, float* numbers) const {
  std::fill_n(numbers, tile_side, 0.0F);
  copy_tile(reinterpret_cast<std::byte*>(numbers), {block.queries * 4, 4},
            data + offset(block.batch, block.first_head, block.first_query),
            {head_pitch_, pitch_.row}, {block.heads, block.queries}, 4);
}

PaddedRows HeadArray::view(const std::byte* data, const QueryBlock& block, KeyRange keys,
                           float* buffer) const {
  const std::byte* first = data + offset(block.batch, block.group, keys.first);
  const std::int64_t padded = in_whole_vectors(keys.count);
  if (rows_.dtype == Dtype::Float32 && has_whole_vectors_ && padded == keys.count) {
    return {const_cast<float*>(as<float>(first)), pitch_.row / 4};
  }
  read_({buffer, width_}, first, pitch_, {keys.count, features_}, 1);
  std::fill(buffer + keys.count * width_, buffer + padded * width_, 0.0F);
  return {buffer, width_};
}

Matrix HeadArray::streamed(const std::byte* data, const QueryBlock& block, KeyRange keys,
                           float* buffer) const {
  if (has_whole_vectors_ && keys.count >= attention_routines().lanes) {
    return matrix(data, block, keys.first);
  }
  const PaddedRows copy = view(data, block, keys, buffer);
  return {reinterpret_cast<std::byte*>(copy.data),
          Dtype::Float32,
          4,
          {copy.stride, nullptr},
          {1, nullptr}};
}

Stretch HeadArray::to_prefetch(const std::byte* data, const QueryBlock& block,
                               KeyRange keys) const {
  const bool is_stretch = has_whole_vectors_ && pitch_.row == features_ * pitch_.column;
  if (!is_stretch || keys.count == 0) return {};
  return {data + offset(block.batch, block.group, keys.first), keys.count * pitch_.row};
}

Matrix HeadArray::matrix(const std::byte* data, const QueryBlock& block,
                         std::int64_t first_key) const {
  Matrix rows = rows_;
  rows.origin = data + offset(block.batch, block.group, first_key);
  return rows;
}

void HeadArray::write(std::byte* data, const QueryBlock& block, PaddedRows rows,
                      const float* factors) const {
  for (std::int64_t head = 0; head < block.heads; ++head) {
    write_(data + offset(block.batch, block.first_head + head, block.first_query), pitch_,
           {rows.data + head * block.queries * rows.stride, rows.stride},
           {block.queries, features_},
           factors != nullptr ? factors + head * block.queries : nullptr);
  }
}

QueryBlocks::QueryBlocks(const Layout& queries, const Layout& keys)
    : batches_(queries.shape[0]),
      groups_per_batch_(keys.shape[1]),
      heads_per_group_(queries.shape[1] / keys.shape[1]),
      length_(queries.shape[2]),
      heads_(std::min(heads_per_group_, std::max(usual_heads, tile_side / length_))),
      queries_(std::min(length_, tile_side / heads_)),
      head_pieces_(divide_up(heads_per_group_, heads_)),
      query_pieces_(divide_up(length_, queries_)) {}

QueryBlock QueryBlocks::at(std::int64_t group, std::int64_t index) const {
  const std::int64_t head = index % head_pieces_ * heads_;
  const std::int64_t query = (query_pieces_ - 1 - index / head_pieces_) * queries_;
  return {.batch = group / groups_per_batch_,
          .group = group % groups_per_batch_,
          .first_head = group % groups_per_batch_ * heads_per_group_ + head,
          .heads = std::min(heads_, heads_per_group_ - head),
          .first_query = query,
          .queries = std::min(queries_, length_ - query)};
}

Masking::Masking(const Attention& spec, const KernelLayouts& layouts, std::size_t mask_index)
    : query_count_(layouts.inputs[0].shape[2]),
      key_count_(layouts.inputs[1].shape[2]),
      behind_(spec.window > 0 ? spec.window : query_count_ + key_count_),
      ahead_(spec.causal ? 1 : behind_),
      mask_index_(mask_index) {
  const Shape& queries = layouts.inputs[0].shape;
  const std::int64_t typical = end_key_of(query_count_ / 2) - first_key_of(query_count_ / 2);
  pair_count_ = static_cast<double>(queries[0] * queries[1] * query_count_) *
                static_cast<double>(std::max<std::int64_t>(typical, 1));
  if (layouts.inputs.size() > mask_index) mask_.emplace(layouts.inputs[mask_index]);
}

TileMask Masking::find_biases(const KernelArguments& arguments, const QueryBlock& block,
                              KeyRange keys, float* biases) const {
  const std::int64_t padded = in_whole_vectors(keys.count);
  const bool is_cut = end_key_of(block.first_query) < keys.first + padded ||
                      first_key_of(block.first_query + block.queries - 1) > keys.first;
  if (!mask_ && !is_cut) return TileMask::Unmasked;

  if (mask_) {
    mask_->read_columns(arguments.inputs[mask_index_], block, keys, biases);
  } else {
    std::fill_n(biases, block.rows() * tile_side, 0.0F);
  }
  for (std::int64_t query = 0; is_cut && query < block.queries; ++query) {
    const auto in_tile = [&](std::int64_t key) {
      return std::clamp<std::int64_t>(key - keys.first, 0, keys.count);
    };
    const std::int64_t begin = in_tile(first_key_of(block.first_query + query));
    const std::int64_t end = in_tile(end_key_of(block.first_query + query));
    for (std::int64_t row = query; row < block.rows(); row += block.queries) {
      constexpr float masked = -std::numeric_limits<float>::infinity();
      std::fill_n(biases + row * tile_side, begin, masked);
      std::fill(biases + row * tile_side + end, biases + row * tile_side + padded, masked);
    }
  }
  return mask_ ? attention_routines().classify_mask(biases, {block.rows(), padded})
               : TileMask::Partial;
}

}  // namespace plait::cpu
