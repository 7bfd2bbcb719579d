#include "runtime/residency.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "runtime/gpu.h"

namespace plait::metal {
namespace {

constexpr NS::OperatingSystemVersion oldest_system{15, 0, 0};

struct Residency {
  /// Wires the buffer if it fits, and unwires it if it does not.
  void update_wiring(MTL::Buffer* buffer, bool& is_wired) {
    if (is_wired && bytes > room) {
      unwire(buffer);
      is_wired = false;
    } else if (!is_wired && set && bytes + buffer->length() <= room) {
      set->addAllocation(buffer);
      bytes += buffer->length();
      is_wired = has_changed = true;
    }
  }

  void unwire(MTL::Buffer* buffer) {
    set->removeAllocation(buffer);
    bytes -= buffer->length();
    has_changed = true;
  }

  void commit() {
    if (std::exchange(has_changed, false)) set->commit();
  }

  void open() {
    if (set || !NS::ProcessInfo::processInfo()->isOperatingSystemAtLeastVersion(oldest_system))
      return;
    const auto descriptor = NS::TransferPtr(MTL::ResidencySetDescriptor::alloc()->init());
    set = NS::TransferPtr(gpu().device->newResidencySet(descriptor.get(), nullptr));
    if (!set) return;
    set->requestResidency();
    gpu().queue->addResidencySet(set.get());
  }

  std::mutex mutex;
  Owned<MTL::ResidencySet> set;
  std::unordered_map<MTL::Buffer*, bool> offered;  // Whether each is wired.
  std::size_t limit = 0;
  std::size_t room = 0;  // The limit, as far as the system allows it.
  std::size_t bytes = 0;
  bool has_changed = false;
};

Residency& residency() {
  static auto* const instance = new Residency;
  return *instance;
}

}  // namespace

void offer_for_residency(MTL::Buffer& buffer) {
  const std::scoped_lock lock(residency().mutex);
  residency().update_wiring(&buffer, residency().offered[&buffer]);
}

void withdraw_from_residency(MTL::Buffer& buffer) {
  const std::scoped_lock lock(residency().mutex);
  if (!residency().offered.extract(&buffer).mapped()) return;
  residency().unwire(&buffer);
  residency().commit();  // Its memory is about to be freed.
}

void commit_residency() {
  const std::scoped_lock lock(residency().mutex);
  residency().commit();
}

std::size_t limit_residency(std::size_t bytes) {
  Residency& state = residency();
  const std::scoped_lock lock(state.mutex);
  if (gpu().why_absent.empty() && !gpu().is_inherited) {
    const AutoreleaseScope scope;
    if (bytes > 0) state.open();
    state.room = std::min<std::size_t>(bytes, gpu().device->recommendedMaxWorkingSetSize());
    for (auto& [buffer, is_wired] : state.offered) state.update_wiring(buffer, is_wired);
    state.commit();
  }
  return std::exchange(state.limit, bytes);
}

std::int64_t resident_bytes() {
  const std::scoped_lock lock(residency().mutex);
  return static_cast<std::int64_t>(residency().bytes);
}

}  // namespace plait::metal
