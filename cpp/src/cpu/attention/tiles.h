// What the forward and the backward kernel of attention share: cutting the queries into blocks,
// moving them to and from dense memory, and the scores of a block against a tile of keys.
//
// A tile of scores has a row for each key and a column for each query. The softmax then needs no
// sum across the lanes of a vector, and the keys and values are only ever the left operands of
// products.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/backend.h"
#include "cpu/attention/routines.h"
#include "cpu/matmul/matrix.h"

namespace plait::cpu {

/// The same queries of a few heads that share their keys. Its rows go head by head.
struct QueryBlock {
  std::int64_t batch;
  std::int64_t group;
  std::int64_t first_head;
  std::int64_t heads;
  std::int64_t first_query;
  std::int64_t queries;

  std::int64_t rows() const { return heads * queries; }
};

struct KeyRange {
  std::int64_t first;
  std::int64_t count;

  /// One of so many nearly equal parts, in whole tiles.
  KeyRange part(std::int64_t index, std::int64_t parts) const;
};

/// The count, rounded up to whole vectors.
std::int64_t in_whole_vectors(std::int64_t count);

/// Makes each of the source's rows a column. Both extents are rounded up to whole vectors.
void transpose_rows(PaddedRows destination, PaddedRows source, Tile tile);

/// An operand with the axes (batch, heads, positions, features).
class HeadArray {
 public:
  explicit HeadArray(const Layout& layout);

  std::int64_t features() const { return features_; }
  /// The floats in a padded row.
  std::int64_t width() const { return width_; }
  /// The bytes for `tile_side` padded rows, or for their transpose.
  std::int64_t tile_bytes() const { return tile_side * width_ * 4; }

  /// Reads the block's rows times `factor`, and adds rows of zeros up to a multiple of the lanes.
  PaddedRows read(const std::byte* data, const QueryBlock& block, float* buffer,
                  float factor = 1) const;
  /// Reads only these columns, of a mask, into a tile.
  void read_columns(const std::byte* data, const QueryBlock& block, KeyRange keys,
                    float* tile) const;
  /// Reads the first feature of each row, and zeros up to `tile_side`.
  void read_numbers(const std::byte* data, const QueryBlock& block, float* numbers) const;
  /// The rows of the block's keys or values, where they lie if they can be used there.
  PaddedRows view(const std::byte* data, const QueryBlock& block, KeyRange keys,
                  float* buffer) const;
  /// The same for an `AttentionGemv`. That can use half precision in place too, and any number of
  /// keys that fills at least one vector.
  Matrix streamed(const std::byte* data, const QueryBlock& block, KeyRange keys,
                  float* buffer) const;

  /// What is worth prefetching of those rows.
  Stretch to_prefetch(const std::byte* data, const QueryBlock& block, KeyRange keys) const;
  /// Those rows as they are stored.
  Matrix matrix(const std::byte* data, const QueryBlock& block, std::int64_t first_key) const;

  /// Writes each row times its factor, if there are any.
  void write(std::byte* data, const QueryBlock& block, PaddedRows rows,
             const float* factors = nullptr) const;

 private:
  std::int64_t offset(std::int64_t batch, std::int64_t head, std::int64_t position) const {
    return batch * batch_pitch_ + head * head_pitch_ + position * pitch_.row;
  }

  Matrix rows_;  ///< Of any head, with no origin yet.
  std::int64_t batch_pitch_;
  std::int64_t head_pitch_;
  Pitch pitch_;
  std::int64_t features_;
  std::int64_t width_;
  bool has_whole_vectors_;  ///< Of adjacent features.
  AttentionRoutines::Read read_;
  AttentionRoutines::Write write_;
};

/// Numbers the blocks of a group of heads. The last queries come first, since they may see the most
/// keys.
class QueryBlocks {
 public:
  QueryBlocks(const Layout& queries, const Layout& keys);

  /// Over the whole batch.
  std::int64_t groups() const { return batches_ * groups_per_batch_; }
  std::int64_t per_group() const { return head_pieces_ * query_pieces_; }
  std::int64_t most_rows() const { return heads_ * queries_; }
  QueryBlock at(std::int64_t group, std::int64_t index) const;

 private:
  std::int64_t batches_;
  std::int64_t groups_per_batch_;
  std::int64_t heads_per_group_;
  std::int64_t length_;
  std::int64_t heads_;  ///< These two are the extents of a full block.
  std::int64_t queries_;
  std::int64_t head_pieces_;
  std::int64_t query_pieces_;
};

/// Which keys the queries see, and with what bias.
class Masking {
 public:
  /// The mask, if there is one, is input number `mask_index`.
  Masking(const Attention& spec, const KernelLayouts& layouts, std::size_t mask_index);

  KeyRange all_keys() const { return {0, key_count_}; }
  /// All but the tiles at the start that a window hides from every query.
  KeyRange keys_in_reach() const {
    const std::int64_t first = first_key_of(0) / tile_side * tile_side;
    return {first, key_count_ - first};
  }
  /// It is empty after the last.
  KeyRange tile_after(KeyRange keys) const {
    const std::int64_t first = keys.first + keys.count;
    return {first, std::min(tile_side, key_count_ - first)};
  }

  /// Roughly how many pairs of a query and a key there are to score.
  double pair_count() const { return pair_count_; }

  /// Calls `visit(keys, is_biased)` for each tile of keys that is not wholly masked for the block.
  /// If it is biased, `biases` has a row for each query, and -infinity for padding. Tiles start at
  /// multiples of `tile_side`, as `among` must.
  template <class Visitor>
  void for_each_tile(const KernelArguments& arguments, const QueryBlock& block, KeyRange among,
                     float* biases, const Visitor& visit) const {
    const std::int64_t begin =
        std::max(first_key_of(block.first_query) / tile_side * tile_side, among.first);
    const std::int64_t end =
        std::min(end_key_of(block.first_query + block.queries - 1), among.first + among.count);
    for (std::int64_t first = begin; first < end; first += tile_side) {
      const KeyRange keys{first, std::min(tile_side, end - first)};
      const TileMask tile_mask = find_biases(arguments, block, keys, biases);
      if (tile_mask != TileMask::Masked) visit(keys, tile_mask == TileMask::Partial);
    }
  }

 private:
  // A query sees only the keys in [first_key_of, end_key_of).

  std::int64_t first_key_of(std::int64_t query) const {
    return std::max<std::int64_t>(query + key_count_ - query_count_ + 1 - behind_, 0);
  }
  std::int64_t end_key_of(std::int64_t query) const {
    return std::min(query + key_count_ - query_count_ + ahead_, key_count_);
  }

  TileMask find_biases(const KernelArguments& arguments, const QueryBlock& block, KeyRange keys,
                       float* biases) const;

  std::int64_t query_count_;
  std::int64_t key_count_;
  std::int64_t behind_;  ///< These two are exclusive bounds on the distance to a visible key.
  std::int64_t ahead_;
  double pair_count_;
  std::size_t mask_index_;
  std::optional<HeadArray> mask_;
};

inline constexpr std::int64_t score_tile_bytes = tile_side * tile_side * 4;

/// The keys of a biased tile, less the whole vectors at its end that none of the queries sees.
KeyRange without_masked_end(KeyRange keys, const float* biases, std::int64_t queries);

/// Adds biases with a row for each query to scores with a row for each key. `spare` is a tile.
void add_transposed_biases(float* scores, float* biases, std::int64_t queries, std::int64_t keys,
                           float* spare);

}  // namespace plait::cpu
