// The workspace holds a table of the shared row blocks, then the right operand, and then those row
// blocks.
#include "cpu/matmul/shared_packing.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/thread_pool.h"

namespace plait::cpu {
namespace {

std::int64_t table_bytes(const SharedPackingSize& size) {
  return whole_cache_lines(size.row_blocks * std::int64_t{sizeof(SharedPacking::Entry)});
}

Product row_block_of(const Product& product, const GridUnits& units, std::int64_t row_block) {
  return part_of(product, Grid(product, units).rows_of(row_block), {0, product.columns});
}

/// How many lines one task packs.
std::int64_t chunk_lines(const Product& product, Side side) {
  return side == Side::Left ? lines_packed_together : product.column_unit(lines_packed_together);
}

}  // namespace

std::int64_t SharedPackingSize::bytes() const {
  return table_bytes(*this) + right_bytes + left_bytes;
}

SharedPacking::SharedPacking(const ProductList& products, const GridUnits& units, const Gemm& gemm,
                             const SharedPackingSize& size, int threads, std::byte* memory)
    : entries_(reinterpret_cast<Entry*>(memory)) {
  if (size.bytes() == 0) return;
  memory += table_bytes(size);
  if (size.right_bytes > 0) right_ = memory;
  choose_row_blocks(products, units, gemm, size, memory + size.right_bytes);

  const auto pack = [&](const Product& product, Side side, std::int64_t chunk, std::byte* data) {
    const std::int64_t lines = chunk_lines(product, side);
    const std::int64_t first = chunk * lines;
    const std::int64_t end =
        std::min(first + lines, side == Side::Left ? product.rows : product.columns);
    if (first < end) gemm.pack(product, side, {first, end}, data);
  };
  const std::int64_t chunks_per_block =
      divide_up(units.block_rows + units.rows, lines_packed_together);
  const std::int64_t right_chunks =
      right_ != nullptr
          ? divide_up(products.at(0).columns, chunk_lines(products.at(0), Side::Right))
          : 0;
  parallel_for(right_chunks + count_ * chunks_per_block, threads,
               [&](std::int64_t task, int /*thread*/) {
                 if (task < right_chunks) return pack(products.at(0), Side::Right, task, right_);
                 const Entry& entry = entries_[(task - right_chunks) / chunks_per_block];
                 pack(row_block_of(products.at(entry.product), units, entry.row_block), Side::Left,
                      (task - right_chunks) % chunks_per_block, entry.data);
               });
}

void SharedPacking::choose_row_blocks(const ProductList& products, const GridUnits& units,
                                      const Gemm& gemm, const SharedPackingSize& size,
                                      std::byte* memory) {
  std::int64_t used = 0;
  for (std::int64_t index = products.size() - 1; index >= 0 && count_ < size.row_blocks; --index) {
    if (products.cost_before(index) == products.cost_before(index + 1)) continue;
    const Product product = products.at(index);
    for (std::int64_t row_block = Grid(product, units).row_blocks() - 1; row_block >= 0;
         --row_block) {
      const std::int64_t bytes =
          gemm.packed_bytes(row_block_of(product, units, row_block), Side::Left);
      if (count_ == size.row_blocks || used + bytes > size.left_bytes) return;
      if (bytes > 0) entries_[count_++] = {index, row_block, memory + used};
      used += bytes;
    }
  }
}

const std::byte* SharedPacking::left(std::int64_t product, std::int64_t row_block) const {
  const std::span entries(entries_, static_cast<std::size_t>(count_));
  const auto place_of = [](const Entry& entry) {
    return std::pair(entry.product, entry.row_block);
  };
  const auto found =
      std::ranges::lower_bound(entries, std::pair(product, row_block), std::greater(), place_of);
  return found != entries.end() && place_of(*found) == std::pair(product, row_block) ? found->data
                                                                                     : nullptr;
}

}  // namespace plait::cpu
