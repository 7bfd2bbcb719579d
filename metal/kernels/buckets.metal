// Lists each expert's entries, in their own order, by a counting sort in three dispatches.
//
// The entries are cut into chunks, and `counts` is (chunks, experts + 1). No atomics are used, so
// the lists, and the sums made in their order, are the same on every run.
#include "teams.h"

inline uint bucket_of(long entry, const device long* ids, constant Bucketing& bucketing) {
  const long id = ids[entry * bucketing.id_step];
  return id < 0 ? static_cast<uint>(bucketing.experts) : static_cast<uint>(id);
}

/// A threadgroup counts one chunk, and ranks each entry among the chunk's others of its bucket.
kernel void count_entries(const device long* ids [[buffer(0)]], device uint* counts [[buffer(1)]],
                          device uint* ranks [[buffer(2)]],
                          constant Bucketing& bucketing [[buffer(3)]],
                          uint2 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]],
                          uint lane [[thread_index_in_simdgroup]]) {
  threadgroup uint batch[team_threads];
  const Worker worker = worker_at(group, simdgroup, lane);
  counts += worker.group * (bucketing.experts + 1);
  for (long bucket = worker.member; bucket <= bucketing.experts; bucket += team_threads) {
    counts[bucket] = 0;
  }
  const long begin = worker.group * bucketing.chunk_length;
  const long end = lesser(begin + bucketing.chunk_length, bucketing.entries);
  for (long first = begin; first < end; first += team_threads) {
    const uint size = static_cast<uint>(lesser(team_threads, end - first));
    const bool has_entry = worker.member < size;
    const uint bucket = has_entry ? bucket_of(first + worker.member, ids, bucketing) : 0;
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
                          constant Bucketing& bucketing [[buffer(2)]],
                          uint2 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]],
                          uint lane [[thread_index_in_simdgroup]]) {
  threadgroup ulong exchange[team_threads];
  const Team team = team_of(worker_at(group, simdgroup, lane), 1, team_threads, 1);
  // Entries are counted in the low half of a word and tiles in the high half, so one scan sums
  // both.
  ulong placed = 0;
  for (long first = 0; first < bucketing.experts + 2; first += team_threads) {
    const long bucket = first + team.rank;
    uint entries = 0;
    for (long chunk = 0; bucket <= bucketing.experts && chunk < bucketing.chunks; ++chunk) {
      device uint& count = counts[chunk * (bucketing.experts + 1) + bucket];
      const uint in_chunk = count;
      count = entries;
      entries += in_chunk;
    }
    const ulong tiles = blocks_of(entries * bucketing.rows_per_entry, bucketing.tile_rows);
    const ulong own = tiles << 32 | entries;
    const ulong before = scan_team(team, placed, own, Adding{}, exchange);
    if (bucket < bucketing.experts + 2) {
      buckets[bucket] = Bucket{static_cast<uint>(before), static_cast<uint>(before >> 32)};
    }
    placed += fold_team(team, own, Adding{}, exchange);
  }
}

/// One thread an entry.
kernel void list_entries(
    const device long* ids [[buffer(0)]], const device uint* counts [[buffer(1)]],
    const device uint* ranks [[buffer(2)]], const device Bucket* buckets [[buffer(3)]],
    device uint* list [[buffer(4)]], constant Bucketing& bucketing [[buffer(5)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long entry = worker.group * team_threads + worker.member;
  if (entry >= bucketing.entries) return;
  const uint bucket = bucket_of(entry, ids, bucketing);
  const long chunk = quotient(entry, bucketing.chunk_length);
  const uint earlier = counts[chunk * (bucketing.experts + 1) + bucket] + ranks[entry];
  list[buckets[bucket].first_entry + earlier] = static_cast<uint>(entry);
}
