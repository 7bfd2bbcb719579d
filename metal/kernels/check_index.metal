// Checking a user's indices. The GPU cannot throw, so a bad index becomes position zero, which
// later kernels can use safely, and the host throws from the report when the work is done.
#include "element_parameters.h"
#include "elements.h"

using namespace plait::parameters;

struct IndexReport {
  atomic_uint first_bad_thread;
  ulong index;
  long element;
};

/// An index that is still negative after wrapping is too large when read as unsigned.
inline ulong position_of(ulong index, constant IndexRange& range) {
  return (index >> 63) != 0 ? index + static_cast<ulong>(range.wrap) : index;
}

inline bool is_outside(ulong position, constant IndexRange& range) {
  return position >= static_cast<ulong>(range.extent);
}

template <typename T>
kernel void check_indices(device const T* indices [[buffer(0)]], constant long* loops [[buffer(1)]],
                          constant IndexRange& range [[buffer(2)]],
                          device IndexReport* report [[buffer(3)]],
                          device long* positions [[buffer(4)]],
                          uint thread_id [[thread_position_in_grid]]) {
  const long start = thread_id * range.run;
  const long end = start + range.run;
  for (long element = start; element < end && element < range.count; ++element) {
    const ulong index = static_cast<ulong>(indices[locate<1>(element, loops).of[0]]);
    const ulong position = position_of(index, range);
    const bool is_bad = is_outside(position, range) && !range.is_proven;
    positions[element] = is_bad ? 0 : static_cast<long>(position);
    if (is_bad)
      atomic_fetch_min_explicit(&report->first_bad_thread, thread_id, memory_order_relaxed);
  }
}

/// One thread copies the first bad index, whose memory may be reused before the host could look.
template <typename T>
kernel void record_bad_index(device const T* indices [[buffer(0)]],
                             constant long* loops [[buffer(1)]],
                             constant IndexRange& range [[buffer(2)]],
                             device IndexReport* report [[buffer(3)]]) {
  const uint thread_id = atomic_load_explicit(&report->first_bad_thread, memory_order_relaxed);
  for (long element = thread_id * range.run; element < range.count; ++element) {
    const ulong index = static_cast<ulong>(indices[locate<1>(element, loops).of[0]]);
    if (is_outside(position_of(index, range), range)) {
      report->index = index;
      report->element = element;
      return;
    }
  }
}

/// Empties the grids of later dispatches if any check has failed. `counts` are those of the reports
/// and of the grids' words.
kernel void close_gate(device IndexReport* reports [[buffer(0)]], device uint* grids [[buffer(1)]],
                       constant uint* counts [[buffer(2)]]) {
  uint thread_id = UINT_MAX;
  for (uint report = 0; report < counts[0]; ++report) {
    thread_id = min(thread_id,
                    atomic_load_explicit(&reports[report].first_bad_thread, memory_order_relaxed));
  }
  for (uint word = 0; thread_id != UINT_MAX && word < counts[1]; ++word) grids[word] = 0;
}
