// Sharing a list of products of unequal sizes among the threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/backend.h"
#include "cpu/matmul/grid.h"
#include "cpu/matmul/shared_packing.h"

namespace plait::cpu {

/// The products are laid end to end by cost, and each task takes one range of that cost: many
/// small products, or some cells of a large one's grid. So neither idle experts nor a crowded one
/// unbalance the threads. The ranges come in rounds that shrink towards the end, so that the
/// threads finish together.
class Scheduler {
 public:
  /// For about `count` products of the `typical` size, which have the dtypes of `largest` and do
  /// not exceed it. `is_single` promises that there is just one, of that very size.
  Scheduler(const Product& largest, const Extents& typical, std::int64_t count, bool is_single);

  std::size_t workspace_bytes() const;
  WorkEstimate estimate() const { return estimate_; }
  void run(const ProductList& products, std::byte* workspace) const;

 private:
  void choose_gemm(Product largest, std::int64_t typical_rows, bool is_single);
  bool suits_one_side(const Product& largest, const Extents& typical, std::int64_t count,
                      int threads) const;
  void shorten_row_blocks(const Product& typical, std::int64_t count, bool is_single, int threads);
  void share_left(const Product& typical, std::int64_t count);

  std::int64_t most_joined_rows_ = 0;
  GridUnits units_;
  std::unique_ptr<Gemm> gemm_;
  int threads_;
  bool claims_ahead_;
  SharedPackingSize shared_size_;
  WorkEstimate estimate_;
  /// Task i covers [cuts_[i], cuts_[i + 1]), as fractions of the whole cost.
  std::vector<double> cuts_;
};

/// A kernel that runs the list `Products(form, arguments)`. That list may use the first
/// `list_bytes` of the workspace, and the scheduler has the rest.
template <class Problem, class Products>
class ScheduledKernel final : public Kernel {
 public:
  ScheduledKernel(Problem problem, Scheduler scheduler, std::size_t list_bytes = 0)
      : problem_(std::move(problem)), scheduler_(std::move(scheduler)), list_bytes_(list_bytes) {}

  std::size_t workspace_bytes() const override {
    return list_bytes_ + scheduler_.workspace_bytes();
  }
  WorkEstimate estimate() const override { return scheduler_.estimate(); }

  void run(const KernelArguments& arguments) const override {
    scheduler_.run(Products(problem_, arguments), arguments.workspace + list_bytes_);
  }

 private:
  Problem problem_;
  Scheduler scheduler_;
  std::size_t list_bytes_;
};

}  // namespace plait::cpu
