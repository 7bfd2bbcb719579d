// ArgSort, as a stable merge sort in which each element finds its own place by binary search.
// Blocks are sorted in threadgroup memory, and then one dispatch merges each doubling of the width.
#include "sort_keys.h"
#include "workers.h"

/// Where the element at `index` goes when the line's sorted runs of `width`, a power of two, are
/// merged in pairs. Of equal keys, those of the first run come first.
template <typename Index, typename Key, typename Keys>
Index merged_place(Keys line, Index length, Index width, Index index, Key key) {
  const Index own_start = index & ~(width - 1);
  const Index other_start = own_start ^ width;
  if (other_start >= length) return index;
  const bool is_second = other_start < own_start;
  Index low = other_start;
  Index high = other_start + width < length ? other_start + width : length;
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    const Key other = line[middle];
    if (other < key || (is_second && other == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return (index & ~width) + (low - other_start);
}

/// Sorts each run of `params.width`. A threadgroup takes several if lines are short. The keys,
/// (lines, length), are written only if there is more to merge.
template <typename T, typename Key>
kernel void sort_blocks(const device T* x [[buffer(0)]], device Key* keys [[buffer(1)]],
                        device uint* positions [[buffer(2)]],
                        constant SortParams& params [[buffer(3)]],
                        constant long* loops [[buffer(4)]],
                        uint2 group [[threadgroup_position_in_grid]],
                        uint simdgroup [[simdgroup_index_in_threadgroup]],
                        uint lane [[thread_index_in_simdgroup]]) {
  enum : uint { share = sort_block / threads_per_group };
  threadgroup Key block[sort_block];
  const Worker worker = worker_at(group, simdgroup, lane);
  const uint width = static_cast<uint>(params.width);

  // An element stays in its thread's registers, and only its place changes.
  struct Element {
    Key key;
    uint place;
    uint run_start;
    uint run_size;  ///< 0 if the thread has no element here.
    long line;
    long position;
  } elements[share];

#pragma unroll
  for (uint own = 0; own < share; ++own) {
    thread Element& element = elements[own];
    const uint slot = own * threads_per_group + worker.member;
    element.place = slot % width;
    element.run_start = slot - element.place;
    element.line = worker.group * (sort_block / width) + slot / width;
    const long first = split_index(element.line, ceil_divide(params.length, width)) * width;
    element.position = first + element.place;
    element.run_size = 0;
    if (element.line >= params.lines || element.position >= params.length) continue;
    element.run_size = static_cast<uint>(lesser(width, params.length - first));
    const long offset = locate<2>(element.line, loops).of[0];
    element.key = key_of(widen(x[offset + element.position * params.input_step]));
  }

  for (uint sorted = 1; sorted < width; sorted *= 2) {
#pragma unroll
    for (uint own = 0; own < share; ++own) {
      thread const Element& element = elements[own];
      if (element.run_size != 0) block[element.run_start + element.place] = element.key;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
    for (uint own = 0; own < share; ++own) {
      thread Element& element = elements[own];
      if (element.run_size == 0) continue;
      element.place = merged_place(block + element.run_start, element.run_size, sorted,
                                   element.place, element.key);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

#pragma unroll
  for (uint own = 0; own < share; ++own) {
    thread const Element& element = elements[own];
    if (element.run_size == 0) continue;
    const long place = (element.position & ~(params.width - 1)) + element.place;
    const long offset = locate<2>(element.line, loops).of[1];
    positions[offset + place * params.output_step] = static_cast<uint>(element.position);
    if (params.width < params.length) keys[element.line * params.length + place] = element.key;
  }
}

/// One thread an element. All but `merged_positions`, which has the loops' second strides, are
/// (lines, length).
template <typename Key>
kernel void merge_runs(
    const device Key* keys [[buffer(0)]], const device uint* positions [[buffer(1)]],
    device Key* merged_keys [[buffer(2)]], device uint* merged_positions [[buffer(3)]],
    constant SortParams& params [[buffer(4)]], constant long* loops [[buffer(5)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * threads_per_group + worker.member;
  long line = element;
  const long index = split_index(line, params.length);
  if (line >= params.lines) return;
  const long start = element - index;
  const Key key = keys[element];
  const long place = merged_place<long>(keys + start, params.length, params.width, index, key);
  if (2 * params.width < params.length) merged_keys[start + place] = key;
  merged_positions[locate<2>(line, loops).of[1] + place * params.output_step] = positions[element];
}
