// The three dispatches of "kernels/buckets.metal".
#include "launch/buckets.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "launch/loops.h"
#include "launch/teams.h"

namespace plait::metal {
namespace {

/// One thread adds up a bucket's counts, so chunks are few: about one for each core of a large GPU.
constexpr std::int64_t most_chunks = 64;
/// With very many experts there are fewer chunks, to keep their counts within 4 MB.
constexpr std::int64_t most_counts = 1 << 20;

}  // namespace

Buckets add_buckets(Launch& launch, const KernelLayouts& layouts, std::size_t ids,
                    std::int64_t experts, std::int64_t rows_per_entry, std::int64_t tile_rows) {
  using parameters::threads_per_group;
  constexpr std::int64_t limit = std::numeric_limits<std::uint32_t>::max();
  const std::int64_t entries = layouts.inputs[ids].shape[0];
  if (std::max(entries, experts) > limit) {
    fail("gather_mm", "the GPU routes at most ", limit, " rows among as many experts, but got ",
         entries, " rows and ", experts, " experts");
  }
  const std::int64_t chunk_limit =
      std::clamp<std::int64_t>(most_counts / (experts + 1), 1, most_chunks);
  const std::int64_t chunk_length =
      std::max<std::int64_t>(ceil_divide(entries, chunk_limit), threads_per_group);
  const std::int64_t chunks = ceil_divide(entries, chunk_length);
  const Bytes params =
      bytes_of(parameters::BucketParams{entries, rows_per_entry, tile_rows, experts,
                                        layouts.inputs[ids].strides[0], chunks, chunk_length});

  const std::int64_t word = size_of(Dtype::UInt32);
  const Scratch counts = launch.reserve(chunks * (experts + 1) * word);
  const Scratch ranks = launch.reserve(entries * word);
  const Buckets result{launch.reserve((experts + 2) * std::int64_t{sizeof(parameters::Bucket)}),
                       launch.reserve(entries * word)};
  launch.dispatches.push_back(for_each_group(chunks, threads_per_group,
                                             {"buckets.metal", "count_entries", {}},
                                             {Input{ids}, counts, ranks, params}));
  launch.dispatches.push_back(for_each_group(1, threads_per_group,
                                             {"buckets.metal", "place_buckets", {}},
                                             {counts, result.buckets, params}));
  launch.dispatches.push_back(
      for_each_worker(entries, {"buckets.metal", "list_entries", {}},
                      {Input{ids}, counts, ranks, result.buckets, result.list, params}));
  return result;
}

}  // namespace plait::metal
