// The checks that the formats share.
#include "io/damage.h"

#include <algorithm>

#include "core/layout.h"

namespace plait::io {

std::string printable(std::string_view quoted) {
  std::string shown(quoted.substr(0, 200));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

std::size_t bytes_needed(const ArrayType& type, std::string_view subject) {
  try {
    return static_cast<std::size_t>(byte_count(type));
  } catch (const std::invalid_argument&) {
    damaged(subject, " has the impossibly large shape ", to_string(type.shape));
  }
}

void require_shallow_json(std::string_view json, int max_depth, std::string_view subject) {
  if (json.find('\0') != json.npos) damaged(subject, " is not valid JSON: it has a null byte");
  std::int64_t depth = 0;
  bool is_in_string = false;
  for (std::size_t place = 0; place < json.size(); ++place) {
    const char character = json[place];
    if (character == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (character == '\\') ++place;
    } else if (character == ']' || character == '}') {
      --depth;
    } else if ((character == '[' || character == '{') && ++depth > max_depth) {
      damaged(subject, " is nested more than ", max_depth, " deep");
    }
  }
}

}  // namespace plait::io
