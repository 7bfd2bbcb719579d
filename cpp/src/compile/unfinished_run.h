// The one run of a plan that a GPU may still be at after its evaluation has returned.
//
// Every plan waits for it before it starts. So the host builds the next graph meanwhile, and no two
// plans ever contend for memory.
#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "core/buffer.h"

namespace plait {

/// Gives what the run's outputs depend on. `finish` waits for the work, throws its error, and
/// holds all its memory. The caller holds the evaluation mutex, and no other run is unfinished.
std::shared_ptr<const Dependency> leave_unfinished(std::function<void()> finish);

/// Waits for the unfinished run, if there is one. Its error goes to its outputs, and is returned.
std::exception_ptr finish_unfinished_run();

/// For buffers that a failed run has spoilt: to use one throws `error`.
std::shared_ptr<const Dependency> failed_run(std::exception_ptr error);

}  // namespace plait
