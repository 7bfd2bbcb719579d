// The Python objects that graphs may hold. Only a thread with the GIL may free such a graph, so
// `async_eval` keeps its work on the calling thread while there are any.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace plait::python {

inline std::atomic<int> graph_reference_count = 0;

/// Every Python object that a graph holds must be owned through this.
template <class Object>
std::shared_ptr<Object> graph_reference(Object object) {
  auto owned = std::make_unique<Object>(std::move(object));
  ++graph_reference_count;
  return {owned.release(), [](Object* freed) {
            delete freed;
            --graph_reference_count;
          }};
}

}  // namespace plait::python
