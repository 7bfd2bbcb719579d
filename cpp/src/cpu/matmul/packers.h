// Packing: copying an operand into the layout that a microkernel reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "cpu/matmul/routines.h"
#include "cpu/sizes.h"

namespace plait::cpu {

/// Either operand of a product, as `count` lines: the left one's rows, or the right one's columns.
struct GemmOperand {
  Matrix matrix;  ///< A row for each line.
  std::int64_t count;
  std::int64_t depth;
  /// With these, `matrix` holds packed codes. Unlike `{}`, `nullopt` takes no time to clear them.
  std::optional<QuantizationGroups> groups = std::nullopt;
  int group_size = 0;  ///< Of the product, whichever operand this is.
  int terms = 1;       ///< How many bfloat16 values an element becomes.

  GemmOperand part(std::int64_t line, std::int64_t step, std::int64_t new_count,
                   std::int64_t new_depth) const {
    GemmOperand block = *this;
    block.matrix = groups ? groups->words_from(matrix, line, step) : matrix.from(line, step);
    block.count = new_count;
    block.depth = new_depth;
    if (groups) block.groups = groups->from(line, step);
    return block;
  }
};

class Packer {
 public:
  /// A microkernel reads whole multiples of `line_unit` lines, which may be packed separately.
  explicit Packer(std::int64_t line_unit) : line_unit_(line_unit) {}
  virtual ~Packer() = default;

  virtual std::int64_t line_bytes(const GemmOperand& operand) const = 0;
  /// Whether the microkernel can read the operand where it lies.
  virtual bool is_packed_already(const GemmOperand& /*operand*/) const { return false; }

  std::int64_t line_unit() const { return line_unit_; }
  std::int64_t bytes(const GemmOperand& operand) const {
    return whole_cache_lines(round_up(operand.count, line_unit_) * line_bytes(operand));
  }

  PackedOperand pack(const GemmOperand& operand, std::byte* packed) const {
    write(operand, packed);
    return view(operand, packed);
  }
  /// Describes memory that `pack` has already written.
  PackedOperand view(const GemmOperand& operand, const std::byte* packed) const {
    return {packed, {line_bytes(operand), nullptr}, 1, operand.terms};
  }

 private:
  virtual void write(const GemmOperand& operand, std::byte* packed) const = 0;

  std::int64_t line_unit_;
};

inline PackedOperand in_place(const GemmOperand& operand) {
  return {operand.matrix.origin, operand.matrix.rows, operand.matrix.element_bytes};
}

using PackerHandle = std::shared_ptr<const Packer>;

/// What a microkernel reads at once. Lines are padded with anything, and steps with zeros.
struct PackingUnit {
  std::int64_t lines;
  std::int64_t steps;
};

PackerHandle float_rows();
PackerHandle float_panels(std::int64_t width);
PackerHandle bfloat16_rows(PackingUnit unit);
PackerHandle bfloat16_panels(std::int64_t width, PackingUnit unit);

enum class Integers : std::uint8_t { Int16, Int8 };

PackerHandle integer_rows(Integers integers, std::int64_t line_unit);
PackerHandle integer_panels(Integers integers, std::int64_t width, std::int64_t line_unit);

/// The floats of a cache line. They are also a whole number of vectors, in every instruction set.
inline constexpr std::int64_t cache_line_floats = 16;

/// The stride for rows of scratch. A spare cache line keeps them from competing for one set of the
/// cache.
constexpr std::int64_t padded(std::int64_t floats) {
  return round_up(floats, cache_line_floats) + cache_line_floats;
}

}  // namespace plait::cpu
