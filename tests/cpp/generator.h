// The source of the tests' random data.
#pragma once

#include <random>

namespace plait {

/// main.cpp restarts it for each test case, so no test's data depends on which others have run.
inline std::mt19937_64& generator() {
  static std::mt19937_64 engine;
  return engine;
}

}  // namespace plait
