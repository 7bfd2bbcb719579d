// Kernels are found by their layouts, and then by comparing their specs.
#include "compile/kernel_cache.h"

#include "compile/hashing.h"

namespace plait {
namespace {

/// Further kernels with one hash are not shared, so that comparing them cannot take long.
constexpr std::size_t most_kernels_with_one_hash = 16;

std::size_t hash_with_layouts(std::size_t hash, const std::vector<Layout>& layouts) {
  for (const Layout& layout : layouts) {
    hash = hash_combine(hash_combine(hash, layout.shape), layout.strides);
  }
  return hash;
}

}  // namespace

std::shared_ptr<const Kernel> KernelCache::prepare(const Backend& backend, const KernelSpec& spec,
                                                   std::vector<Layout> inputs,
                                                   std::vector<Layout> outputs) {
  if (&backend != &cpu_backend()) return backend.prepare(spec, {inputs, outputs});
  auto& entries = by_hash_[hash_with_layouts(hash_with_layouts(spec.index(), inputs), outputs)];
  for (const Entry& entry : entries) {
    if (entry.spec == spec && entry.inputs == inputs && entry.outputs == outputs) {
      return entry.kernel;
    }
  }
  std::shared_ptr<const Kernel> kernel = backend.prepare(spec, {inputs, outputs});
  if (entries.size() < most_kernels_with_one_hash) {
    entries.push_back({spec, std::move(inputs), std::move(outputs), kernel});
  }
  return kernel;
}

}  // namespace plait
