// Tracing functions, and writing them to a file.
#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "io/function/container.h"
#include "io/function/description.h"
#include "io/function/signature.h"
#include "io/writing.h"
#include "plait/export.h"

namespace plait {
namespace {

constexpr const char* export_op = "export_function";

/// A signature whose constants have no places yet.
struct Traced {
  io::Signature signature;
  Arrays constants;
};

Traced trace_function(const KeywordFunction& function, const io::Arguments& given) {
  const TraceScope trace({.kind = TraceKind::Abstract, .transform = export_op, .owns_key = true});
  Arrays tracers;
  for (const Array& array : given.arrays) tracers.push_back(trace->placeholder(array.type()));
  const std::size_t positional = tracers.size() - given.keywords.size();
  Keywords keywords;
  for (const std::string& name : given.keywords) {
    keywords.emplace(name, tracers[positional + keywords.size()]);
  }
  Arrays outputs = function(part_of(tracers, 0, positional), keywords);

  const auto& [old_key, new_key] = trace->key;
  if (old_key && new_key) {
    tracers.push_back(*old_key);
    outputs.push_back(*new_key);
  }
  Closure closure = extract(*trace, tracers, outputs);
  for (const Array& constant : closure.captured) {
    require_not_escaped(constant);
    if (is_concrete(constant)) continue;
    fail<TraceError>(export_op, "the function closes over a ", constant.type(), " array that has ",
                     "no value, since a transform is tracing it. Pass that array as an argument");
  }
  return {{given.keywords, {}, old_key.has_value(), io::store(closure.graph)},
          std::move(closure.captured)};
}

}  // namespace

struct Exporter::State {
  std::filesystem::path path;
  io::Description description;
  Arrays constants{};
  std::unordered_map<const Value*, std::size_t> places{};
};

Exporter::Exporter(std::filesystem::path path, std::string metadata)
    : state_(std::make_unique<State>(State{std::move(path), {std::move(metadata), {}}})) {}

Exporter::~Exporter() = default;

void Exporter::add(const KeywordFunction& function, const Arrays& arguments,
                   const Keywords& keywords) {
  const io::Arguments given(arguments, keywords);
  const auto require_room = [&] {
    if (!state_) fail<std::runtime_error>(export_op, "the exporter is closed");
    if (std::ranges::any_of(state_->description.signatures,
                            [&](const io::Signature& known) { return given.match(known); })) {
      fail<std::runtime_error>(export_op, "the file already has the signature ",
                               io::parameter_list(types_of(given.arrays), given.keywords));
    }
  };
  require_room();
  auto [signature, constants] = trace_function(function, given);
  require_room();  // The function may have used this exporter.

  // What the importer would refuse is refused now, while the function can still be changed.
  try {
    for (std::size_t place = 0; place < constants.size(); ++place) {
      signature.constants.push_back(place);
    }
    const io::Description read = io::read_description(io::write_description({"", {signature}}));
    io::validate(read.signatures[0], constants);
  } catch (const std::invalid_argument& error) {
    fail(export_op, "the function cannot be stored: ", error.what());
  }
  for (std::size_t& place : signature.constants) {
    const Array& constant = constants[place];
    const auto [entry, is_new] =
        state_->places.emplace(constant.value().get(), state_->constants.size());
    if (is_new) state_->constants.push_back(constant);
    place = entry->second;
  }
  state_->description.signatures.push_back(std::move(signature));
}

void Exporter::add(const Function& function, const Arrays& arguments) {
  add([&](const Arrays& arrays, const Keywords&) { return function(arrays); }, arguments, {});
}

void Exporter::close() {
  // Taken out, since writing lets a host's other threads run.
  std::unique_ptr<State> state = std::move(state_);
  if (!state) return;
  try {
    const std::string description = io::write_description(state->description);
    io::write_file(export_op, state->path, [&](const ByteSink& sink) {
      io::write_container({description, state->constants}, sink);
    });
  } catch (...) {
    state_ = std::move(state);
    throw;
  }
}

void export_function(const std::filesystem::path& path, const Function& function,
                     const Arrays& arguments) {
  Exporter exporter(path);
  exporter.add(function, arguments);
  exporter.close();
}

void export_function(const std::filesystem::path& path, const KeywordFunction& function,
                     const Arrays& arguments, const Keywords& keywords) {
  Exporter exporter(path);
  exporter.add(function, arguments, keywords);
  exporter.close();
}

}  // namespace plait
