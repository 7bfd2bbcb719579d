// Reusing the memory of the graph's nodes.
//
// An uncompiled program frees thousands of nodes at a time, and then makes as many again. malloc
// would merge and split their blocks each time, which misses the cache at every step. A list of
// spare nodes can be prefetched.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "core/locking.h"
#include "core/poison.h"

namespace plait {

/// Keeps freed memory for single objects of one type. Requests for several go to the heap.
template <class Node>
class NodeAllocator {
 public:
  using value_type = Node;

  NodeAllocator() = default;
  template <class Other>
  explicit NodeAllocator(const NodeAllocator<Other>& /*other*/) {}
  bool operator==(const NodeAllocator&) const = default;

  Node* allocate(std::size_t count) {
    if (count == 1) {
      const ShortLock lock;
      if (spare_count > 1) prefetch(spares[spare_count - 2]);
      if (spare_count > 0) return spares[--spare_count];
    }
    return std::allocator<Node>().allocate(count);
  }

  void deallocate(Node* node, std::size_t count) {
    // A sanitizer must see each node freed.
    if (count == 1 && !Sanitizer::get().is_present()) {
      const ShortLock lock;
      if (spare_count < spares.size()) {
        spares[spare_count++] = node;
        return;
      }
    }
    std::allocator<Node>().deallocate(node, count);
  }

 private:
  static void prefetch(const Node* node) {
    constexpr std::size_t line_bytes = 64;
    for (std::size_t offset = 0; offset < sizeof(Node); offset += line_bytes) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(node) + offset, /*rw=*/1);
    }
  }

  /// Enough for a decoded token of a large model. The largest nodes then hold about 2 MB.
  static inline std::array<Node*, 8192> spares{};
  static inline std::size_t spare_count = 0;
};

template <class Node, class... Arguments>
std::shared_ptr<Node> make_node(Arguments&&... arguments) {
  return std::allocate_shared<Node>(NodeAllocator<Node>(), std::forward<Arguments>(arguments)...);
}

}  // namespace plait
