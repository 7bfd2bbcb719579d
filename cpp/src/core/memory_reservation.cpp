// Granting reservations, and asking the system only now and then.
#include "core/memory_reservation.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/error.h"
#include "core/out_of_memory.h"
#include "core/system_memory.h"
#include "plait/memory.h"

namespace plait {
namespace {

/// Writing this many fresh bytes takes about a hundred times as long as asking the system.
constexpr std::size_t most_unchecked = std::size_t{64} << 20;

thread_local ReservationScope* open_scope = nullptr;
/// What is left of the room that this thread last saw.
thread_local std::size_t allowance = 0;

/// A little stays free for page tables, and for the code that is running.
std::size_t usable_memory() { return available_memory() / 64 * 63; }

}  // namespace

bool reserve_memory(std::size_t bytes) {
  if (bytes <= allowance) {
    allowance -= bytes;
  } else {
    const std::size_t usable = usable_memory();
    const std::size_t unwritten = open_scope != nullptr ? open_scope->unwritten_ : 0;
    if (unwritten > usable || bytes > usable - unwritten) return false;
    allowance = std::min(usable - unwritten - bytes, most_unchecked);
  }
  if (open_scope != nullptr) open_scope->unwritten_ += bytes;
  return true;
}

void require_memory(std::string_view operation, std::size_t count, std::size_t each) {
  std::size_t bytes = 0;
  if (!__builtin_mul_overflow(count, each, &bytes)) {
    if (bytes <= most_unchecked || reserve_memory(bytes)) return;
    clear_cache();
    if (reserve_memory(bytes)) return;
  }
  fail<OutOfMemory>(operation, "cannot make ", count, " objects of about ", each,
                    " bytes; the system has ", available_memory(), " bytes to give");
}

ReservationScope::ReservationScope()
    : outer_(std::exchange(open_scope, this)), exceptions_(std::uncaught_exceptions()) {}

ReservationScope::~ReservationScope() {
  open_scope = outer_;
  if (unwritten_ > 0 && std::uncaught_exceptions() > exceptions_) clear_cache();
}

}  // namespace plait
