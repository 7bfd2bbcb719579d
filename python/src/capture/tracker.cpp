// Stand-ins for arrays, and the profile hook through which the search learns what code runs.
#include "capture/tracker.h"

#include <frameobject.h>

#include <ranges>

#include "core/error.h"
#include "graph/node.h"

namespace plait::python {
namespace {

thread_local std::vector<Tracker*> trackers;

/// Installs a profile hook for a scope, unless an outer scope has.
///
/// The garbage collector is held off meanwhile, or finalizers would pass for the function's code.
class ProfileScope {
 public:
  explicit ProfileScope(Py_tracefunc hook) : hook_(hook) {
    if (outermost != nullptr) return;
    outermost = this;
    earlier_hook = PyThreadState_Get()->c_profilefunc;
    earlier_argument = nb::borrow(PyThreadState_Get()->c_profileobj);
    was_collecting_ = PyGC_Disable() != 0;
    PyEval_SetProfile(hook, nullptr);
  }
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope() {
    if (outermost != this) return;
    if (is_installed()) PyEval_SetProfile(earlier_hook, earlier_argument.ptr());
    if (was_collecting_) PyGC_Enable();
    outermost = nullptr;
  }

  bool is_installed() const { return PyThreadState_Get()->c_profilefunc == hook_; }

  static inline thread_local ProfileScope* outermost = nullptr;
  Py_tracefunc earlier_hook = nullptr;  // A profiler goes on getting every event.
  nb::object earlier_argument;
  PyFrameObject* ignored_frame = nullptr;  // Until its next event, all others are ignored.
  bool ignores_native_call = false;

 private:
  Py_tracefunc hook_;
  bool was_collecting_ = false;
};

}  // namespace

nb::handle stand_in_for(nb::handle object) noexcept {
  for (const Tracker* tracker : std::views::reverse(trackers)) {
    const auto found = tracker->stand_in_of_.find(object.ptr());
    if (found != tracker->stand_in_of_.end()) return found->second;
  }
  return object;
}

Tracker::Tracker(const Roots& roots, Recording* recording) : recording_(recording) {
  const auto add = [this](nb::handle object, std::size_t place, const std::string& path) {
    add_array(object, place, path);
  };
  const auto refuse = [this](const std::string& reason) { give_up(reason); };
  search_ = capture_helper("search", "Search")(Objects(roots.begin(), roots.end()),
                                               nb::cpp_function(add), nb::cpp_function(refuse));
  trackers.push_back(this);
}

Tracker::~Tracker() {
  try {
    if (!search_) return;
    std::erase(trackers, this);
    search_.attr("finish")();
    capture_helper("changes", "restore")(search_.attr("places"), search_.attr("values"));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("restoring the state of a traced function");
  } catch (const std::exception& error) {
    PySys_WriteStderr("plait: restoring state failed: %.500s\n", error.what());
  }
}

void Tracker::keep_changes() {
  std::erase(trackers, this);
  for (const StandIn& stand_in : stand_ins_) {
    const Array& now = *array_in(stand_in.object);
    if (!now.is(stand_in.given)) *array_in(stand_in.original) = now;
  }
  search_.reset();
}

void Tracker::add_array(nb::handle object, std::size_t place, const std::string& path) {
  Array given = nb::cast<Array>(object);
  arrays_.push_back(given);
  if (recording_ != nullptr) {
    Trace& trace = recording_->trace();
    const auto is_own = [&](const auto& other) { return other.get() == &trace; };
    if (std::ranges::any_of(given.value()->traces.members(), is_own)) {
      give_up(text("it reads ", path, " after putting a traced array there."));
    }
    given = recording_->add_input(given);
    trace.paths[given.value().get()] = path;
  }
  stand_ins_.push_back({nb::borrow(object), nb::cast(given, nb::rv_policy::copy), given, place});
  stand_in_of_[object.ptr()] = stand_ins_.back().object;
}

void Tracker::give_up(const std::string& reason) {
  if (recording_ != nullptr) recording_->trace().abandon(reason);
}

nb::list Tracker::assigned() const {
  nb::list places;
  for (const StandIn& stand_in : stand_ins_) {
    if (!array_in(stand_in.object)->is(stand_in.given)) places.append(stand_in.place);
  }
  return places;
}

void Tracker::observe(const std::function<void()>& call) {
  const nb::object probe = search_.attr("probe");
  {
    const ProfileScope scope(profile);
    is_observing_ = true;
    probe();
    has_missed_code_ = noticed_.empty();
    call();
    is_observing_ = false;
    has_missed_code_ |= !scope.is_installed();
  }
  search_.attr("finish")();
  if (has_missed_code_) {
    give_up("Python's profile hook, which shows what code it runs, was off for part of the call.");
  }
}

int Tracker::profile(PyObject* /*unused*/, PyFrameObject* frame, int event, PyObject* argument) {
  ProfileScope* const scope = ProfileScope::outermost;
  if (scope == nullptr) return 0;
  if (scope->earlier_hook != nullptr &&
      scope->earlier_hook(scope->earlier_argument.ptr(), frame, event, argument) < 0) {
    return -1;
  }
  if (scope->ignored_frame != nullptr) {
    if (frame == scope->ignored_frame && (scope->ignores_native_call || event == PyTrace_RETURN)) {
      scope->ignored_frame = nullptr;
    }
    return 0;
  }
  const bool is_native = event == PyTrace_C_CALL && PyCFunction_Check(argument);
  if (event != PyTrace_CALL && !is_native) return 0;
  try {
    for (Tracker* tracker : trackers) {
      if (!tracker->is_observing_ || !tracker->notice(frame, is_native ? argument : nullptr)) {
        continue;
      }
      scope->ignored_frame = frame;
      scope->ignores_native_call = is_native;
    }
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  // The function may catch the error and go on.
  for (Tracker* tracker : trackers) tracker->has_missed_code_ = true;
  scope->ignored_frame = nullptr;
  return -1;
}

bool Tracker::notice(PyFrameObject* frame, PyObject* native) {
  const auto once = [&](const void* first, const void* second, const auto& tell) {
    const auto known = noticed_.find({first, second});
    if (known != noticed_.end()) return known->second;
    return noticed_[{first, second}] = nb::cast<bool>(tell());
  };
  if (native != nullptr) {
    return once(reinterpret_cast<PyCFunctionObject*>(native)->m_ml, nullptr,
                [&] { return search_.attr("notice_native")(nb::handle(native)); });
  }
  // The search keeps both alive, so nothing else takes their addresses.
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::handle scope = PyEval_GetGlobals();
  return once(code.ptr(), scope.ptr(), [&] { return search_.attr("notice_code")(code, scope); });
}

bool Tracker::is_active() { return !trackers.empty(); }

void Tracker::report_graph_references(const std::shared_ptr<nb::list>& objects) {
  for (Tracker* tracker : trackers) tracker->graph_references.push_back(objects);
}

}  // namespace plait::python
