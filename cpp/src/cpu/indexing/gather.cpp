// The Gather kernel.
#include "cpu/block/bits.h"
#include "cpu/kernels.h"
#include "cpu/sizes.h"
#include "cpu/strided/loop_nest.h"
#include "cpu/strided/tile.h"
#include "cpu/team.h"

namespace plait::cpu {
namespace {

enum Operand : std::uint8_t { Output, Positions, Table };

/// The loops leave the table at the start of the axis, for the positions to move it along.
LoopNest nest_of(int axis, const KernelLayouts& layouts) {
  Layout table = layouts.inputs[0];
  table.strides[axis] = 0;
  const std::array<const Layout*, 3> operands{&layouts.outputs[0], &layouts.inputs[1], &table};
  return LoopNest::over_all(layouts.outputs[0].shape, operands);
}

/// The rows of a table no larger than this are likely to be in the L2 cache.
constexpr std::int64_t cached_bytes = 1 << 20;
/// How many rows ahead to ask memory for, and for how much of each: the processor follows the rest.
constexpr std::int64_t rows_ahead = 4;
constexpr std::int64_t most_bytes_ahead = 1024;

class GatherKernel final : public Kernel {
 public:
  GatherKernel(const Gather& spec, const KernelLayouts& layouts)
      : nest_(nest_of(spec.axis, layouts)),
        axis_stride_(byte_stride(layouts.inputs[0], spec.axis)),
        size_(size_of(layouts.outputs[0].dtype)),
        team_(nest_.size(), (takes_rows() ? 0.2 : 1) * static_cast<double>(nest_.size())),
        looks_ahead_(takes_rows() && nest_.inner_stride(Table) == size_ &&
                     byte_count({layouts.inputs[0].shape, layouts.inputs[0].dtype}) >
                         cached_bytes) {}

  WorkEstimate estimate() const override { return team_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    team_.share(nullptr, [&](std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
      if (takes_rows()) return take_rows(arguments, begin, end);
      visit_size(size_, [&]<class Bits>() { take_elements<Bits>(arguments, begin, end); });
    });
  }

 private:
  bool takes_rows() const { return nest_.inner_stride(Positions) == 0; }

  const std::byte* row_at(const KernelArguments& arguments,
                          const std::array<std::int64_t, 3>& offsets) const {
    return arguments.inputs[0] + offsets[Table] +
           read<std::int64_t>(arguments.inputs[1] + offsets[Positions]) * axis_stride_;
  }

  /// Inlined by force, or GCC takes it for a function with no effect and drops the call.
  [[gnu::always_inline]] void prefetch_row(const KernelArguments& arguments,
                                           std::int64_t element) const {
    const std::byte* row = row_at(arguments, nest_.offsets<3>(element));
    const std::int64_t bytes = std::min(nest_.inner_extent() * size_, most_bytes_ahead);
    for (std::int64_t offset = 0; offset < bytes; offset += cache_line) {
      __builtin_prefetch(row + offset, 0, 2);
    }
  }

  void take_rows(const KernelArguments& arguments, std::int64_t begin, std::int64_t end) const {
    const std::int64_t columns = nest_.inner_extent();
    std::int64_t ahead = (begin / columns + rows_ahead) * columns;
    nest_.for_each_run<3>(begin, end, end - begin, [&](auto offsets, std::int64_t length) {
      if (looks_ahead_ && ahead < end) prefetch_row(arguments, ahead);
      ahead += columns;
      copy_tile(arguments.outputs[0] + offsets[Output], {0, size_}, row_at(arguments, offsets),
                {0, nest_.inner_stride(Table)}, {1, length}, size_);
    });
  }

  template <class Bits>
  void take_elements(const KernelArguments& arguments, std::int64_t begin, std::int64_t end) const {
    nest_.for_each_run<3>(begin, end, end - begin, [&](auto offsets, std::int64_t length) {
      // A store of bytes could change any member, so the loop reads copies.
      const std::int64_t position_stride = nest_.inner_stride(Positions);
      const std::int64_t table_stride = nest_.inner_stride(Table);
      const std::int64_t pitch = axis_stride_;
      std::byte* const output = arguments.outputs[0] + offsets[Output];
      const std::byte* const table = arguments.inputs[0] + offsets[Table];
      const std::byte* const positions = arguments.inputs[1] + offsets[Positions];
      for (std::int64_t index = 0; index < length; ++index) {
        const auto position = read<std::int64_t>(positions + index * position_stride);
        write(output + index * sizeof(Bits),
              read<Bits>(table + position * pitch + index * table_stride));
      }
    });
  }

  LoopNest nest_;
  std::int64_t axis_stride_;
  std::int64_t size_;
  Team team_;
  bool looks_ahead_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Gather& spec, const KernelLayouts& layouts) {
  return std::make_unique<GatherKernel>(spec, layouts);
}

}  // namespace plait::cpu
