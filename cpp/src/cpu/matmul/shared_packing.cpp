// The workspace holds a table of the shared bands, then the right factor, and then those bands.
#include "cpu/matmul/shared_packing.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/thread_pool.h"

namespace plait::cpu {
namespace {

std::int64_t table_bytes(const SharedRoom& room) {
  return whole_cache_lines(room.bands * std::int64_t{sizeof(SharedPacking::Entry)});
}

Product band_of(const Product& product, const GridUnits& units, std::int64_t band) {
  return part_of(product, Grid(product, units).rows_of(band), {0, product.columns});
}

}  // namespace

std::int64_t SharedRoom::bytes() const { return table_bytes(*this) + right_bytes + left_bytes; }

SharedPacking::SharedPacking(const ProductList& products, const GridUnits& units,
                             const Multiplier& multiplier, const SharedRoom& room, int threads,
                             std::byte* memory)
    : entries_(reinterpret_cast<Entry*>(memory)) {
  if (room.bytes() == 0) return;
  memory += table_bytes(room);
  if (room.right_bytes > 0) right_ = memory;
  choose_bands(products, units, multiplier, room, memory + room.right_bytes);

  const auto pack = [&](const Product& product, Side side, std::int64_t chunk, std::byte* data) {
    const std::int64_t first = chunk * lines_packed_together;
    const std::int64_t end = std::min(first + lines_packed_together,
                                      side == Side::Left ? product.rows : product.columns);
    if (first < end) multiplier.pack(product, side, {first, end}, data);
  };
  const std::int64_t band_chunks = divide_up(units.band_rows + units.rows, lines_packed_together);
  const std::int64_t right_chunks =
      right_ != nullptr ? divide_up(products.at(0).columns, lines_packed_together) : 0;
  parallel_for(right_chunks + count_ * band_chunks, threads,
               [&](std::int64_t task, int /*thread*/) {
                 if (task < right_chunks) return pack(products.at(0), Side::Right, task, right_);
                 const Entry& entry = entries_[(task - right_chunks) / band_chunks];
                 pack(band_of(products.at(entry.product), units, entry.band), Side::Left,
                      (task - right_chunks) % band_chunks, entry.data);
               });
}

void SharedPacking::choose_bands(const ProductList& products, const GridUnits& units,
                                 const Multiplier& multiplier, const SharedRoom& room,
                                 std::byte* memory) {
  std::int64_t used = 0;
  for (std::int64_t index = products.size() - 1; index >= 0 && count_ < room.bands; --index) {
    if (products.cost_before(index) == products.cost_before(index + 1)) continue;
    const Product product = products.at(index);
    for (std::int64_t band = Grid(product, units).bands() - 1; band >= 0; --band) {
      const std::int64_t bytes = multiplier.packed_bytes(band_of(product, units, band), Side::Left);
      if (count_ == room.bands || used + bytes > room.left_bytes) return;
      if (bytes > 0) entries_[count_++] = {index, band, memory + used};
      used += bytes;
    }
  }
}

const std::byte* SharedPacking::left(std::int64_t product, std::int64_t band) const {
  const std::span entries(entries_, static_cast<std::size_t>(count_));
  const auto place_of = [](const Entry& entry) { return std::pair(entry.product, entry.band); };
  const auto found =
      std::ranges::lower_bound(entries, std::pair(product, band), std::greater(), place_of);
  return found != entries.end() && place_of(*found) == std::pair(product, band) ? found->data
                                                                                : nullptr;
}

}  // namespace plait::cpu
