// Finding a LAPACK with 32-bit integers: the preferred one, or else the system's.
#include "cpu/lapack/library.h"

#include <dlfcn.h>

#include <mutex>
#include <string>
#include <vector>

#include "core/error.h"
#include "plait/cpu.h"
#include "plait/linalg.h"

namespace plait {
namespace {

struct Library {
  void* handle;
  std::string prefix;  ///< Of every routine's name.
  std::string suffix;
};

std::mutex candidates_mutex;

std::vector<std::string>& candidates() {
#ifdef __APPLE__
  static std::vector<std::string> names = {
      "/System/Library/Frameworks/Accelerate.framework/Accelerate"};
#else
  static std::vector<std::string> names = {"liblapack.so.3", "libopenblas.so.0"};
#endif
  return names;
}

Library open_library() {
  const std::lock_guard lock(candidates_mutex);
  std::string reasons;
  for (const std::string& name : candidates()) {
    void* const handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      reasons += text("\n  ", ::dlerror());
      continue;
    }
    // SciPy's build of OpenBLAS is loaded for Plait alone, so it may be given Plait's thread count.
    if (void* const set_threads = ::dlsym(handle, "scipy_openblas_set_num_threads")) {
      reinterpret_cast<void (*)(int)>(set_threads)(thread_count());
      return {handle, "scipy_", "_"};
    }
    // Accelerate keeps LAPACK 3.2, which Apple has deprecated, under the usual names.
    if (::dlsym(handle, "sgetrf$NEWLAPACK") != nullptr) return {handle, "", "$NEWLAPACK"};
    return {handle, "", "_"};
  }
  fail<std::runtime_error>("linalg", "decompositions need LAPACK, and none could be loaded. Run ",
                           "`pip install scipy-openblas32`, or install the system's liblapack3",
                           reasons);
}

}  // namespace

void linalg::prefer_lapack(std::filesystem::path library) {
  const std::lock_guard lock(candidates_mutex);
  candidates().insert(candidates().begin(), library.string());
}

void* cpu::lapack::find_routine(char precision, std::string_view name) {
  static const Library library = open_library();
  const std::string symbol = library.prefix + precision + std::string(name) + library.suffix;
  void* const routine = ::dlsym(library.handle, symbol.c_str());
  if (routine == nullptr) fail<std::runtime_error>("linalg", "LAPACK lacks the routine ", symbol);
  return routine;
}

}  // namespace plait
