// RepairConvolution.
#include "core/convolution_geometry.h"
#include "launch/composites.h"
#include "launch/loops.h"
#include "launch/teams.h"

namespace plait::metal {

Launch lower_composite(const RepairConvolution& spec, const KernelLayouts& layouts) {
  const Layout& result = layouts.outputs[0];
  const ConvolutionGeometry geometry = geometry_of(spec, layouts);
  parameters::ConvolutionParams shape{element_count(result.shape),
                                      geometry.channels,
                                      geometry.signal_step,
                                      geometry.weight_step,
                                      {}};
  for (std::size_t index = 0; index < geometry.axes.size(); ++index) {
    const ConvolutionGeometry::Axis& axis = geometry.axes[index];
    shape.axes[index] = {axis.inputs, axis.taps,        axis.start,      axis.dilation,
                         axis.gap,    axis.signal_step, axis.weight_step};
  }
  const Loops loops(result.shape, std::vector(geometry.walks.begin(), geometry.walks.end()));
  return {{for_each_worker(
      shape.elements, {"repair_convolution.metal", "repair_convolution", {msl_type(result.dtype)}},
      {Input{0}, Input{1}, Output{0}, bytes_of(shape), loops.table()})}};
}

}  // namespace plait::metal
