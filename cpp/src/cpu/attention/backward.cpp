// The AttentionBackward kernel.
//
// A block of queries passes the keys as it did forwards. Its own cotangent is then complete, and it
// has added to those of the keys and values. A task therefore takes all the blocks of a group of
// heads. If that leaves too few tasks, each takes a part of the blocks, and the parts' sums are
// added up afterwards. The parts depend on the shapes alone, and so do the bits of the results.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/attention/tiles.h"
#include "cpu/block/bits.h"
#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/sizes.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

enum Input : std::uint8_t { Queries, Keys, Values, Levels, Deltas, Cotangent, Mask };

constexpr std::int64_t wanted_tasks = 16;
/// Each part has sums of its own, as large as the keys and the values.
constexpr std::int64_t most_parts = 8;
constexpr std::int64_t fewest_blocks_in_part = 2;

bool is_too_large(float logsumexp) {
  return std::isfinite(logsumexp) &&
         std::abs(logsumexp) > AttentionBackward::largest_trusted_logsumexp;
}

class AttentionBackwardKernel final : public Kernel {
 public:
  AttentionBackwardKernel(const Attention& spec, const KernelLayouts& layouts)
      : scale_(spec.scale),
        queries_(layouts.inputs[Queries]),
        keys_(layouts.inputs[Keys]),
        values_(layouts.inputs[Values]),
        levels_(layouts.inputs[Levels]),
        deltas_(layouts.inputs[Deltas]),
        cotangent_(layouts.inputs[Cotangent]),
        query_results_(layouts.outputs[Queries]),
        key_results_(layouts.outputs[Keys]),
        value_results_(layouts.outputs[Values]),
        blocks_(layouts.inputs[Queries], layouts.inputs[Keys]),
        visibility_(spec, layouts, Mask),
        key_count_(layouts.inputs[Keys].shape[2]),
        sum_count_(key_count_ * (keys_.width() + values_.width())),
        parts_(std::clamp<std::int64_t>(
            blocks_.per_group() / fewest_blocks_in_part, 1,
            std::min(most_parts, divide_up(wanted_tasks, blocks_.groups())))),
        team_(blocks_.groups() * parts_, 0.05 * visibility_.pair_count() *
                                             static_cast<double>(keys_.width() + values_.width())) {
    // What `differentiate` takes from the start of its scratch.
    team_.reserve(4 * keys_.tile_bytes() + 3 * values_.tile_bytes() + 3 * score_tile_bytes +
                  3 * tile_side * 4);
    own_sums_ = team_.reserve(parts_ == 1 ? sum_count_ * 4 : 0);
  }

  std::size_t workspace_bytes() const override {
    return team_.workspace_bytes() + (parts_ == 1 ? 0 : blocks_.groups() * parts_ * sum_count_ * 4);
  }

  void run(const KernelArguments& arguments) const override {
    auto* part_sums = as<float>(arguments.workspace + team_.workspace_bytes());
    team_.share_singly(arguments.workspace, [&](std::int64_t task, std::byte* scratch) {
      float* sums = parts_ == 1 ? as<float>(scratch + own_sums_) : part_sums + task * sum_count_;
      std::fill_n(sums, sum_count_, 0.0F);
      for (std::int64_t index = task % parts_; index < blocks_.per_group(); index += parts_) {
        differentiate(arguments, blocks_.at(task / parts_, index), sums, scratch);
      }
      if (parts_ == 1) write_sums(arguments, task, sums);
    });
    if (parts_ == 1) return;
    parallel_for(blocks_.groups(), team_.threads(), [&](std::int64_t group, int /*thread*/) {
      float* sums = part_sums + group * parts_ * sum_count_;
      auto* total = reinterpret_cast<std::byte*>(sums);
      for (std::int64_t part = 1; part < parts_; ++part) {
        add_({total, {total, total + part * sum_count_ * 4}, sum_count_});
      }
      write_sums(arguments, group, sums);
    });
  }

 private:
  // The sums are the cotangents of a group's keys, and then those of its values.

  PaddedRows key_sums(float* sums, std::int64_t key) const {
    return {sums + key * keys_.width(), keys_.width()};
  }
  PaddedRows value_sums(float* sums, std::int64_t key) const {
    return {sums + key_count_ * keys_.width() + key * values_.width(), values_.width()};
  }

  void write_sums(const KernelArguments& arguments, std::int64_t group, float* sums) const {
    const QueryBlock any = blocks_.at(group, 0);
    const QueryBlock all_keys{any.batch, any.group, any.group, 1, 0, key_count_};
    key_results_.write(arguments.outputs[Keys], all_keys, key_sums(sums, 0));
    value_results_.write(arguments.outputs[Values], all_keys, value_sums(sums, 0));
  }

  void differentiate(const KernelArguments& arguments, const QueryBlock& block, float* sums,
                     std::byte* scratch) const {
    const auto take = [&](std::int64_t bytes) {
      return as<float>(std::exchange(scratch, scratch + bytes));
    };
    float* query_buffer = take(keys_.tile_bytes());
    float* query_columns = take(keys_.tile_bytes());
    float* query_sums = take(keys_.tile_bytes());
    float* key_buffer = take(keys_.tile_bytes());
    float* cotangent_buffer = take(values_.tile_bytes());
    float* cotangent_columns = take(values_.tile_bytes());
    float* value_buffer = take(values_.tile_bytes());
    float* scores = take(score_tile_bytes);
    float* gains = take(score_tile_bytes);
    float* biases = take(score_tile_bytes);
    float* levels = take(tile_side * 4);
    float* remainders = take(tile_side * 4);
    float* deltas = take(tile_side * 4);

    const std::int64_t rows = block.rows();
    const PaddedRows queries =
        queries_.read(arguments.inputs[Queries], block, query_buffer, scale_);
    const PaddedRows cotangent =
        cotangent_.read(arguments.inputs[Cotangent], block, cotangent_buffer);
    transpose_rows({query_columns, tile_side}, queries, {rows, keys_.features()});
    transpose_rows({cotangent_columns, tile_side}, cotangent, {rows, values_.features()});
    levels_.read_numbers(arguments.inputs[Levels], block, levels);
    deltas_.read_numbers(arguments.inputs[Deltas], block, deltas);
    std::fill_n(query_sums, tile_side * keys_.width(), 0.0F);

    const QueryColumns columns{routines_, rows};
    const auto score = [&](KeyRange range, bool is_biased) {
      const PaddedRows keys = keys_.view(arguments.inputs[Keys], block, range, key_buffer);
      columns.project(scores, keys, range.count, keys_.features(), query_columns);
      if (is_biased) columns.add_biases(scores, biases, range.count, gains);
      return keys;
    };
    std::fill_n(remainders, tile_side, 0.0F);
    if (std::any_of(levels, levels + rows, is_too_large)) {
      // The levels become the largest scores, which the pass below subtracts exactly.
      std::fill_n(levels, tile_side, -std::numeric_limits<float>::infinity());
      const RunningSoftmax softmax{levels, remainders, {query_sums, tile_side}, 0};
      visibility_.for_each_tile(arguments, block, biases, [&](KeyRange range, bool is_biased) {
        score(range, is_biased);
        routines_.weigh_columns(scores, {range.count, columns.queries}, softmax);
      });
      std::transform(remainders, remainders + tile_side, remainders,
                     [](float total) { return total == 0 ? 0 : std::log(total); });
    }
    visibility_.for_each_tile(arguments, block, biases, [&](KeyRange range, bool is_biased) {
      const std::int64_t count = range.count;
      const PaddedRows keys = score(range, is_biased);
      columns.project(gains, values_.view(arguments.inputs[Values], block, range, value_buffer),
                      count, values_.features(), cotangent_columns);
      routines_.differentiate(scores, gains, {count, columns.queries}, levels, remainders, deltas);
      columns.accumulate(query_sums, keys, count, keys_.features(), gains);
      routines_.multiply({key_sums(sums, range.first), gains, tile_side, 1, queries, count, rows,
                          keys_.width(), true});
      routines_.multiply({value_sums(sums, range.first), scores, tile_side, 1, cotangent, count,
                          rows, values_.width(), true});
    });

    transpose_rows(queries, {query_sums, tile_side}, {keys_.features(), rows});
    routines_.scale(queries.data, rows * queries.stride, scale_);
    query_results_.write(arguments.outputs[Queries], block, queries);
  }

  const AttentionRoutines& routines_ = routines<AttentionRoutines>();
  BlockRoutine add_ = element_routine(ElementOp::Add, Dtype::Float32);
  float scale_;
  HeadArray queries_;
  HeadArray keys_;
  HeadArray values_;
  HeadArray levels_;
  HeadArray deltas_;
  HeadArray cotangent_;
  HeadArray query_results_;
  HeadArray key_results_;
  HeadArray value_results_;
  QueryBlocks blocks_;
  Visibility visibility_;
  std::int64_t key_count_;
  std::int64_t sum_count_;
  std::int64_t parts_;
  Team team_;
  std::int64_t own_sums_;  ///< An offset in scratch.
};

}  // namespace

std::unique_ptr<Kernel> prepare(const AttentionBackward& spec, const KernelLayouts& layouts) {
  return std::make_unique<AttentionBackwardKernel>(spec.attention, layouts);
}

}  // namespace plait::cpu
