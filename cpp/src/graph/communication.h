// Keeping communication in program order, which laziness alone would not.
//
// An operation that communicates is an effect: it runs once, whether or not its result is used, and
// after all that were made before it. It joins the list of the innermost trace that collects them,
// and so becomes part of that function. With no such trace it waits in the process's queue.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "graph/graph.h"
#include "graph/node.h"

namespace plait {

/// Whether it is a collective, or holds a function that has one.
bool communicates(const Primitive& primitive);
bool communicates(const Equation& equation);
bool communicates(const Graph& graph);

/// Gives a new operation that communicates its place in the order.
void enqueue_communication(const std::shared_ptr<Operation>& operation);

/// For a trace whose function goes on uncompiled: what it collected goes to the next in line.
void pass_on_communications(Trace& trace);

/// Takes from the queue, and gives to `run` in turn, the operations up to that serial. If one
/// throws, this process is out of step with the others, and none ever runs again.
void run_queued(std::uint64_t last_serial,
                const std::function<void(const std::shared_ptr<Operation>&)>& run);

/// Throws, with the reason, unless the operation waits in the queue.
void require_queued(const Operation& operation);

bool communication_is_queued();
bool communication_has_failed();

}  // namespace plait
