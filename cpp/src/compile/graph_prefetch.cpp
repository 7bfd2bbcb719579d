// Each pass reads what the one before it has prefetched, and prefetches what that points to.
#include "compile/graph_prefetch.h"

#include <cstdint>

namespace plait {
namespace {

/// With their values, these take about half of an L2 cache of 512 KiB.
constexpr std::size_t most_prefetched_operations = 384;

void prefetch_line(const void* address) { __builtin_prefetch(address, /*rw=*/1, /*locality=*/2); }

/// With the reference counts, which a `shared_ptr` keeps just before it.
template <class Node>
void prefetch_node(const Node* node) {
  constexpr std::uintptr_t line_bytes = 64;
  constexpr std::uintptr_t count_bytes = 24;
  const auto start = reinterpret_cast<std::uintptr_t>(node);
  for (auto line = (start - count_bytes) / line_bytes * line_bytes; line < start + sizeof(Node);
       line += line_bytes) {
    prefetch_line(reinterpret_cast<const void*>(line));
  }
}

}  // namespace

void prefetch_graph(std::span<const std::shared_ptr<Operation>> operations) {
  if (operations.size() > most_prefetched_operations) return;
  for (const auto& operation : operations) prefetch_node(operation.get());
  for (const auto& operation : operations) {
    prefetch_line(operation->inputs.data());
    prefetch_line(operation->outputs.data());
    const Primitive* primitive = &operation->primitive;
    if (const auto* view = std::get_if<Reshape>(primitive)) prefetch_line(view->shape.data());
    if (const auto* view = std::get_if<Transpose>(primitive)) prefetch_line(view->axes.data());
    if (const auto* view = std::get_if<Broadcast>(primitive)) prefetch_line(view->shape.data());
    if (const auto* composite = std::get_if<Composite>(primitive)) {
      prefetch_node(composite->rules.get());
      prefetch_line(composite->outputs.data());
    }
  }
  for (const auto& operation : operations) {
    for (const Array& input : operation->inputs) prefetch_node(input.value().get());
  }
  for (const auto& operation : operations) {
    for (const Array& input : operation->inputs) {
      const Value& value = *input.value();
      prefetch_line(value.type.shape.data());
      if (const Storage* storage = value.storage()) {
        prefetch_node(storage->buffer.get());
        prefetch_line(storage->strides.data());
      }
    }
  }
}

}  // namespace plait
