// A call looks for a trace whose key admits it, makes one if there is none, and repeats its
// effects.
#include "capture/compiled.h"

#include "core/error.h"
#include "core/locking.h"
#include "graph/random_state.h"
#include "plait/eval.h"
#include "transforms/parts.h"

namespace plait::python {
namespace {

/// While a function is traced, the state that it writes holds tracers, which no other thread's call
/// may see.
InterruptibleMutex& state_mutex = InterruptibleMutex::make();

}  // namespace

Compiled::Compiled(nb::object function, nb::object state, bool shapeless, bool strict)
    : function_(std::move(function)),
      state_(std::move(state)),
      shapeless_(shapeless),
      history_(function_name(function_), strict) {}

nb::object Compiled::call(const nb::tuple& args, const nb::dict& kwargs) {
  const auto plain = [&] { return function_(*args, **kwargs); };
  // Once Python is ending, a daemon thread that it has stopped may never release the mutex.
  if (!is_compile_enabled() || Py_IsInitialized() == 0) return plain();
  // A tracker must see the code run, to find what it reaches.
  if (const Trace* outer = current_recording(); outer != nullptr || Tracker::is_active()) {
    nb::object result = plain();
    if (outer != nullptr && outer->abandoned()) {
      history_.note_fallback_of_caller(outer->abandoned().value_or(""));
    }
    return result;
  }
  const Roots roots = {args, kwargs, state_[0], state_[1], function_};
  std::unique_lock lock(state_mutex);
  history_.note_call();
  PlaceValues current;
  const auto entry = find(roots, current);
  if (!entry) {
    current = {};
    note_trace(roots);
    return trace(roots);
  }
  if (entry->specialization) {
    report_type_mismatches(*entry, current);
    return run(*entry, current);
  }
  lock.unlock();
  const std::optional<Array> random = is_staging() ? std::nullopt : std::optional(global_key());
  try {
    return plain();
  } catch (...) {
    entry->key.restore(current);
    if (random) set_global_key(*random);
    throw;
  }
}

std::shared_ptr<const Compiled::Entry> Compiled::find(const Roots& roots, PlaceValues& current) {
  const auto admits = [&](const Entry& entry, const Arrays& substitutes) {
    return entry.key.device() == default_device() &&
           !entry.key.first_failure(roots, current, substitutes);
  };
  // Checking can run Python code, and so let another call change the list: the latest entry is
  // held, and the others are tried from a copy.
  if (entries_.empty()) return nullptr;
  auto latest = entries_.front();
  if (admits(*latest, {})) return latest;
  const Arrays substitutes = substitutes_;
  for (const auto& entry : std::vector(entries_.begin(), entries_.end())) {
    if (entry == latest || !admits(*entry, {})) continue;
    entries_.remove(entry);
    entries_.push_front(entry);
    substitutes_.clear();
    return entry;
  }
  return !substitutes.empty() && admits(*latest, substitutes) ? latest : nullptr;
}

void Compiled::report_type_mismatches(const Entry& entry, const PlaceValues& current) {
  for (const std::size_t place : current.type_mismatches) {
    const auto path =
        nb::cast<std::string>(capture_helper("places", "path_of")(entry.key.places(), place));
    if (!history_.is_strict() && !reported_mismatches_.insert(path).second) continue;
    history_.warn(text("closes over the array ", path, ", which has become ",
                       describe(current.values[place]), ". From the call",
                       at_line(host().current_line()),
                       " on, its results are stale: they come from the last array that had the "
                       "traced shape and dtype. Pass the array as an argument, or keep it in a "
                       "dict or list that is passed to compile as inputs=."));
  }
}

void Compiled::note_trace(const Roots& roots) {
  if (const auto reason = std::exchange(why_not_kept_, std::nullopt)) {
    // Inside another transform nothing is planned, so tracing costs no more than a plain call.
    return history_.note_trace(*reason, !open_traces().empty());
  }
  if (entries_.empty()) return history_.note_trace("first call");
  const auto latest = entries_.front();
  std::string reason = "the default device changed";
  bool only_shape = false;
  PlaceValues current;
  if (const auto place = latest->key.first_failure(roots, current)) {
    const nb::object failure = capture_helper("places", "describe_failure")(
        latest->key.places(), current.listed(), *place);
    reason = nb::cast<std::string>(failure[0]);
    only_shape = nb::cast<bool>(failure[1]);
  }
  history_.note_trace(reason + " in the call" + at_line(host().current_line()),
                      !latest->specialization || (shapeless_ && only_shape));
}

nb::object Compiled::trace(const Roots& roots) {
  // Importing lets other threads run, which is better done before the state holds tracers.
  const nb::object record_effects = capture_helper("effects", "Effects");
  Recording recording(history_.function(), history_.is_strict());
  auto tracker = std::make_unique<Tracker>(roots, &recording);
  nb::object result;
  tracker->observe([&] { result = function_(*roots[0], **roots[1]); });

  const nb::object search = tracker->search();
  nb::object recorded;
  if (!recording.trace().abandoned()) {
    recorded = record_effects(search, tracker->assigned(), result);
  }
  const auto entry = std::make_shared<Entry>(
      Entry{Key(search.attr("places"), tracker->arrays()), tracker->graph_references});
  if (const auto abandoned = recording.trace().abandoned()) {
    history_.note_fallback(*abandoned);
    tracker->keep_changes();
    recording.finish({}, {});
    remember(entry);
    return result;
  }

  entry->effects = Effects(recorded);
  PlaceValues current{nb::cast<Objects>(search.attr("values")), tracker->arrays(), {}};
  Arrays outputs = nb::cast<Arrays>(recorded.attr("outputs"));
  tracker.reset();
  entry->specialization =
      recording.finish(std::move(outputs), nb::cast<PreviousValues>(recorded.attr("previous")));
  const Specialization& specialization = entry->specialization.value();
  entry->runs_at_once =
      !nb::cast<bool>(recorded.attr("is_reversible")) && specialization.executable()->can_fail();
  why_not_kept_ = nb::cast<std::optional<std::string>>(recorded.attr("why_not_repeatable"));
  if (!specialization.is_reusable()) {
    why_not_kept_ = "it uses an array of an enclosing transform that is not among its inputs";
  }
  if (!why_not_kept_) remember(entry);
  return run(*entry, current);
}

nb::object Compiled::run(const Entry& entry, PlaceValues& current) {
  const Specialization& specialization = entry.specialization.value();
  history_.note_use(specialization);
  if (!entries_.empty() && entries_.front().get() == &entry) {
    substitutes_ = entry.key.substitutes_among(current.arrays);
  }
  const Arrays outputs = specialization.call(std::move(current.arrays));
  // Writes that could not be undone wait until the call is known to succeed.
  if (entry.runs_at_once) eval(outputs);
  return entry.effects.apply(current.values, outputs);
}

void Compiled::remember(std::shared_ptr<const Entry> entry) {
  entries_.push_front(std::move(entry));
  substitutes_.clear();
  if (entries_.size() <= most_specializations) return;
  const auto oldest = std::move(entries_.back());  // Freed once the list is whole again.
  entries_.pop_back();
}

Explanation Compiled::explain(std::optional<int> threads) const {
  Explanation explanation = history_.explain(threads);
  if (entries_.empty()) return explanation;
  const auto latest = entries_.front();
  explanation.captured = nb::cast<std::vector<std::string>>(
      capture_helper("places", "captured_paths")(latest->key.places()));
  if (latest->specialization && latest->specialization->uses_random_key()) {
    explanation.captured.emplace_back("mx.random.state");
  }
  return explanation;
}

int Compiled::traverse(visitproc visit, void* arg) const {
  Py_VISIT(function_.ptr());
  Py_VISIT(state_.ptr());
  for (const auto& entry : entries_) {
    Py_VISIT(entry->key.places().ptr());
    Py_VISIT(entry->effects.recorded_steps().ptr());
    // An open transform may have taken a copy of the graph, and then the rules are not ours alone.
    if (!entry->specialization || any_trace_is_open()) continue;
    for (const auto& references : entry->graph_references) {
      if (const auto objects = references.lock()) Py_VISIT(objects->ptr());
    }
  }
  return 0;
}

void Compiled::clear() {
  const auto entries = std::exchange(entries_, {});
  function_ = nb::none();
  state_ = nb::none();
}

}  // namespace plait::python
