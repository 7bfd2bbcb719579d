// The public Fourier transforms: their axes, lengths and scaling, and the order of frequencies.
#include "plait/fft.h"

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/fft/transform.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::fft {
namespace {

enum class Signal : std::uint8_t { Complex, Real };

Array scaled(const Array& a, const Shape& lengths, Direction direction, Norm norm) {
  const Norm dividing = direction == Direction::Forward ? Norm::Forward : Norm::Backward;
  if (norm != dividing && norm != Norm::Ortho) return a;
  const auto count = static_cast<double>(element_count(lengths));
  const double divisor = norm == Norm::Ortho ? std::sqrt(count) : count;
  return view(view(a, Dtype::Float32) / divisor, a.dtype());
}

Array transform_axes(std::string_view operation, const Array& a, const std::optional<Shape>& given,
                     const AxisSelection& selection, Norm norm, Direction direction,
                     Signal signal) {
  const Axes axes = checked_axes(operation, selection, a.ndim());
  if (a.ndim() == 0) fail(operation, "needs an array with at least one axis");
  if (given && (!selection.listed() || given->size() != axes.size())) {
    fail(operation, "give an axis for each of the lengths ", to_string(*given));
  }
  if (axes.empty()) return a;
  const bool from_real = signal == Signal::Real && direction == Direction::Forward;
  const bool to_real = signal == Signal::Real && direction == Direction::Inverse;
  Shape lengths = given.value_or(extents(a.shape(), axes));
  if (to_real && !given) lengths.back() = 2 * (lengths.back() - 1);
  if (std::ranges::min(lengths) < 1) {
    fail(operation, "every length must be positive, but they are ", to_string(lengths),
         " for the shape ", to_string(a.shape()));
  }
  require_valid_shape(operation, lengths);

  Array result = from_real ? astype(real(a), Dtype::Float32) : astype(a, Dtype::Complex64);
  // The real side of a real transform is always along the last of the axes.
  for (std::size_t step = 0; step < axes.size(); ++step) {
    const std::size_t place = to_real ? step : axes.size() - 1 - step;
    const bool is_real = signal == Signal::Real && place == axes.size() - 1;
    const std::int64_t n = lengths[place];
    const std::int64_t used = is_real && to_real ? n / 2 + 1 : n;
    const Array lines = swapaxes(resized(result, axes[place], used), axes[place], -1);
    result = !is_real    ? transform(lines, direction)
             : from_real ? transform_from_real(lines)
                         : transform_to_real(lines, n);
    if (step == axes.size() - 1) result = scaled(result, lengths, direction, norm);
    result = swapaxes(result, axes[place], -1);
  }
  return result;
}

Array rolled_by_half(std::string_view operation, Array a, const AxisSelection& selection,
                     int sign) {
  const Axes axes = selection.listed().value_or(other_axes({}, a.ndim()));
  for (const int axis : axes) {
    a = roll(a, {sign * (a.shape(checked_axis(operation, axis, a.ndim())) / 2)}, Axes{axis});
  }
  return a;
}

Array frequencies(std::string_view operation, const Array& cycles, std::int64_t n, double spacing) {
  if (n < 1) fail(operation, "the number of samples must be positive, not ", n);
  if (spacing == 0) fail(operation, "the spacing of the samples cannot be zero");
  return astype(cycles, Dtype::Float32) / (static_cast<double>(n) * spacing);
}

}  // namespace

Array fftn(const Array& a, const std::optional<Shape>& lengths, const AxisSelection& axes,
           Norm norm) {
  return transform_axes("fft", a, lengths, axes, norm, Direction::Forward, Signal::Complex);
}

Array ifftn(const Array& a, const std::optional<Shape>& lengths, const AxisSelection& axes,
            Norm norm) {
  return transform_axes("ifft", a, lengths, axes, norm, Direction::Inverse, Signal::Complex);
}

Array rfftn(const Array& a, const std::optional<Shape>& lengths, const AxisSelection& axes,
            Norm norm) {
  return transform_axes("rfft", a, lengths, axes, norm, Direction::Forward, Signal::Real);
}

Array irfftn(const Array& a, const std::optional<Shape>& lengths, const AxisSelection& axes,
             Norm norm) {
  return transform_axes("irfft", a, lengths, axes, norm, Direction::Inverse, Signal::Real);
}

Array fftshift(const Array& a, const AxisSelection& axes) {
  return rolled_by_half("fftshift", a, axes, 1);
}

Array ifftshift(const Array& a, const AxisSelection& axes) {
  return rolled_by_half("ifftshift", a, axes, -1);
}

Array fftfreq(std::int64_t n, double spacing) {
  return frequencies("fftfreq", ifftshift(arange(-(n / 2), n - n / 2)), n, spacing);
}

Array rfftfreq(std::int64_t n, double spacing) {
  return frequencies("rfftfreq", arange(n / 2 + 1), n, spacing);
}

}  // namespace plait::fft
