// A bounded list of plans, each under all that it was made from. It holds no array.
#include "compile/plan_cache.h"

#include <algorithm>
#include <list>

#include "compile/hashing.h"
#include "compile/profile.h"
#include "core/dispatch.h"
#include "plait/cpu.h"

namespace plait {
namespace {

constexpr std::size_t most_cached_plans = 64;
/// In all the plans together. An operation takes up to about a kilobyte.
constexpr std::size_t most_operations = 16384;

/// What holds a function may hold the user's objects, and equals only itself. A GPU's kernel holds
/// objects that the child of a fork could not free.
bool can_be_cached(const std::shared_ptr<Operation>& operation) {
  return operation->device == Device::Cpu &&
         std::visit(
             Overloaded{
                 [](const Composite& composite) { return composite.rules->kernel.has_value(); },
                 []<class Kind>(const Kind&) {
                   return !OneOf<Kind, Call, Cond, Scan, While, Collective>;
                 },
             },
             operation->primitive);
}

class PlanCache {
 public:
  std::shared_ptr<const Plan> plan_for(const PendingGraph& graph) {
    const Operations& operations = graph.operations();
    std::vector<std::int64_t> words = graph.structure();
    words.insert(words.end(), {thread_count(), is_profiling() ? 1 : 0});
    const std::size_t hash = hash_for(words, operations);
    const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.hash == hash && entry.words == words &&
             std::ranges::equal(entry.primitives, operations, {}, {}, &Operation::primitive);
    });
    if (known != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, known);
      return known->plan;
    }

    const auto event = time_planning();
    auto plan = std::make_shared<const Plan>(graph.plan());
    Entry entry{hash, std::move(words), {}, plan};
    entry.primitives.reserve(operations.size());
    for (const auto& operation : operations) entry.primitives.push_back(operation->primitive);
    entries_.push_front(std::move(entry));
    operation_count_ += operations.size();
    while (entries_.size() > most_cached_plans || operation_count_ > most_operations) {
      operation_count_ -= entries_.back().primitives.size();
      entries_.pop_back();
    }
    return plan;
  }

 private:
  struct Entry {
    std::size_t hash;
    std::vector<std::int64_t> words;
    std::vector<Primitive> primitives;
    std::shared_ptr<const Plan> plan;
  };

  static std::size_t hash_for(const std::vector<std::int64_t>& words,
                              const Operations& operations) {
    std::size_t hash = hash_combine(0, words);
    for (const auto& operation : operations)
      hash = hash_combine(hash, hash_of(operation->primitive));
    return hash;
  }

  std::list<Entry> entries_;  // Most recently used first.
  std::size_t operation_count_ = 0;
};

}  // namespace

std::shared_ptr<const Plan> cached_plan(const PendingGraph& graph) {
  const Operations& operations = graph.operations();
  if (operations.size() > most_operations || !std::ranges::all_of(operations, can_be_cached)) {
    const auto event = time_planning();
    return std::make_shared<const Plan>(graph.plan());
  }
  static auto* const cache = new PlanCache;  // A thread may still evaluate while the process exits.
  return cache->plan_for(graph);
}

}  // namespace plait
