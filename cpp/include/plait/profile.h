// Measuring where the time of evaluations goes. docs/guides/profile.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "plait/device.h"

#pragma GCC visibility push(default)
namespace plait {

/// One run of a kernel, or the making of a plan, which has the name "planning".
struct ProfileEvent {
  std::string name;       ///< "matmul", or "multiply+add" for fused ops.
  std::string operands;   ///< "float32(2, 3), float32(3, 4) -> float32(2, 4)".
  std::string line;       ///< "file:line" in Python. Empty if it is not known, as in C++.
  bool backward = false;  ///< Whether it works out the gradient of what that line computes.
  Device device = Device::Cpu;
  double start = 0;        ///< In seconds since the profile first started.
  double seconds = 0;      ///< From its start to its end.
  double own_seconds = 0;  ///< The same, less the events inside it, such as a loop's body.
  double flops = 0;        ///< Arithmetic operations. A multiply-add is two.
  double bytes = 0;        ///< Of the operands that it reads and writes, each counted once.
};

/// What the events in one row of a table have in common, beside their name.
enum class ProfileRows : std::uint8_t { ByLine, ByOperands, ByKernel };

/// Records the kernels that any thread runs between `start` and `stop`, or its own end.
class Profile {
 public:
  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// A profile that starts again adds to what it has.
  void start();
  void stop();

  /// How long it has recorded.
  double seconds() const;
  /// In the order in which they started.
  std::vector<ProfileEvent> events() const;
  /// The `limit` rows that took longest, and one for all the others.
  std::string table(ProfileRows rows = ProfileRows::ByLine, std::size_t limit = 20) const;
  /// Writes the events in Chrome's JSON trace format, which Perfetto opens.
  void save_trace(const std::filesystem::path& path) const;

  struct [[gnu::visibility("hidden")]] Log;  ///< No part of the API.

 private:
  std::unique_ptr<Log> log_;
};

}  // namespace plait
#pragma GCC visibility pop
