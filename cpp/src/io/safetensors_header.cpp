// Parsing, checking and writing the header of a safetensors file.
#include "io/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "core/error.h"
#include "io/damage.h"

namespace plait::io {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::size_t length_size = sizeof(std::uint64_t);
constexpr std::uint64_t most_header_bytes = 100'000'000;
/// The format needs 3 levels. The rest is room for fields that a writer adds.
constexpr int max_depth = 8;
/// An array needs at most 69. The parser's time grows with the square of the objects in one entry.
constexpr int most_values_in_entry = 256;
constexpr std::string_view metadata_key = "__metadata__";

/// In the order of `Dtype`.
constexpr std::array<std::string_view, dtype_count> dtype_codes = {
    "BOOL", "U8",  "U16", "U32",  "U64", "I8",  "I16",
    "I32",  "I64", "F16", "BF16", "F32", "F64", "C64"};

std::string in_quotes(std::string_view name) { return "'" + printable(name) + "'"; }

Dtype dtype_in(const Json& entry, const std::string& name) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) damaged(in_quotes(name), " has no dtype");
  const auto& code = field->get_ref<const std::string&>();
  // No dtype holds 8-bit floats. These two load as their bytes, as quantized models expect.
  if (code == "F8_E4M3" || code == "F8_E8M0") return Dtype::UInt8;
  const auto found = std::ranges::find(dtype_codes, code);
  if (found == dtype_codes.end()) {
    damaged(in_quotes(name), " has the unsupported dtype ", printable(code));
  }
  return static_cast<Dtype>(found - dtype_codes.begin());
}

Shape counts_in(const Json& entry, const std::string& name, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
  };
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), is_count)) {
    damaged(in_quotes(name), " needs a list of non-negative 63-bit integers as its ", key);
  }
  return field->get<Shape>();
}

TensorEntry tensor_in(const Json& entry, const std::string& name) {
  const ArrayType type = {counts_in(entry, name, "shape"), dtype_in(entry, name)};
  if (type.shape.size() > most_axes) {
    damaged(in_quotes(name), " has more than ", most_axes, " axes");
  }
  const Shape offsets = counts_in(entry, name, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    damaged("the data_offsets of ", in_quotes(name), " are not a beginning and an end");
  }
  const std::uint64_t needed = bytes_needed(type, in_quotes(name));
  if (std::cmp_not_equal(offsets[1] - offsets[0], needed)) {
    damaged(in_quotes(name), " is ", type, ", which takes ", needed, " bytes, but it is given ",
            offsets[1] - offsets[0]);
  }
  return {name, type, static_cast<std::uint64_t>(offsets[0]),
          static_cast<std::uint64_t>(offsets[1])};
}

/// Takes each entry from the JSON parser as soon as it is complete, which is the only time that a
/// repeated key can be seen.
class HeaderParser {
 public:
  Header parse(std::string_view json) && {
    require_shallow_json(json, max_depth, "its header");
    try {
      std::ignore = Json::parse(json, [this](int depth, Event event, Json& value) {
        return on_event(depth, event, value);
      });
    } catch (const Json::exception& error) {
      damaged("its header is not valid JSON: ", printable(error.what()));
    }
    return std::move(header_);
  }

 private:
  using Event = Json::parse_event_t;

  /// Gives whether the parser should keep the value.
  bool on_event(int depth, Event event, const Json& value) {
    if (event == Event::key) {
      on_key(depth, value.get_ref<const std::string&>());
    } else if (event == Event::object_end && depth == 1) {
      if (!is_metadata()) header_.tensors.push_back(tensor_in(value, name_));
      return false;
    } else if (event != Event::object_end && event != Event::array_end) {
      on_start_of_value(depth, event, value);
    }
    return true;
  }

  void on_key(int depth, const std::string& key) {
    if (depth == 1) {
      if (!names_.insert(key).second) damaged(in_quotes(key), " appears twice");
      name_ = key;
      fields_.clear();
      values_in_entry_ = 0;
    } else if (depth == 2) {
      if (!fields_.insert(key).second) {
        damaged(in_quotes(key), " appears twice in ", in_quotes(name_));
      }
      field_ = key;
    }
  }

  void on_start_of_value(int depth, Event event, const Json& value) {
    const bool is_object = event == Event::object_start;
    if (depth == 0) {
      if (!is_object) damaged("its header is not a JSON object");
    } else if (depth == 1) {
      const bool is_absent_metadata = event == Event::value && value.is_null() && is_metadata();
      if (!is_object && !is_absent_metadata) damaged(in_quotes(name_), " is not a JSON object");
    } else if (is_metadata()) {
      if (!value.is_string()) damaged("the metadata ", in_quotes(field_), " is not a string");
      header_.metadata.emplace(field_, value.get<std::string>());
    } else if (++values_in_entry_ > most_values_in_entry) {
      damaged(in_quotes(name_), " is described by more than ", most_values_in_entry, " values");
    }
  }

  bool is_metadata() const { return name_ == metadata_key; }

  Header header_;
  std::set<std::string> names_;
  // Of the entry that is being read.
  std::string name_;
  std::string field_;
  std::set<std::string> fields_;
  int values_in_entry_ = 0;
};

void require_exact_cover(const std::vector<TensorEntry>& tensors, std::uint64_t data_size) {
  std::uint64_t covered = 0;
  for (const TensorEntry& tensor : tensors) {
    if (tensor.begin < covered) {
      damaged("the data of ", in_quotes(tensor.name), " overlaps another array's");
    }
    if (tensor.begin > covered) {
      damaged("there is a gap before the data of ", in_quotes(tensor.name));
    }
    covered = tensor.end;
  }
  if (covered > data_size) {
    damaged("it is cut short: its arrays take ", covered, " bytes, and only ", data_size,
            " follow");
  }
  if (covered < data_size) damaged("it has ", data_size - covered, " bytes after its last array");
}

Json json_of(const Header& header) {
  Json json = Json::object();
  if (!header.metadata.empty()) json[metadata_key] = header.metadata;
  for (const auto& [name, type, begin, end] : header.tensors) {
    if (name == metadata_key) fail("save_safetensors", "the name ", metadata_key, " is reserved");
    if (type.shape.size() > most_axes) {
      fail("save_safetensors", in_quotes(name), " has more than ", most_axes, " axes");
    }
    Json& entry = json[name];
    entry["dtype"] = dtype_codes[static_cast<int>(type.dtype)];
    entry["shape"] = type.shape;
    entry["data_offsets"] = {begin, end};
  }
  return json;
}

}  // namespace

Header read_header(const ByteSource& source, std::uint64_t file_size) {
  if (file_size < length_size) damaged("it has only ", file_size, " bytes, too few for a header");
  std::uint64_t length = 0;
  std::memcpy(&length, source(length_size).data(), length_size);
  const std::uint64_t rest = file_size - length_size;
  if (length > most_header_bytes) {
    damaged("it is not a safetensors file: its header would take ", length,
            " bytes, and the limit is ", most_header_bytes);
  }
  if (length > rest) {
    damaged("it is cut short: its header takes ", length, " bytes, and only ", rest, " follow");
  }
  Header header = HeaderParser().parse(source(length));
  std::ranges::sort(header.tensors, {},
                    [](const TensorEntry& tensor) { return std::pair(tensor.begin, tensor.end); });
  require_exact_cover(header.tensors, rest - length);
  return header;
}

std::string encode_header(const Header& header) {
  std::string json;
  try {
    json = json_of(header).dump();
  } catch (const Json::type_error&) {
    fail("save_safetensors", "the names and the metadata must be valid UTF-8");
  }
  json.resize((json.size() + length_size - 1) / length_size * length_size, ' ');
  const std::uint64_t length = json.size();
  if (length > most_header_bytes) {
    fail("save_safetensors", "the header takes ", length, " bytes, and the limit is ",
         most_header_bytes);
  }
  return std::string(reinterpret_cast<const char*>(&length), length_size) + json;
}

}  // namespace plait::io
