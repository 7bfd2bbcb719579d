// The Scatter kernels: one for updates that are whole rows, and one for single elements.
//
// Threads divide the table and never the updates, so no two meet at an element, and updates to it
// apply in order. Half precision is rounded once, after an element's last update.
#include <bit>
#include <utility>

#include "cpu/block/bits.h"
#include "cpu/block/combine.h"
#include "cpu/kernels.h"
#include "cpu/sizes.h"
#include "cpu/strided/loop_nest.h"
#include "cpu/strided/tile.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

enum Operand : std::uint8_t { Table, Positions, Updates };

/// Narrower rows are quicker to scatter one element at a time.
constexpr std::int64_t shortest_row = 8;

Combiner combiner_of(ScatterMode mode) {
  if (mode == ScatterMode::Add) return Combiner::Sum;
  if (mode == ScatterMode::Multiply) return Combiner::Product;
  return mode == ScatterMode::Max ? Combiner::Max : Combiner::Min;
}

/// The three operands along the scattered axis, at one place on the other axes.
struct Line {
  std::byte* table;
  const std::byte* positions;
  const std::byte* updates;
  std::array<std::int64_t, 3> strides;
  std::int64_t length;

  std::int64_t position(std::int64_t index) const {
    return read<std::int64_t>(positions + index * strides[Positions]);
  }
  std::byte* target(std::int64_t index) const { return table + position(index) * strides[Table]; }
  const std::byte* update(std::int64_t index) const { return updates + index * strides[Updates]; }
};

struct Geometry {
  Geometry(int axis, const Layout& table, const Layout& positions, const Layout& updates)
      : lines(LoopNest::over_all_but(axis, table.shape, std::array{&table, &positions, &updates})),
        strides{byte_stride(table, axis), byte_stride(positions, axis), byte_stride(updates, axis)},
        table_extent(table.shape[axis]),
        length(updates.shape[axis]),
        dtype(table.dtype) {}

  Line line_at(const KernelArguments& arguments, const std::array<std::int64_t, 3>& offsets) const {
    return {arguments.outputs[0] + offsets[Table], arguments.inputs[0] + offsets[Positions],
            arguments.inputs[1] + offsets[Updates], strides, length};
  }

  bool has_rows() const {
    return lines.inner_stride(Positions) == 0 && lines.inner_stride(Table) == size_of(dtype) &&
           lines.inner_extent() >= shortest_row;
  }
  double update_count() const { return static_cast<double>(lines.size() * length); }

  LoopNest lines;
  std::array<std::int64_t, 3> strides;
  std::int64_t table_extent;
  std::int64_t length;
  Dtype dtype;
};

/// Lines that lie side by side and share their positions are updated together, by block routines.
class RowScatterKernel final : public Kernel {
 public:
  RowScatterKernel(ScatterMode mode, Geometry geometry)
      : geometry_(std::move(geometry)),
        table_(geometry_.dtype, {0, geometry_.lines.inner_stride(Table)}),
        updates_(geometry_.dtype, {0, geometry_.lines.inner_stride(Updates)}),
        strips_per_run_(divide_up(geometry_.lines.inner_extent(), block_capacity)) {
    const std::int64_t strips =
        geometry_.lines.size() / geometry_.lines.inner_extent() * strips_per_run_;
    const double nanoseconds = 0.3 * geometry_.update_count();
    // A power of two, so that a row's owner is quick to find.
    if (strips < 2 * threads_for(nanoseconds))
      owners_ = std::bit_ceil<unsigned>(threads_for(nanoseconds));
    team_ = Team(strips * owners_, nanoseconds);
    if (mode == ScatterMode::Assign) return;
    combine_ = element_routine(op_of(combiner_of(mode)), working_dtype(geometry_.dtype));
    update_buffer_ = team_.reserve(updates_.buffer_bytes({1, block_capacity}));
    if (!is_half(geometry_.dtype)) return;
    total_buffer_ = team_.reserve(table_.buffer_bytes({1, block_capacity}));
    first_updates_ = team_.reserve(geometry_.table_extent * 8);
    next_updates_ = team_.reserve(geometry_.length * 8);
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    if (geometry_.length == 0) return;
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      const std::int64_t run = geometry_.lines.inner_extent();
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t strip = task / owners_;
        const std::int64_t start = strip % strips_per_run_ * block_capacity;
        const auto offsets = geometry_.lines.offsets<3>(strip / strips_per_run_ * run + start);
        update({geometry_.line_at(arguments, offsets), std::min(block_capacity, run - start),
                task % owners_},
               scratch);
      }
    });
  }

 private:
  static constexpr std::int64_t none = -1;

  /// Some lines side by side, of which only the rows that belong to `owner` are updated. Narrower
  /// strips in place of owners would read memory in pieces too short to prefetch.
  struct Strip {
    Line line;
    std::int64_t width;
    std::int64_t owner;
  };

  /// Neighbouring rows have one owner, since they may share a cache line.
  bool owns(const Strip& strip, std::int64_t index) const {
    return (strip.line.position(index) >> 2 & (owners_ - 1)) == strip.owner;
  }

  void update(const Strip& strip, std::byte* scratch) const {
    if (combine_ != nullptr && is_half(geometry_.dtype)) return combine_by_position(strip, scratch);
    const Line& line = strip.line;
    const std::int64_t size = size_of(geometry_.dtype);
    const Pitch from{0, geometry_.lines.inner_stride(Updates)};
    for (std::int64_t index = 0; index < line.length; ++index) {
      if (!owns(strip, index)) continue;
      if (combine_ != nullptr) {
        combine_into(line.target(index), line.update(index), strip.width, scratch);
      } else {
        copy_tile(line.target(index), {0, size}, line.update(index), from, {1, strip.width}, size);
      }
    }
  }

  void combine_into(std::byte* total, const std::byte* update, std::int64_t width,
                    std::byte* scratch) const {
    combine_({total, {total, updates_.load(update, {1, width}, scratch + update_buffer_)}, width});
  }

  /// Links the updates of each position into a list, and applies a whole list in float32. Only the
  /// entries of positions that occur are touched, since the table may be far larger.
  void combine_by_position(const Strip& strip, std::byte* scratch) const {
    const Line& line = strip.line;
    const std::int64_t width = strip.width;
    auto* first = as<std::int64_t>(scratch + first_updates_);
    auto* next = as<std::int64_t>(scratch + next_updates_);
    for (std::int64_t index = 0; index < line.length; ++index) first[line.position(index)] = none;
    for (std::int64_t index = line.length - 1; index >= 0; --index) {
      next[index] = std::exchange(first[line.position(index)], index);
    }
    std::byte* total = scratch + total_buffer_;
    for (std::int64_t index = 0; index < line.length; ++index) {
      if (first[line.position(index)] != index || !owns(strip, index)) continue;
      table_.load(line.target(index), {1, width}, total);
      for (std::int64_t link = index; link != none; link = next[link]) {
        combine_into(total, line.update(link), width, scratch);
      }
      table_.store(line.target(index), {1, width}, total);
    }
  }

  Geometry geometry_;
  TileAccess table_;
  TileAccess updates_;
  std::int64_t strips_per_run_;
  std::int64_t owners_ = 1;
  Team team_;
  BlockRoutine combine_ = nullptr;
  std::int64_t update_buffer_ = 0;  ///< These four are offsets in scratch.
  std::int64_t total_buffer_ = 0;
  std::int64_t first_updates_ = 0;
  std::int64_t next_updates_ = 0;
};

/// `totals` has room for a line of the table, if that is in half precision.
using LineRoutine = void (*)(const Line& line, float* totals);

template <class Bits>
void assign_elements(const Line& line, float* /*totals*/) {
  for (std::int64_t index = 0; index < line.length; ++index) {
    write(line.target(index), read<Bits>(line.update(index)));
  }
}

template <Combiner Kind, class T>
void combine_elements(const Line& line, float* /*totals*/) {
  for (std::int64_t index = 0; index < line.length; ++index) {
    std::byte* target = line.target(index);
    write(target, combine<Kind>(read<T>(target), read<T>(line.update(index))));
  }
}

template <Combiner Kind, class Half>
void combine_halves(const Line& line, float* totals) {
  for (std::int64_t index = 0; index < line.length; ++index) {
    totals[line.position(index)] = static_cast<float>(read<Half>(line.target(index)));
  }
  for (std::int64_t index = 0; index < line.length; ++index) {
    const std::int64_t position = line.position(index);
    totals[position] =
        combine<Kind>(totals[position], static_cast<float>(read<Half>(line.update(index))));
    write(line.target(index), Half(totals[position]));
  }
}

LineRoutine line_routine(ScatterMode mode, Dtype dtype) {
  if (mode == ScatterMode::Assign) {
    return visit_size(size_of(dtype), []<class Bits>() { return &assign_elements<Bits>; });
  }
  return visit_combiner(combiner_of(mode), dtype, [dtype]<Combiner Kind, class Stored>() {
    if constexpr (std::is_same_v<Stored, float>) {
      if (dtype == Dtype::Float16) return &combine_halves<Kind, Float16>;
      if (dtype == Dtype::BFloat16) return &combine_halves<Kind, BFloat16>;
    }
    return &combine_elements<Kind, element::Number<Stored>>;
  });
}

class ElementScatterKernel final : public Kernel {
 public:
  ElementScatterKernel(ScatterMode mode, Geometry geometry)
      : geometry_(std::move(geometry)),
        routine_(line_routine(mode, geometry_.dtype)),
        team_(geometry_.lines.size(), 1.5 * geometry_.update_count()) {
    if (is_half(geometry_.dtype) && mode != ScatterMode::Assign) {
      team_.reserve(geometry_.table_extent * 4);
    }
  }

  std::size_t workspace_bytes() const override { return team_.workspace_bytes(); }

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    if (geometry_.length == 0) return;
    team_.share(arguments.workspace, [&](std::int64_t begin, std::int64_t end, std::byte* scratch) {
      for (std::int64_t index = begin; index < end; ++index) {
        routine_(geometry_.line_at(arguments, geometry_.lines.offsets<3>(index)),
                 as<float>(scratch));
      }
    });
  }

 private:
  Geometry geometry_;
  LineRoutine routine_;
  Team team_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Scatter& spec, const KernelLayouts& layouts) {
  Geometry geometry(spec.axis, layouts.outputs[0], layouts.inputs[0], layouts.inputs[1]);
  if (geometry.has_rows())
    return std::make_unique<RowScatterKernel>(spec.mode, std::move(geometry));
  return std::make_unique<ElementScatterKernel>(spec.mode, std::move(geometry));
}

}  // namespace plait::cpu
