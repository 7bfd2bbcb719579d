// The products of attention, in float32 or by a microkernel for bfloat16.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/attention/tiles.h"
#include "cpu/instruction_set.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/team.h"

namespace plait::cpu {

/// Multiplies tiles of the keys with a block of the queries, or tiles of the values with a block of
/// the result's cotangent. Scores and weights have a row for each key, and a column for each query.
class TileProducts {
 public:
  /// The products that a kernel needs. Each costs some packing.
  struct Uses {
    bool scores = false;
    bool query_sums = false;
    bool key_sums = false;
  };

  /// What one task works on.
  struct Task {
    const std::byte* keys;
    const std::byte* shared;  ///< What `pack` wrote.
    std::byte* scratch;       ///< This thread's scratch.
    const QueryBlock& block;
  };

  virtual ~TileProducts() = default;

  virtual std::int64_t shared_bytes() const { return 0; }
  /// Prepares all the keys, before any task starts.
  virtual void pack(const std::byte* /*keys*/, std::byte* /*shared*/, int /*threads*/) const {}

  /// Prepares the block's rows, which are kept until the task ends.
  virtual void pack_block(const Task& task, PaddedRows rows) const = 0;
  /// scores[key][query] = keys[key] . block[query].
  virtual void compute_scores(const Task& task, KeyRange keys, float* scores) const = 0;
  /// sums[feature][query] += keys[key][feature] * weights[key][query]. If `Uses::scores` is set,
  /// the latest call of `compute_scores` must have been for these keys.
  virtual void add_query_sums(const Task& task, KeyRange keys, float* weights,
                              float* sums) const = 0;
  /// sums[key][feature] += weights[key][query] * block[query][feature].
  virtual void add_key_sums(const Task& task, PaddedRows block_rows, KeyRange keys, float* weights,
                            PaddedRows sums) const = 0;
};

/// Chooses how a kernel multiplies, and makes its products.
class AttentionArithmetic {
 public:
  /// The first three inputs are the queries, the keys and the values.
  AttentionArithmetic(float scale, const KernelLayouts& layouts, const QueryBlocks& blocks);

  /// Null for float32.
  const Microkernel* microkernel() const { return microkernel_; }
  const char* name() const { return microkernel_ != nullptr ? microkernel_->name : "float32"; }

  /// The part of the scale that the queries take. In bfloat16 only a power of two would be exact.
  float query_scale() const { return query_scale_; }
  /// Applies the rest of the scale, to products of those queries.
  void finish_scaling(float* floats, std::int64_t count) const {
    if (score_scale_ != 1) routines<AttentionRoutines>().scale(floats, count, score_scale_);
  }

  /// Makes the products, and reserves their scratch in the team.
  std::unique_ptr<TileProducts> products(const Layout& keys, TileProducts::Uses uses,
                                         Team& team) const;

 private:
  const Microkernel* microkernel_ = nullptr;
  float query_scale_;
  float score_scale_ = 1;
};

}  // namespace plait::cpu
