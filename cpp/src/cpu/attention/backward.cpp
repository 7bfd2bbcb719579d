// The AttentionBackward kernel.
//
// A block of queries runs over the keys as in the forward pass. Its own cotangent is then complete,
// and it has added to those of the keys and values. A task therefore takes all the blocks of a
// group of heads. If that leaves too few tasks, each takes a part of the blocks, and the parts'
// sums are added up afterwards. The parts depend on the shapes alone, and so do the bits of the
// results.
//
// With many more threads than parts, the same sums are made in two passes: a task takes either one
// block, for its own cotangent, or a slice of a part's keys. That works out each score twice.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/attention/kernel.h"
#include "cpu/block/bits.h"
#include "cpu/kernels.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t wanted_tasks = 16;
/// Each part has sums of its own, as large as the keys and the values.
constexpr std::int64_t most_parts = 8;
constexpr std::int64_t fewest_blocks_in_part = 2;

bool is_too_large(float logsumexp) {
  return std::isfinite(logsumexp) &&
         std::abs(logsumexp) > AttentionBackward::largest_trusted_logsumexp;
}

/// What a task does with a block.
struct Pass {
  KeyRange keys;
  float* key_sums;  ///< Null if the cotangents of the keys and values are not wanted.
  bool of_queries;
};

/// A task's scratch, beside that of its products.
struct Scratch {
  float scores[tile_side * tile_side];
  float score_cotangents[tile_side * tile_side];
  float biases[tile_side * tile_side];
  float shifts[tile_side];  ///< A query's logsumexp is its shift plus its remainder.
  float remainders[tile_side];
  float deltas[tile_side];
};

class AttentionBackwardKernel final : public TiledAttentionKernel {
 public:
  AttentionBackwardKernel(const AttentionBackward& spec, const KernelLayouts& layouts)
      : TiledAttentionKernel(spec.attention, layouts, Mask),
        scale_(spec.attention.scale),
        delta_is_mean_(spec.delta_is_mean),
        logsumexps_(layouts.inputs[LogSumExps]),
        deltas_(layouts.inputs[Deltas]),
        cotangent_(layouts.inputs[Cotangent]),
        query_results_(layouts.outputs[Queries]),
        key_results_(layouts.outputs[Keys]),
        value_results_(layouts.outputs[Values]),
        key_count_(layouts.inputs[Keys].shape[2]),
        sum_count_(key_count_ * (keys_.width() + values_.width())),
        parts_(std::clamp<std::int64_t>(
            blocks_.per_group() / fewest_blocks_in_part, 1,
            std::min(most_parts, divide_up(wanted_tasks, blocks_.groups())))) {
    const double nanoseconds =
        0.05 * masking_.pair_count() * static_cast<double>(keys_.width() + values_.width());
    const std::int64_t threads = threads_for(nanoseconds);
    if (2 * threads > 3 * part_count()) {
      slices_ =
          std::max<std::int64_t>(std::min(divide_up(2 * threads, part_count()), tile_count()), 1);
    }
    const std::int64_t query_tasks = slices_ > 1 ? blocks_.groups() * blocks_.per_group() : 0;
    team_ = Team(part_count() * slices_ + query_tasks, nanoseconds);
    team_.reserve(sizeof(Scratch));  // At the start.
    query_rows_ = team_.reserve(keys_.tile_bytes());
    query_sums_ = team_.reserve(keys_.tile_bytes());
    cotangent_rows_ = team_.reserve(values_.tile_bytes());
    with_keys_ = arithmetic_.products(
        layouts.inputs[Keys], {.scores = true, .query_sums = true, .key_sums = true}, team_);
    with_values_ =
        arithmetic_.products(layouts.inputs[Values], {.scores = true, .key_sums = true}, team_);
    own_sums_ = team_.reserve(keeps_sums() ? 0 : sum_count_ * 4);
    lay_out_workspace();
  }

  std::size_t workspace_bytes() const override {
    return part_sums_ + (keeps_sums() ? part_count() * sum_count_ * 4 : 0);
  }

  void run(const KernelArguments& arguments) const override {
    pack_keys_and_values(arguments);
    team_.share_singly(arguments.workspace, [&](std::int64_t task, std::byte* scratch) {
      const MicrokernelScope scope(arithmetic_.microkernel());
      if (task < part_count() * slices_) {
        return run_part(arguments, task % part_count(), task / part_count(), scratch);
      }
      const std::int64_t block = task - part_count() * slices_;
      run_block(arguments, blocks_.at(block % blocks_.groups(), block / blocks_.groups()),
                {masking_.all_keys(), nullptr, true}, scratch);
    });
    if (!keeps_sums()) return;
    parallel_for(blocks_.groups() * tile_count(), team_.threads(),
                 [&](std::int64_t task, int /*thread*/) {
                   add_parts(arguments, task / tile_count(),
                             masking_.all_keys().part(task % tile_count(), tile_count()));
                 });
  }

 private:
  enum LaterInput : std::uint8_t { LogSumExps = Values + 1, Deltas, Cotangent, Mask };

  std::int64_t part_count() const { return blocks_.groups() * parts_; }
  std::int64_t tile_count() const { return divide_up(key_count_, tile_side); }
  /// Whether the sums of all the parts wait in the workspace until all tasks have ended.
  bool keeps_sums() const { return parts_ > 1 || slices_ > 1; }

  // A part's sums are the cotangents of its group's keys, and then those of the values.

  float* sums_of(const KernelArguments& arguments, std::int64_t part) const {
    return as<float>(arguments.workspace + part_sums_) + part * sum_count_;
  }
  PaddedRows key_sums(float* sums, std::int64_t key) const {
    return {sums + key * keys_.width(), keys_.width()};
  }
  PaddedRows value_sums(float* sums, std::int64_t key) const {
    return {sums + key_count_ * keys_.width() + key * values_.width(), values_.width()};
  }

  void run_part(const KernelArguments& arguments, std::int64_t part, std::int64_t slice,
                std::byte* scratch) const {
    float* sums = keeps_sums() ? sums_of(arguments, part) : as<float>(scratch + own_sums_);
    const KeyRange keys = masking_.all_keys().part(slice, slices_);
    for (const PaddedRows rows : {key_sums(sums, keys.first), value_sums(sums, keys.first)}) {
      std::fill_n(rows.data, keys.count * rows.stride, 0.0F);
    }
    for (std::int64_t index = part % parts_; index < blocks_.per_group(); index += parts_) {
      run_block(arguments, blocks_.at(part / parts_, index), {keys, sums, slices_ == 1}, scratch);
    }
    if (!keeps_sums()) write_sums(arguments, part, keys, sums);
  }

  void add_parts(const KernelArguments& arguments, std::int64_t group, KeyRange keys) const {
    float* sums = sums_of(arguments, group * parts_);
    for (const PaddedRows rows : {key_sums(sums, keys.first), value_sums(sums, keys.first)}) {
      auto* total = reinterpret_cast<std::byte*>(rows.data);
      for (std::int64_t part = 1; part < parts_; ++part) {
        add_({total, {total, total + part * sum_count_ * 4}, keys.count * rows.stride});
      }
    }
    write_sums(arguments, group, keys, sums);
  }

  void write_sums(const KernelArguments& arguments, std::int64_t group, KeyRange keys,
                  float* sums) const {
    const QueryBlock any = blocks_.at(group, 0);
    const QueryBlock rows{any.batch, any.group, any.group, 1, keys.first, keys.count};
    arithmetic_.finish_scaling(key_sums(sums, keys.first).data, keys.count * keys_.width());
    key_results_.write(arguments.outputs[Keys], rows, key_sums(sums, keys.first));
    value_results_.write(arguments.outputs[Values], rows, value_sums(sums, keys.first));
  }

  void run_block(const KernelArguments& arguments, const QueryBlock& block, const Pass& pass,
                 std::byte* memory) const {
    Scratch& scratch = *as<Scratch>(memory);
    const std::int64_t rows = block.rows();
    const TileProducts::Task of_keys = key_task(arguments, block, memory);
    const TileProducts::Task of_values = value_task(arguments, block, memory);
    const PaddedRows queries =
        queries_.read(arguments.inputs[Queries], block, as<float>(memory + query_rows_),
                      arithmetic_.query_scale());
    const PaddedRows cotangent =
        cotangent_.read(arguments.inputs[Cotangent], block, as<float>(memory + cotangent_rows_));
    with_keys_->pack_block(of_keys, queries);
    with_values_->pack_block(of_values, cotangent);
    logsumexps_.read_numbers(arguments.inputs[LogSumExps], block, scratch.shifts);
    deltas_.read_numbers(arguments.inputs[Deltas], block, scratch.deltas);
    std::ranges::fill(scratch.remainders, 0.0F);

    const auto for_each_scored_tile = [&](KeyRange among, const auto& visit) {
      masking_.for_each_tile(
          arguments, block, among, scratch.biases, [&](KeyRange keys, bool is_biased) {
            with_keys_->compute_scores(of_keys, keys, scratch.scores);
            arithmetic_.finish_scaling(scratch.scores, keys.count * tile_side);
            if (is_biased)
              add_transposed_biases(scratch.scores, scratch.biases, rows, keys.count,
                                    scratch.score_cotangents);
            with_values_->compute_scores(of_values, keys, scratch.score_cotangents);
            visit(keys);
          });
    };
    if (std::any_of(scratch.shifts, scratch.shifts + rows, is_too_large)) {
      renormalise(scratch, rows, for_each_scored_tile);
    }
    float* const query_sums = as<float>(memory + query_sums_);
    std::fill_n(query_sums, tile_side * keys_.width(), 0.0F);
    for_each_scored_tile(pass.keys, [&](KeyRange keys) {
      routines_.softmax_backward(scratch.scores, scratch.score_cotangents,
                                 {keys.count, in_whole_vectors(rows)}, scratch.shifts,
                                 scratch.remainders, scratch.deltas);
      if (pass.of_queries)
        with_keys_->add_query_sums(of_keys, keys, scratch.score_cotangents, query_sums);
      if (pass.key_sums == nullptr) return;
      with_keys_->add_key_sums(of_keys, queries, keys, scratch.score_cotangents,
                               key_sums(pass.key_sums, keys.first));
      with_values_->add_key_sums(of_values, cotangent, keys, scratch.scores,
                                 value_sums(pass.key_sums, keys.first));
    });
    if (!pass.of_queries) return;
    transpose_rows(queries, {query_sums, tile_side}, {keys_.features(), rows});
    routines_.scale(queries.data, rows * queries.stride, scale_);
    query_results_.write(arguments.outputs[Queries], block, queries);
  }

  /// Recomputes each logsumexp with the largest score as its shift, which is subtracted exactly.
  template <class ForEachScoredTile>
  void renormalise(Scratch& scratch, std::int64_t rows, const ForEachScoredTile& for_each) const {
    std::ranges::fill(scratch.shifts, -std::numeric_limits<float>::infinity());
    std::array<float, tile_side> delta_sums = {};
    const OnlineSoftmax softmax{
        scratch.shifts, scratch.remainders, {delta_sums.data(), tile_side}, 1};
    for_each(masking_.all_keys(), [&](KeyRange keys) {
      routines_.softmax_columns(scratch.scores, {keys.count, in_whole_vectors(rows)}, softmax);
      for (std::int64_t key = 0; key < keys.count * tile_side; key += tile_side) {
        for (std::int64_t query = 0; query < rows; ++query) {
          delta_sums[query] += scratch.scores[key + query] * scratch.score_cotangents[key + query];
        }
      }
    });
    for (std::int64_t query = 0; query < in_whole_vectors(rows); ++query) {
      const float total = scratch.remainders[query];
      if (total == 0) continue;  // It sees no key.
      if (delta_is_mean_) scratch.deltas[query] = delta_sums[query] / total;
      scratch.remainders[query] = std::log(total);
    }
  }

  BlockRoutine add_ = element_routine(ElementOp::Add, Dtype::Float32);
  float scale_;
  bool delta_is_mean_;
  HeadArray logsumexps_;
  HeadArray deltas_;
  HeadArray cotangent_;
  HeadArray query_results_;
  HeadArray key_results_;
  HeadArray value_results_;
  std::int64_t key_count_;
  std::int64_t sum_count_;
  std::int64_t parts_;       ///< Of each group's blocks.
  std::int64_t slices_ = 1;  ///< Of each part's keys. With more than one there are two passes.
  std::int64_t query_rows_;  ///< These four are offsets in scratch.
  std::int64_t query_sums_;
  std::int64_t cotangent_rows_;
  std::int64_t own_sums_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const AttentionBackward& spec, const KernelLayouts& layouts) {
  return std::make_unique<AttentionBackwardKernel>(spec, layouts);
}

}  // namespace plait::cpu
