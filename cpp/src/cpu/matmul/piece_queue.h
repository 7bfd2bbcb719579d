// The pieces that one thread takes of a list of products.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/matmul/grid.h"
#include "cpu/matmul/shared_packing.h"
#include "cpu/thread_pool.h"

namespace plait::cpu {

/// What the threads of one run have in common.
struct SharedProducts {
  const ProductList& products;
  const GridUnits& units;
  const Gemm& gemm;
  const SharedPacking& packing;
  /// Task i covers [cuts[i], cuts[i + 1]), as fractions of `cost`.
  std::span<const double> cuts;
  double cost;
  std::int64_t most_joined_rows;
  int threads;
  bool claims_ahead = true;  ///< Whether a thread may claim its next task in order to prefetch.
};

/// Goes through a task's products, their row blocks, and the pieces of those. It claims the next
/// task only when a piece of that is asked for, so a thread holds no work that it cannot soon
/// start.
class PieceQueue final : public Lookahead {
 public:
  PieceQueue(const SharedProducts& shared, TaskQueue& tasks) : shared_(shared), tasks_(tasks) {}

  /// It leaves the first round of tasks to the threads that are still starting.
  const Piece* peek() override {
    return find_next(shared_.claims_ahead && tasks_.claimed() >= shared_.threads);
  }
  /// Removes the next piece from the queue. It stays valid until this is called again.
  const Piece* take() {
    const Piece* const piece = find_next(/*may_claim=*/true);
    is_known_ = false;
    return piece;
  }

 private:
  const Piece* find_next(bool may_claim);

  // Each returns whether there was one.
  bool start_row_block();
  bool start_product();
  bool start_task();

  bool may_go_whole(std::int64_t row_block) const;
  void join_row_blocks();

  const SharedProducts& shared_;
  TaskQueue& tasks_;
  std::array<Piece, 2> slots_;  ///< They take turns, so that looking ahead copies nothing.
  const Piece* next_ = nullptr;
  bool is_known_ = false;

  // The task.
  double from_ = 0;
  double to_ = 0;
  std::int64_t next_product_ = 0;
  // The product.
  Product product_;
  bool is_one_piece_ = false;  ///< Then it needs no grid, which saves a small product time.
  std::optional<Grid> grid_;
  double product_cost_ = 0;
  Range cells_left_{};
  // The row block.
  Range rows_{};
  const std::byte* packed_left_ = nullptr;
  Range column_units_{};
  Range pieces_left_{};
};

}  // namespace plait::cpu
