// The Attention kernel. As in FlashAttention, a task runs one block of queries over its unmasked
// keys, a tile at a time, and keeps only an online softmax.
//
// A decoded token has only a few blocks. Each task then takes a part of the keys, and the parts are
// merged afterwards, as in flash decoding. The parts depend on the shapes alone, and so do the bits
// of the results.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/attention/kernel.h"
#include "cpu/block/bits.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

/// Fewer queries would leave most lanes idle, so each becomes a row and the keys fill the lanes.
constexpr std::int64_t fewest_columns = 12;

/// Parts may have as few keys as this, to make up to so many tasks.
struct PartSize {
  std::int64_t keys;
  std::int64_t tasks;
};

/// Starting and merging a part takes about as long as ten of its keys.
constexpr PartSize part_sizes[] = {{2 * tile_side, 64}, {8 * tile_side, 128}};

/// With this many, a task runs all the parts of a block. It then reads their keys as one stream,
/// and merges them while they are in its cache.
constexpr std::int64_t blocks_per_thread = 4;

/// Between two tokens, a model's weights push its keys and values out of the cache. In less memory
/// than this they are likely to stay, and prefetching them would only cost time.
constexpr double most_cached_bytes = 24 << 20;

constexpr float masked = -std::numeric_limits<float>::infinity();

/// For sums with a row for each query, and equal strides.
void copy_softmax(const OnlineSoftmax& to, const OnlineSoftmax& from, std::int64_t queries) {
  std::copy_n(from.shifts, in_whole_vectors(queries), to.shifts);
  std::copy_n(from.totals, in_whole_vectors(queries), to.totals);
  std::copy_n(from.sums.data, queries * from.sums.stride, to.sums.data);
}

class AttentionKernel final : public TiledAttentionKernel {
 public:
  AttentionKernel(const Attention& spec, const KernelLayouts& layouts)
      : TiledAttentionKernel(spec, layouts, Mask),
        results_(layouts.outputs[0]),
        logsumexps_(layouts.outputs[1]),
        is_by_rows_(blocks_.most_rows() < fewest_columns),
        part_floats_(2 * tile_side + blocks_.most_rows() * values_.width()) {
    const double nanoseconds = (is_by_rows_ ? 0.08 : 0.02) * masking_.pair_count() *
                               static_cast<double>(keys_.width() + values_.width());
    parts_ = count_parts(nanoseconds);
    // The sequences of a batch may differ in length, so each must have enough blocks by itself.
    const std::int64_t key_heads = layouts.inputs[Keys].shape[1];
    const int threads = threads_for(nanoseconds);
    task_is_block_ =
        parts_ == 1 || key_heads % threads == 0 || key_heads >= blocks_per_thread * threads;
    team_ = Team(task_count(), nanoseconds);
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
    return part_sums_ + (parts_ == 1 ? 0 : task_count() * part_floats_ * 4);
  }

  void run(const KernelArguments& arguments) const override {
    pack_keys_and_values(arguments);
    const auto run_task = [&](std::int64_t task, std::byte* scratch) {
      const QueryBlock block = block_at(task_is_block_ ? task : task / parts_);
      load_queries(arguments, block, scratch);
      const auto attend_to = [&](std::int64_t part) {
        return attend(arguments, block, masking_.keys_in_reach().part(part, parts_), scratch);
      };
      if (parts_ == 1) return finish(arguments, block, attend_to(0));
      const OnlineSoftmax kept = part_at(arguments, task);
      copy_softmax(kept, attend_to(task_is_block_ ? 0 : task % parts_), block.rows());
      if (!task_is_block_) return;
      for (std::int64_t part = 1; part < parts_; ++part) {
        routines_.merge(kept, attend_to(part), block.rows());
      }
      finish(arguments, block, kept);
    };
    // With one block for each head of keys, a thread may find its heads in its own cache again.
    blocks_.per_group() == 1 ? team_.deal_singly(arguments.workspace, run_task)
                             : team_.share_singly(arguments.workspace, run_task);
    if (task_is_block_) return;
    parallel_for(block_count(), team_.threads(),
                 [&](std::int64_t index, int /*thread*/) { merge_parts(arguments, index); });
  }

 private:
  enum LaterInput : std::uint8_t { Mask = Values + 1 };

  /// No machine would use more tasks than `nanoseconds` repays.
  std::int64_t count_parts(double nanoseconds) const {
    if (blocks_.per_group() > 1) return 1;
    const auto useful = static_cast<std::int64_t>(nanoseconds / least_nanoseconds_per_thread);
    const std::int64_t stretch = is_by_rows_ ? 1 : 2;  // Columns' sums must also be transposed.
    std::int64_t parts = 1;
    for (const auto [keys, tasks] : part_sizes) {
      parts = std::max(parts, std::min(masking_.keys_in_reach().count / (keys * stretch),
                                       divide_up(std::min(tasks, useful), blocks_.groups())));
    }
    return parts;
  }

  std::int64_t block_count() const { return blocks_.groups() * blocks_.per_group(); }
  std::int64_t task_count() const { return block_count() * (task_is_block_ ? 1 : parts_); }
  QueryBlock block_at(std::int64_t index) const {
    return blocks_.at(index / blocks_.per_group(), index % blocks_.per_group());
  }

  void load_queries(const KernelArguments& arguments, const QueryBlock& block,
                    std::byte* scratch) const {
    const PaddedRows queries = queries_.read(arguments.inputs[Queries], block,
                                             as<float>(scratch + (is_by_rows_ ? block_ : buffer_)),
                                             arithmetic_.query_scale());
    if (!is_by_rows_) with_keys_->pack_block(key_task(arguments, block, scratch), queries);
  }

  /// The softmax over these keys, which lies in the scratch memory.
  OnlineSoftmax attend(const KernelArguments& arguments, const QueryBlock& block, KeyRange keys,
                       std::byte* scratch) const {
    auto* statistics = as<float>(scratch + statistics_);
    OnlineSoftmax softmax{statistics,
                          statistics + tile_side,
                          {as<float>(scratch + sums_), is_by_rows_ ? values_.width() : tile_side},
                          values_.features()};
    std::fill_n(softmax.shifts, tile_side, masked);
    std::fill_n(softmax.totals, tile_side, 0.0F);
    std::fill_n(softmax.sums.data, values_.width() * (is_by_rows_ ? block.rows() : tile_side),
                0.0F);
    softmax.sums = is_by_rows_ ? attend_by_rows(arguments, block, keys, softmax, scratch)
                               : attend_by_columns(arguments, block, keys, softmax, scratch);
    return softmax;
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
    const PaddedRows queries{as<float>(scratch + block_), queries_.width()};
    const auto ahead = [&](const HeadArray& array, Input input, KeyRange keys) {
      if (arguments.working_set_bytes <= most_cached_bytes) return Stretch{};
      return array.to_prefetch(arguments.inputs[input], block, keys);
    };
    masking_.for_each_tile(arguments, block, among, biases, [&](KeyRange all, bool is_biased) {
      const KeyRange keys = is_biased ? without_masked_end(all, biases, block.rows()) : all;
      // A masked end is most likely where a KV cache's unused room begins.
      const KeyRange next = keys.count < all.count ? KeyRange{} : masking_.tile_after(keys);
      const Tile tile{block.rows(), keys.count};
      gemv_.compute_scores({scores, queries,
                            keys_.streamed(arguments.inputs[Keys], block, keys, buffer), tile.rows,
                            keys.count, keys_.width(), ahead(values_, Values, keys)});
      if (is_biased) routines_.add_biases(scores, biases, tile);
      routines_.softmax_rows(scores, tile, softmax);
      gemv_.add_values({scores, softmax.sums,
                        values_.streamed(arguments.inputs[Values], block, keys, buffer), tile.rows,
                        keys.count, values_.width(), ahead(keys_, Keys, next)});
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
    std::array<float, tile_side> reciprocals;
    for (std::int64_t row = 0; row < block.rows(); ++row) {
      const float total = softmax.totals[row];
      reciprocals[row] = total == 0 ? 0 : 1 / total;
      softmax.shifts[row] += std::log(total);
    }
    results_.write(arguments.outputs[0], block, softmax.sums, reciprocals.data());
    logsumexps_.write(arguments.outputs[1], block, {softmax.shifts, 1});
  }

  const AttentionGemvRoutines& gemv_ = routines<AttentionGemvRoutines>();
  HeadArray results_;
  HeadArray logsumexps_;
  bool is_by_rows_;
  std::int64_t part_floats_;
  std::int64_t parts_;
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
