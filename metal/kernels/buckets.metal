// Lists each expert's entries, in their own order, by a counting sort in three dispatches.
//
// The entries are cut into chunks, and `counts` is (chunks, experts + 1). No atomics are used, so
// the lists, and the sums made in their order, are the same on every run.
#include "teams.h"

inline uint bucket_of(long entry, const device long* ids, constant BucketParams& params) {
  const long id = ids[entry * params.id_step];
  return id < 0 ? static_cast<uint>(params.experts) : static_cast<uint>(id);
}

/// A threadgroup counts one chunk, and ranks each entry among the chunk's others of its bucket.
kernel void count_entries(const device long* ids [[buffer(0)]], device uint* counts [[buffer(1)]],
                          device uint* ranks [[buffer(2)]],
                          constant BucketParams& params [[buffer(3)]],
                          uint2 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]],
                          uint lane [[thread_index_in_simdgroup]]) {
  threadgroup uint batch[threads_per_group];
  const Worker worker = worker_at(group, simdgroup, lane);
  counts += worker.group * (params.experts + 1);
  for (long bucket = worker.member; bucket <= params.experts; bucket += threads_per_group) {
    counts[bucket] = 0;
  }
  const long begin = worker.group * params.chunk_length;
  const long end = lesser(begin + params.chunk_length, params.entries);
  for (long first = begin; first < end; first += threads_per_group) {
    const uint size = static_cast<uint>(lesser(threads_per_group, end - first));
    const bool has_entry = worker.member < size;
    const uint bucket = has_entry ? bucket_of(first + worker.member, ids, params) : 0;
    batch[worker.member] = bucket;
    threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);

    uint rank = has_entry ? counts[bucket] : 0;
    bool is_last = has_entry;
    for (uint other = 0; has_entry && other < size; ++other) {
      const bool matches = batch[other] == bucket;
      rank += matches && other < worker.member ? 1 : 0;
      is_last = is_last && !(matches && other > worker.member);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);

    if (has_entry) ranks[first + worker.member] = rank;
    if (is_last) counts[bucket] = rank + 1;
  }
}

/// One threadgroup fills in the buckets, and replaces the counts by their exclusive prefix sums
/// over the chunks.
kernel void place_buckets(device uint* counts [[buffer(0)]], device Bucket* buckets [[buffer(1)]],
                          constant BucketParams& params [[buffer(2)]],
                          uint2 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]],
                          uint lane [[thread_index_in_simdgroup]]) {
  threadgroup ulong exchange[threads_per_group];
  const Team team = team_of(worker_at(group, simdgroup, lane), 1, threads_per_group, 1);
  // Entries are counted in the low half of a word and tiles in the high half, so one scan sums
  // both.
  ulong placed = 0;
  for (long first = 0; first < params.experts + 2; first += threads_per_group) {
    const long bucket = first + team.rank;
    uint entries = 0;
    for (long chunk = 0; bucket <= params.experts && chunk < params.chunks; ++chunk) {
      device uint& count = counts[chunk * (params.experts + 1) + bucket];
      const uint in_chunk = count;
      count = entries;
      entries += in_chunk;
    }
    const ulong tiles = ceil_divide(entries * params.rows_per_entry, params.tile_rows);
    const ulong own = tiles << 32 | entries;
    const ulong before = scan_team(team, placed, own, SumOp{}, exchange);
    if (bucket < params.experts + 2) {
      buckets[bucket] = Bucket{static_cast<uint>(before), static_cast<uint>(before >> 32)};
    }
    placed += reduce_team(team, own, SumOp{}, exchange);
  }
}

/// One thread an entry.
kernel void list_entries(
    const device long* ids [[buffer(0)]], const device uint* counts [[buffer(1)]],
    const device uint* ranks [[buffer(2)]], const device Bucket* buckets [[buffer(3)]],
    device uint* list [[buffer(4)]], constant BucketParams& params [[buffer(5)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long entry = worker.group * threads_per_group + worker.member;
  if (entry >= params.entries) return;
  const uint bucket = bucket_of(entry, ids, params);
  const long chunk = quotient(entry, params.chunk_length);
  const uint earlier = counts[chunk * (params.experts + 1) + bucket] + ranks[entry];
  list[buckets[bucket].first_entry + earlier] = static_cast<uint>(entry);
}
