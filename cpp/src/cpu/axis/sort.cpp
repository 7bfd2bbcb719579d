// The ArgSort kernel, which turns every dtype into unsigned keys, and sorts or selects those.
#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "cpu/axis/axis_kernel.h"
#include "cpu/axis/sort_routines.h"
#include "cpu/block/bits.h"
#include "cpu/block/combine.h"
#include "cpu/instruction_set.h"
#include "cpu/kernels.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

using Key = std::uint64_t;
using Position = std::uint32_t;

/// Up to this length, comparing all pairs in vectors takes less time than the radix passes.
constexpr std::int64_t longest_ranked = 192;
/// The same, for a comparison sort of keys that are too wide for vectors.
constexpr std::int64_t longest_compared = 96;
/// Up to this length, comparing all pairs in vectors even takes less time than selecting.
constexpr std::int64_t longest_never_selected = 48;

/// Keys are in the order of the values, with the two zeros equal and every NaN last.
template <class T>
Key key_of(T value) {
  if constexpr (ComplexType<T>) {
    return element::is_nan(value) ? ~Key{0} : key_of(value.real()) << 32 | key_of(value.imag());
  } else if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr Bits sign = ~(~Bits{0} >> 1);
    const auto bits = std::bit_cast<Bits>(value + 0);
    const Bits flips = (Bits{0} - bits / sign) | sign;
    return element::is_nan(value) ? ~Bits{0} : bits ^ flips;
  } else if constexpr (std::is_signed_v<T>) {
    return static_cast<Key>(value) ^ (Key{1} << 63);
  } else {
    return value;
  }
}

/// Fills `keys` so that the least is zero, and returns the greatest.
template <class Stored>
Key make_keys(Key* keys, const std::byte* line, std::int64_t length) {
  using T = std::conditional_t<std::is_same_v<Stored, bool>, element::Boolean, Stored>;
  Key least = ~Key{0};
  Key greatest = 0;
  for (std::int64_t index = 0; index < length; ++index) {
    const Key key = key_of<Stored>(as<T>(line)[index]);
    keys[index] = key;
    least = std::min(least, key);
    greatest = std::max(greatest, key);
  }
  for (std::int64_t index = 0; index < length; ++index) keys[index] -= least;
  return greatest - least;
}

/// Signed keys in the same order, for the dtypes that fit them, in a loop that vectorises.
template <class Stored>
void make_narrow_keys(std::int32_t* keys, const std::byte* line, std::int64_t length) {
  constexpr std::int32_t greatest = std::numeric_limits<std::int32_t>::max();
  for (std::int64_t index = 0; index < length; ++index) {
    if constexpr (std::is_same_v<Stored, float>) {
      const std::int32_t bits = read<std::int32_t>(line + index * 4);
      const std::int32_t magnitude = bits & greatest;
      keys[index] = magnitude > 0x7f800000 ? greatest : (bits < 0 ? -magnitude : magnitude);
    } else if constexpr (std::is_same_v<Stored, std::uint32_t>) {
      keys[index] = read<std::int32_t>(line + index * 4) ^ ~greatest;
    } else {
      keys[index] = as<std::int32_t>(line)[index];
    }
  }
}

using NarrowKeyMaker = void (*)(std::int32_t*, const std::byte*, std::int64_t);

/// For a dtype whose working dtype has four bytes.
NarrowKeyMaker narrow_key_maker(Dtype dtype) {
  if (dtype == Dtype::Int32) return make_narrow_keys<std::int32_t>;
  return dtype == Dtype::UInt32 ? make_narrow_keys<std::uint32_t> : make_narrow_keys<float>;
}

auto key_maker(Dtype dtype) {
  return visit_working_dtype(dtype, []<class Stored>() { return &make_keys<Stored>; });
}

struct Entries {
  Key* keys;
  Position* positions;
};

/// Moves the entries to `to`, stably, in the order of one byte of their keys.
void distribute(Entries to, Entries from, std::int64_t length, int shift) {
  std::array<std::int64_t, 256> starts{};
  for (std::int64_t index = 0; index < length; ++index) ++starts[from.keys[index] >> shift & 0xff];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
  for (std::int64_t index = 0; index < length; ++index) {
    const std::int64_t place = starts[from.keys[index] >> shift & 0xff]++;
    to.keys[place] = from.keys[index];
    to.positions[place] = from.positions[index];
  }
}

/// Takes a pass for each byte of the greatest key, so that expert ids need only one.
void radix_sort(Entries entries, Entries spare, std::int64_t length, Key greatest) {
  const int passes = (static_cast<int>(std::bit_width(greatest)) + 7) / 8;
  if (passes % 2 == 1) std::swap(entries.positions, spare.positions);
  std::iota(entries.positions, entries.positions + length, Position{0});
  for (int pass = 0; pass < passes; ++pass) {
    distribute(spare, entries, length, 8 * pass);
    std::swap(entries, spare);
  }
}

/// For short lines of four-byte elements, which is what routing sorts.
class RankKernel final : public AxisKernel {
 public:
  RankKernel(const ArgSort& spec, const KernelLayouts& layouts)
      : AxisKernel(layouts, spec.axis, 2),
        make_keys_(narrow_key_maker(layouts.inputs[0].dtype)),
        keys_(reserve(most_lines() * layouts.inputs[0].shape[spec.axis] * 4 + cache_line)) {}

 private:
  void process(const Batch& batch) const override {
    auto* keys = as<std::int32_t>(batch.scratch + keys_);
    const std::int64_t lines_at_once = batch.inputs[0].pitch == batch.length * 4 ? batch.lines : 1;
    for (std::int64_t line = 0; line < batch.lines; line += lines_at_once) {
      make_keys_(keys + line * batch.length, batch.inputs[0][line], lines_at_once * batch.length);
    }
    routines_.sort_by_rank(as<Position>(batch.output), keys, batch.lines, batch.length);
  }

  const SortRoutines& routines_ = routines<SortRoutines>();
  NarrowKeyMaker make_keys_;
  std::int64_t keys_;  ///< An offset in scratch.
};

class SortKernel final : public AxisKernel {
 public:
  SortKernel(const ArgSort& spec, const KernelLayouts& layouts)
      : AxisKernel(layouts, spec.axis, 6), make_keys_(key_maker(layouts.inputs[0].dtype)) {
    const std::int64_t length = layouts.inputs[0].shape[spec.axis];
    keys_ = reserve(length * 8);
    spare_keys_ = reserve(length * 8);
    spare_positions_ = reserve(length * 4 + cache_line);
  }

 private:
  void process(const Batch& batch) const override {
    for (std::int64_t line = 0; line < batch.lines; ++line) {
      sort_line(as<Position>(batch.output) + line * batch.length, batch.inputs[0][line],
                batch.length, batch.scratch);
    }
  }

  void sort_line(Position* positions, const std::byte* line, std::int64_t length,
                 std::byte* scratch) const {
    Key* keys = as<Key>(scratch + keys_);
    const Key greatest = make_keys_(keys, line, length);
    if (length <= longest_ranked && greatest >> 32 == 0) {
      auto* narrow = as<std::int32_t>(scratch + spare_positions_);
      std::transform(keys, keys + length, narrow,
                     [](Key key) { return static_cast<std::int32_t>(key ^ 0x80000000U); });
      routines_.sort_by_rank(positions, narrow, 1, length);
    } else if (length <= longest_compared) {
      std::iota(positions, positions + length, Position{0});
      std::sort(positions, positions + length, [keys](Position left, Position right) {
        return std::pair(keys[left], left) < std::pair(keys[right], right);
      });
    } else {
      radix_sort({keys, positions},
                 {as<Key>(scratch + spare_keys_), as<Position>(scratch + spare_positions_)}, length,
                 greatest);
    }
  }

  const SortRoutines& routines_ = routines<SortRoutines>();
  Key (*make_keys_)(Key*, const std::byte*, std::int64_t);
  std::int64_t keys_;  ///< These three are offsets in scratch.
  std::int64_t spare_keys_;
  std::int64_t spare_positions_;
};

/// A key that at least `count` keys do not exceed, and as a rule not many more: the keys are dealt
/// into twice that many groups, and it is the least of one of them. `minima` is scratch.
template <class K>
K bound_of_least(const K* keys, std::int64_t length, std::int64_t count, K* minima) {
  constexpr std::int64_t widest_vector = 16;
  const std::int64_t groups = round_up(2 * count, widest_vector);
  if (2 * groups > length) return std::numeric_limits<K>::max();
  std::copy_n(keys, groups, minima);
  for (std::int64_t start = groups; start + groups <= length; start += groups) {
    for (std::int64_t group = 0; group < groups; ++group) {
      minima[group] = std::min(minima[group], keys[start + group]);
    }
  }
  if constexpr (sizeof(K) == 4) {
    if (groups <= longest_ranked) {
      std::array<Position, longest_ranked> order;
      routines<SortRoutines>().sort_by_rank(order.data(), minima, 1, groups);
      return minima[order[count - 1]];
    }
  }
  std::nth_element(minima, minima + count - 1, minima + groups);
  return minima[count - 1];
}

/// Puts some ranks in order in linear time. It selects from the low end of the order, so for ranks
/// nearer the high end it reverses the line and inverts the keys. Only keys within a bound are ever
/// compared in pairs.
template <class K, class KeyMaker>
class SelectKernel final : public AxisKernel {
 public:
  SelectKernel(const ArgSort& spec, const KernelLayouts& layouts, KeyMaker make_keys)
      : AxisKernel(layouts, spec.axis, 1),
        make_keys_(make_keys),
        length_(layouts.inputs[0].shape[spec.axis]),
        is_mirrored_(length_ - spec.begin < spec.end),
        begin_(is_mirrored_ ? length_ - spec.end : spec.begin),
        end_(is_mirrored_ ? length_ - spec.begin : spec.end),
        keys_(reserve(length_ * sizeof(K))),
        spare_keys_(reserve(length_ * sizeof(K) + cache_line)),
        candidates_(reserve(length_ * sizeof(Position))) {}

 private:
  void process(const Batch& batch) const override {
    K* const keys = as<K>(batch.scratch + keys_);
    for (std::int64_t line = 0; line < batch.lines; ++line) {
      Position* const positions = as<Position>(batch.output) + line * length_;
      make_keys_(keys, batch.inputs[0][line], length_);
      if (is_mirrored_) mirror(keys, [](K key) { return ~key; });
      select(positions, keys, as<K>(batch.scratch + spare_keys_),
             as<Position>(batch.scratch + candidates_));
      if (is_mirrored_) {
        mirror(positions, [last = static_cast<Position>(length_ - 1)](Position position) {
          return last - position;
        });
      }
    }
  }

  template <class T, class Flip>
  void mirror(T* items, const Flip& flip) const {
    std::reverse(items, items + length_);
    std::transform(items, items + length_, items, flip);
  }

  void select(Position* positions, const K* keys, K* spare_keys, Position* candidates) const {
    const std::int64_t length = length_;
    const K bound = bound_of_least(keys, length, end_, spare_keys);
    // With no branch to mispredict: each position goes to both lists, and stays in one.
    std::int64_t count = 0;
    for (std::int64_t index = 0; index < length; ++index) {
      candidates[count] = positions[length - 1 - (index - count)] = static_cast<Position>(index);
      count += keys[index] <= bound ? 1 : 0;
    }
    if constexpr (sizeof(K) == 4) {
      if (count <= longest_ranked) {
        std::transform(candidates, candidates + count, spare_keys,
                       [keys](Position position) { return keys[position]; });
        routines_.sort_by_rank(positions, spare_keys, 1, count);
        std::transform(positions, positions + count, positions,
                       [candidates](Position candidate) { return candidates[candidate]; });
        return;
      }
    }
    const auto precedes = [keys](Position left, Position right) {
      return std::pair(keys[left], left) < std::pair(keys[right], right);
    };
    std::copy_n(candidates, count, positions);
    std::nth_element(positions, positions + end_ - 1, positions + count, precedes);
    if (begin_ > 0) std::nth_element(positions, positions + begin_, positions + end_, precedes);
    std::sort(positions + begin_, positions + end_, precedes);
  }

  const SortRoutines& routines_ = routines<SortRoutines>();
  KeyMaker make_keys_;
  std::int64_t length_;
  bool is_mirrored_;
  std::int64_t begin_;  ///< The ranks, in the mirror image if there is one.
  std::int64_t end_;
  std::int64_t keys_;  ///< These three are offsets in scratch.
  std::int64_t spare_keys_;
  std::int64_t candidates_;
};

template <class K, class KeyMaker>
std::unique_ptr<Kernel> select_kernel(const ArgSort& spec, const KernelLayouts& layouts,
                                      KeyMaker make_keys) {
  return std::make_unique<SelectKernel<K, KeyMaker>>(spec, layouts, make_keys);
}

/// Sorting by comparisons is so much slower than by radix that it must be for a small part.
bool is_worth_selecting(const ArgSort& spec, std::int64_t length) {
  constexpr std::int64_t elements_per_sorted_rank = 8;
  return spec.end > 0 && length > longest_never_selected &&
         (spec.end - spec.begin) * elements_per_sorted_rank <= length;
}

}  // namespace

std::unique_ptr<Kernel> prepare(const ArgSort& spec, const KernelLayouts& layouts) {
  const Layout& input = layouts.inputs[0];
  const bool is_narrow = size_of(working_dtype(input.dtype)) == 4;
  if (is_worth_selecting(spec, input.shape[spec.axis])) {
    return is_narrow ? select_kernel<std::int32_t>(spec, layouts, narrow_key_maker(input.dtype))
                     : select_kernel<Key>(spec, layouts, key_maker(input.dtype));
  }
  if (input.shape[spec.axis] <= longest_ranked && is_narrow) {
    return std::make_unique<RankKernel>(spec, layouts);
  }
  return std::make_unique<SortKernel>(spec, layouts);
}

}  // namespace plait::cpu
