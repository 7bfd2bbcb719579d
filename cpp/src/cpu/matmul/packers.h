// Copying a factor into the form that a microkernel reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "cpu/matmul/routines.h"
#include "cpu/sizes.h"

namespace plait::cpu {

/// Either factor of a product, as lines along the depth.
struct Factor {
  Matrix lines;  ///< A row for each line.
  std::int64_t count;
  std::int64_t depth;
  std::optional<Groups> groups{};  ///< With these, `lines` holds words.
  int group_size = 0;              ///< Of the product, whichever factor this is.
  int terms = 1;                   ///< How many bfloat16 values an element becomes.

  Factor part(std::int64_t line, std::int64_t step, std::int64_t new_count,
              std::int64_t new_depth) const {
    if (!groups) return {lines.from(line, step), new_count, new_depth, {}, group_size, terms};
    return {groups->words_from(lines, line, step),
            new_count,
            new_depth,
            groups->from(line, step),
            group_size,
            terms};
  }
};

class Packer {
 public:
  /// A microkernel reads whole multiples of `line_unit` lines, which may be packed separately.
  explicit Packer(std::int64_t line_unit) : line_unit_(line_unit) {}
  virtual ~Packer() = default;

  virtual std::int64_t line_bytes(const Factor& factor) const = 0;
  /// Whether the microkernel can read the factor where it lies.
  virtual bool is_packed_already(const Factor& /*factor*/) const { return false; }

  std::int64_t line_unit() const { return line_unit_; }
  std::int64_t bytes(const Factor& factor) const {
    return whole_cache_lines(round_up(factor.count, line_unit_) * line_bytes(factor));
  }

  PackedLines pack(const Factor& factor, std::byte* packed) const {
    write(factor, packed);
    return view(factor, packed);
  }
  /// What `pack` gave.
  PackedLines view(const Factor& factor, const std::byte* packed) const {
    return {packed, {line_bytes(factor), nullptr}, 1, factor.terms};
  }

 private:
  virtual void write(const Factor& factor, std::byte* packed) const = 0;

  std::int64_t line_unit_;
};

inline PackedLines in_place(const Factor& factor) {
  return {factor.lines.origin, factor.lines.rows, factor.lines.element_bytes};
}

using PackerHandle = std::shared_ptr<const Packer>;

/// What a microkernel reads at once. Lines are padded with anything, and steps with zeros.
struct Granule {
  std::int64_t lines;
  std::int64_t steps;
};

PackerHandle float_rows();
PackerHandle float_panels(std::int64_t width);
PackerHandle pair_rows(Granule granule);
PackerHandle pair_panels(std::int64_t width, Granule granule);

enum class Integers : std::uint8_t { Int16, Int8 };

PackerHandle integer_rows(Integers integers, std::int64_t line_unit);
PackerHandle integer_panels(Integers integers, std::int64_t width, std::int64_t line_unit);

/// The floats of a cache line. They are also a whole number of vectors, in every instruction set.
inline constexpr std::int64_t line_floats = 16;

/// The stride for rows of scratch. A spare line keeps them from competing for one set of the cache.
constexpr std::int64_t padded(std::int64_t floats) {
  return round_up(floats, line_floats) + line_floats;
}

}  // namespace plait::cpu
