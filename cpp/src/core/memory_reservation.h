// Asking for memory before taking it. Linux maps more than it has, and kills the process that then
// writes there, so a request that cannot be met has to be refused beforehand.
#pragma once

#include <cstddef>
#include <string_view>

namespace plait {

/// Whether the system has room for this many fresh bytes, which the caller will write.
bool reserve_memory(std::size_t bytes);

/// Throws std::bad_alloc unless there is room for `count` objects outside arrays, of `each` bytes.
void require_memory(std::string_view operation, std::size_t count, std::size_t each);

/// While it lives, this thread's reservations add up, since the system cannot see memory until it
/// is written. If it ends by an exception, blocks that were never written leave the cache.
class ReservationScope {
 public:
  ReservationScope();
  ReservationScope(const ReservationScope&) = delete;
  ReservationScope& operator=(const ReservationScope&) = delete;
  ~ReservationScope();

 private:
  friend bool reserve_memory(std::size_t bytes);

  ReservationScope* outer_;
  int exceptions_;
  std::size_t unwritten_ = 0;
};

}  // namespace plait
