// Branches and loops under `vmap`.
#include <algorithm>
#include <map>
#include <tuple>

#include "core/error.h"
#include "graph/communication.h"
#include "graph/graph.h"
#include "graph/trace.h"
#include "plait/control_flow.h"
#include "plait/ops.h"
#include "transforms/control_flow_rules.h"

namespace plait {
namespace {

/// Picks whole examples: `mask` has one flag for each.
Array pick_examples(const Array& mask, const Array& if_true, const Array& if_false) {
  return where(reshape(mask, joined({mask.shape(0)}, Shape(if_true.ndim() - 1, 1))), if_true,
               if_false);
}

/// Finds which outputs of a graph are batched, by batching it on types alone. Nested loops ask the
/// same during that trial, and again when they are really batched. They share the outermost loop's
/// cache, so that the time does not double with each level of nesting.
class BatchingAnalysis {
 public:
  BatchingAnalysis() {
    if (outermost == nullptr) outermost = this;
  }
  BatchingAnalysis(const BatchingAnalysis&) = delete;
  BatchingAnalysis& operator=(const BatchingAnalysis&) = delete;
  ~BatchingAnalysis() {
    if (outermost == this) outermost = nullptr;
  }

  std::vector<bool> batched_outputs(const std::shared_ptr<const Graph>& graph,
                                    const std::vector<bool>& batched, std::int64_t size) const {
    auto& cache = outermost->cache_;
    CacheKey key{graph, batched, size};
    if (const auto known = cache.find(key); known != cache.end()) return known->second;
    const TraceScope scope({.kind = TraceKind::Abstract, .transform = "vmap"});
    Arrays inputs;
    for (std::size_t index = 0; index < graph->input_count; ++index) {
      ArrayType type = graph->types[index];
      if (batched[index]) type.shape.insert(type.shape.begin(), size);
      inputs.push_back(scope->placeholder(std::move(type)));
    }
    const Batches outputs = batch(as_function(graph), as_batches(inputs, batched));
    return cache[std::move(key)] = which_batched(outputs);
  }

 private:
  using CacheKey = std::tuple<std::shared_ptr<const Graph>, std::vector<bool>, std::int64_t>;

  static inline thread_local BatchingAnalysis* outermost = nullptr;
  std::map<CacheKey, std::vector<bool>> cache_;
};

/// Marks as batched every carry that becomes so in some iteration. A counter stays as it is.
void propagate_to_carries(const BatchingAnalysis& analysis,
                          const std::shared_ptr<const Graph>& body, std::size_t carries,
                          std::vector<bool>& batched, std::int64_t size) {
  const auto has_unbatched = [&] {
    return std::count(batched.begin(), batched.begin() + static_cast<std::ptrdiff_t>(carries),
                      false) > 0;
  };
  for (bool changed = true; changed && has_unbatched();) {
    changed = false;
    const std::vector<bool> after = analysis.batched_outputs(body, batched, size);
    for (std::size_t carry = 0; carry < carries; ++carry) {
      if (after[carry] && !batched[carry]) batched[carry] = changed = true;
    }
  }
}

/// The first `count` items, with a batch axis wherever `batched` asks for one.
Arrays conformed(const Batches& items, std::size_t count, const std::vector<bool>& batched,
                 std::int64_t size) {
  Arrays arrays;
  for (std::size_t index = 0; index < count; ++index) {
    arrays.push_back(batched[index] ? with_batch_axis(items[index], size) : items[index].array);
  }
  return arrays;
}

/// Makes each example that is not `active` a copy of one that is. On its own values, work that was
/// not meant for it might index out of range, never end, or put NaN in a gradient.
Batches with_only_active(const Array& active, Batches operands) {
  if (active.size() == 0) return operands;
  const Array sources = where(active, arange(active.size()), argmax(active));
  for (Batched& operand : operands) {
    if (operand.batched) operand.array = take(operand.array, sources, 0);
  }
  return operands;
}

/// A branch's results for the examples that take it. If none does, it does not run.
Arrays run_where_taken(const std::shared_ptr<const Graph>& branch, const Array& taken,
                       const Batches& operands) {
  const auto run = [&](const Arrays& /*none*/) {
    return with_batch_axes(batch(as_function(branch), with_only_active(taken, operands)),
                           taken.size());
  };
  const auto skip = [&](const Arrays& /*none*/) {
    Arrays results;
    for (const ArrayType& type : branch->types_of(branch->outputs)) {
      results.push_back(zeros(joined({taken.size()}, type.shape), type.dtype));
    }
    return results;
  };
  return cond(any(taken), run, skip);
}

/// Each rank would choose other examples to run, and so mix them up with its peers'.
void require_no_communication(const Primitive& primitive) {
  if (!communicates(primitive)) return;
  fail("vmap", "a ", name_of(primitive), " whose condition varies with the batch cannot hold a ",
       "collective. Communicate outside it, and choose between the results with where.");
}

}  // namespace

Batches vmap_of(const Cond& branches, const Batches& inputs) {
  const std::int64_t size = batch_size(inputs);
  const Array& predicate = inputs[0].array;
  const Batches operands = part_of(inputs, 1);
  if (!inputs[0].batched) {
    const auto for_all = [&](const std::shared_ptr<const Graph>& branch) -> Function {
      return [&, branch](const Arrays& /*none*/) {
        return with_batch_axes(batch(as_function(branch), operands), size);
      };
    };
    return all_batched(cond(predicate, for_all(branches.if_true), for_all(branches.if_false)));
  }
  require_no_communication(branches);
  Arrays results = run_where_taken(branches.if_true, predicate, operands);
  const Arrays otherwise = run_where_taken(branches.if_false, logical_not(predicate), operands);
  for (std::size_t index = 0; index < results.size(); ++index) {
    results[index] = pick_examples(predicate, results[index], otherwise[index]);
  }
  return all_batched(results);
}

Batches vmap_of(const Scan& loop, const Batches& inputs) {
  const std::int64_t size = batch_size(inputs);
  const std::size_t varying = loop.carries + loop.sequences;
  std::vector<bool> batched = which_batched(inputs);
  BatchingAnalysis analysis;
  propagate_to_carries(analysis, loop.body, loop.carries, batched, size);
  Arrays sequences;
  for (const Batched& sequence : part_of(inputs, loop.carries, varying)) {
    sequences.push_back(sequence.batched ? swapaxes(sequence.array, 0, 1) : sequence.array);
  }

  std::vector<bool> batched_results;
  const auto body = [&](const Arrays& carry, const Arrays& rows) {
    const Batches outputs =
        batch(as_function(loop.body),
              joined(as_batches(joined(carry, rows), batched), part_of(inputs, varying)));
    const Batches results = part_of(outputs, loop.carries);
    batched_results = which_batched(results);
    return Scanned{conformed(outputs, loop.carries, batched, size), arrays_of(results)};
  };
  const Scanned scanned = scan(body, conformed(inputs, loop.carries, batched, size), sequences,
                               {loop.length, loop.reverse});
  Batches results = as_batches(scanned.results, batched_results);
  for (Batched& result : results) {
    if (result.batched) result.array = swapaxes(result.array, 0, 1);
  }
  return joined(as_batches(scanned.carry, batched), results);
}

Batches vmap_of(const While& loop, const Batches& inputs) {
  const std::int64_t size = batch_size(inputs);
  const std::size_t carries = loop.body->outputs.size();
  std::vector<bool> batched = which_batched(inputs);
  BatchingAnalysis analysis;
  propagate_to_carries(analysis, loop.body, carries, batched, size);
  const bool ends_together = !analysis.batched_outputs(loop.condition, batched, size).front();
  if (!ends_together) {
    require_no_communication(loop);
    std::fill_n(batched.begin(), carries, true);
  }

  const auto operands_of = [&](const Arrays& carry) {
    return joined(as_batches(carry, batched), part_of(inputs, carries));
  };
  const auto keep_going = [&](const Arrays& carry) {
    return batch(as_function(loop.condition), operands_of(carry)).front().array;
  };
  const auto step = [&](const Batches& operands) {
    return conformed(batch(as_function(loop.body), operands), carries, batched, size);
  };
  const auto body = [&](const Arrays& carry) {
    if (ends_together) return step(operands_of(carry));
    const Array running = keep_going(carry);
    Arrays next = step(with_only_active(running, operands_of(carry)));
    for (std::size_t index = 0; index < carries; ++index) {
      next[index] = pick_examples(running, next[index], carry[index]);
    }
    return next;
  };
  const auto condition = [&](const Arrays& carry) { return any(keep_going(carry)); };
  return as_batches(while_loop(condition, body, conformed(inputs, carries, batched, size)),
                    batched);
}

}  // namespace plait
