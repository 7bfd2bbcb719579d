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

/// Sorts each run of `sorting.width`. A threadgroup takes several if lines are short. The keys,
/// (lines, length), are written only if there is more to merge.
template <typename T, typename Key>
kernel void sort_blocks(const device T* x [[buffer(0)]], device Key* keys [[buffer(1)]],
                        device uint* positions [[buffer(2)]],
                        constant Sorting& sorting [[buffer(3)]], constant long* loops [[buffer(4)]],
                        uint2 group [[threadgroup_position_in_grid]],
                        uint simdgroup [[simdgroup_index_in_threadgroup]],
                        uint lane [[thread_index_in_simdgroup]]) {
  enum : uint { share = sort_block / team_threads };
  threadgroup Key block[sort_block];
  const Worker worker = worker_at(group, simdgroup, lane);
  const uint width = static_cast<uint>(sorting.width);

  // An element stays in its thread's registers, and only its place changes.
  struct Element {
    Key key;
    uint place;
    uint stretch_start;
    uint stretch_length;  ///< 0 if the thread has no element here.
    long line;
    long position;
  } elements[share];

#pragma unroll
  for (uint own = 0; own < share; ++own) {
    thread Element& element = elements[own];
    const uint slot = own * team_threads + worker.member;
    element.place = slot % width;
    element.stretch_start = slot - element.place;
    element.line = worker.group * (sort_block / width) + slot / width;
    const long first = take_digit(element.line, blocks_of(sorting.length, width)) * width;
    element.position = first + element.place;
    element.stretch_length = 0;
    if (element.line >= sorting.lines || element.position >= sorting.length) continue;
    element.stretch_length = static_cast<uint>(lesser(width, sorting.length - first));
    const long offset = locate<2>(element.line, loops).of[0];
    element.key = key_of(widen(x[offset + element.position * sorting.input_step]));
  }

  for (uint sorted = 1; sorted < width; sorted *= 2) {
#pragma unroll
    for (uint own = 0; own < share; ++own) {
      thread const Element& element = elements[own];
      if (element.stretch_length != 0) block[element.stretch_start + element.place] = element.key;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
    for (uint own = 0; own < share; ++own) {
      thread Element& element = elements[own];
      if (element.stretch_length == 0) continue;
      element.place = merged_place(block + element.stretch_start, element.stretch_length, sorted,
                                   element.place, element.key);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

#pragma unroll
  for (uint own = 0; own < share; ++own) {
    thread const Element& element = elements[own];
    if (element.stretch_length == 0) continue;
    const long place = (element.position & ~(sorting.width - 1)) + element.place;
    const long offset = locate<2>(element.line, loops).of[1];
    positions[offset + place * sorting.output_step] = static_cast<uint>(element.position);
    if (sorting.width < sorting.length) keys[element.line * sorting.length + place] = element.key;
  }
}

/// One thread an element. All but `merged_positions`, which has the loops' second strides, are
/// (lines, length).
template <typename Key>
kernel void merge_stretches(
    const device Key* keys [[buffer(0)]], const device uint* positions [[buffer(1)]],
    device Key* merged_keys [[buffer(2)]], device uint* merged_positions [[buffer(3)]],
    constant Sorting& sorting [[buffer(4)]], constant long* loops [[buffer(5)]],
    uint2 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  const Worker worker = worker_at(group, simdgroup, lane);
  const long element = worker.group * team_threads + worker.member;
  long line = element;
  const long index = take_digit(line, sorting.length);
  if (line >= sorting.lines) return;
  const long start = element - index;
  const Key key = keys[element];
  const long place = merged_place<long>(keys + start, sorting.length, sorting.width, index, key);
  if (2 * sorting.width < sorting.length) merged_keys[start + place] = key;
  merged_positions[locate<2>(line, loops).of[1] + place * sorting.output_step] = positions[element];
}
