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

AxisGeometry over_blocks(const AxisGeometry& along) {
  const std::int64_t taps = (along.taps + 2 * block - 2) / block;
  const std::int64_t outputs = (along.outputs + block - 1) / block;
  return {outputs + taps - 1, outputs, taps};
}

/// A signal of `count` blocks, from the vector's element `first` on.
Array blocks_of(const Array& vector, std::int64_t first, std::int64_t count) {
  return reshape(padded_slice(flatten(vector), {first}, {count * block}), {1, count, 1, block});
}

/// How far each band is shifted, as a column.
Array shifts() { return expand_dims(arange(block, Dtype::Int64), 1); }

}  // namespace

bool suits_blocks(const Array& input, std::int64_t output_channels, const Geometry& geometry) {
  const AxisGeometry& along = geometry[0];
  return geometry.size() == 1 && input.size() == input.shape(1) && output_channels == 1 &&
         along.taps >= many_taps && along.stride == 1 && along.dilation == 1;
}

Array correlate_in_blocks(const Array& input, const Array& weight, const AxisGeometry& along) {
  const AxisGeometry coarse = over_blocks(along);
  const std::int64_t padded = (coarse.taps + 1) * block;
  const Array bands = gather_slices(padded_slice(flatten(weight), {-block}, {padded}),
                                    arange(block, padded, 1, Dtype::Int64) - shifts(), 0);
  const Array result =
      correlate_by_im2col(blocks_of(input, along.first, coarse.inputs),
                          reshape(bands, {1, block, coarse.taps, block}), {coarse});
  return reshape(slice_axis(flatten(result), 0, {0, along.outputs}), {1, along.outputs, 1, 1});
}

Array weight_gradient_in_blocks(const Array& input, const Array& output,
                                const AxisGeometry& along) {
  const AxisGeometry coarse = over_blocks(along);
  const Array bands =
      weight_gradient_by_im2col(blocks_of(widened(input), along.first, coarse.inputs),
                                blocks_of(output, 0, coarse.outputs), {coarse});
  const Array copies = gather_elements(reshape(bands, {block, coarse.taps * block}),
                                       arange(along.taps, Dtype::Int64) + shifts(), 1);
  return reshape(astype(sum(copies, 0), input.dtype()), {1, 1, along.taps, 1});
}

}  // namespace plait::convolution
