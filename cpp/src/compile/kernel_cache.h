// The kernels that a plan has prepared so far.
//
// A model's layers ask for the same kernels. Sharing them saves planning, and keeps them in the
// processor's cache while the weights stream through it.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/backend.h"

namespace plait {

class KernelCache {
 public:
  /// As `Backend::prepare`. Only the CPU's kernels are shared.
  std::shared_ptr<const Kernel> prepare(const Backend& backend, const KernelSpec& spec,
                                        std::vector<Layout> inputs, std::vector<Layout> outputs);

 private:
  struct Entry {
    KernelSpec spec;
    std::vector<Layout> inputs;
    std::vector<Layout> outputs;
    std::shared_ptr<const Kernel> kernel;
  };

  std::unordered_map<std::size_t, std::vector<Entry>> by_hash_;
};

}  // namespace plait
