// The thread on which `async_eval` evaluates, so that its caller can build the next graph.
//
// The thread is handed the evaluation mutex, so all that waits for an evaluation waits for it too.
// Its work is only a head start. If that fails or is stopped, the arrays stay pending, and whoever
// needs them meets the error.
#pragma once

#include <functional>

namespace plait {

/// Whether the next work may go to the thread. After a failure it may not, once, so that a loop
/// which reads nothing still meets its error. The caller has locked the evaluation mutex.
bool background_is_ready();

/// The thread takes over the caller's lock, and unlocks it when `work` is done and freed.
void start_in_background(std::function<void()> work);

bool is_background_thread();

}  // namespace plait
