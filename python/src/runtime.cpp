// What the library can say about its memory and the processor, and when it computes.
#include <algorithm>
#include <map>

#include "bindings.h"
#include "core/backend.h"
#include "core/error.h"
#include "core/locking.h"
#include "graph/node.h"
#include "plait/cpu.h"
#include "plait/gpu.h"
#include "plait/memory.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

nb::typed<nb::dict, nb::str, nb::any> cpu_info() {
  nb::dict info;
  info["instruction_set"] = instruction_set();
  info["instruction_sets"] = instruction_sets();
  info["microkernels"] = microkernels();
  info["threads"] = thread_count();
  return info;
}

std::int64_t array_buffer_size(const nb::args& trees) {
  std::map<const Buffer*, std::int64_t> sizes;
  for (const Array& array : Tree(trees).arrays()) {
    if (!array.value()->storage() && evaluation_mutex().is_handed_over()) {
      const std::scoped_lock after_async_eval(evaluation_mutex());
    }
    const Storage* storage = array.value()->storage();
    if (!storage) fail("get_array_buffer_size", "an array has no memory yet; mx.eval it first");
    // Of borrowed memory, only the part that an array shows is known.
    const auto owned = static_cast<std::int64_t>(storage->buffer->writable_size());
    std::int64_t& size = sizes[storage->buffer.get()];
    size = std::max(size, owned > 0 ? owned : array.nbytes());
  }
  std::int64_t total = 0;
  for (const auto& [buffer, size] : sizes) total += size;
  return total;
}

void bind_counters(nb::module_& module) {
  module.def("get_array_buffer_size", array_buffer_size,
             "The bytes that the evaluated arrays in the trees keep alive. Views share theirs.");
  module.def("get_active_memory", get_active_memory,
             "The bytes that arrays and running plans hold. Memory-mapped files do not count.");
  module.def("get_peak_memory", get_peak_memory,
             "The highest active memory since the last `reset_peak_memory`, in bytes.");
  module.def("reset_peak_memory", reset_peak_memory, "Starts measuring the peak memory afresh.");
  module.def("get_cache_memory", get_cache_memory, "The freed bytes that are kept for reuse.");
  module.def("set_cache_limit", set_cache_limit, "limit"_a,
             "Bounds the freed bytes that are kept for reuse, and returns the previous bound.");
  module.def("clear_cache", clear_cache, "Returns the freed memory to the system.");
}

void bind_memory_limits(nb::module_& module) {
  module.def(
      "get_memory_limit", get_memory_limit,
      "The last value of `set_memory_limit`: at first, the physical memory or the cgroup's limit.");
  module.def(
      "set_memory_limit", set_memory_limit, "limit"_a,
      "Sets a guideline in bytes for active and cached memory, and returns the previous one.\n\n"
      "The cache shrinks to keep it. Only what the system cannot give is a `MemoryError`.");
  module.def(
      "set_wired_limit", set_wired_limit, "limit"_a,
      "Sets how many bytes of the GPU's buffers stay resident, and returns the previous limit.\n\n"
      "It starts at zero, and has an effect from macOS 15 on.");
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_counters(module);
  bind_memory_limits(module);
  module.def("cpu_info", cpu_info,
             "The 'instruction_set' in use, the 'instruction_sets' that this machine can run, the\n"
             "'microkernels' that products can use with that set, and the number of 'threads'.\n\n"
             "PLAIT_ISA, PLAIT_MICROKERNEL and PLAIT_NUM_THREADS override the choices.");
  module.def(
      "_has_fast_bfloat16_products",
      [] { return backend_of(default_device()).has_fast_bfloat16_products(); },
      "Whether products of bfloat16 factors outrun those of float32 ones on the default device.");
}

}  // namespace plait::python
