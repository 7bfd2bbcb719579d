// Reading the variables that launchers set.
#include "distributed/launcher.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "core/error.h"

#ifdef __APPLE__
#include <libproc.h>
#endif

namespace plait::distributed {
namespace {

/// Empty if the system does not tell.
std::filesystem::path parent_program() {
#ifdef __APPLE__
  std::array<char, PROC_PIDPATHINFO_MAXSIZE> path{};
  return ::proc_pidpath(::getppid(), path.data(), path.size()) > 0 ? path.data() : "";
#else
  std::error_code unknown;
  return std::filesystem::read_symlink(text("/proc/", ::getppid(), "/exe"), unknown);
#endif
}

}  // namespace

std::string environment_variable(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<Launcher> find_launcher() {
  struct SizeVariable {
    const char* variable;
    std::optional<Abi> abi;
  };
  // Slurm comes last, since the others start their own daemons through it.
  static constexpr std::array<SizeVariable, 4> size_variables{
      {{"OMPI_COMM_WORLD_SIZE", Abi::OpenMpi},
       {"PMI_SIZE", Abi::Mpich},
       {"MV2_COMM_WORLD_SIZE", Abi::Mpich},
       {"SLURM_STEP_NUM_TASKS", std::nullopt}}};
  for (const auto& [variable, abi] : size_variables) {
    const std::string value = environment_variable(variable);
    const auto size = static_cast<int>(std::strtol(value.c_str(), nullptr, 10));
    if (size > 0) return Launcher{text(variable, "=", value), size, abi};
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> find_launcher_daemon() {
  auto parent = parent_program();
  for (const char* name : {"hydra_pmi_proxy", "prted", "prterun"}) {
    if (parent.filename() == name) return parent;
  }
  return std::nullopt;
}

}  // namespace plait::distributed
