// What an exported function may do to modules, optimizers and other Python state.
//
// A file has inputs, outputs and constants, but no state. So a function may put its inputs into a
// module, and take its outputs from one. Any other write would be lost.
#include <unordered_set>

#include "capture/tracker.h"
#include "core/error.h"
#include "graph/node.h"
#include "io/export.h"

namespace plait::python {
namespace {

using Values = std::unordered_set<const Value*>;

Values values_of(const Arrays& arrays) {
  Values values;
  for (const Array& array : arrays) values.insert(array.value().get());
  return values;
}

/// The outputs, and all that the open trace computed them from.
Values values_behind(const Arrays& outputs) {
  const std::uint64_t first = open_traces().back()->first_serial();
  const auto is_new = [&](const Value& value) {
    const auto producer = value.producer();
    return producer && producer->serial >= first;
  };
  Values values = values_of(outputs);
  for (const auto& operation : topological_order(outputs, is_new)) {
    values.merge(values_of(operation->inputs));
  }
  return values;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... problem) {
  fail<TraceError>("export_function", "the function ", problem...,
                   ". A file holds no state: pass the old value as an array argument, and return "
                   "the new one");
}

}  // namespace

Arrays without_lost_writes(nb::handle function, const nb::dict& arguments,
                           const std::function<Arrays()>& call) {
  Arrays inputs;
  for (const nb::handle argument : arguments.values()) inputs.push_back(*array_in(argument));
  auto tracker = std::make_unique<Tracker>(
      Tracker::Roots{nb::none(), nb::none(), nb::none(), nb::none(), nb::borrow(function)});
  Arrays outputs;
  tracker->observe([&] { outputs = call(); });
  const nb::object effects =
      capture_helper("effects", "Effects")(tracker->search(), tracker->assigned(), nb::none());
  // An array that was assigned into is the new one while the tracker lives, and then the old one.
  std::vector<std::optional<Array>> written;
  for (const nb::handle write : effects.attr("writes")) {
    const Array* array = array_in(write[2]);
    written.push_back(array != nullptr ? std::optional(*array) : std::nullopt);
  }
  tracker.reset();

  const Values passed = values_of(joined(inputs, outputs));
  const Values read = values_behind(outputs);
  auto input = inputs.begin();
  for (const auto [name, argument] : arguments) {
    const Array& now = *array_in(argument);
    if (!now.is(*input++) && !read.contains(now.value().get())) {
      refuse("assigns into its argument ", nb::str(name).c_str(), " and does not return it");
    }
  }
  auto next = written.begin();
  for (const nb::handle write : effects.attr("writes")) {
    const auto path = nb::cast<std::string>(write[0]);
    const Array* old = array_in(write[1]);
    const std::optional<Array>& array = *next++;
    if (!array) {
      // A flag, such as a module's mode, is set and not counted from, so each call sets it alike.
      const bool is_new = nb::object(write[1]).is(capture_helper("places", "ABSENT"));
      if (!is_new && old == nullptr && !nb::isinstance<nb::bool_>(write[2])) {
        refuse("changes the Python value ", path);
      }
    } else if (old != nullptr && old->is(*array)) {
      continue;
    } else if (!passed.contains(array->value().get())) {
      refuse("writes ", path, " and does not return it");
    } else if (old != nullptr && read.contains(old->value().get())) {
      refuse("reads ", path, " and replaces it, so every call would start from its value of today");
    }
  }
  return outputs;
}

}  // namespace plait::python
