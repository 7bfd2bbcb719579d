// Evaluation: compiled calls run their own plans, and the operations between them get quick ones.
#include "plait/eval.h"

#include <chrono>
#include <mutex>
#include <span>
#include <stdexcept>
#include <unordered_set>

#include "compile/background.h"
#include "compile/executable.h"
#include "compile/graph_prefetch.h"
#include "compile/kv_cache_step.h"
#include "compile/plan_cache.h"
#include "compile/unfinished_run.h"
#include "core/host.h"
#include "core/locking.h"
#include "graph/communication.h"
#include "graph/materialize.h"
#include "graph/trace.h"
#include "plait/cpu.h"

namespace plait {
namespace {

/// Guarded by the short lock.
std::uint64_t first_unseen = 0;

/// An evaluation calls this before it counts any references.
void begin_evaluation() {
  begin_working_set();
  const ShortLock lock;
  first_unseen = next_serial();
}

Operations pending_behind(const Arrays& roots, const Operations& included = {}) {
  return topological_order(roots, [](const Value& value) { return !value.storage(); }, included);
}

bool is_call(const Operation& operation) {
  return std::holds_alternative<Call>(operation.primitive);
}

/// Whether the graph is cut there, into parts that each have a plan.
bool splits_graph(const std::shared_ptr<Operation>& operation) {
  return is_call(*operation) || start_of_kv_cache_step(*operation).has_value();
}

/// The outputs that still wait for the operation. The others are empty.
std::vector<std::shared_ptr<Value>> awaited_outputs(const Operation& operation) {
  std::vector<std::shared_ptr<Value>> outputs;
  outputs.reserve(operation.outputs.size());
  for (std::size_t index = 0; index < operation.outputs.size(); ++index) {
    outputs.push_back(awaited_output(operation, index));
  }
  return outputs;
}

/// Runs the operations behind `roots`, none of them a call, as one plan. Of the values that they
/// make, only those that something else holds are kept.
void run_together(const Operations& operations, const Arrays& roots,
                  Completion completion = Completion::Awaited) {
  if (operations.empty()) return;
  finish_unfinished_run();
  const PendingGraph graph(operations, roots);
  const auto plan = cached_plan(graph);
  std::vector<Storage> results = execute(*plan, graph.inputs(), completion);
  if (plan->is_long) prefetch_graph(operations);  // It is about to be freed.
  for (std::size_t index = 0; index < results.size(); ++index) {
    graph.outputs()[index].value()->set_storage(std::move(results[index]));
  }
}

void run_call(const Operation& call, Completion completion = Completion::Awaited) {
  const auto outputs = awaited_outputs(call);
  if (std::ranges::all_of(outputs, [](const auto& output) { return !output; }) &&
      !communicates(call.primitive)) {
    return;
  }
  run_together(pending_behind(call.inputs), call.inputs);
  finish_unfinished_run();

  std::vector<bool> donated;
  donated.reserve(call.inputs.size());
  for (const Array& input : call.inputs) {
    input.value()->detach();
    donated.push_back(input.value().use_count() == 1 && can_donate(input));
  }
  const auto plan = std::get<Call>(call.primitive).executable->plan_for(call.inputs, donated);
  std::vector<Storage> results = execute(*plan, call.inputs, completion);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index]) outputs[index]->set_storage(std::move(results[index]));
  }
}

/// Runs a stretch of the program, and whatever is pending behind it. It lets go of the operations.
void run_stretch(std::span<std::shared_ptr<Operation>> stretch) {
  const Operations operations(std::move_iterator(stretch.begin()),
                              std::move_iterator(stretch.end()));
  run_together(pending_behind({}, operations), {});
}

/// Runs the operations up to a KV cache's step, and then the step, which is the last of them. They
/// keep the program's order, so that no earlier reader of the cache still holds it.
///
/// Returns false for an error that will come again. The call or plan that next needs those
/// operations then raises it, and restores state just as if the graph had not been cut.
bool try_kv_cache_step(std::span<std::shared_ptr<Operation>> operations) {
  const std::uint64_t start = start_of_kv_cache_step(*operations.back()).value_or(0);
  const auto step = std::ranges::lower_bound(operations, start, {}, &Operation::serial);
  try {
    run_stretch({operations.begin(), step});
    run_stretch({step, operations.end()});
  } catch (const std::logic_error&) {
    return false;
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

/// Makes the state that a call would have written stand for its values from before the call. The
/// call's other outputs go on waiting for it, so they raise its error again.
void restore_state(const Operation& call) {
  const PreviousValues& previous = std::get<Call>(call.primitive).executable->previous();
  const auto outputs = awaited_outputs(call);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const auto& input = previous[index];
    if (!outputs[index] || !input) continue;
    auto alias = make_node<Operation>(Depends{1}, Arrays{call.inputs[*input]});
    alias->serial = call.serial;
    alias->outputs = {outputs[index]};
    outputs[index]->redirect(std::move(alias));
  }
}

/// Restores the state of a call that failed, and of the pending calls that can now only fail.
void recover_from(const Operation& failed, const Arrays& roots) {
  const Operations pending = pending_behind(roots);
  std::unordered_set<const Operation*> doomed = {&failed};
  for (const auto& operation : pending) {
    if (std::ranges::any_of(operation->inputs, [&](const Array& input) {
          return doomed.contains(input.value()->producer().get());
        })) {
      doomed.insert(operation.get());
    }
    if (is_call(*operation) && doomed.contains(operation.get())) restore_state(*operation);
  }
}

/// Runs the operations that split the graph, in order, each after all that is behind it. It lets go
/// of each operation as it passes, since that holds its inputs, which a later part could otherwise
/// update in place.
void run_parts(Operations operations, const Arrays& roots, Completion completion) {
  // A short plan never unlocks the host, but thousands of them make a long evaluation. A thread
  // that waits for Python's lock insists on it only after 5 ms, so pauses must be rarer than that.
  constexpr std::chrono::milliseconds between_pauses(20);
  auto last_pause = std::chrono::steady_clock::now();
  bool cuts_at_caches = true;
  for (auto first = operations.begin(), next = first; next != operations.end(); ++next) {
    if (cuts_at_caches ? !splits_graph(*next) : !is_call(**next)) continue;
    const std::span part(std::exchange(first, next + 1), next + 1);
    prefetch_graph(part);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the part is about to be emptied.
    const auto split = *next;
    if (std::chrono::steady_clock::now() - last_pause > between_pauses) {
      host().run_unlocked(interruption_point);
      last_pause = std::chrono::steady_clock::now();
    }
    try {
      if (!is_call(*split)) cuts_at_caches = try_kv_cache_step(part);
      std::ranges::fill(part, nullptr);
      if (is_call(*split)) run_call(*split, completion);
    } catch (...) {
      // A step is never undone in silence.
      if (!errors_go_unseen()) recover_from(*split, roots);
      throw;
    }
  }
}

/// Runs the operations behind `roots`, none of which communicates.
void run_locally(Operations operations, const Arrays& roots, Completion completion) {
  if (std::ranges::any_of(operations, splits_graph)) {
    run_parts(std::move(operations), roots, completion);
    operations = pending_behind(roots);
  }
  run_together(operations, roots, completion);
}

std::optional<std::uint64_t> last_to_communicate(const Operations& operations) {
  std::optional<std::uint64_t> last;
  for (const auto& operation : operations) {
    if (!communicates(operation->primitive)) continue;
    require_queued(*operation);
    last = operation->serial;
  }
  return last;
}

/// Runs the queue up to that serial, whether or not `roots` need all of it: another rank may.
void communicate_up_to(std::uint64_t last, const Arrays& roots) {
  run_queued(last, [&](const std::shared_ptr<Operation>& operation) {
    try {
      run_locally(pending_behind(operation->inputs), operation->inputs, Completion::Awaited);
      if (is_call(*operation)) {
        run_call(*operation);
      } else {
        run_together({operation}, {});
      }
    } catch (...) {
      recover_from(*operation, joined(roots, outputs_of(operation)));
      throw;
    }
  });
}

/// Inside a function that is called on types alone, even a constant may never be needed.
bool is_in_abstract_trace() {
  return std::ranges::any_of(
      open_traces(), [](Trace* trace) { return trace->options().kind == TraceKind::Abstract; });
}

/// A GPU has its own way to return early. Other ranks, a trace and a profile all count on this
/// thread's order of events.
bool suits_background() {
  return default_device() == Device::Cpu && thread_count() > 1 && !communication_is_queued() &&
         open_traces().empty() && !is_profiling();
}

/// The part of a pending graph that was made since the last evaluation began.
struct NewWork {
  explicit NewWork(const Arrays& roots) {
    const std::uint64_t first = first_unseen_serial();
    operations = topological_order(roots, [&](const Value& value) {
      const auto producer = value.storage() ? nullptr : value.producer();
      if (producer && producer->serial < first) older.push_back(producer);
      return producer && producer->serial >= first;
    });
  }

  /// Whether nothing older is still pending behind it.
  bool is_all() const { return std::ranges::all_of(older, &std::weak_ptr<Operation>::expired); }

  Operations operations;
  std::vector<std::weak_ptr<Operation>> older;
};

/// Whether it may raise an error that must not wait, or belongs to the GPU's way of returning
/// early.
bool needs_caller(const std::shared_ptr<Operation>& operation) {
  return operation->was_left_by_failure || communicates(operation->primitive) ||
         operation->device != Device::Cpu;
}

void run_in_background(Operations operations, const Arrays& roots) {
  const DeviceScope device(Device::Cpu);
  try {
    run_parts(std::move(operations), roots, Completion::Awaited);
    run_together(pending_behind(roots), roots);
  } catch (...) {
    for (const auto& operation : pending_behind(roots)) operation->was_left_by_failure = true;
    throw;
  }
}

bool try_in_background(const Arrays& roots) {
  // This walk costs least now: the graph is in the cache, and the last evaluation is still running.
  NewWork work(roots);
  std::unique_lock lock(evaluation_mutex());
  if (!background_is_ready()) return false;
  if (!work.is_all()) work.operations = pending_behind(roots);
  if (std::ranges::any_of(work.operations, needs_caller)) return false;
  begin_evaluation();
  start_in_background([roots, operations = std::move(work.operations)]() mutable {
    run_in_background(std::move(operations), roots);
  });
  lock.release();
  return true;
}

void compute(const Arrays& arrays, Completion completion) {
  Arrays roots;
  for (const Array& array : arrays) {
    if (is_traced_elsewhere(array)) continue;
    require_not_escaped(array);
    array.value()->detach();
    if (!array.value()->storage() && is_concrete(array)) roots.push_back(array);
  }
  if (roots.empty()) return;
  if (completion == Completion::Deferred && suits_background() && try_in_background(roots)) return;
  const std::scoped_lock lock(evaluation_mutex());
  begin_evaluation();
  Operations operations = pending_behind(roots);
  if (const auto last = last_to_communicate(operations)) {
    operations.clear();
    communicate_up_to(*last, roots);
    operations = pending_behind(roots);
  }
  run_locally(std::move(operations), roots, completion);
}

}  // namespace

void eval(const Arrays& arrays) {
  if (!is_in_abstract_trace()) materialize(arrays);
}

void async_eval(const Arrays& arrays) {
  if (!is_in_abstract_trace()) compute(arrays, Completion::Deferred);
}

void synchronize() {
  if (const std::exception_ptr error = finish_unfinished_run()) std::rethrow_exception(error);
}

void materialize(const Arrays& arrays) {
  compute(arrays, Completion::Awaited);
  for (const Array& array : arrays) {
    const Storage* storage = array.value()->storage();
    if (storage != nullptr && storage->buffer->dependency()) storage->buffer->dependency()->wait();
  }
}

void materialize_communication() {
  const std::scoped_lock lock(evaluation_mutex());
  const std::uint64_t last = next_serial();
  begin_evaluation();
  communicate_up_to(last, {});
}

std::uint64_t first_unseen_serial() {
  const ShortLock lock;
  return first_unseen;
}

}  // namespace plait
