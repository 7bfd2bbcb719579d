// What the environment says of the launcher that started this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace plait::distributed {

/// The two binary interfaces. Intel MPI, MVAPICH and Cray's MPI have that of MPICH.
enum class Abi : std::uint8_t { Mpich, OpenMpi };

struct Launcher {
  std::string evidence;    ///< "PMI_SIZE=2", for messages.
  int size;                ///< The number of processes.
  std::optional<Abi> abi;  ///< None if it serves both.
};

std::optional<Launcher> find_launcher();

/// The program of MPICH's or Open MPI's that is this process's parent, where the system tells.
std::optional<std::filesystem::path> find_launcher_daemon();

/// An environment variable's value, which is empty if it is not set.
std::string environment_variable(const char* variable);

}  // namespace plait::distributed
