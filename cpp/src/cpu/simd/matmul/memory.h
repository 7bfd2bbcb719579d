// Panel addressing, prefetching and stores that the packing and GEMV routines share.
#pragma once

#include "cpu/matmul/routines.h"
#include "cpu/simd/microkernels/prefetcher.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {

[[gnu::always_inline]] inline std::int64_t smaller(std::int64_t a, std::int64_t b) {
  return a < b ? a : b;
}

/// Walks along a row of some panels, a vector at a time.
template <class Element>
class PanelCursor {
 public:
  explicit PanelCursor(const BasicPanels<Element>& panels) : panels_(panels) {}

  Element* position() const { return panels_.data + column_; }

  /// The same column, some rows further down.
  PanelCursor below(std::int64_t rows) const {
    PanelCursor moved = *this;
    moved.panels_.data += rows * panels_.width;
    return moved;
  }

  void advance() {
    column_ += lanes;
    if (column_ < panels_.width) return;
    column_ = 0;
    panels_.data += panels_.panel_stride;
  }

 private:
  BasicPanels<Element> panels_;
  std::int64_t column_ = 0;
};

/// Stores the first `count` vectors of a square, `stride` floats apart.
template <class Element>
[[gnu::always_inline]] inline void store_rows(const Floats (&square)[lanes], std::int64_t count,
                                              Element* destination, std::int64_t stride) {
#pragma GCC unroll 16
  for (int row = 0; row < lanes; ++row) {
    if (row < count) store_bits(destination + row * stride, square[row]);
  }
}

/// Prefetches the memory this far on, which need not exist. If its page is not mapped, each call
/// walks the page tables and takes a hundred times as long. So a GEMV, which calls it for each
/// cache line, stops at its operand's end.
[[gnu::always_inline]] inline void prefetch_ahead(const void* address, std::int64_t bytes) {
  const auto ahead = reinterpret_cast<std::uintptr_t>(address) + static_cast<std::uintptr_t>(bytes);
  __builtin_prefetch(reinterpret_cast<const void*>(ahead));
}

/// How far a stream is prefetched ahead: about what memory delivers during one miss.
inline constexpr std::int64_t prefetch_distance_bytes = 4096;

/// A stream reads this many neighbouring columns side by side.
inline constexpr int columns_together = 4;

/// How many columns of `bytes` each lie between those that a stream reads and those it prefetches.
inline std::int64_t columns_ahead(std::int64_t bytes) {
  return columns_together * (1 + (prefetch_distance_bytes - 1) / (columns_together * bytes));
}

/// Prefetches later columns while those that are taken together are read side by side. Where
/// short columns follow each other without a gap, it asks in the order of memory, which is a sixth
/// faster. Columns of about a page or more are better left as streams of their own.
class ColumnPrefetcher {
 public:
  /// Each column has `bytes`, of which `chunk_bytes` are read at a time.
  ColumnPrefetcher(std::int64_t stride, std::int64_t bytes, std::int64_t chunk_bytes)
      : ahead_(columns_ahead(bytes)),
        distance_(ahead_ * stride),
        pace_(stride == bytes && bytes <= most_short_bytes ? columns_together : 1),
        spacing_(pace_ > 1 ? chunk_bytes : stride) {}

  /// Called with the number of columns that are left, before each group of them.
  void stop_near_end(std::int64_t columns) {
    if (columns <= ahead_) distance_ = pace_ = spacing_ = 0;
  }

  /// For the chunks at this byte of the columns that start with `first`.
  [[gnu::always_inline]] void run(const void* first, std::int64_t byte) const {
#pragma GCC unroll 4
    for (int column = 0; column < columns_together; ++column) {
      prefetch_ahead(first, distance_ + pace_ * byte + column * spacing_);
    }
  }

 private:
  static constexpr std::int64_t most_short_bytes = 3072;

  std::int64_t ahead_;
  std::int64_t distance_;
  std::int64_t pace_;
  std::int64_t spacing_;
};

/// Fetches one line of each page of some columns, long before the rest. A mapped file has small
/// pages, and looking one up can take several misses, above all in a virtual machine.
class PagePrefetcher {
 public:
  /// Each column has `bytes`. It leaves alone those that lie far apart, or backwards.
  PagePrefetcher(const std::byte* first, std::int64_t columns, std::int64_t stride,
                 std::int64_t bytes)
      : first_(first),
        stride_(stride),
        end_(stride <= 4 * bytes ? (columns - 1) * stride : 0),
        columns_per_turn_(end_ > lead_bytes ? columns_ahead(bytes) : columns) {}

  /// Called before each group of columns, with the number of its first.
  [[gnu::always_inline]] void run(std::int64_t column) {
    if (column >= next_column_) [[unlikely]]
      fetch_from(column);
  }

 private:
  static constexpr std::int64_t page_bytes = 4096;
  static constexpr std::int64_t lead_bytes = 4 * page_bytes;

  /// Out of line, it takes no registers from the loop over short columns.
  [[gnu::noinline]] void fetch_from(std::int64_t column) {
    next_column_ = column + columns_per_turn_;
    const std::int64_t due =
        smaller((next_column_ + columns_together) * stride_ + lead_bytes, end_);
    for (; next_ < due; next_ += page_bytes) {
      __builtin_prefetch(first_ + next_, /*rw=*/0, into_l2_cache);
    }
  }

  const std::byte* first_;
  std::int64_t stride_;
  std::int64_t end_;
  std::int64_t columns_per_turn_;
  std::int64_t next_column_ = 0;
  std::int64_t next_ = page_bytes;  ///< The offset of the next line to fetch.
};

/// Adds up the lanes of each of four vectors, which takes fewer steps than one by one, and adds or
/// assigns the first `count` totals to `totals`.
[[gnu::always_inline]] inline void write_lane_sums(const Floats (&sums)[columns_together],
                                                   std::int64_t count, bool accumulates,
                                                   float* totals) {
  Floats a = sums[0], b = sums[1], c = sums[2], d = sums[3];
  transpose_quads(a, b, c, d);
  Floats total = (a + b) + (c + d);
  if constexpr (lanes > 4) total += shuffle<SwapLanes<4>>(total, total);
  if constexpr (lanes > 8) total += shuffle<SwapLanes<8>>(total, total);
  using Quad = float __attribute__((vector_size(16)));
  const Quad quad = __builtin_shufflevector(total, total, 0, 1, 2, 3);
  if (count >= columns_together) {
    return store_bits(totals, accumulates ? load_bits<Quad>(totals) + quad : quad);
  }
  for (int column = 0; column < count; ++column) {
    totals[column] = accumulates ? totals[column] + quad[column] : quad[column];
  }
}

}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE
