// Tracing a function once, and running it as one fused plan from then on.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/array.h"

#pragma GCC visibility push(default)
namespace plait {

struct CompileOptions {
  std::string name{};      ///< For messages.
  bool shapeless = false;  ///< New shapes are expected: trace each without complaint.
  bool strict = false;     ///< Throw TraceError where there would be a warning.
};

/// How one kernel of a plan would share its work. These figures are estimated, not timed.
struct ExplainedStep {
  std::string name;
  std::string operands;
  std::string microkernel;       ///< For a product or attention on the CPU, and otherwise empty.
  std::size_t pieces = 1;        ///< The tasks that threads can take at the same time.
  std::size_t packed_bytes = 0;  ///< What it copies of its operands, with an even routing.
  double seconds = 0;            ///< Roughly what one thread would take, or zero if unknown.
};

/// What a compiled function has done so far.
struct Explanation {
  std::string function;
  std::size_t traces = 0;
  std::vector<std::string> reasons;    ///< Why it was traced, for the latest hundred traces.
  std::size_t kernels = 0;             ///< That the latest call runs.
  std::size_t peak_bytes = 0;          ///< That the latest call allocates.
  std::vector<std::string> captured;   ///< The state that the latest call read or wrote.
  std::vector<std::string> fallbacks;  ///< Why calls run uncompiled.
  std::vector<ExplainedStep> steps;    ///< The kernels of the latest call, in order.
};

std::string to_string(const Explanation& explanation);

/// A function that is traced once for each list of argument types. Copies share one cache.
///
/// Arrays that the function closes over are constants of the trace; the global random key is
/// threaded through it. A function that reads the value of a traced array runs uncompiled.
class CompiledFunction {
 public:
  CompiledFunction(Function function, CompileOptions options);

  Arrays operator()(const Arrays& arguments) const;
  /// With a count of `threads`, the steps and the peak are those that so many would have.
  Explanation explain(std::optional<int> threads = {}) const;

 private:
  class [[gnu::visibility("hidden")]] Cache;
  std::shared_ptr<Cache> cache_;
};

inline CompiledFunction compile(Function function, CompileOptions options = {}) {
  return {std::move(function), std::move(options)};
}

/// Makes compiled functions run as plain ones, as does setting PLAIT_DISABLE_COMPILE.
void disable_compile();
void enable_compile();
bool is_compile_enabled();

}  // namespace plait
#pragma GCC visibility pop
