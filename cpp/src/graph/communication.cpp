// The lists of traces, and the process's queue.
#include "graph/communication.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/dispatch.h"
#include "core/error.h"
#include "core/locking.h"
#include "graph/trace.h"

namespace plait {
namespace {

struct Waiting {
  std::shared_ptr<Operation> operation;
  Arrays outputs;  ///< Held so that all are stored: none can be computed again.
};

struct Queue {
  std::map<std::uint64_t, Waiting> waiting;  ///< By serial.
  bool is_running = false;
  std::optional<std::string> failure;
};

/// Never destroyed, since its operations may hold objects of a host that is gone by then.
Queue& queue() {
  static auto* const instance = new Queue;
  return *instance;
}

void place(const std::shared_ptr<Operation>& operation) {
  for (auto trace = open_traces().rbegin(); trace != open_traces().rend(); ++trace) {
    if ((*trace)->collects_communication && (*trace)->first_serial() <= operation->serial) {
      (*trace)->communications.push_back(operation);
      return;
    }
  }
  Waiting waiting{operation, outputs_of(operation)};
  const ShortLock lock;
  queue().waiting.emplace(operation->serial, std::move(waiting));
}

void require_no_failure() {
  if (const auto& failure = queue().failure) {
    fail<std::runtime_error>("distributed", "this process is out of step with the others, since ",
                             "an earlier collective did not finish: ", *failure);
  }
}

std::optional<Waiting> start_next(std::uint64_t last_serial) {
  const ShortLock lock;
  require_no_failure();
  auto& waiting = queue().waiting;
  if (waiting.empty() || waiting.begin()->first > last_serial) return std::nullopt;
  if (std::exchange(queue().is_running, true)) {
    fail<std::runtime_error>("distributed", "a collective cannot start inside another, as it ",
                             "would from a signal handler");
  }
  return std::move(waiting.extract(waiting.begin()).mapped());
}

void finish(std::optional<std::string> failure) {
  const ShortLock lock;
  queue().is_running = false;
  queue().failure = std::move(failure);
}

}  // namespace

bool communicates(const Primitive& primitive) {
  return std::visit(Overloaded{
                        [](const Collective&) { return true; },
                        [](const Composite& composite) { return composite.rules->communicates; },
                        [](const Call& call) { return call.communicates; },
                        [](const Cond& cond) {
                          return communicates(*cond.if_true) || communicates(*cond.if_false);
                        },
                        [](const Scan& loop) { return communicates(*loop.body); },
                        [](const While& loop) {
                          return communicates(*loop.condition) || communicates(*loop.body);
                        },
                        [](const auto&) { return false; },
                    },
                    primitive);
}

bool communicates(const Equation& equation) { return communicates(equation.primitive); }

bool communicates(const Graph& graph) {
  return std::ranges::any_of(graph.equations,
                             [](const Equation& equation) { return communicates(equation); });
}

void enqueue_communication(const std::shared_ptr<Operation>& operation) {
  // Whatever its operands are, its result is another one in each call of a traced function.
  for (Trace* trace : open_traces()) {
    if (trace->collects_communication) add_trace(*operation, *trace);
  }
  place(operation);
}

void pass_on_communications(Trace& trace) {
  trace.collects_communication = false;
  for (const auto& operation : std::exchange(trace.communications, {})) place(operation);
}

void run_queued(std::uint64_t last_serial,
                const std::function<void(const std::shared_ptr<Operation>&)>& run) {
  while (const std::optional<Waiting> next = start_next(last_serial)) {
    try {
      run(next->operation);
    } catch (const std::exception& error) {
      finish(error.what());
      throw;
    }
    finish(std::nullopt);
  }
}

void require_queued(const Operation& operation) {
  const ShortLock lock;
  require_no_failure();
  if (queue().waiting.contains(operation.serial)) return;
  fail<TraceError>(name_of(operation.primitive),
                   "this result was made inside a checkpoint or a custom function that is being "
                   "transformed, and evaluating it there would communicate twice. Return it from "
                   "the function, and read it outside.");
}

bool communication_is_queued() {
  const ShortLock lock;
  return !queue().waiting.empty();
}

bool communication_has_failed() {
  const ShortLock lock;
  return queue().failure.has_value();
}

}  // namespace plait
