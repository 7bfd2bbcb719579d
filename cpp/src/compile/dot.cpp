// Drawing pending work for Graphviz. A compiled call is a cluster, and a fused region one box in
// it.
#include <ostream>
#include <unordered_map>

#include "compile/executable.h"
#include "core/error.h"
#include "core/locking.h"
#include "plait/eval.h"

namespace plait {
namespace {

using Names = std::vector<std::string>;

std::string in_quotes(const std::string& label) {
  std::string result = "\"";
  for (const char character : label) {
    if (character == '"' || character == '\\') result += '\\';
    result += character;
  }
  return result + '"';
}

class DotWriter {
 public:
  explicit DotWriter(std::ostream& stream) : stream_(stream) {}

  void write(const Arrays& arrays) {
    stream_ << "digraph {\n";
    const auto is_pending = [](const Value& value) { return !value.storage(); };
    for (const auto& operation : topological_order(arrays, is_pending)) {
      Names sources;
      for (const Array& input : operation->inputs) sources.push_back(source_of(input));
      const auto* call = std::get_if<Call>(&operation->primitive);
      results_[operation.get()] =
          call != nullptr
              ? write_call(call->executable->schedule(), std::move(sources))
              : Names(operation->outputs.size(), write_box(name_of(operation->primitive), sources));
    }
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      const std::string source = source_of(arrays[index]);
      if (arrays[index].value()->storage()) continue;  // It waits for nothing, so it has no edge.
      stream_ << "  " << source << " -> "
              << in_quotes(text("output ", index, ": ", arrays[index].type())) << ";\n";
    }
    stream_ << "}\n";
  }

 private:
  std::string source_of(const Array& array) {
    const Value& value = *array.value();
    if (!value.storage()) return results_.at(value.producer().get())[value.index()];
    const auto [entry, is_new] = inputs_.try_emplace(&value);
    if (is_new) {
      entry->second = in_quotes(text("input ", inputs_.size() - 1, ": ", array.type()));
      stream_ << "  " << entry->second << ";\n";
    }
    return entry->second;
  }

  std::string write_box(const std::string& label, const Names& sources, bool filled = false) {
    std::string name = text("op", boxes_++);
    stream_ << "  " << name << " [label=" << in_quotes(label) << ", shape=box"
            << (filled ? ", style=filled" : "") << "];\n";
    for (const auto& source : sources) stream_ << "  " << source << " -> " << name << ";\n";
    return name;
  }

  Names write_call(const Schedule& schedule, Names names) {
    stream_ << "  subgraph cluster_" << clusters_++ << " {\n";
    names.resize(schedule.graph.types.size());
    const auto names_of = [&](const ValueIds& values) {
      Names result;
      for (const ValueId value : values) result.push_back(names[value]);
      return result;
    };
    for (const Task& task : schedule.tasks) {
      const Names parts = op_names(task);
      const bool fused = parts.size() > 1;
      std::string label = fused ? "fused:" : "";
      for (const std::string& part : parts) label += (fused ? " " : "") + part;
      const std::string box = write_box(label, names_of(task.inputs), fused);
      for (const ValueId output : task.outputs) names[output] = box;
    }
    stream_ << "  }\n";
    return names_of(schedule.graph.outputs);
  }

  std::ostream& stream_;
  std::unordered_map<const Value*, std::string> inputs_;
  std::unordered_map<const Operation*, Names> results_;
  std::size_t boxes_ = 0;
  std::size_t clusters_ = 0;
};

}  // namespace

void export_to_dot(std::ostream& stream, const Arrays& arrays) {
  const std::scoped_lock lock(evaluation_mutex());  // What is pending must stay so meanwhile.
  DotWriter(stream).write(arrays);
}

}  // namespace plait
