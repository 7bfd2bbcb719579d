// RepairConvolution. Each thread has one element, and works only if that is NaN.
#include "workers.h"

/// The input that a tap reads, or -1 if it falls on padding or between dilated inputs.
inline long input_under_tap(constant ConvolutionAxis& axis, long position, long tap) {
  const long place = axis.start + position + tap * axis.dilation;
  if (place < 0) return -1;
  const long input = quotient(place, axis.gap);
  return input < axis.inputs && input * axis.gap == place ? input : -1;
}

/// `loops` has the walks of "core/convolution_geometry.h".
template <typename T>
kernel void repair_convolution(const device T* signal [[buffer(0)]],
                               const device T* weights [[buffer(1)]], device T* out [[buffer(2)]],
                               constant ConvolutionParams& shape [[buffer(3)]],
                               constant long* loops [[buffer(4)]],
                               uint2 group [[threadgroup_position_in_grid]],
                               uint simdgroup [[simdgroup_index_in_threadgroup]],
                               uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * threads_per_group + worker.member;
  if (element >= shape.elements || !isnan(widen(out[element]))) return;
  const Offsets<5> at = locate<5>(element, loops);

  float total = 0.0f;
  const long taps = shape.axes[0].taps * shape.axes[1].taps * shape.axes[2].taps;
  for (long number = 0; number < taps && !isnan(total); ++number) {
    long from_signal = at.of[0];
    long from_weights = at.of[1];
    long rest = number;
    long input = 0;
    for (int index = 2; index >= 0 && input >= 0; --index) {
      const long tap = split_index(rest, shape.axes[index].taps);
      input = input_under_tap(shape.axes[index], at.of[2 + index], tap);
      from_signal += input * shape.axes[index].signal_step;
      from_weights += tap * shape.axes[index].weight_step;
    }
    for (long channel = 0; input >= 0 && channel < shape.channels && !isnan(total); ++channel) {
      total = fma(widen(signal[from_signal + channel * shape.signal_step]),
                  widen(weights[from_weights + channel * shape.weight_step]), total);
    }
  }
  out[element] = convert<T>(total);
}
