// The Reduce kernel, which for MapReduce gets its tiles from a program.
//
// Results are worked out a group at a time. What a group combines is cut into tiles, and these are
// combined as a balanced tree, so that rounding error grows with the logarithm of their number.
// The tree depends on the layout alone, which gives the same bits on any number of threads.
#include "cpu/reduction/reduce.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

#include "cpu/block/bits.h"
#include "cpu/block/combine.h"
#include "cpu/kernels.h"
#include "cpu/program/tile_program.h"
#include "cpu/sizes.h"
#include "cpu/strided/loop_nest.h"
#include "cpu/strided/tile.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

/// `Input` decides the order of the loops. With a program, it is one of the inputs that follow.
enum Operand : std::uint8_t { Input, Output, FirstOfProgram };

/// The tiles that a leaf of the tree combines one after another.
constexpr std::int64_t leaf_tiles = 32;
/// Few groups are cut into parts, to make a task for each thread that could help, within these.
constexpr double fewest_tasks = 32;
constexpr double most_tasks = 128;
/// Shorter runs do not fill the vectors of a horizontal reduction.
constexpr std::int64_t shortest_horizontal_run = 8;
/// More tiles of columns are quicker to combine whole.
constexpr std::int64_t most_tiles_reduced_singly = 4;
/// Rows this wide repay a call each, so they are read where they lie.
constexpr std::int64_t wide_row = 64;
/// The same, when it is a call for each step of a program.
constexpr std::int64_t wide_program_row = 512;
/// Memory streams best if rows are read whole. So many float32 totals fill half an L1 cache.
constexpr std::int64_t widest_group = 4 * block_capacity;
/// A program runs faster by itself, on whole blocks, than on smaller tiles.
constexpr std::int64_t smallest_program_tile = 256;
/// A program's tiles cost more, so fewer are worth handing to a thread.
constexpr std::int64_t program_part_tiles = 4;

struct Reduction {
  const Reduce& spec;
  const Program* program;  ///< May be null.
  const KernelLayouts& layouts;
  const Layout& leader;
};

LoopNest nest_of(const Reduction& reduction, bool reduced) {
  const auto& [spec, program, layouts, leader] = reduction;
  // The reduced loops do not move through the output.
  std::vector operands{&leader, reduced ? &leader : &layouts.outputs[0]};
  for (std::size_t input = 0; program != nullptr && input < layouts.inputs.size(); ++input) {
    operands.push_back(&layouts.inputs[input]);
  }
  return {leader.shape, operands, [&axes = spec.axes, reduced](int axis) {
            return std::ranges::binary_search(axes, axis) == reduced;
          }};
}

/// Whether the elements that make one result lie closer together than those of adjacent results.
bool lies_along_runs(const LoopNest& kept, const LoopNest& reduced) {
  if (kept.inner_extent() == 1) return true;
  const std::int64_t across = std::abs(kept.inner_stride(Input));
  const std::int64_t along = std::abs(reduced.inner_stride(Input));
  return reduced.inner_extent() >= shortest_horizontal_run && along != 0 &&
         (along < across || across == 0);
}

class ReduceKernel final : public Kernel {
 public:
  explicit ReduceKernel(const Reduction& reduction)
      : stored_dtype_(reduction.layouts.outputs[0].dtype),
        dtype_(working_dtype(stored_dtype_)),
        size_(size_of(dtype_)),
        kept_(nest_of(reduction, false)),
        reduced_(nest_of(reduction, true)),
        is_horizontal_(lies_along_runs(kept_, reduced_)),
        input_(stored_dtype_, pitch_of(Input)),
        output_(stored_dtype_, {0, kept_.inner_stride(Output)}),
        combine_(element_routine(op_of(reduction.spec.combiner), dtype_)),
        copy_(copy_routine(dtype_)) {
    visit_working_dtype(dtype_, [&]<class Stored>() {
      write(identity_.data(), identity_of<Stored>(reduction.spec.combiner));
    });
    choose_tile(size_of(reduction.leader.dtype), reduction.program != nullptr);
    const ReduceRoutines routines = reduce_routines(reduction.spec.combiner, dtype_);
    reduce_tile_ = choose_routine(routines);
    if (reduction.program != nullptr) {
      fuse_program(*reduction.program, reduction.layouts.inputs);
    } else if (depth_ == 1 && input_.is_in_place({1, width_})) {
      fold_ = routines.fold;
    }
    divide_work();
  }

  /// Whether a program's inputs come in tiles that are large, and that need no transposing.
  bool suits_program(std::span<const Layout> inputs) const {
    for (int input = 0; input < std::ssize(inputs); ++input) {
      if (std::abs(pitch_of(FirstOfProgram + input).column) > size_of(inputs[input].dtype)) {
        return false;
      }
    }
    return width_ * depth_ >= smallest_program_tile || groups_ * tiles_ == 1;
  }

  std::size_t workspace_bytes() const override {
    return team_.workspace_bytes() + (parts_ == 1 ? 0 : groups_ * parts_ * group_bytes_);
  }

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    std::byte* partials = arguments.workspace + team_.workspace_bytes();
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      for (std::int64_t task = begin; task < end; ++task) {
        const auto [index, part] = group_and_part(task);
        const Group group = group_at(index, arguments, scratch);
        std::byte* results =
            parts_ == 1 ? results_of(group) : partials + (index * parts_ + part) * group_bytes_;
        reduce_tiles(group, tiles_ * part / parts_, tiles_ * (part + 1) / parts_, results,
                     scratch + stack_);
        if (parts_ == 1) store(group);
      }
    });
    for (std::int64_t index = 0; parts_ > 1 && index < groups_; ++index) {
      const Group group = group_at(index, arguments, arguments.workspace);
      const std::byte* first = partials + index * parts_ * group_bytes_;
      copy_({results_of(group), {first}, group.width});
      for (std::int64_t part = 1; part < parts_; ++part) {
        combine_into(results_of(group), first + part * group_bytes_, group.width);
      }
      store(group);
    }
  }

 private:
  struct Group {
    std::span<const std::byte* const> inputs;
    std::int64_t first;  ///< The iteration of the kept loops at which it starts.
    std::int64_t input_offset;
    std::byte* output;
    std::int64_t width;  ///< The number of results.
    std::byte* scratch;
  };

  Pitch pitch_of(int operand) const {
    const Pitch pitch{kept_.inner_stride(operand), reduced_.inner_stride(operand)};
    return is_horizontal_ ? pitch : Pitch{pitch.column, pitch.row};
  }

  Tile tile_of(std::int64_t width, std::int64_t depth) const {
    return is_horizontal_ ? Tile{width, depth} : Tile{depth, width};
  }

  void fuse_program(const Program& program, std::span<const Layout> inputs) {
    std::vector<Pitch> pitches;
    for (int input = 0; input < std::ssize(inputs); ++input) {
      pitches.push_back(pitch_of(FirstOfProgram + input));
    }
    program_.emplace(program, inputs, std::move(pitches), tile_of(width_, depth_),
                     (is_horizontal_ ? tiles_per_run_ : groups_per_run_) > 1,
                     !is_horizontal_ && tiles_per_run_ > 1);
    input_ = TileAccess(stored_dtype_, {0, size_of(stored_dtype_)});
  }

  void choose_tile(std::int64_t stored_size, bool has_program) {
    const std::int64_t wide = has_program ? wide_program_row : wide_row;
    const std::int64_t run = std::max<std::int64_t>(reduced_.inner_extent(), 1);
    if (is_horizontal_) {
      depth_ = std::min(run, block_capacity);
      const bool has_gaps = kept_.inner_stride(Input) != run * stored_size;
      width_ = has_gaps && run >= wide ? 1 : block_capacity / depth_;
      width_ = std::min(width_, kept_.inner_extent());
    } else if (kept_.inner_stride(Input) == stored_size) {
      // Groups of about one width make equal shares for the threads.
      const std::int64_t extent = kept_.inner_extent();
      const std::int64_t runs = kept_.size() / extent;
      const bool has_many_runs = static_cast<double>(runs) >= fewest_tasks;
      const std::int64_t widest = has_many_runs && !has_program ? widest_group : block_capacity;
      width_ = std::min(extent,
                        round_up(divide_up(extent, divide_up(extent, widest)), cache_line / size_));
      const bool has_gaps = reduced_.inner_stride(Input) != width_ * stored_size;
      const bool by_rows =
          width_ >= wide && (has_gaps || run <= leaf_tiles || width_ > block_capacity);
      depth_ = by_rows ? 1 : std::min(run, block_capacity / width_);
    } else {
      width_ = std::min(kept_.inner_extent(), block_capacity / std::min(run, cache_line / 4));
      depth_ = std::min(run, block_capacity / width_);
    }
    tiles_per_run_ = divide_up(run, depth_);
    tiles_ = reduced_.size() / run * tiles_per_run_;
    groups_per_run_ = divide_up(kept_.inner_extent(), width_);
    groups_ = kept_.size() / kept_.inner_extent() * groups_per_run_;
  }

  /// Null if the tiles are better combined whole.
  ReduceRoutine choose_routine(const ReduceRoutines& routines) const {
    if (is_horizontal_) return routines.rows;
    // The routine has four running totals, and none may take more terms than a leaf does.
    const bool suits =
        depth_ > 1 && depth_ <= 4 * leaf_tiles && tiles_ <= most_tiles_reduced_singly;
    return suits ? routines.columns : nullptr;
  }

  void divide_work() {
    const double nanoseconds = (0.15 + (program_ ? program_->nanoseconds_per_element() : 0)) *
                               static_cast<double>(kept_.size() * reduced_.size());
    const std::int64_t tasks = std::llround(
        std::clamp(nanoseconds / least_nanoseconds_per_thread, fewest_tasks, most_tasks));
    // One thread combines the parts of all the groups, which must take less time than a part does.
    const std::int64_t most_parts = std::llround(std::sqrt(reduced_.size() / groups_) / 2);
    parts_ = std::clamp<std::int64_t>(
        std::min(tiles_ / (program_ ? program_part_tiles : leaf_tiles), most_parts), 1,
        divide_up(tasks, groups_));
    team_ = Team(groups_ * parts_, nanoseconds);
    if (program_) team_.reserve(program_->scratch_bytes());  // At the start of the scratch.
    group_bytes_ = whole_cache_lines(width_ * size_);
    buffer_ = team_.reserve(input_.buffer_bytes({depth_, width_}));
    totals_ = team_.reserve(reduce_tile_ != nullptr ? group_bytes_ : depth_ * width_ * size_);
    const auto levels =
        static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(tiles_ / leaf_tiles)));
    stack_ = team_.reserve(levels * group_bytes_);
    results_ = team_.reserve(output_.buffer_bytes({1, width_}));
  }

  /// Tasks follow the order of memory, so that a thread's share of them is one stretch of it.
  std::pair<std::int64_t, std::int64_t> group_and_part(std::int64_t task) const {
    if (parts_ == 1) return {task, 0};
    const bool groups_lie_apart = is_horizontal_ && reduced_.depth() == 1;
    const std::int64_t side_by_side = groups_lie_apart ? 1 : groups_per_run_;
    const std::int64_t band = task / side_by_side;
    return {band / parts_ * side_by_side + task % side_by_side, band % parts_};
  }

  Group group_at(std::int64_t index, const KernelArguments& arguments, std::byte* scratch) const {
    const std::int64_t start = index % groups_per_run_ * width_;
    const std::int64_t first = index / groups_per_run_ * kept_.inner_extent() + start;
    const auto offsets = kept_.offsets<2>(first);
    return {arguments.inputs,
            first,
            offsets[Input],
            arguments.outputs[0] + offsets[Output],
            std::min(width_, kept_.inner_extent() - start),
            scratch};
  }

  /// The tile whose elements start at an iteration of the reduced loops, which is `offset` bytes
  /// on.
  const std::byte* elements(const Group& group, std::int64_t iteration, std::int64_t offset,
                            Tile tile) const {
    std::byte* buffer = group.scratch + buffer_;
    if (!program_) return input_.load(group.inputs[0] + group.input_offset + offset, tile, buffer);
    const std::span addresses = program_->inputs(group.scratch);
    std::ranges::transform(group.inputs, addresses.begin(),
                           [](const std::byte* input) { return const_cast<std::byte*>(input); });
    kept_.advance(group.first, addresses, FirstOfProgram);
    reduced_.advance(iteration, addresses, FirstOfProgram);
    return input_.load(program_->run(tile, group.scratch), {1, tile.count()}, buffer);
  }

  void combine_into(std::byte* totals, const std::byte* terms, std::int64_t count) const {
    combine_({totals, {totals, terms}, count});
  }

  /// Combines the group's tiles [begin, end). `stack` has room for a group at each level below.
  void reduce_tiles(const Group& group, std::int64_t begin, std::int64_t end, std::byte* results,
                    std::byte* stack) const {
    if (begin == end) return copy_({results, {identity_.data()}, group.width, 1});
    if (end - begin <= leaf_tiles) {
      if (reduce_tile_ != nullptr) return reduce_then_combine(group, begin, end, results);
      if (fold_ != nullptr && end - begin >= 4) return fold_in_place(group, begin, end, results);
      return combine_then_reduce(group, begin, end, results);
    }
    const std::int64_t middle = begin + (end - begin) / 2;
    reduce_tiles(group, begin, middle, results, stack);
    reduce_tiles(group, middle, end, stack, stack + group_bytes_);
    combine_into(results, stack, group.width);
  }

  /// Calls `visit(elements, depth)` for each tile, where `depth` counts its elements per result.
  template <class Visitor>
  void for_each_tile(const Group& group, std::int64_t begin, std::int64_t end,
                     const Visitor& visit) const {
    const auto start_of = [&](std::int64_t tile) {
      if (reduced_.depth() == 1) return std::min(tile * depth_, reduced_.inner_extent());
      return tile / tiles_per_run_ * reduced_.inner_extent() + tile % tiles_per_run_ * depth_;
    };
    std::int64_t iteration = start_of(begin);
    reduced_.for_each_run<1>(
        iteration, start_of(end), depth_, [&](auto offsets, std::int64_t depth) {
          visit(elements(group, iteration, offsets[Input], tile_of(group.width, depth)), depth);
          iteration += depth;
        });
  }

  /// A leaf that reduces each tile by itself.
  void reduce_then_combine(const Group& group, std::int64_t begin, std::int64_t end,
                           std::byte* results) const {
    std::byte* partial = results;
    for_each_tile(group, begin, end, [&](const std::byte* elements, std::int64_t depth) {
      reduce_tile_(partial, elements, group.width, depth);
      if (partial != results) combine_into(results, partial, group.width);
      partial = group.scratch + totals_;
    });
  }

  /// A leaf of tiles that have a column for each result. They are combined whole, however narrow
  /// they are, and only the rows of the outcome are combined with each other.
  void combine_then_reduce(const Group& group, std::int64_t begin, std::int64_t end,
                           std::byte* results) const {
    std::byte* totals = depth_ == 1 ? results : group.scratch + totals_;
    const std::int64_t row_bytes = group.width * size_;
    std::int64_t rows = 0;  // Those of `totals` that hold something.
    for_each_tile(group, begin, end, [&](const std::byte* elements, std::int64_t depth) {
      if (rows > 0) combine_into(totals, elements, std::min(rows, depth) * group.width);
      if (rows >= depth) return;
      combine_({totals + rows * row_bytes,
                {identity_.data(), elements + rows * row_bytes},
                (depth - rows) * group.width,
                1});
      rows = depth;
    });
    for (; rows > 2; rows -= rows / 2) {
      combine_into(totals, totals + (rows - rows / 2) * row_bytes, rows / 2 * group.width);
    }
    if (rows == 2) return combine_({results, {totals, totals + row_bytes}, group.width});
    if (totals != results) copy_({results, {totals}, group.width});
  }

  /// A leaf of four or more tiles, each one row that is read in place. A pass takes four of them.
  void fold_in_place(const Group& group, std::int64_t begin, std::int64_t end,
                     std::byte* results) const {
    const std::byte* rows[4] = {};
    std::int64_t seen = 0;
    for_each_tile(group, begin, end, [&](const std::byte* row, std::int64_t /*depth*/) {
      rows[seen++ % 4] = row;
      if (seen % 4 == 0) fold_(results, /*accumulates=*/seen > 4, rows, group.width);
    });
    for (int row = 0; row < seen % 4; ++row) combine_into(results, rows[row], group.width);
  }

  std::byte* results_of(const Group& group) const {
    return output_.block_for(group.output, {1, group.width}, group.scratch + results_);
  }

  void store(const Group& group) const {
    output_.store(group.output, {1, group.width}, group.scratch + results_);
  }

  Dtype stored_dtype_;
  Dtype dtype_;
  std::int64_t size_;
  LoopNest kept_;
  LoopNest reduced_;
  bool is_horizontal_;
  std::optional<TileProgram> program_;
  TileAccess input_;
  TileAccess output_;
  BlockRoutine combine_;
  BlockRoutine copy_;
  ReduceRoutine reduce_tile_ = nullptr;
  FoldRoutine fold_ = nullptr;
  std::array<std::byte, sizeof(double)> identity_{};

  // A tile spans `width_` results along the innermost kept loop, and `depth_` elements of each
  // along the innermost reduced loop. A run is one pass of either loop.
  std::int64_t width_ = 0;
  std::int64_t depth_ = 0;
  std::int64_t groups_per_run_ = 0;
  std::int64_t groups_ = 0;
  std::int64_t tiles_per_run_ = 0;
  std::int64_t tiles_ = 0;
  std::int64_t parts_ = 0;

  Team team_;
  std::int64_t group_bytes_ = 0;
  std::int64_t buffer_ = 0;  ///< These four are offsets in scratch.
  std::int64_t totals_ = 0;
  std::int64_t stack_ = 0;
  std::int64_t results_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Reduce& spec, const KernelLayouts& layouts) {
  return std::make_unique<ReduceKernel>(Reduction{spec, nullptr, layouts, layouts.inputs[0]});
}

std::unique_ptr<Kernel> prepare_fused(const MapReduce& spec, const KernelLayouts& layouts,
                                      const Layout& leader) {
  auto kernel =
      std::make_unique<ReduceKernel>(Reduction{spec.reduce, &spec.program, layouts, leader});
  return kernel->suits_program(layouts.inputs) ? std::move(kernel) : nullptr;
}

}  // namespace plait::cpu
