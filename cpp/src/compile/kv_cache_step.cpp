// A cache is extended by a SliceUpdate or a Concat, and attention reads some view of the result.
#include "compile/kv_cache_step.h"

#include "compile/simplify.h"
#include "graph/view_search.h"

namespace plait {
namespace {

/// With more, planning takes little time beside the kernels.
constexpr std::int64_t most_decoded_queries = 16;

/// What is being added to the stored array that `cache` shows.
std::optional<Array> new_entries(const Array& cache) {
  auto producer = cache.value()->producer();
  for (int views = 0; views < most_views_searched && producer && is_view(producer->primitive);
       ++views) {
    producer = producer->inputs[0].value()->producer();
  }
  if (!producer) return std::nullopt;
  const bool extends = std::holds_alternative<SliceUpdate>(producer->primitive) ||
                       std::holds_alternative<Concat>(producer->primitive);
  if (!extends || !producer->inputs[0].value()->storage()) return std::nullopt;
  return producer->inputs.back();
}

}  // namespace

std::optional<Arrays> kv_cache_step_inputs(const Operation& operation) {
  if (composite_kernel<Attention>(operation.primitive) == nullptr) return std::nullopt;
  const Array& queries = operation.inputs[0];
  if (operation.device != Device::Cpu || queries.shape(2) > most_decoded_queries)
    return std::nullopt;
  const std::optional<Array> keys = new_entries(operation.inputs[1]);
  const std::optional<Array> values = new_entries(operation.inputs[2]);
  if (!keys || !values) return std::nullopt;
  return Arrays{queries, *keys, *values};
}

}  // namespace plait
