// Turning a range of the products' cost into cells of their grids, and those into pieces.
#include "cpu/matmul/piece_queue.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

namespace plait::cpu {
namespace {

/// The first product that ends after `cost`.
std::int64_t product_at(const ProductList& products, double cost) {
  Range candidates = {0, products.size()};
  while (candidates.size() > 0) {
    const std::int64_t middle = candidates.begin + candidates.size() / 2;
    if (static_cast<double>(products.cost_before(middle + 1)) > cost) {
      candidates.end = middle;
    } else {
      candidates.begin = middle + 1;
    }
  }
  return candidates.begin;
}

}  // namespace

const Piece* PieceQueue::find_next(bool may_claim) {
  if (std::exchange(is_known_, true)) return next_;
  Piece* const slot = &slots_[next_ == slots_.data() ? 1 : 0];
  while (pieces_left_.size() <= 0) {
    if (!start_row_block() && !start_product()) {
      if (!may_claim) {
        is_known_ = false;
        return nullptr;
      }
      if (!start_task()) return next_ = nullptr;
    }
    if (std::exchange(is_one_piece_, false)) {
      return next_ = new (slot) Piece{product_,
                                      {shared_.packing.left(next_product_ - 1, 0), product_.rows},
                                      {shared_.packing.right(), product_.columns}};
    }
  }
  const Range columns =
      grid_->columns_of(column_units_.part(pieces_left_.begin++, pieces_left_.end));
  return next_ = new (slot) Piece{part_of(product_, rows_, columns),
                                  {packed_left_, rows_.size()},
                                  {shared_.packing.right(), product_.columns, columns.begin}};
}

bool PieceQueue::start_row_block() {
  if (cells_left_.size() <= 0) return false;
  const std::int64_t width = grid_->column_units();
  const std::int64_t row_block = cells_left_.begin / width;
  const std::int64_t first_cell = row_block * width;
  rows_ = grid_->rows_of(row_block);
  packed_left_ = shared_.packing.left(next_product_ - 1, row_block);
  column_units_ = {cells_left_.begin - first_cell, std::min(cells_left_.end - first_cell, width)};
  cells_left_.begin = first_cell + width;
  // A row block that each task would pack again goes whole to the task that has its first cell.
  if (column_units_.size() < width && packed_left_ == nullptr && may_go_whole(row_block) &&
      shared_.gemm.packed_bytes(part_of(product_, rows_, {0, product_.columns}), Side::Left) > 0) {
    column_units_ = {0, column_units_.begin == 0 ? width : 0};
  }
  if (column_units_.size() == width && packed_left_ == nullptr) join_row_blocks();
  pieces_left_ = {0, grid_->pieces_in(column_units_.size())};
  return true;
}

/// One thread must not be left with a block while the others run out of work. So the block may not
/// exceed half a thread's share of all the work, nor its share of what remains.
bool PieceQueue::may_go_whole(std::int64_t row_block) const {
  const double cost = product_cost_ / static_cast<double>(grid_->row_blocks());
  const double start = static_cast<double>(shared_.products.cost_before(next_product_ - 1)) +
                       cost * static_cast<double>(row_block);
  return cost * shared_.threads <= std::min(shared_.cost / 2, shared_.cost - start);
}

/// Row blocks may be short so that there are enough to share. Those of one task need not stay so.
void PieceQueue::join_row_blocks() {
  const std::int64_t width = grid_->column_units();
  for (; cells_left_.size() >= width; cells_left_.begin += width) {
    const std::int64_t row_block = cells_left_.begin / width;
    const Range joined = {rows_.begin, grid_->rows_of(row_block).end};
    if (joined.size() > shared_.most_joined_rows ||
        shared_.packing.left(next_product_ - 1, row_block) != nullptr) {
      return;
    }
    rows_ = joined;
  }
}

bool PieceQueue::start_product() {
  const ProductList& products = shared_.products;
  const auto start = static_cast<double>(products.cost_before(next_product_));
  if (start >= to_) return false;
  const std::int64_t index = next_product_++;
  product_cost_ = static_cast<double>(products.cost_before(index + 1)) - start;
  if (product_cost_ == 0) {
    next_product_ = product_at(products, start);  // With few tokens, most experts are empty.
    return true;
  }
  new (&product_) Product(products.at(index));  // An assignment would copy it once more.
  is_one_piece_ = start >= from_ && start + product_cost_ <= to_ &&
                  product_.rows <= shared_.units.block_rows &&
                  product_.columns <= shared_.units.piece_columns();
  if (is_one_piece_) return true;
  grid_.emplace(product_, shared_.units);
  const auto cell_at = [&](double cost) -> std::int64_t {
    if (cost <= start) return 0;
    if (cost >= start + product_cost_) return grid_->cells();
    return std::llround((cost - start) / product_cost_ * static_cast<double>(grid_->cells()));
  };
  cells_left_ = {cell_at(from_), cell_at(to_)};
  return true;
}

bool PieceQueue::start_task() {
  const std::optional<std::int64_t> task = tasks_.claim();
  if (!task) return false;
  from_ = shared_.cuts[*task] * shared_.cost;
  to_ = shared_.cuts[*task + 1] * shared_.cost;
  next_product_ = *task == 0 ? 0 : product_at(shared_.products, from_);
  return true;
}

}  // namespace plait::cpu
