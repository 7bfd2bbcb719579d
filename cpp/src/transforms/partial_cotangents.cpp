// Following, through a backward pass, the ranks that hold other parts of each cotangent.
#include "transforms/partial_cotangents.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "core/communicator.h"
#include "core/dispatch.h"
#include "core/error.h"
#include "graph/graph.h"
#include "graph/node.h"

namespace plait {
namespace {

/// Ranks in the job, ascending.
using Ranks = std::vector<int>;
/// For each of several arrays, the other ranks that hold parts of it.
using Holders = std::vector<Ranks>;
using HoldersByValue = std::unordered_map<const Value*, Ranks>;

Ranks united(const Ranks& left, const Ranks& right) {
  Ranks all;
  std::ranges::set_union(left, right, std::back_inserter(all));
  return all;
}

Ranks without(const Ranks& ranks, const Ranks& removed) {
  Ranks rest;
  std::ranges::set_difference(ranks, removed, std::back_inserter(rest));
  return rest;
}

/// The other ranks that take part.
Ranks partners_in(const Collective& collective) {
  Ranks members = collective.group->members();
  if (collective.kind == CollectiveKind::Send) return {members[collective.peer]};
  members.erase(members.begin() + collective.group->rank());
  std::ranges::sort(members);
  return members;
}

bool has_shared_result(const Collective& collective) {
  using enum CollectiveKind;
  const CollectiveKind kind = collective.kind;
  return kind == AllSum || kind == AllMax || kind == AllMin || kind == AllGather;
}

/// The body of the composite that marks a cotangent. It computes nothing.
struct Mark {
  Collective collective;
  std::uint64_t serial;  ///< Tells apart the marks of an inner gradient that is replayed.

  Arrays operator()(const Arrays& inputs) const { return inputs; }
};

Array marked(const Mark& mark, const Array& cotangent) {
  auto rules = std::make_shared<const CompositeRules>(CompositeRules{
      .name = "partial_cotangent",
      .body = mark,
      .vmap = [mark](const std::vector<Batched>& inputs) {
        return std::vector<Batched>{{marked(mark, inputs[0].array), inputs[0].batched}};
      }});
  return emit(Composite{std::move(rules), {cotangent.type()}}, {cotangent});
}

class Search {
 public:
  explicit Search(std::uint64_t first_serial) : first_serial_(first_serial) {}

  Holders through(const Primitive& primitive, const Holders& inputs, std::size_t outputs) const {
    const auto from_any_input = [&] {
      Ranks all;
      for (const Ranks& input : inputs) all = united(all, input);
      return Holders(outputs, all);
    };
    return std::visit(
        Overloaded{
            [&](const Composite& composite) {
              // Its body is hidden, and may well end in a sum.
              if (composite.rules->communicates) return Holders(outputs);
              const auto* mark = composite.rules->body.target<Mark>();
              if (mark == nullptr || mark->serial < first_serial_) return from_any_input();
              return Holders{past(mark->collective, inputs[0])};
            },
            [&](const Collective& collective) {
              if (!has_shared_result(collective)) return from_any_input();
              return Holders{without(inputs[0], partners_in(collective))};
            },
            [&](const Depends& /*barrier*/) { return part_of(inputs, 0, outputs); },
            [&](const Call& call) { return through_graph(*call.body, inputs); },
            [&](const Cond& cond) {
              return merged(through_graph(*cond.if_true, part_of(inputs, 1)),
                            through_graph(*cond.if_false, part_of(inputs, 1)), outputs);
            },
            [&](const Scan& loop) { return through_loop(*loop.body, inputs, loop.carries); },
            [&](const While& loop) { return through_loop(*loop.body, inputs, outputs); },
            [&](const auto& /*other*/) { return from_any_input(); },
        },
        primitive);
  }

  /// Adds the holders of the operations' results to those that are known.
  void follow(const std::vector<std::shared_ptr<Operation>>& operations,
              HoldersByValue& known) const {
    for (const auto& operation : operations) {
      Holders inputs;
      for (const Array& input : operation->inputs) inputs.push_back(known[input.value().get()]);
      const Holders results = through(operation->primitive, inputs, operation->outputs.size());
      for (std::size_t index = 0; index < results.size(); ++index) {
        if (const auto output = operation->output(index)) {
          known[output.get()] = united(known[output.get()], results[index]);
        }
      }
    }
  }

 private:
  static Ranks past(const Collective& collective, const Ranks& holders) {
    const Ranks partners = partners_in(collective);
    if (has_shared_result(collective) && without(holders, partners) != holders) {
      fail(name_of(collective.kind),
           "all ranks share this result, but it goes on into another collective or meets a value "
           "of this rank's own, so each rank would get only its own part of the gradient. At that "
           "point pass it through nn.layers.distributed.sum_gradients(group), an identity whose "
           "vjp is all_sum, or through stop_gradient.");
    }
    return united(holders, partners);
  }

  /// `holders`, with those of `more` added to the first `count`.
  static Holders merged(Holders holders, const Holders& more, std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      holders[index] = united(holders[index], more[index]);
    }
    return holders;
  }

  Holders through_graph(const Graph& graph, Holders values) const {
    values.resize(graph.types.size());
    const auto holders_of = [&](const ValueIds& ids) {
      Holders chosen;
      for (const ValueId id : ids) chosen.push_back(values[id]);
      return chosen;
    };
    for (const Equation& step : graph.equations) {
      Holders results = through(step.primitive, holders_of(step.inputs), step.outputs.size());
      for (std::size_t index = 0; index < results.size(); ++index) {
        values[step.outputs[index]] = std::move(results[index]);
      }
    }
    return holders_of(graph.outputs);
  }

  /// Goes round until the carries gain no more holders.
  Holders through_loop(const Graph& body, Holders inputs, std::size_t carries) const {
    while (true) {
      Holders outputs = through_graph(body, inputs);
      Holders next = merged(inputs, outputs, carries);
      if (next == inputs) return outputs;
      inputs = std::move(next);
    }
  }

  std::uint64_t first_serial_;
};

}  // namespace

Array passed_back(const Collective& collective, const Array& cotangent) {
  return marked({collective, next_serial()}, cotangent);
}

void refuse_partial_cotangents(const std::vector<std::shared_ptr<Operation>>& forward,
                               const BackwardPass& backward) {
  const auto operations = topological_order(backward.cotangents, [&](const Value& value) {
    const auto producer = value.producer();
    return producer && producer->serial >= backward.first_serial;
  });
  const Search search(backward.first_serial);
  HoldersByValue parts;
  search.follow(operations, parts);

  HoldersByValue own_values;
  for (std::size_t index = 0; index < backward.primals.size(); ++index) {
    own_values[backward.primals[index].value().get()] =
        parts[backward.cotangents[index].value().get()];
  }
  search.follow(forward, own_values);
  search.follow(operations, own_values);
}

}  // namespace plait
