// ArgSort: blocks, and then as many merges as the lines need.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/sequences.h"
#include "launch/loops.h"
#include "launch/teams.h"

namespace plait::metal {

Launch lower(const ArgSort& spec, const KernelLayouts& layouts) {
  using parameters::sort_block;
  const Layout& input = layouts.inputs[0];
  const Layout& output = layouts.outputs[0];
  const Loops loops(input.shape, {input.strides, output.strides},
                    axes_except(input.shape, {spec.axis}));
  const std::int64_t lines = loops.size();
  const std::int64_t length = input.shape[spec.axis];
  const Dtype key = size_of(input.dtype) > 4 ? Dtype::UInt64 : Dtype::UInt32;

  // Passes alternate between two copies of the keys and positions, (lines, length). The last pass
  // writes its positions to the output instead.
  Launch launch;
  const std::int64_t merged = length > sort_block ? lines * length : 0;
  std::array keys{launch.reserve(merged * size_of(key)), launch.reserve(merged * size_of(key))};
  std::array positions{launch.reserve(merged * size_of(Dtype::UInt32)),
                       launch.reserve(merged * size_of(Dtype::UInt32))};
  const Strides scratch_strides = [&] {
    Shape shape = input.shape;
    shape[spec.axis] = 1;
    Strides strides = row_major_strides(shape);
    for (std::int64_t& stride : strides) stride *= length;
    return strides;
  }();
  const Loops scratch_loops(input.shape, {input.strides, scratch_strides},
                            axes_except(input.shape, {spec.axis}));
  const auto results = [&](std::int64_t width, bool is_last) -> std::vector<Argument> {
    const parameters::SortParams params{lines, length, width, input.strides[spec.axis],
                                        is_last ? output.strides[spec.axis] : 1};
    return {keys[1], is_last ? Argument(Output{0}) : positions[1], bytes_of(params),
            (is_last ? loops : scratch_loops).table()};
  };

  std::int64_t width =
      std::bit_ceil(static_cast<std::uint32_t>(std::min<std::int64_t>(length, sort_block)));
  launch.dispatches.push_back(
      for_each_group(ceil_divide(lines * ceil_divide(length, width), sort_block / width),
                     parameters::threads_per_group,
                     {"sort.metal", "sort_blocks", {msl_type(input.dtype), msl_type(key)}},
                     joined<Argument>({Input{0}}, results(width, width >= length))));
  for (; width < length; width *= 2) {
    std::swap(keys[0], keys[1]);
    std::swap(positions[0], positions[1]);
    launch.dispatches.push_back(for_each_worker(
        lines * length, {"sort.metal", "merge_runs", {msl_type(key)}},
        joined<Argument>({keys[0], positions[0]}, results(width, 2 * width >= length))));
  }
  return launch;
}

}  // namespace plait::metal
