// Fusion by depth.
//
// The depth of an equation is the largest number of unfusable edges on a path from it to an output.
// A path that leaves a group of equal depth can only get shallower, so it never comes back, and
// connected Maps of one depth may always be fused. Counting from the outputs puts each op as late
// as it can be: `0.9 * m` joins the update that uses it, not the start of the step.
#include "compile/fuse.h"

#include <numeric>
#include <unordered_set>

#include "graph/communication.h"

namespace plait {
namespace {

// A region's blocks share the L1 cache, and each input is a stream for the prefetcher to follow.
constexpr std::size_t most_inputs = 16;
constexpr std::size_t most_instructions = 96;

constexpr std::size_t none = -1;

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), std::size_t{0});
  }

  std::size_t root_of(std::size_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void join(std::size_t left, std::size_t right) { parents_[root_of(left)] = root_of(right); }

 private:
  std::vector<std::size_t> parents_;
};

/// The connected Maps of each depth.
std::vector<Group> find_regions(const Graph& graph, const Splats& splats) {
  const std::size_t count = graph.equations.size();
  std::vector<std::size_t> producers(graph.types.size(), none);
  for (std::size_t index = 0; index < count; ++index) {
    for (const ValueId output : graph.equations[index].outputs) producers[output] = index;
  }
  const auto is_map = [&](std::size_t index) {
    return std::holds_alternative<Map>(graph.equations[index].primitive);
  };
  const auto is_fusable = [&](ValueId value, std::size_t reader) {
    return is_map(reader) && is_map(producers[value]) && !splats[value] &&
           graph.equations[reader].device == graph.equations[producers[value]].device;
  };

  std::vector<std::size_t> depths(count);
  std::size_t next_effect = none;  // The order of communication counts as an unfusable edge.
  for (std::size_t reader = count; reader-- > 0;) {
    if (communicates(graph.equations[reader])) {
      if (next_effect != none) depths[reader] = std::max(depths[reader], depths[next_effect] + 1);
      next_effect = reader;
    }
    for (const ValueId input : graph.equations[reader].inputs) {
      if (producers[input] == none) continue;
      std::size_t& depth = depths[producers[input]];
      depth = std::max(depth, depths[reader] + (is_fusable(input, reader) ? 0 : 1));
    }
  }
  DisjointSets sets(count);
  for (std::size_t reader = 0; reader < count; ++reader) {
    for (const ValueId input : graph.equations[reader].inputs) {
      if (producers[input] != none && depths[producers[input]] == depths[reader]) {
        sets.join(producers[input], reader);
      }
    }
  }
  std::vector<Group> regions(count);
  for (std::size_t index = 0; index < count; ++index) regions[sets.root_of(index)].push_back(index);
  std::erase_if(regions, [](const Group& region) { return region.empty(); });
  return regions;
}

/// Cuts a region into consecutive groups that respect the limits.
void cut(const Graph& graph, const Splats& splats, const Group& region,
         std::vector<Group>& groups) {
  std::unordered_set<ValueId> available;
  std::size_t inputs = 0;
  groups.emplace_back();
  for (const std::size_t member : region) {
    if (inputs >= most_inputs || groups.back().size() >= most_instructions) {
      groups.emplace_back();
      available.clear();
      inputs = 0;
    }
    for (const ValueId input : graph.equations[member].inputs) {
      if (!splats[input] && available.insert(input).second) ++inputs;
    }
    available.insert(graph.equations[member].outputs[0]);
    groups.back().push_back(member);
  }
}

}  // namespace

std::vector<Group> fuse(const Graph& graph, const Splats& splats) {
  std::vector<Group> groups;
  for (const Group& region : find_regions(graph, splats)) cut(graph, splats, region, groups);
  std::ranges::sort(groups, {}, [](const Group& group) { return group.back(); });
  return groups;
}

std::vector<Group> singletons(const Graph& graph) {
  std::vector<Group> groups;
  groups.reserve(graph.equations.size());
  for (std::size_t index = 0; index < graph.equations.size(); ++index) groups.push_back({index});
  return groups;
}

}  // namespace plait
