// Packing once, for all threads, the factors that several of them will read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/matmul/grid.h"

namespace plait::cpu {

/// The room for shared factors in a kernel's workspace.
struct SharedRoom {
  std::int64_t bands = 0;
  std::int64_t left_bytes = 0;
  std::int64_t right_bytes = 0;  ///< Only a list of one product shares its right factor.

  /// A whole number of cache lines.
  std::int64_t bytes() const;
};

/// The left factors of the last bands of a list, as many as there is room for. Tasks take whole
/// bands until then, and pack each just before they use it, while it is warm.
class SharedPacking {
 public:
  /// Packs them, with up to so many threads.
  SharedPacking(const ProductList& products, const GridUnits& units, const Multiplier& multiplier,
                const SharedRoom& room, int threads, std::byte* memory);

  /// Null if the band is not among them.
  const std::byte* left(std::int64_t product, std::int64_t band) const;
  const std::byte* right() const { return right_; }

  struct Entry {
    std::int64_t product;
    std::int64_t band;
    std::byte* data;
  };

 private:
  void choose_bands(const ProductList& products, const GridUnits& units,
                    const Multiplier& multiplier, const SharedRoom& room, std::byte* memory);

  Entry* entries_;  ///< From the last band backwards.
  std::int64_t count_ = 0;
  std::byte* right_ = nullptr;
};

}  // namespace plait::cpu
