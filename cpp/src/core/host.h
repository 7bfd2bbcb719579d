// What the library asks of the language that embeds it. A C++ program needs to supply nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace plait {

/// A place in the user's program, as the host numbers them. Zero is "unknown".
using SourceLine = std::uint64_t;

class Host {
 public:
  virtual ~Host() = default;
  /// The line of the user's program that is running.
  virtual SourceLine current_line() { return 0; }
  /// "file:line".
  virtual std::string describe(SourceLine /*line*/) { return {}; }
  /// Tells the user why a compiled function is slow. By default it writes to standard error.
  virtual void warn(const std::string& message);
  /// Runs work that touches no graph and may take long, letting the host's other threads go on.
  virtual void run_unlocked(const std::function<void()>& work) { work(); }
  /// Throws if the user asked to stop. Called from inside `run_unlocked`.
  virtual void check_interrupt() {}
  /// Whether a thread that is not the host's may evaluate, and free, any graph that exists now.
  virtual bool allows_background() const { return true; }
  /// Whether the host borrows the evaluation mutex (core/locking.h) before it forks or exits. One
  /// with a lock of its own must, since it cannot be unlocked then.
  virtual bool borrows_at_fork_and_exit() const { return false; }
};

Host& host();
/// `replacement` must outlive all use of the library.
void set_host(Host& replacement);
/// The same for the calling thread alone.
void set_host_of_thread(Host& replacement);

/// " at file:line", or nothing if the line is unknown.
std::string at_line(SourceLine line);

}  // namespace plait
