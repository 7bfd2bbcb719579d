// Float32 products read the keys where they lie. A microkernel reads them packed, once for all the
// blocks of queries.
//
// The weights are never rounded to bfloat16. A microkernel that splits its operands takes them as
// two bfloat16 terms. Any other computes only the scores, since two terms would be no faster than
// float32.
#include "cpu/attention/products.h"

#include <cmath>

#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"

namespace plait::cpu {
namespace {

/// Fewer queries of a group of heads would not repay the packing of its keys.
constexpr std::int64_t fewest_packed_queries = 2 * tile_side;

class FloatProducts final : public TileProducts {
 public:
  FloatProducts(const Layout& keys, Uses uses, Team& team)
      : keys_(keys),
        computes_scores_(uses.scores),
        columns_(team.reserve(uses.scores ? keys_.tile_bytes() : 0)),
        buffer_(team.reserve(keys_.tile_bytes())),
        latest_(team.reserve(sizeof(PaddedRows))) {}

  void pack_block(const Task& task, PaddedRows rows) const override {
    transpose_rows(columns_of(task), rows, {task.block.rows(), keys_.features()});
  }

  void compute_scores(const Task& task, KeyRange keys, float* scores) const override {
    const PaddedRows rows = *as<PaddedRows>(task.scratch + latest_) = view(task, keys);
    routines_.multiply({{scores, tile_side},
                        rows.data,
                        rows.stride,
                        1,
                        columns_of(task),
                        keys.count,
                        keys_.features(),
                        in_whole_vectors(task.block.rows()),
                        false});
  }

  void add_query_sums(const Task& task, KeyRange keys, float* weights, float* sums) const override {
    const PaddedRows rows =
        computes_scores_ ? *as<PaddedRows>(task.scratch + latest_) : view(task, keys);
    routines_.multiply({{sums, tile_side},
                        rows.data,
                        1,
                        rows.stride,
                        {weights, tile_side},
                        keys_.features(),
                        keys.count,
                        in_whole_vectors(task.block.rows()),
                        true});
  }

  void add_key_sums(const Task& task, PaddedRows block_rows, KeyRange keys, float* weights,
                    PaddedRows sums) const override {
    routines_.multiply({sums, weights, tile_side, 1, block_rows, keys.count, task.block.rows(),
                        keys_.width(), true});
  }

 private:
  PaddedRows columns_of(const Task& task) const {
    return {as<float>(task.scratch + columns_), tile_side};
  }
  PaddedRows view(const Task& task, KeyRange keys) const {
    return keys_.view(task.keys, task.block, keys, as<float>(task.scratch + buffer_));
  }

  const AttentionRoutines& routines_ = routines<AttentionRoutines>();
  HeadArray keys_;
  bool computes_scores_;
  std::int64_t columns_;  ///< These three are offsets in scratch.
  std::int64_t buffer_;
  std::int64_t latest_;
};

Matrix matrix_of(PaddedRows rows) {
  return {reinterpret_cast<const std::byte*>(rows.data),
          Dtype::Float32,
          sizeof(float),
          {rows.stride, nullptr},
          {1, nullptr}};
}

GemmOperand split(const Matrix& weights, std::int64_t count, std::int64_t depth) {
  return {.matrix = weights, .count = count, .depth = depth, .terms = 2};
}

/// Each tile of keys is packed for all tasks, first by key and then transposed, by feature.
class PackedProducts final : public TileProducts {
 public:
  PackedProducts(const Microkernel& kernel, const Layout& keys, Uses uses, Team& team)
      : kernel_(kernel),
        keys_(keys),
        shape_(keys.shape),
        uses_(uses),
        features_(keys_.features()),
        tiles_(divide_up(shape_[2], tile_side)),
        by_key_bytes_(uses.scores ? kernel.left->bytes({{}, tile_side, features_}) : 0),
        tile_bytes_(by_key_bytes_ +
                    (uses.query_sums ? kernel.left->bytes({{}, features_, tile_side}) : 0)),
        by_query_(team.reserve(kernel.right->bytes({{}, tile_side, features_}))),
        by_feature_(team.reserve(kernel.right->bytes({{}, features_, tile_side}))),
        weights_(team.reserve(std::max(kernel.left->bytes(split({}, tile_side, tile_side)),
                                       kernel.right->bytes(split({}, tile_side, tile_side))))) {}

  std::int64_t shared_bytes() const override {
    return shape_[0] * shape_[1] * tiles_ * tile_bytes_;
  }

  void pack(const std::byte* keys, std::byte* shared, int threads) const override {
    parallel_for(shape_[0] * shape_[1] * tiles_, threads, [&](std::int64_t tile, int /*thread*/) {
      const std::int64_t head = tile / tiles_;
      const std::int64_t first = tile % tiles_ * tile_side;
      const Matrix rows =
          keys_.matrix(keys, {head / shape_[1], head % shape_[1], 0, 0, 0, 0}, first);
      std::byte* const packed = shared + tile * tile_bytes_;
      if (uses_.scores) kernel_.left->pack({rows, keys_in_tile(first), features_}, packed);
      if (!uses_.query_sums) return;
      kernel_.left->pack({rows.transposed(), features_, keys_in_tile(first)},
                         packed + by_key_bytes_);
    });
  }

  void pack_block(const Task& task, PaddedRows rows) const override {
    const std::int64_t queries = task.block.rows();
    kernel_.right->pack({matrix_of(rows), in_whole_vectors(queries), features_},
                        task.scratch + by_query_);
    if (!uses_.key_sums) return;
    kernel_.right->pack({matrix_of(rows).transposed(), features_, queries},
                        task.scratch + by_feature_);
  }

  void compute_scores(const Task& task, KeyRange keys, float* scores) const override {
    const GemmOperand shape = {{}, tile_side, features_};
    kernel_.multiply({{keys.count, task.block.rows(), features_},
                      kernel_.left->view(shape, tile_of(task, keys)),
                      kernel_.right->view(shape, task.scratch + by_query_),
                      {scores, tile_side},
                      false});
  }

  void add_query_sums(const Task& task, KeyRange keys, float* weights, float* sums) const override {
    // The tile was packed whole, so the keys that the block does not reach get no weight.
    const std::int64_t depth = keys_in_tile(keys.first);
    std::fill(weights + keys.count * tile_side, weights + depth * tile_side, 0.0F);
    const GemmOperand columns = split(matrix_of({weights, tile_side}).transposed(),
                                      in_whole_vectors(task.block.rows()), depth);
    kernel_.multiply(
        {{features_, task.block.rows(), depth},
         kernel_.left->view({{}, features_, depth}, tile_of(task, keys) + by_key_bytes_),
         kernel_.right->pack(columns, task.scratch + weights_),
         {sums, tile_side},
         true});
  }

  void add_key_sums(const Task& task, PaddedRows /*block_rows*/, KeyRange keys, float* weights,
                    PaddedRows sums) const override {
    const std::int64_t queries = task.block.rows();
    const GemmOperand rows = split(matrix_of({weights, tile_side}), keys.count, queries);
    kernel_.multiply({{keys.count, features_, queries},
                      kernel_.left->pack(rows, task.scratch + weights_),
                      kernel_.right->view({{}, features_, queries}, task.scratch + by_feature_),
                      {sums.data, sums.stride},
                      true});
  }

 private:
  std::int64_t keys_in_tile(std::int64_t first) const {
    return std::min(tile_side, shape_[2] - first);
  }

  const std::byte* tile_of(const Task& task, KeyRange keys) const {
    const std::int64_t head = task.block.batch * shape_[1] + task.block.group;
    return task.shared + (head * tiles_ + keys.first / tile_side) * tile_bytes_;
  }

  const Microkernel& kernel_;
  HeadArray keys_;
  Shape shape_;
  Uses uses_;
  std::int64_t features_;
  std::int64_t tiles_;  ///< In each head.
  std::int64_t by_key_bytes_;
  std::int64_t tile_bytes_;
  std::int64_t by_query_;  ///< These three are offsets in scratch.
  std::int64_t by_feature_;
  std::int64_t weights_;
};

class MixedProducts final : public TileProducts {
 public:
  MixedProducts(const Microkernel& kernel, const Layout& keys, Uses uses, Team& team)
      : packed_(kernel, keys, {.scores = true}, team),
        floats_(keys, {.query_sums = uses.query_sums, .key_sums = uses.key_sums}, team) {}

  std::int64_t shared_bytes() const override { return packed_.shared_bytes(); }
  void pack(const std::byte* keys, std::byte* shared, int threads) const override {
    packed_.pack(keys, shared, threads);
  }
  void pack_block(const Task& task, PaddedRows rows) const override {
    packed_.pack_block(task, rows);
  }
  void compute_scores(const Task& task, KeyRange keys, float* scores) const override {
    packed_.compute_scores(task, keys, scores);
  }
  void add_query_sums(const Task& task, KeyRange keys, float* weights, float* sums) const override {
    floats_.add_query_sums(task, keys, weights, sums);
  }
  void add_key_sums(const Task& task, PaddedRows block_rows, KeyRange keys, float* weights,
                    PaddedRows sums) const override {
    floats_.add_key_sums(task, block_rows, keys, weights, sums);
  }

 private:
  PackedProducts packed_;
  FloatProducts floats_;
};

}  // namespace

AttentionArithmetic::AttentionArithmetic(float scale, const KernelLayouts& layouts,
                                         const QueryBlocks& blocks)
    : query_scale_(scale) {
  const bool is_bfloat16 = std::ranges::all_of(layouts.inputs.first(3), [](const Layout& input) {
    return input.dtype == Dtype::BFloat16 && input.shape[3] > 0;
  });
  if (!is_bfloat16 || !std::isnormal(scale) || blocks.most_rows() < tile_side / 2 ||
      blocks.per_group() * blocks.most_rows() < fewest_packed_queries) {
    return;
  }
  microkernel_ = bfloat16_microkernel();
  if (microkernel_ == nullptr) return;
  query_scale_ = std::ldexp(1.0F, std::ilogb(scale));
  score_scale_ = scale / query_scale_;
}

std::unique_ptr<TileProducts> AttentionArithmetic::products(const Layout& keys,
                                                            TileProducts::Uses uses,
                                                            Team& team) const {
  if (microkernel_ != nullptr && microkernel_->splits) {
    return std::make_unique<PackedProducts>(*microkernel_, keys, uses, team);
  }
  if (microkernel_ != nullptr && uses.scores) {
    return std::make_unique<MixedProducts>(*microkernel_, keys, uses, team);
  }
  return std::make_unique<FloatProducts>(keys, uses, team);
}

}  // namespace plait::cpu
