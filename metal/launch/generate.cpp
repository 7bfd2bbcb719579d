// Launching the kernels that make values from their positions: Iota and RandomBits.
#include <cmath>
#include <limits>

#include "core/error.h"
#include "kernels/element_parameters.h"
#include "launch/loops.h"

namespace plait::metal {
namespace {

using parameters::Dyadic;
using parameters::IotaParams;

bool is_whole(const Scalar& scalar) {
  return std::visit([]<class T>(T) { return std::is_integral_v<T>; }, scalar.number());
}

Dyadic finite_part(double number) {
  if (!std::isfinite(number)) return {};
  constexpr int digits = std::numeric_limits<double>::digits;
  int exponent = 0;
  const double fraction = std::frexp(number, &exponent);
  return {static_cast<std::int64_t>(std::ldexp(fraction, digits)), exponent - digits};
}

float unbounded_part(double number) {
  return std::isfinite(number) ? 0 : static_cast<float>(number);
}

}  // namespace

Launch lower(const Iota& spec, const KernelLayouts& /*layouts*/) {
  if (is_integer(spec.dtype) && is_whole(spec.start) && is_whole(spec.step)) {
    const IotaParams numbers{
        spec.length, {spec.start.to_int64(), 0}, {spec.step.to_int64(), 0}, 0, 0};
    return {
        {for_each_thread(spec.length, {"iota.metal", "iota_whole", {msl_type(bits_of(spec.dtype))}},
                         {Output{0}, bytes_of(numbers)})}};
  }
  const double start = spec.start.to_double();
  const double step = spec.step.to_double();
  const IotaParams numbers{spec.length, finite_part(start), finite_part(step),
                           unbounded_part(start), unbounded_part(step)};
  const std::string type = msl_type(spec.dtype);
  const std::string narrowing =
      text(is_integer(spec.dtype) ? "Truncation<" : "Rounding<", type, ">");
  return {{for_each_thread(spec.length, {"iota.metal", "iota_real", {type, narrowing}},
                           {Output{0}, bytes_of(numbers)})}};
}

Launch lower(const RandomBits& spec, const KernelLayouts& layouts) {
  const Layout& keys = layouts.inputs[0];
  const int last_axis = static_cast<int>(keys.shape.size()) - 1;
  const Loops loops(keys.shape, {keys.strides}, axes_except(keys.shape, {last_axis}));
  const parameters::RandomShape shape{loops.size(), spec.count, keys.strides.back()};
  return {{for_each_thread(shape.keys * ceil_divide(spec.count, 2),
                           {"random_bits.metal", "random_bits", {}},
                           {Input{0}, Output{0}, bytes_of(shape), loops.table()})}};
}

}  // namespace plait::metal
