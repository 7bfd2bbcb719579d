// A cache is extended by a SliceUpdate or a Concat, and attention reads some view of the result.
#include "compile/kv_cache_step.h"

#include <algorithm>

#include "compile/simplify.h"
#include "graph/view_search.h"

namespace plait {
namespace {

/// With queries at more positions, planning takes little time beside the kernels.
constexpr std::int64_t most_decoded_positions = 16;

/// The serial of the operation that extends the stored array which `cache` shows.
std::optional<std::uint64_t> update_of(const Array& cache) {
  auto producer = cache.value()->producer();
  for (int views = 0; views < most_views_searched && producer && is_view(producer->primitive);
       ++views) {
    producer = producer->inputs[0].value()->producer();
  }
  if (!producer) return std::nullopt;
  const bool extends = std::holds_alternative<SliceUpdate>(producer->primitive) ||
                       std::holds_alternative<Concat>(producer->primitive);
  if (!extends || !producer->inputs[0].value()->storage()) return std::nullopt;
  return producer->serial;
}

}  // namespace

std::optional<std::uint64_t> start_of_kv_cache_step(const Operation& operation) {
  if (composite_kernel<Attention>(operation.primitive) == nullptr ||
      operation.device != Device::Cpu || operation.inputs[0].shape(2) > most_decoded_positions) {
    return std::nullopt;
  }
  const auto keys = update_of(operation.inputs[1]);
  const auto values = update_of(operation.inputs[2]);
  return keys && values ? std::optional(std::min(*keys, *values)) : std::nullopt;
}

}  // namespace plait
