// What has happened to a compiled function, and when the user should hear of it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "compile/recording.h"
#include "plait/compile.h"

namespace plait {

/// Cache entries that a compiled function keeps. The least recently used goes first.
inline constexpr std::size_t most_specializations = 64;

/// Threads may share it.
class History {
 public:
  History(std::string function, bool strict);

  const std::string& function() const { return function_; }
  bool is_strict() const { return strict_; }

  void note_call();
  /// Notes a trace that is about to start, and warns once if they keep coming. An `expected`
  /// trace, such as a new shape under `shapeless`, does not count towards that.
  void note_trace(const std::string& reason, bool expected = false);
  /// Notes why the function runs uncompiled, and warns once for each reason.
  void note_fallback(const std::string& reason);
  /// Notes that the function, traced into another compiled one, made that one fall back. The
  /// other gives the warning; a strict function throws.
  void note_fallback_of_caller(const std::string& reason);
  void note_use(const Specialization& specialization);

  /// A warning, or a TraceError if the function is strict.
  void warn(const std::string& message) const;

  /// All but the captured state.
  Explanation explain(std::optional<int> threads) const;

 private:
  /// Counts an unexpected trace, and gives the warning if it is one too many.
  std::optional<std::string> count_unexpected(const std::string& reason);
  /// False if the reason is known already.
  bool add_fallback(const std::string& reason);

  std::string function_;
  bool strict_;
  Explanation explanation_;
  std::size_t calls_ = 0;
  std::size_t unexpected_traces_ = 0;
  bool warned_of_retracing_ = false;
  std::weak_ptr<Executable> last_used_;
};

}  // namespace plait
