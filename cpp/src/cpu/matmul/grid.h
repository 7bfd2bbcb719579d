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
  /// If not zero, a product is cut along one side, into equal cells that so many threads share
  /// evenly. `block_rows` still bounds a cell. No product may be wider than `piece_columns()`.
  int one_side_threads = 0;

  /// The most columns that one GEMM call takes, but for the grid's remainder.
  std::int64_t piece_columns() const { return std::max(columns, usual_piece_columns); }
};

/// The last unit of rows takes the remainder as well, so no cut leaves a sliver, and the bits of
/// the result do not depend on the cuts. Leftover columns join the last unit too, or form their own
/// if they fill half of one. That keeps the cells near the equal cost that tasks assume.
/// With `one_side_threads`, a unit of columns is an equal share of them, at whole `units.columns`.
class Grid {
 public:
  Grid(const Extents& size, const GridUnits& units)
      : size_(size),
        units_(units),
        row_units_(std::max<std::int64_t>(size.rows / units.rows, 1)),
        column_units_(
            std::max<std::int64_t>((size.columns + units.columns / 2) / units.columns, 1)),
        row_blocks_(divide_up(row_units_, units.block_rows / units.rows)) {
    if (units.one_side_threads > 0) cut_one_side();
  }

  std::int64_t row_blocks() const { return row_blocks_; }
  std::int64_t column_units() const { return column_units_; }
  std::int64_t cells() const { return row_blocks_ * column_units_; }

  Range rows_of(std::int64_t row_block) const {
    return {first_row_of(row_block),
            row_block + 1 == row_blocks_ ? size_.rows : first_row_of(row_block + 1)};
  }
  Range columns_of(Range units) const {
    return {first_column_of(units.begin), first_column_of(units.end)};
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
  // Cells of about this size spend a tenth of their time on the operand that they all read.
  static constexpr std::int64_t one_side_rows = 72;
  static constexpr std::int64_t one_side_columns = 128;
  static constexpr std::int64_t most_cells_per_thread = 4;
  /// Half of fewer columns is too few tiles to repay reading the left operand again.
  static constexpr std::int64_t fewest_columns_to_halve = 80;

  /// It cuts the longer side. Rows count for more, since threads that take whole rows write apart.
  void cut_one_side() {
    const auto cells_in = [threads = units_.one_side_threads](std::int64_t length,
                                                              std::int64_t usual) {
      const std::int64_t each = (length + threads * usual / 2) / (threads * usual);
      return threads * std::clamp<std::int64_t>(each, 1, most_cells_per_thread);
    };
    const std::int64_t whole_units = size_.columns / units_.columns;
    const bool is_narrow = whole_units < 2 || size_.columns < fewest_columns_to_halve;
    if (row_units_ > 1 && (is_narrow || 3 * size_.rows > 2 * size_.columns)) {
      row_blocks_ = std::clamp(cells_in(size_.rows, one_side_rows), row_blocks_, row_units_);
      column_units_ = 1;
    } else {
      column_units_ =
          std::clamp<std::int64_t>(whole_units, 1, cells_in(size_.columns, one_side_columns));
    }
  }

  std::int64_t first_column_of(std::int64_t unit) const {
    if (unit == column_units_) return size_.columns;
    if (units_.one_side_threads == 0) return unit * units_.columns;
    const std::int64_t even = size_.columns * unit / column_units_;
    return (even + units_.columns / 2) / units_.columns * units_.columns;
  }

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
