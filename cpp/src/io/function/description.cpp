// Signatures to and from JSON.
#include "io/function/description.h"

#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "io/damage.h"
#include "io/function/schema.h"

namespace plait::io {
namespace {

using Json = nlohmann::json;

template <class T>
concept Choice = std::is_enum_v<T>;

// Writing.

Json as_json(const StoredGraph& graph);
Json as_json(const Step& step);
Json as_json(const Signature& signature);

Json as_json(std::integral auto number) { return number; }
Json as_json(const std::string& words) { return words; }
Json as_json(Choice auto choice) { return schema::name_in_file(choice); }

/// JSON has no numbers that are not finite.
Json as_json(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
}

Json as_json(std::complex<double> number) {
  return Json::array({as_json(number.real()), as_json(number.imag())});
}

Json as_json(const Scalar& scalar) {
  return std::visit([](auto number) { return as_json(number); }, scalar.number());
}

Json as_json(const ArrayType& type) {
  return {{"dtype", as_json(type.dtype)}, {"shape", type.shape}};
}

template <class T>
Json as_json(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(as_json(item));
  return list;
}

Json as_json(const Step& step) {
  Json object;
  const auto field = [&](const char* name, const auto& member) { object[name] = as_json(member); };
  const schema::Name name =
      std::visit([&](auto op) { return schema::describe(op, field); }, step.op);
  object["op"] = name;
  field("operands", step.operands);
  if (!step.graphs.empty()) field("graphs", step.graphs);
  return object;
}

Json as_json(const StoredGraph& graph) {
  Json object;
  object["inputs"] = as_json(graph.inputs);
  object["steps"] = as_json(graph.steps);
  object["outputs"] = as_json(graph.outputs);
  return object;
}

Json as_json(const Signature& signature) {
  Json object;
  object["keywords"] = as_json(signature.keywords);
  object["constants"] = as_json(signature.constants);
  object["random_key"] = signature.uses_random_key;
  object["graph"] = as_json(signature.graph);
  return object;
}

// Reading.

template <class Kind>
Kind blank_op() {
  if constexpr (std::is_same_v<Kind, Literal>) {
    return {0, {}};
  } else if constexpr (std::is_same_v<Kind, Iota>) {
    return {0, 0, 0, {}};
  } else {
    return {};
  }
}

/// Every op by its name, with its parameters yet to be read.
const std::map<std::string_view, StoredOp>& blank_ops() {
  static const auto ops = []<class... Kinds>(std::type_identity<std::variant<Kinds...>>) {
    std::vector<StoredOp> blanks = {blank_op<Kinds>()...};
    for (int op = 0; op <= static_cast<int>(ElementOp::Select); ++op) {
      blanks.emplace_back(Map{static_cast<ElementOp>(op), {}});
    }
    constexpr Attention with_window{.scale = 0, .causal = false, .window = 1};
    blanks.insert(blanks.end(), {with_window, AttentionBackward{with_window}});
    blanks.emplace_back(ArgSort{.axis = 0, .end = 1});
    blanks.emplace_back(Dequantize{{0, 0, ElementCode::E2M1}, {}});
    std::map<std::string_view, StoredOp> by_name;
    for (const StoredOp& blank : blanks) by_name.emplace(stable_name(blank), blank);
    return by_name;
  }(std::type_identity<StoredOp>());
  return ops;
}

std::size_t graph_count(const StoredOp& op) {
  if (std::holds_alternative<Cond>(op) || std::holds_alternative<While>(op)) return 2;
  return std::holds_alternative<Scan>(op) ? 1 : 0;
}

/// Knows the path to the field that it is reading, for errors.
class Reader {
 public:
  Description description(const Json& object) && {
    Description description;
    field(object, "metadata", description.metadata);
    field(object, "signatures", description.signatures);
    return description;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw std::invalid_argument(text("description", path_, " ", parts...));
  }

  template <class T>
  void read_at(const std::string& step, const Json& value, T& target) {
    path_ += step;
    read(value, target);
    path_.resize(path_.size() - step.size());
  }

  template <class T>
  void field(const Json& object, const char* name, T& target) {
    const auto found = object.find(name);
    if (found == object.end()) refuse("has no field '", name, "'");
    read_at(std::string(".") + name, *found, target);
  }

  template <class T>
  void read(const Json& list, std::vector<T>& items) {
    if (!list.is_array()) refuse("must be a list");
    for (const Json& item : list) {
      const std::string place = "[" + std::to_string(items.size()) + "]";
      read_at(place, item, items.emplace_back());
    }
  }

  void read(const Json& value, bool& flag) const {
    if (!value.is_boolean()) refuse("must be true or false");
    flag = value.get<bool>();
  }

  template <std::integral T>
  void read(const Json& value, T& number) const {
    // The most negative number has no opposite, which reversing a step would need.
    const bool fits =
        value.is_number_unsigned()
            ? std::in_range<T>(value.get<std::uint64_t>())
            : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>()) &&
                  value.get<std::int64_t>() != std::numeric_limits<std::int64_t>::min();
    if (!fits) refuse("must be an integer that fits ", dtype_of<T>());
    number = value.get<T>();
  }

  void read(const Json& value, std::string& words) const {
    if (!value.is_string()) refuse("must be a string");
    words = value.get<std::string>();
  }

  template <Choice T>
  void read(const Json& value, T& choice) const {
    std::string name;
    read(value, name);
    for (int index = 0;; ++index) {
      choice = static_cast<T>(index);
      if (schema::name_in_file(choice).empty()) refuse("is the unknown '", printable(name), "'");
      if (schema::name_in_file(choice) == name) return;
    }
  }

  double real(const Json& value) const {
    if (value.is_number()) return value.get<double>();
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    if (name == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (name != "inf" && name != "-inf") refuse("must be a number");
    return (name == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
  }

  void read(const Json& value, float& number) const { number = static_cast<float>(real(value)); }

  void read(const Json& value, Scalar& scalar) const {
    if (value.is_boolean()) {
      scalar = value.get<bool>();
    } else if (value.is_number_unsigned() &&
               !std::in_range<std::int64_t>(value.get<std::uint64_t>())) {
      scalar = value.get<std::uint64_t>();
    } else if (value.is_number_integer()) {
      scalar = value.get<std::int64_t>();
    } else if (value.is_array() && value.size() == 2) {
      scalar = std::complex(real(value[0]), real(value[1]));
    } else {
      scalar = real(value);
    }
  }

  void read(const Json& object, ArrayType& type) {
    field(object, "dtype", type.dtype);
    field(object, "shape", type.shape);
  }

  void read(const Json& object, Step& step) {
    std::string name;
    field(object, "op", name);
    const auto blank = blank_ops().find(name);
    if (blank == blank_ops().end()) {
      refuse("has the op '", printable(name), "', which this release of Plait does not know");
    }
    step.op = blank->second;
    const auto parameter = [&](const char* key, auto& member) { field(object, key, member); };
    std::visit([&](auto& op) { schema::describe(op, parameter); }, step.op);
    field(object, "operands", step.operands);
    const std::size_t graphs = graph_count(step.op);
    if (graphs > 0) field(object, "graphs", step.graphs);
    if (step.graphs.size() != graphs) refuse("must have ", graphs, " graphs");
  }

  void read(const Json& object, StoredGraph& graph) {
    if (depth_++ > most_nested_graphs) {
      throw std::invalid_argument(
          text("control flow nests more than ", most_nested_graphs, " deep"));
    }
    field(object, "inputs", graph.inputs);
    field(object, "steps", graph.steps);
    field(object, "outputs", graph.outputs);
    --depth_;
  }

  void read(const Json& object, Signature& signature) {
    field(object, "keywords", signature.keywords);
    field(object, "constants", signature.constants);
    field(object, "random_key", signature.uses_random_key);
    field(object, "graph", signature.graph);
  }

  std::string path_;
  int depth_ = 0;
};

}  // namespace

std::string_view stable_name(StoredOp op) {
  return std::visit([](auto& kind) { return schema::describe(kind, [](auto, const auto&) {}); },
                    op);
}

std::string write_description(const Description& description) {
  Json object;
  object["metadata"] = description.metadata;
  object["signatures"] = as_json(description.signatures);
  try {
    return object.dump();
  } catch (const Json::type_error&) {
    throw std::invalid_argument("the keywords and the metadata must be UTF-8");
  }
}

Description read_description(std::string_view json) {
  try {
    return Reader().description(Json::parse(json));
  } catch (const Json::exception& error) {
    throw std::invalid_argument("its description is not valid JSON: " + printable(error.what()));
  }
}

}  // namespace plait::io
