// Rounding a double to a narrower dtype in one step.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "plait/dtype.h"

namespace plait::python {

/// A double that a cast to `dtype` rounds as it should have rounded `value`.
///
/// A cast to half precision goes through float, and a value just beside a tie may land on it there.
/// Rounding to odd avoids that double rounding.
inline double safe_to_round(double value, Dtype dtype) {
  const auto nearest = static_cast<float>(value);
  if (!is_half(dtype) || !std::isfinite(nearest) || nearest == value) return value;
  const std::uint32_t overshoot = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshoot) | 1U);
}

}  // namespace plait::python
