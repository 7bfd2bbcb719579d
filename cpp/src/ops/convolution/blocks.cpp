// Long correlations of vectors as products of matrices. Blocks of the signal are taken as channels:
// the weights become bands of shifted copies, and the patches shrink by the size of a block.
#include "ops/convolution/correlation.h"
#include "ops/positions.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

constexpr std::int64_t many_taps = 1024;
constexpr std::int64_t block = 64;

Sweep over_blocks(const Sweep& sweep) {
  const std::int64_t taps = (sweep.taps + 2 * block - 2) / block;
  const std::int64_t outputs = (sweep.outputs + block - 1) / block;
  return {outputs + taps - 1, outputs, taps};
}

/// A signal of `count` blocks, from the vector's element `first` on.
Array blocks_of(const Array& vector, std::int64_t first, std::int64_t count) {
  return reshape(excerpt(flatten(vector), {first}, {count * block}), {1, count, 1, block});
}

/// How far each band is shifted, as a column.
Array shifts() { return expand_dims(arange(block, Dtype::Int64), 1); }

}  // namespace

bool suits_blocks(const Array& input, std::int64_t output_channels, const Sweeps& sweeps) {
  const Sweep& sweep = sweeps[0];
  return sweeps.size() == 1 && input.size() == input.shape(1) && output_channels == 1 &&
         sweep.taps >= many_taps && sweep.stride == 1 && sweep.dilation == 1;
}

Array correlate_in_blocks(const Array& input, const Array& weight, const Sweep& sweep) {
  const Sweep coarse = over_blocks(sweep);
  const std::int64_t padded = (coarse.taps + 1) * block;
  const Array bands = gather_slices(excerpt(flatten(weight), {-block}, {padded}),
                                    arange(block, padded, 1, Dtype::Int64) - shifts(), 0);
  const Array result =
      correlate_by_patches(blocks_of(input, sweep.first, coarse.inputs),
                           reshape(bands, {1, block, coarse.taps, block}), {coarse});
  return reshape(slice_axis(flatten(result), 0, {0, sweep.outputs}), {1, sweep.outputs, 1, 1});
}

Array match_in_blocks(const Array& input, const Array& output, const Sweep& sweep) {
  const Sweep coarse = over_blocks(sweep);
  const Array bands = match_by_patches(blocks_of(widened(input), sweep.first, coarse.inputs),
                                       blocks_of(output, 0, coarse.outputs), {coarse});
  const Array copies = gather_elements(reshape(bands, {block, coarse.taps * block}),
                                       arange(sweep.taps, Dtype::Int64) + shifts(), 1);
  return reshape(astype(sum(copies, 0), input.dtype()), {1, 1, sweep.taps, 1});
}

}  // namespace plait::convolution
