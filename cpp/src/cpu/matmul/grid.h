// Cutting a product in two dimensions: into row blocks, and each of those into units of columns.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/matmul/gemm.h"

namespace plait::cpu {

/// The same for every product of a kernel.
struct GridUnits {
  std::int64_t rows;
  std::int64_t block_rows;
  std::int64_t columns;

  /// The most columns that one GEMM call takes, but for the grid's remainder.
  std::int64_t piece_columns() const { return std::max(columns, usual_piece_columns); }
};

/// The last unit of rows takes the remainder as well, so no cut leaves a sliver, and the bits of
/// the result do not depend on the cuts. Leftover columns join the last unit too, or form their own
/// if they fill half of one. That keeps the cells near the equal cost that tasks assume.
class Grid {
 public:
  Grid(const Extents& size, const GridUnits& units)
      : size_(size),
        units_(units),
        row_units_(std::max<std::int64_t>(size.rows / units.rows, 1)),
        column_units_(
            std::max<std::int64_t>((size.columns + units.columns / 2) / units.columns, 1)),
        row_blocks_(divide_up(row_units_, units.block_rows / units.rows)) {}

  std::int64_t row_blocks() const { return row_blocks_; }
  std::int64_t column_units() const { return column_units_; }
  std::int64_t cells() const { return row_blocks_ * column_units_; }

  Range rows_of(std::int64_t row_block) const {
    return {first_row_of(row_block),
            row_block + 1 == row_blocks_ ? size_.rows : first_row_of(row_block + 1)};
  }
  Range columns_of(Range units) const {
    return {units.begin * units_.columns,
            units.end == column_units_ ? size_.columns : units.end * units_.columns};
  }
  /// How many pieces so many units of columns make.
  std::int64_t pieces_in(std::int64_t units) const {
    return divide_up(units, units_.piece_columns() / units_.columns);
  }

  Extents largest_piece() const {
    return {std::min(size_.rows, units_.block_rows + units_.rows),
            std::min(size_.columns, units_.piece_columns() + units_.columns), size_.depth};
  }

 private:
  /// The unit that is nearest to an even cut, and leaves one for each later block.
  std::int64_t first_row_of(std::int64_t row_block) const {
    const std::int64_t even = size_.rows * row_block / row_blocks_;
    const std::int64_t nearest = (even + units_.rows / 2) / units_.rows;
    return std::min(nearest, row_units_ - (row_blocks_ - row_block)) * units_.rows;
  }

  Extents size_;
  GridUnits units_;
  std::int64_t row_units_;
  std::int64_t column_units_;
  std::int64_t row_blocks_;
};

inline Product part_of(const Product& product, Range rows, Range columns) {
  return product.part({rows.begin, columns.begin, 0}, {rows.size(), columns.size(), product.depth});
}

class ProductList {
 public:
  virtual ~ProductList() = default;
  virtual std::int64_t size() const = 0;
  virtual Product at(std::int64_t index) const = 0;
  /// The cost, in any unit, of the products before `index`, which may be `size()`. A product of no
  /// cost is left out.
  virtual std::int64_t cost_before(std::int64_t index) const = 0;
};

}  // namespace plait::cpu
