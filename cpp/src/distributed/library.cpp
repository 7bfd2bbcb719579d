// Searching for MPI's library, from the launcher's own installation to the system's.
#include "distributed/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <vector>

#include "core/error.h"

namespace plait::distributed {
namespace {

namespace fs = std::filesystem;

std::mutex folders_mutex;

std::vector<fs::path>& added_folders() {
  static std::vector<fs::path> folders;
  return folders;
}

/// An empty folder stands for the places that the system's loader searches.
std::vector<fs::path> folders_to_search() {
  std::vector<fs::path> folders;
  if (const std::string own = environment_variable("OMPI_LIBDIR_LOC"); !own.empty())
    folders.emplace_back(own);
  if (const auto daemon = find_launcher_daemon()) {
    folders.push_back(daemon->parent_path().parent_path() / "lib");
  }
  const std::scoped_lock lock(folders_mutex);
  folders.insert(folders.end(), added_folders().begin(), added_folders().end());
  folders.emplace_back();
#ifdef __APPLE__
  folders.insert(folders.end(), {"/opt/homebrew/lib", "/usr/local/lib"});
#endif
  return folders;
}

std::vector<std::string> file_names(Abi abi) {
#ifdef __APPLE__
  return {abi == Abi::OpenMpi ? "libmpi.40.dylib" : "libmpi.12.dylib"};
#else
  if (abi == Abi::OpenMpi) return {"libmpi.so.40"};
  return {"libmpi.so.12", "libmpich.so.12"};  // The second is Debian's name.
#endif
}

std::vector<std::string> candidates(std::optional<Abi> wanted) {
  if (std::string chosen = environment_variable("PLAIT_MPI_LIBRARY"); !chosen.empty())
    return {chosen};
  std::vector<std::string> paths;
  for (const fs::path& folder : folders_to_search()) {
    for (const Abi abi : {Abi::Mpich, Abi::OpenMpi}) {
      if (wanted.value_or(abi) != abi) continue;
      for (const std::string& name : file_names(abi)) paths.push_back(folder / name);
    }
  }
  return paths;
}

/// Handles of the wrong interface would crash the library, so its name is not enough.
std::optional<Abi> abi_of(void* handle) {
  // MPI 5 has a third interface. A library that does not have it gives a version of -1.
  if (void* const query = ::dlsym(handle, "MPI_Abi_get_version")) {
    int major = -1;
    int minor = -1;
    reinterpret_cast<int (*)(int*, int*)>(query)(&major, &minor);
    if (major > 0) return std::nullopt;
  }
  if (::dlsym(handle, "ompi_mpi_comm_world") != nullptr) return Abi::OpenMpi;
  // MPICH's header makes MPI_DUP_FN stand for this.
  if (::dlsym(handle, "MPIR_Dup_fn") != nullptr) return Abi::Mpich;
  return std::nullopt;
}

const char* name_of(Abi abi) { return abi == Abi::OpenMpi ? "Open MPI" : "MPICH"; }

}  // namespace

Library load_library(std::optional<Abi> abi) {
  std::string faults;
  for (const std::string& path : candidates(abi)) {
    void* const handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      faults += text("\n  ", ::dlerror());
      continue;
    }
    const std::optional<Abi> found = abi_of(handle);
    if (found && abi.value_or(*found) == *found) {
      // Open MPI's plug-ins look for its symbols among the global ones.
      if (*found == Abi::OpenMpi) ::dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
      return {handle, *found, path};
    }
    faults +=
        text("\n  ", path, ": it is ", found ? name_of(*found) : "neither MPICH nor Open MPI");
  }
  throw std::runtime_error(text("no library of ", abi ? name_of(*abi) : "MPI",
                                " could be loaded. Run `pip install 'plait[mpi]'` and use its "
                                "mpiexec, or set PLAIT_MPI_LIBRARY to the launcher's library.",
                                faults));
}

void search_for_mpi_in(fs::path folder) {
  const std::scoped_lock lock(folders_mutex);
  added_folders().push_back(std::move(folder));
}

}  // namespace plait::distributed
