// Sorting short rows by rank, written with vectors.
#include "cpu/axis/sort_routines.h"

#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// For each lane, how many of the positions [begin, end) pass a test.
template <class Test>
[[gnu::always_inline]] inline Ints count_keys(std::int64_t begin, std::int64_t end,
                                              const Test& test) {
  // Four counts hide the latency of one.
  Ints counts[4] = {};
  const auto add = [&](Ints& count, std::int64_t other) {
    count = test(other) ? count + 1 : count;
  };
  for (; begin + 4 <= end; begin += 4) {
    for (int part = 0; part < 4; ++part) add(counts[part], begin + part);
  }
  for (; begin < end; ++begin) add(counts[0], begin);
  return counts[0] + counts[1] + counts[2] + counts[3];
}

/// A key's rank is the number of keys that are smaller, or equal and earlier.
[[gnu::always_inline]] inline void sort_row(std::uint32_t* positions, const std::int32_t* keys,
                                            std::int64_t length) {
  for (std::int64_t start = 0; start < length; start += lanes) {
    const auto own = load_bits<Ints>(keys + start);
    const std::int64_t end = start + lanes < length ? start + lanes : length;
    const auto is_greater = [&](std::int64_t other) { return own > keys[other]; };
    const auto is_less = [&](std::int64_t other) { return own < keys[other]; };
    const auto is_equal_and_later = [&](std::int64_t other) {
      return (own == keys[other]) & (lane_indices() > static_cast<std::int32_t>(other - start));
    };
    const Ints ranks = static_cast<std::int32_t>(start) - count_keys(0, start, is_less) +
                       count_keys(start, length, is_greater) +
                       count_keys(start, end, is_equal_and_later);
    for (std::int64_t position = start; position < end; ++position) {
      positions[ranks[position - start]] = static_cast<std::uint32_t>(position);
    }
  }
}

void sort_by_rank(std::uint32_t* positions, const std::int32_t* keys, std::int64_t rows,
                  std::int64_t length) {
  for (std::int64_t row = 0; row < rows; ++row) {
    sort_row(positions + row * length, keys + row * length, length);
  }
}

constexpr SortRoutines table = {sort_by_rank};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const SortRoutines& routines_for<SortRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
