// Counting in whole pieces and whole cache lines.
#pragma once

#include <cstdint>

namespace plait::cpu {

inline constexpr std::int64_t cache_line = 64;
/// Keeps what different threads write on different cache lines, even where those are paired.
inline constexpr std::int64_t cache_line_pair = 2 * cache_line;

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

constexpr std::int64_t whole_cache_lines(std::int64_t bytes) { return round_up(bytes, cache_line); }

}  // namespace plait::cpu
