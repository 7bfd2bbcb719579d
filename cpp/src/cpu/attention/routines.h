// The arithmetic of attention on tiles of float32, which is compiled for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/matmul/routines.h"
#include "cpu/strided/tile.h"
#include "plait/dtype.h"

namespace plait::cpu {

/// The most queries, and the most keys, in a tile of scores; also the stride of every such tile.
/// It is 16 KiB, and stays in the L1 cache while the other operand of a product streams past it.
inline constexpr std::int64_t tile_side = 64;

/// Rows of adjacent floats, each with room for a whole number of vectors.
struct PaddedRows {
  float* data;
  std::int64_t stride;
};

/// result (rows, columns) = or += left (rows, depth) right (depth, columns). The left operand is
/// read one element at a time, so it may lie either way. The columns fill whole vectors.
struct TileProduct {
  PaddedRows result;
  const float* left;
  std::int64_t left_row_stride;
  std::int64_t left_depth_stride;
  PaddedRows right;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  bool accumulates;
};

/// The softmax of the keys so far. For each query: a shift, which is its largest score or close
/// above that, and with the shift subtracted from the scores, the sum of their exponentials and of
/// the values weighted by those.
struct OnlineSoftmax {
  float* shifts;
  float* totals;
  PaddedRows sums;
  std::int64_t features;  ///< Of the values.
};

/// Whether a tile of biases masks all the scores, changes some, or changes none.
enum class TileMask : std::uint8_t { Masked, Partial, Unmasked };

struct AttentionRoutines {
  /// Multiplies by `factor`, and pads the rows with zeros. Booleans become biases: 0 or -infinity.
  using Read = void (*)(PaddedRows rows, const std::byte* source, Pitch pitch, Tile tile,
                        float factor);
  /// The columns of the destination must be adjacent. Each row is multiplied by its factor, unless
  /// `factors` is null.
  using Write = void (*)(std::byte* destination, Pitch pitch, PaddedRows rows, Tile tile,
                         const float* factors);

  std::int64_t lanes;
  Read (*reader)(Dtype dtype);
  Write (*writer)(Dtype dtype);

  void (*scale)(float* floats, std::int64_t count, float factor);
  void (*multiply)(const TileProduct& product);

  // The columns of these tiles are rounded up to whole vectors.

  TileMask (*classify_mask)(const float* biases, Tile tile);
  /// A bias of -infinity masks even a score that is NaN.
  void (*add_biases)(float* scores, const float* biases, Tile tile);
  /// These two take a tile into the softmax: they turn its scores into weights, and rescale the
  /// sums so that the weighted values can be added. Queries are the tile's and the sums' columns
  /// for the first, and their rows for the second.
  void (*softmax_columns)(float* scores, Tile tile, const OnlineSoftmax& softmax);
  void (*softmax_rows)(float* scores, Tile tile, const OnlineSoftmax& softmax);
  /// Takes another softmax, of other keys, into `whole`. Queries are the rows of both sums.
  void (*merge)(const OnlineSoftmax& whole, const OnlineSoftmax& other, std::int64_t queries);
  /// Turns scores into probabilities, and the probabilities' `cotangents` into those of the scores.
  /// Each column has a delta, and a logsumexp in two terms: a shift and a remainder.
  void (*softmax_backward)(float* scores, float* cotangents, Tile tile, const float* shifts,
                           const float* remainders, const float* deltas);
};

/// Memory that will soon be read.
struct Stretch {
  const std::byte* start;
  std::int64_t bytes;
};

/// A product of few queries with a tile of keys or of values. No extent is zero.
struct AttentionGemv {
  float* scores;                   ///< A row for each query.
  PaddedRows features_of_queries;  ///< The queries themselves, or their sums of values.
  Matrix stored;                   ///< A row of adjacent features for each key.
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t features;  ///< In whole vectors.
  Stretch next;           ///< It is prefetched meanwhile, since such a product waits for memory.
};

struct AttentionGemvRoutines {
  /// `stored` must have at least `lanes` rows, even for fewer keys. The caller must mask the scores
  /// from the last key to the end of its vector.
  void (*compute_scores)(const AttentionGemv& product);
  /// Adds the values, weighted by the scores, to the sums.
  void (*add_values)(const AttentionGemv& product);
};

}  // namespace plait::cpu
