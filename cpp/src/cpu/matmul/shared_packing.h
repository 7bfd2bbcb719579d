// Packing once, for all threads, the operands that several of them will read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/matmul/grid.h"

namespace plait::cpu {

/// How much of a kernel's workspace is set aside for shared operands.
struct SharedPackingSize {
  std::int64_t row_blocks = 0;
  std::int64_t left_bytes = 0;
  std::int64_t right_bytes = 0;  ///< Only a list of one product shares its right operand.

  /// A whole number of cache lines.
  std::int64_t bytes() const;
};

/// Packs the left operands of the last row blocks of a list, as many as fit. A task takes an
/// earlier row block whole, and packs it just before use, so that it is still in the cache.
class SharedPacking {
 public:
  /// Packs them, with up to so many threads.
  SharedPacking(const ProductList& products, const GridUnits& units, const Gemm& gemm,
                const SharedPackingSize& size, int threads, std::byte* memory);

  /// Null if the row block is not among them.
  const std::byte* left(std::int64_t product, std::int64_t row_block) const;
  const std::byte* right() const { return right_; }

  struct Entry {
    std::int64_t product;
    std::int64_t row_block;
    std::byte* data;
  };

 private:
  void choose_row_blocks(const ProductList& products, const GridUnits& units, const Gemm& gemm,
                         const SharedPackingSize& size, std::byte* memory);

  Entry* entries_;  ///< From the last row block backwards.
  std::int64_t count_ = 0;
  std::byte* right_ = nullptr;
};

}  // namespace plait::cpu
