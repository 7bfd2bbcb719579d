// The geometry of a RepairConvolution, from its layouts.
#include "core/convolution_geometry.h"

namespace plait {

ConvolutionGeometry geometry_of(const RepairConvolution& spec, const KernelLayouts& layouts) {
  const Layout& signal = layouts.inputs[0];
  const Layout& weights = layouts.inputs[1];
  const std::size_t rank = layouts.outputs[0].shape.size();
  ConvolutionGeometry geometry{
      {}, signal.shape.back(), signal.strides.back(), weights.strides.back(), {}};
  for (Strides& walk : geometry.walks) walk.resize(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (signal.shape[axis] > 1) geometry.walks[0][axis] = signal.strides[axis];
    if (weights.shape[axis] > 1) geometry.walks[1][axis] = weights.strides[axis];
  }
  for (std::size_t index = 0; index < spec.starts.size(); ++index) {
    const std::size_t axis = spec.first_axis + index;
    const std::size_t place = geometry.axes.size() - spec.starts.size() + index;
    geometry.axes[place] = {signal.shape[axis],    weights.shape[axis], spec.starts[index],
                            spec.dilations[index], spec.gaps[index],    signal.strides[axis],
                            weights.strides[axis]};
    geometry.walks[0][axis] = geometry.walks[1][axis] = 0;
    geometry.walks[2 + place][axis] = spec.strides[index];
  }
  return geometry;
}

}  // namespace plait
