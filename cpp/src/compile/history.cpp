// The warnings of `compile`, and the text of an explanation.
#include "compile/history.h"

#include "core/error.h"
#include "core/locking.h"

namespace plait {
namespace {

// Bucketed batches need a dozen traces at most, and then stop. Tracing has become a cost once
// there are more than that and they are a good part of all calls.
constexpr std::size_t tolerated_traces = 15;
constexpr std::size_t calls_per_tolerated_trace = 20;

constexpr std::size_t most_reasons = 100;
constexpr int most_explained_threads = 1024;

ExplainedStep explained(const Plan::Step& step) {
  const WorkEstimate estimate = step.kernel->estimate();
  return {step.summary->name,
          step.summary->operands(),
          estimate.microkernel,
          static_cast<std::size_t>(estimate.pieces),
          static_cast<std::size_t>(estimate.packed_bytes),
          estimate.nanoseconds * 1e-9};
}

}  // namespace

History::History(std::string function, bool strict)
    : function_(std::move(function)), strict_(strict) {
  explanation_.function = function_;
}

void History::note_call() {
  const ShortLock lock;
  ++calls_;
}

std::optional<std::string> History::count_unexpected(const std::string& reason) {
  const ShortLock lock;
  ++unexpected_traces_;
  if (warned_of_retracing_ || unexpected_traces_ <= tolerated_traces ||
      unexpected_traces_ * calls_per_tolerated_trace <= calls_) {
    return std::nullopt;
  }
  warned_of_retracing_ = !strict_;
  return text("keeps being traced again (", unexpected_traces_, " times in ", calls_,
              " calls), this time because ", reason,
              ". Keep whatever changes between calls in arrays, among the arguments or the "
              "state, and pad changing shapes to a few sizes.");
}

void History::note_trace(const std::string& reason, bool expected) {
  if (const auto warning = expected ? std::nullopt : count_unexpected(reason)) warn(*warning);
  const ShortLock lock;
  ++explanation_.traces;
  auto& reasons = explanation_.reasons;
  if (reasons.size() == most_reasons) reasons.erase(reasons.begin());
  reasons.push_back(reason);
}

bool History::add_fallback(const std::string& reason) {
  const ShortLock lock;
  auto& fallbacks = explanation_.fallbacks;
  if (std::ranges::find(fallbacks, reason) != fallbacks.end()) return false;
  fallbacks.push_back(reason);
  return true;
}

void History::note_fallback(const std::string& reason) {
  if (add_fallback(reason)) warn("runs uncompiled, because " + reason);
}

void History::note_fallback_of_caller(const std::string& reason) {
  if (strict_) warn("cannot be compiled: " + reason);
  add_fallback(reason);
}

void History::note_use(const Specialization& specialization) {
  const ShortLock lock;
  last_used_ = specialization.executable();
}

void History::warn(const std::string& message) const {
  const std::string whole =
      text("[compile] ", function_.empty() ? "the function" : function_, " ", message);
  if (strict_) throw TraceError(whole);
  host().warn(whole);
}

Explanation History::explain(std::optional<int> threads) const {
  if (threads && (*threads < 1 || *threads > most_explained_threads)) {
    fail("explain", "threads must be from 1 to ", most_explained_threads, ", not ", *threads);
  }
  Explanation explanation;
  std::shared_ptr<Executable> executable;
  {
    const ShortLock lock;
    explanation = explanation_;
    executable = last_used_.lock();
  }
  if (executable) {
    const auto plan = executable->typical_plan(threads);
    explanation.kernels = plan->steps.size();
    explanation.peak_bytes = static_cast<std::size_t>(plan->peak_bytes());
    for (const Plan::Step& step : plan->steps) explanation.steps.push_back(explained(step));
  }
  return explanation;
}

std::string to_string(const Explanation& explanation) {
  std::string result = text("compile(", explanation.function, "): ", explanation.traces,
                            explanation.traces == 1 ? " trace, " : " traces, ", explanation.kernels,
                            explanation.kernels == 1 ? " kernel, " : " kernels, ",
                            explanation.peak_bytes, " bytes at peak");
  std::size_t number = explanation.traces - explanation.reasons.size();
  for (const auto& reason : explanation.reasons)
    result += text("\n  trace ", ++number, ": ", reason);
  for (const auto& state : explanation.captured) result += "\n  captured: " + state;
  for (const auto& reason : explanation.fallbacks) result += "\n  uncompiled: " + reason;
  return result;
}

}  // namespace plait
