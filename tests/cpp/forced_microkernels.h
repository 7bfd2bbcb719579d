// Running a test once with each microkernel that the process has.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "cpu/matmul/microkernels.h"
#include "plait/cpu.h"

namespace plait {

/// `body(name)` runs with that microkernel forced on every product that it takes.
template <class Body>
void for_each_microkernel(const Body& body) {
  for (const std::string& name : microkernels()) {
    INFO("microkernel ", name);
    cpu::force_microkernel(name);
    body(name);
  }
  cpu::force_microkernel("");
}

inline bool multiplies_integers(const std::string& name) {
  return name.find("int") != std::string::npos || name == "neon_sdot" || name == "neon_smmla";
}

}  // namespace plait
