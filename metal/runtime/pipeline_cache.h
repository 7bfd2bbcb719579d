// Compiling shaders, and keeping the pipelines that result.
#pragma once

#include <span>
#include <vector>

#include "launch/launch.h"
#include "runtime/objects.h"

namespace plait::metal {

using Pipeline = Owned<MTL::ComputePipelineState>;

/// The pipeline of each shader. Those not in the cache are compiled in parallel, each in a library
/// of its own. Throws std::runtime_error, with what the compiler said, if it refuses one.
std::vector<Pipeline> pipelines_of(std::span<const Shader> shaders);

}  // namespace plait::metal
