// The thread on which `async_eval` evaluates, so that its caller can build the next graph.
//
// The thread is handed the evaluation mutex, so all that waits for an evaluation waits for it too.
// Its work is only a head start. If that fails, the arrays stay pending, and whoever needs them
// meets the error.
#pragma once

#include <functional>

namespace plait {

/// Whether work can go to the thread. The caller has locked the evaluation mutex.
bool background_is_ready();

/// The thread takes over the caller's lock, and unlocks it when `work` is done and freed.
void start_in_background(std::function<void()> work);

/// Whether the user would never learn of an exception on this thread. They do know of their Ctrl-C.
bool errors_go_unseen();

}  // namespace plait
