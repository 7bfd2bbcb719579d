// Running a function while plait/_capture searches all that it can reach.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "capture/key.h"
#include "compile/recording.h"

namespace plait::python {

/// While one exists, this thread sees a stand-in for each array that the search has found, and
/// other threads see the array itself. When it ends, all that it found is as it was.
class Tracker {
 public:
  /// The arguments, the keywords, `inputs=`, `outputs=` and the function.
  using Roots = std::array<nb::object, 5>;

  /// With a recording the stand-ins are its tracers, and what cannot be guarded abandons it.
  explicit Tracker(const Roots& roots, Recording* recording = nullptr);
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  /// Calls the function, and tells the search of each piece of code before it runs. Call it once.
  void observe(const std::function<void()>& call);

  /// The `Search` of plait/_capture/search.py.
  const nb::object& search() const { return search_; }
  /// The arrays that were found, as they were.
  const Arrays& arrays() const { return arrays_; }
  /// The places of the arrays that the function assigned into.
  nb::list assigned() const;
  /// Ends the tracking, and leaves all as the function left it.
  void keep_changes();

  /// Python objects that only the trace's graph holds: the rules of custom functions.
  std::vector<std::weak_ptr<nb::list>> graph_references;

  /// Whether this thread has one.
  static bool is_active();
  static void report_graph_references(const std::shared_ptr<nb::list>& objects);

 private:
  friend nb::handle stand_in_for(nb::handle object) noexcept;

  struct StandIn {
    nb::object original;
    nb::object object;
    Array given;
    std::size_t place;
  };

  static int profile(PyObject* unused, PyFrameObject* frame, int event, PyObject* argument);
  /// Whether all that the code or native function does is to be ignored.
  bool notice(PyFrameObject* frame, PyObject* native);
  void add_array(nb::handle object, std::size_t place, const std::string& path);
  void give_up(const std::string& reason);

  Recording* recording_;
  nb::object search_;
  Arrays arrays_;
  std::vector<StandIn> stand_ins_;
  std::unordered_map<PyObject*, nb::handle> stand_in_of_;
  std::map<std::pair<const void*, const void*>, bool> noticed_;
  bool is_observing_ = false;
  bool has_missed_code_ = false;
};

}  // namespace plait::python
