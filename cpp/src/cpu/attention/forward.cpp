// The Attention kernel. As in FlashAttention, a task runs one block of queries over its unmasked
// keys, a tile at a time, and keeps only an online softmax.
//
// A decoded token has only a few blocks. Each task then takes a part of the keys, and the parts are
// merged afterwards, as in flash decoding. The parts depend on the shapes alone, and so do the bits
// of the results.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/attention/kernel.h"
#include "cpu/block/bits.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

/// Fewer queries would leave most lanes idle, so each becomes a row and the keys fill the lanes.
constexpr std::int64_t fewest_columns = 12;

constexpr std::int64_t wanted_tasks = 128;
constexpr std::int64_t fewest_keys_in_part = 2 * tile_side;

/// With this many, a task runs all the parts of a block. It then reads their keys as one stream,
/// and merges them while they are in its cache.
constexpr std::int64_t blocks_per_thread = 4;

constexpr float masked = -std::numeric_limits<float>::infinity();

class AttentionKernel final : public TiledAttentionKernel {
 public:
  AttentionKernel(const Attention& spec, const KernelLayouts& layouts)
      : TiledAttentionKernel(spec, layouts, Mask),
        results_(layouts.outputs[0]),
        logsumexps_(layouts.outputs[1]),
        is_by_rows_(blocks_.most_rows() < fewest_columns),
        parts_(blocks_.per_group() > 1
                   ? 1
                   : std::clamp<std::int64_t>(masking_.keys_in_reach().count / fewest_keys_in_part,
                                              1, divide_up(wanted_tasks, blocks_.groups()))),
        part_floats_(2 * tile_side + blocks_.most_rows() * values_.width()) {
    const double nanoseconds = (is_by_rows_ ? 0.08 : 0.02) * masking_.pair_count() *
                               static_cast<double>(keys_.width() + values_.width());
    // The sequences of a batch may differ in length, so each must have enough blocks by itself.
    const std::int64_t key_heads = layouts.inputs[Keys].shape[1];
    task_is_block_ = parts_ == 1 || key_heads >= blocks_per_thread * threads_for(nanoseconds);
    team_ = Team(block_count() * (task_is_block_ ? 1 : parts_), nanoseconds);
    with_keys_ = arithmetic_.products(layouts.inputs[Keys], {.scores = true}, team_);
    with_values_ = arithmetic_.products(layouts.inputs[Values], {.query_sums = true}, team_);
    block_ = team_.reserve(queries_.tile_bytes());
    sums_ = team_.reserve(values_.tile_bytes());
    buffer_ = team_.reserve(std::max(keys_.tile_bytes(), values_.tile_bytes()));
    scores_ = team_.reserve(score_tile_bytes);
    biases_ = team_.reserve(2 * score_tile_bytes);
    statistics_ = team_.reserve(2 * tile_side * 4);
    lay_out_workspace();
  }

  std::size_t workspace_bytes() const override {
    return part_sums_ + (parts_ == 1 ? 0 : block_count() * parts_ * part_floats_ * 4);
  }

  void run(const KernelArguments& arguments) const override {
    pack_keys_and_values(arguments);
    team_.share_singly(arguments.workspace, [&](std::int64_t task, std::byte* scratch) {
      if (parts_ == 1) {
        const QueryBlock block = block_at(task);
        finish(arguments, block, attend(arguments, block, masking_.all_keys(), scratch));
      } else if (task_is_block_) {
        for (std::int64_t part = 0; part < parts_; ++part) {
          attend_to_part(arguments, task * parts_ + part, scratch);
        }
        merge_parts(arguments, task);
      } else {
        attend_to_part(arguments, task, scratch);
      }
    });
    if (task_is_block_) return;
    parallel_for(block_count(), team_.threads(),
                 [&](std::int64_t index, int /*thread*/) { merge_parts(arguments, index); });
  }

 private:
  enum LaterInput : std::uint8_t { Mask = Values + 1 };

  std::int64_t block_count() const { return blocks_.groups() * blocks_.per_group(); }
  QueryBlock block_at(std::int64_t index) const {
    return blocks_.at(index / blocks_.per_group(), index % blocks_.per_group());
  }

  /// The softmax over these keys, which lies in the scratch memory.
  OnlineSoftmax attend(const KernelArguments& arguments, const QueryBlock& block, KeyRange keys,
                       std::byte* scratch) const {
    auto* statistics = as<float>(scratch + statistics_);
    OnlineSoftmax softmax{statistics,
                          statistics + tile_side,
                          {as<float>(scratch + sums_), is_by_rows_ ? values_.width() : tile_side},
                          values_.features()};
    std::fill_n(softmax.largest, tile_side, masked);
    std::fill_n(softmax.totals, tile_side, 0.0F);
    std::fill_n(softmax.sums.data, values_.width() * (is_by_rows_ ? block.rows() : tile_side),
                0.0F);
    softmax.sums = is_by_rows_ ? attend_by_rows(arguments, block, keys, softmax, scratch)
                               : attend_by_columns(arguments, block, keys, softmax, scratch);
    return softmax;
  }

  /// The parts of all blocks are numbered in one sequence.
  void attend_to_part(const KernelArguments& arguments, std::int64_t index,
                      std::byte* scratch) const {
    const QueryBlock block = block_at(index / parts_);
    const OnlineSoftmax softmax =
        attend(arguments, block, masking_.keys_in_reach().part(index % parts_, parts_), scratch);
    const OnlineSoftmax part = part_at(arguments, index);
    std::copy_n(softmax.largest, block.rows(), part.largest);
    std::copy_n(softmax.totals, block.rows(), part.totals);
    std::copy_n(softmax.sums.data, block.rows() * values_.width(), part.sums.data);
  }

  // These two give the softmax's sums, with a row for each query.

  PaddedRows attend_by_columns(const KernelArguments& arguments, const QueryBlock& block,
                               KeyRange among, const OnlineSoftmax& softmax,
                               std::byte* scratch) const {
    const MicrokernelScope scope(arithmetic_.microkernel());
    auto* buffer = as<float>(scratch + buffer_);
    auto* scores = as<float>(scratch + scores_);
    auto* biases = as<float>(scratch + biases_);
    const TileProducts::Task of_keys = key_task(arguments, block, scratch);
    const TileProducts::Task of_values = value_task(arguments, block, scratch);
    with_keys_->pack_block(of_keys, queries_.read(arguments.inputs[Queries], block, buffer,
                                                  arithmetic_.query_scale()));
    masking_.for_each_tile(arguments, block, among, biases, [&](KeyRange keys, bool is_biased) {
      with_keys_->compute_scores(of_keys, keys, scores);
      arithmetic_.finish_scaling(scores, keys.count * tile_side);
      if (is_biased) {
        add_transposed_biases(scores, biases, block.rows(), keys.count,
                              biases + tile_side * tile_side);
      }
      routines_.softmax_columns(scores, {keys.count, in_whole_vectors(block.rows())}, softmax);
      with_values_->add_query_sums(of_values, keys, scores, softmax.sums.data);
    });
    const PaddedRows sums{buffer, values_.width()};
    transpose_rows(sums, softmax.sums, {values_.features(), block.rows()});
    return sums;
  }

  PaddedRows attend_by_rows(const KernelArguments& arguments, const QueryBlock& block,
                            KeyRange among, const OnlineSoftmax& softmax,
                            std::byte* scratch) const {
    auto* buffer = as<float>(scratch + buffer_);
    auto* scores = as<float>(scratch + scores_);
    auto* biases = as<float>(scratch + biases_);
    const PaddedRows queries = queries_.read(
        arguments.inputs[Queries], block, as<float>(scratch + block_), arithmetic_.query_scale());
    masking_.for_each_tile(arguments, block, among, biases, [&](KeyRange all, bool is_biased) {
      const KeyRange keys = is_biased ? without_masked_end(all, biases, block.rows()) : all;
      // A masked end is most likely where a KV cache's unused room begins.
      const KeyRange next = keys.count < all.count ? KeyRange{} : masking_.tile_after(keys);
      const Tile tile{block.rows(), keys.count};
      routines_.dot_rows(scores, queries, keys_.view(arguments.inputs[Keys], block, keys, buffer),
                         tile, keys_.width(),
                         values_.to_prefetch(arguments.inputs[Values], block, keys));
      if (is_biased) routines_.add_biases(scores, biases, tile);
      routines_.softmax_rows(scores, tile, softmax);
      routines_.multiply_prefetching({softmax.sums, scores, tile_side, 1,
                                      values_.view(arguments.inputs[Values], block, keys, buffer),
                                      block.rows(), keys.count, values_.width(), true},
                                     keys_.to_prefetch(arguments.inputs[Keys], block, next));
    });
    return softmax.sums;
  }

  OnlineSoftmax part_at(const KernelArguments& arguments, std::int64_t task) const {
    float* const start = as<float>(arguments.workspace + part_sums_) + task * part_floats_;
    return {start, start + tile_side, {start + 2 * tile_side, values_.width()}, values_.features()};
  }

  /// Adds the block's other parts to its first.
  void merge_parts(const KernelArguments& arguments, std::int64_t index) const {
    const QueryBlock block = block_at(index);
    const OnlineSoftmax whole = part_at(arguments, index * parts_);
    for (std::int64_t task = index * parts_ + 1; task < (index + 1) * parts_; ++task) {
      routines_.merge(whole, part_at(arguments, task), block.rows());
    }
    finish(arguments, block, whole);
  }

  void finish(const KernelArguments& arguments, const QueryBlock& block,
              const OnlineSoftmax& softmax) const {
    const PaddedRows sums = softmax.sums;
    for (std::int64_t row = 0; row < block.rows(); ++row) {
      const float total = softmax.totals[row];
      routines_.scale(sums.data + row * sums.stride, values_.width(), total == 0 ? 0 : 1 / total);
      softmax.largest[row] += std::log(total);
    }
    results_.write(arguments.outputs[0], block, sums);
    logsumexps_.write(arguments.outputs[1], block, {softmax.largest, 1});
  }

  HeadArray results_;
  HeadArray logsumexps_;
  bool is_by_rows_;
  std::int64_t parts_;
  std::int64_t part_floats_;
  bool task_is_block_;
  std::int64_t block_;  ///< These six are offsets in scratch.
  std::int64_t sums_;
  std::int64_t buffer_;
  std::int64_t scores_;
  std::int64_t biases_;
  std::int64_t statistics_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Attention& spec, const KernelLayouts& layouts) {
  return std::make_unique<AttentionKernel>(spec, layouts);
}

}  // namespace plait::cpu
