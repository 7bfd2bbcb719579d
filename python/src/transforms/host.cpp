// Python as the library's host: source lines, warnings, the GIL and Ctrl-C.
#include "core/host.h"

#include <Python.h>
#include <frameobject.h>

#include <atomic>
#include <chrono>
#include <unordered_map>

#include "core/error.h"
#include "graph_references.h"
#include "transforms/parts.h"
#include "transforms/tree.h"

namespace plait::python {
namespace {

/// The only thread on which Python handles signals.
std::atomic<unsigned long> main_thread = 0;

void find_main_thread() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  nb::module_::import_("os").attr("register_at_fork")(
      "after_in_child"_a = nb::cpp_function([] { main_thread = PyThread_get_thread_ident(); }));
}

class PythonHost : public Host {
 public:
  explicit PythonHost(nb::handle warning) : warning_(warning) {}

  /// The innermost frame outside the package. A SourceLine is its file's number, then its line.
  SourceLine current_line() override {
    for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame;) {
      auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      PyCodeObject* const code = PyFrame_GetCode(raw);
      const nb::object holder = nb::steal(reinterpret_cast<PyObject*>(code));
      if (const SourceLine file = number_of(code->co_filename)) {
        return file << line_bits | static_cast<std::uint32_t>(PyFrame_GetLineNumber(raw));
      }
      frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    }
    return 0;
  }

  std::string describe(SourceLine line) override {
    return text(files_[(line >> line_bits) - 1], ":", static_cast<std::uint32_t>(line));
  }

  void warn(const std::string& message) override {
    constexpr int caller_of_wrapper = 2;
    checked(PyErr_WarnEx(warning_.ptr(), message.c_str(), caller_of_wrapper));
  }

  void run_unlocked(const std::function<void()>& work) override {
    const nb::gil_scoped_release released;
    work();
  }

  void check_interrupt() override {
    if (PyThread_get_thread_ident() != main_thread) return;
    // Taking the GIL can mean waiting for another thread, so it is done only this often.
    constexpr std::chrono::milliseconds interval(50);
    if (std::chrono::steady_clock::now() - last_check_ < interval) return;
    const nb::gil_scoped_acquire acquired;
    checked(PyErr_CheckSignals());
    last_check_ = std::chrono::steady_clock::now();
  }

  bool allows_background() const override { return graph_reference_count == 0; }
  bool borrows_at_fork_and_exit() const override { return true; }

 private:
  static constexpr int line_bits = 32;

  /// Zero for the package's own files.
  SourceLine number_of(nb::handle filename) {
    const auto known = numbers_.find(filename.ptr());
    if (known != numbers_.end()) return known->second;
    const bool is_own =
        nb::cast<bool>(nb::module_::import_("plait._capture.origin").attr("is_own_file")(filename));
    if (!is_own) {
      files_.emplace_back(nb::bytes(filename.attr("encode")("utf-8", "replace")).c_str());
    }
    filename.inc_ref();  // For good, so that no other string takes its address.
    return numbers_[filename.ptr()] = is_own ? 0 : files_.size();
  }

  nb::handle warning_;
  std::chrono::steady_clock::time_point last_check_;
  std::unordered_map<PyObject*, SourceLine> numbers_;
  std::vector<std::string> files_;
};

}  // namespace

void bind_host(nb::module_& module) {
  const nb::exception<TraceError> error(module, "TraceError", PyExc_ValueError);
  error.attr("__doc__") =
      "An array that only stands for a value inside a transform was used as if it had one.";
  const nb::object warning = owned(PyErr_NewExceptionWithDoc(
      "plait.core.CompileWarning",
      "A compiled function runs uncompiled, keeps being traced, or uses an outdated array.",
      PyExc_UserWarning, nullptr));
  module.attr("CompileWarning") = warning;
  static auto* const python = new PythonHost(warning.inc_ref());
  find_main_thread();
  set_host(*python);
}

}  // namespace plait::python
