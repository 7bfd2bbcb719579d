// The cache of blocks, and its limits.
#include "core/block_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "core/locking.h"
#include "core/memory_reservation.h"
#include "core/poison.h"
#include "core/regions.h"
#include "core/system_memory.h"
#include "core/topology.h"
#include "plait/memory.h"

namespace plait {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Fresh pages, or no data. Blocks that can hold a huge page start on one.
PageBlock map_block(std::size_t size) {
  const std::size_t capacity = round_up(size, block_unit);
  const std::size_t boundary = capacity >= huge_page ? huge_page : block_unit;
  if (!reserve_memory(capacity)) return {};
  void* mapping =
      mmap(nullptr, capacity + boundary, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapping == MAP_FAILED) return {};
  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  // Mappings grow downwards, so one that keeps its upper end merges with the one before it. With
  // gaps between them, a process could have only 65,530.
  const std::size_t lead = boundary - address % boundary;
  std::byte* const data = static_cast<std::byte*>(mapping) + lead;
  munmap(mapping, lead);
  if (lead < boundary) munmap(data + capacity, boundary - lead);
#ifdef MADV_HUGEPAGE
  if (boundary == huge_page) madvise(data, capacity, MADV_HUGEPAGE);
#endif
  if (boundary == huge_page) interleave_pages(data, capacity);
  Sanitizer::get().forbid(data, capacity);
  add_region({data, capacity});
  return {data, capacity};
}

void unmap_block(PageBlock block) {
  remove_region(block.data);
  Sanitizer::get().allow(block.data, block.capacity);
  munmap(block.data, block.capacity);
}

class BlockCache {
 public:
  PageBlock take(std::size_t size) {
    const ShortLock lock;
    PageBlock block = take_closest(size);
    if (block.data == nullptr) {
      // Blocks of sizes that no longer come up must not push the process far past its real peak.
      const std::size_t peak = std::max(peak_lent_, lent_ + size);
      shrink_to(peak + std::max(peak / 4, least_headroom) - lent_ - size);
      keep_limits(size);
      block = map_block(size);
    }
    if (block.data == nullptr) {
      shrink_to(0);
      block = map_block(size);
    }
    lent_ += block.capacity;
    peak_lent_ = std::max(peak_lent_, lent_);
    return block;
  }

  void give_back(PageBlock block) {
    const ShortLock lock;
    lent_ -= block.capacity;
    cached_ += block.capacity;
    by_age_.emplace(++clock_, block);
    by_size_.emplace(block.capacity, -clock_);
    keep_limits();
  }

  std::size_t cached() {
    const ShortLock lock;
    return cached_;
  }

  std::size_t set_cache_limit(std::size_t bytes) { return set(cache_limit_, bytes); }
  std::size_t set_memory_limit(std::size_t bytes) { return set(memory_limit_, bytes); }

  std::size_t memory_limit() {
    const ShortLock lock;
    return memory_limit_;
  }

  void clear() {
    const ShortLock lock;
    shrink_to(0);
  }

 private:
  static constexpr std::size_t least_headroom = std::size_t{256} << 20;

  std::size_t set(std::size_t& limit, std::size_t bytes) {
    const ShortLock lock;
    const std::size_t previous = std::exchange(limit, bytes);
    keep_limits();
    return previous;
  }

  void keep_limits(std::size_t about_to_lend = 0) {
    const std::size_t room = memory_limit_ - std::min(memory_limit_, lent_ + about_to_lend);
    shrink_to(std::min(cache_limit_, room));
  }

  /// The smallest block that fits without wasting half of itself; of equals, the warmest.
  PageBlock take_closest(std::size_t size) {
    const auto best = by_size_.lower_bound({size, -clock_});
    if (best == by_size_.end() || best->first / 2 > size) return {};
    return remove(-best->second);
  }

  PageBlock remove(std::int64_t time) {
    const PageBlock block = by_age_.extract(time).mapped();
    by_size_.erase({block.capacity, -time});
    cached_ -= block.capacity;
    return block;
  }

  void shrink_to(std::size_t bytes) {
    while (cached_ > bytes) unmap_block(remove(by_age_.begin()->first));
  }

  std::int64_t clock_ = 0;  // Counts the blocks that come back.
  std::map<std::int64_t, PageBlock> by_age_;
  std::set<std::pair<std::size_t, std::int64_t>> by_size_;  // Capacities, and negated times.
  std::size_t cached_ = 0;
  std::size_t lent_ = 0;
  std::size_t peak_lent_ = 0;
  std::size_t memory_limit_ = total_memory();
  std::size_t cache_limit_ = memory_limit_ / 3;
};

/// Never destroyed: arrays in static objects may be freed after any destructor has run.
BlockCache& block_cache() {
  static auto* const cache = new BlockCache;
  return *cache;
}

}  // namespace

PageBlock take_block(std::size_t size) { return block_cache().take(size); }
void give_back_block(PageBlock block) { block_cache().give_back(block); }

std::size_t get_cache_memory() { return block_cache().cached(); }
std::size_t set_cache_limit(std::size_t bytes) { return block_cache().set_cache_limit(bytes); }
void clear_cache() { block_cache().clear(); }

std::size_t get_memory_limit() { return block_cache().memory_limit(); }
std::size_t set_memory_limit(std::size_t bytes) { return block_cache().set_memory_limit(bytes); }

}  // namespace plait
