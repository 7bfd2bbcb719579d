// Running the work that lazy arrays stand for.
#pragma once

#include <iosfwd>

#include "plait/array.h"

#pragma GCC visibility push(default)
namespace plait {

/// Computes the arrays. Those that only stand for a value, inside `compile` or `vmap`, are skipped.
void eval(const Arrays& arrays);

/// As `eval`, but it may return before the work is done, so that the next graph can be built. To
/// read or evaluate one of the arrays then waits for it, and throws if its work has failed.
void async_eval(const Arrays& arrays);

/// Waits for the work that `async_eval` left unfinished, and throws if the GPU has failed.
void synchronize();

/// Writes the work that the arrays still wait for as a Graphviz graph.
void export_to_dot(std::ostream& stream, const Arrays& arrays);

}  // namespace plait
#pragma GCC visibility pop
