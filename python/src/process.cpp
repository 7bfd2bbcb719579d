// What becomes of other threads' work when Python forks or exits.
#include <unistd.h>

#include "bindings.h"
#include "core/locking.h"

#if defined(__linux__)
#include <unwind.h>

// Before 3.14, Python ends a daemon thread that wants the GIL after exit by `pthread_exit`, which
// on Linux unwinds the stack. Our destructors would then touch Python without the GIL, and the
// first `noexcept` would abort. The linker routes the unwinding of this module's frames through
// here, where such a thread sleeps until the process ends, as it does in later versions of Python.
// NOLINTBEGIN(readability-identifier-naming): the linker looks for these names.
extern "C" {
_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class,
                                                _Unwind_Exception*, _Unwind_Context*);

[[gnu::used]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                              _Unwind_Exception_Class kind,
                                                              _Unwind_Exception* exception,
                                                              _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0) {
    while (true) pause();
  }
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
// NOLINTEND(readability-identifier-naming)
#endif

namespace plait::python {
namespace {

/// The first trace imports these. If another thread were doing so at a fork, the child would wait
/// for that import for ever.
void finish_late_imports() {
  for (const char* name : {"plait._transforms.branches", "plait._capture.effects",
                           "plait._transforms.module_copies", "plait._transforms.wrapping"}) {
    nb::module_::import_(name);
  }
}

/// The child gets a graph in which every evaluation has either finished or changed nothing.
void pause_evaluations_around_forks() {
  const nb::object resume = nb::cpp_function([] { evaluation_mutex().unlock(); });
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function([] { evaluation_mutex().borrow(); }),
      "after_in_parent"_a = resume, "after_in_child"_a = resume);
}

/// The main thread keeps the evaluation mutex, so that no kernel runs while libraries are unloaded,
/// and no `__del__` waits for a daemon thread that Python has stopped.
///
/// That must wait for every `atexit` handler, since one may join a thread that still evaluates.
/// Python frees the handlers' arguments after the last has run.
void pause_evaluations_at_exit() {
  static bool is_exiting = false;  // They are also freed if the handlers are cleared.
  const nb::capsule last_to_act(&is_exiting, [](void* /*pointer*/) noexcept {
    if (is_exiting) evaluation_mutex().borrow();
  });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([](nb::handle /*argument*/) { is_exiting = true; }), last_to_act);
}

}  // namespace

void watch_process() {
  // It has hooks of its own. Imported by ours, it would run the second of them without the first.
  nb::module_::import_("logging");
  pause_evaluations_around_forks();
  nb::module_::import_("os").attr("register_at_fork")("before"_a =
                                                          nb::cpp_function(finish_late_imports));
  pause_evaluations_at_exit();
}

}  // namespace plait::python
