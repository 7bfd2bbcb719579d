// Parsing and writing the header of an npy file. Its text is read as data, and never evaluated.
#include "io/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "io/damage.h"

namespace plait::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t most_npy_header_bytes = 65535;
constexpr std::size_t alignment = 64;

/// In the order of `Dtype`. NumPy has no bfloat16, so that is two bytes of no type.
constexpr std::array<std::string_view, dtype_count> npy_descriptors = {
    "b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "V2", "f4", "f8", "c8"};

class DictParser {
 public:
  DictParser(std::string_view dict, std::string_view file_name)
      : rest_(dict), file_name_(file_name) {}

  NpyHeader parse() && {
    expect("{");
    std::set<std::string_view> keys;
    each_item("}", [&] {
      const std::string_view key = string();
      if (!keys.insert(key).second) damaged("its header has the key '", key, "' twice");
      expect(":");
      read_value(key);
    });
    if (keys.size() != 3) damaged("its header lacks one of descr, fortran_order and shape");
    skip_spaces();
    if (!rest_.empty()) damaged("its header goes on after its closing brace");
    return std::move(header_);
  }

 private:
  void read_value(std::string_view key) {
    if (key == "descr") {
      if (accept("[")) damaged("its elements are records, which no dtype holds");
      read_dtype(string());
    } else if (key == "fortran_order") {
      header_.is_column_major = accept("True");
      if (!header_.is_column_major) expect("False");
    } else if (key == "shape") {
      expect("(");
      each_item(")", [&] { header_.shape.push_back(extent()); });
      if (header_.shape.size() > most_axes) damaged("it has more than ", most_axes, " axes");
    } else {
      damaged("its header has the unknown key '", printable(key), "'");
    }
  }

  void read_dtype(std::string_view description) {
    std::string_view code = description;
    header_.is_big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    if (code == "O") {
      fail("load", file_name_, ": it holds pickled Python objects, which are never loaded");
    }
    header_.is_complex = code == "c8" || code == "c16";
    if (header_.is_complex) code = code == "c8" ? "f4" : "f8";
    const auto found = std::ranges::find(npy_descriptors, code);
    if (found == npy_descriptors.end()) {
      fail("load", file_name_, ": no dtype holds its elements, '", printable(description), "'");
    }
    header_.part = static_cast<Dtype>(found - npy_descriptors.begin());
  }

  /// Items between commas, with perhaps one more comma after the last.
  template <class Read>
  void each_item(std::string_view closing, const Read& read) {
    while (!accept(closing)) {
      read();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view content = rest_.substr(0, rest_.find(quote));
    if (!std::ranges::all_of(content, [](char c) { return c >= ' ' && c <= '~'; })) {
      damaged("its header has a string that is not plain text");
    }
    rest_.remove_prefix(content.size());
    expect(quote);
    return content;
  }

  std::int64_t extent() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) damaged("its shape is not non-negative 63-bit integers");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote its long integers so.
    return value;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (accept(token)) return;
    damaged("its header is malformed: ", token, " should come ", rest_.size(),
            " bytes before its end");
  }

  std::string_view rest_;
  std::string_view file_name_;
  NpyHeader header_;
};

std::string_view take(const ByteSource& source, std::size_t count) {
  const std::string_view bytes = source(count);
  if (bytes.size() < count) damaged("it is cut short, inside its header");
  return bytes;
}

}  // namespace

NpyHeader read_npy_header(const ByteSource& source, std::string_view name) {
  if (source(magic.size()) != magic) damaged("it is not an npy file: it does not start as one");
  const int version = static_cast<unsigned char>(take(source, 2)[0]);
  if (version < 1 || version > 3) {
    damaged("it has version ", version, ", and only 1 to 3 are known");
  }
  std::size_t length = 0;
  int shift = 0;
  for (const unsigned char byte : take(source, version == 1 ? 2 : 4)) {
    length |= std::size_t{byte} << std::exchange(shift, shift + 8);
  }
  if (length > most_npy_header_bytes) {
    damaged("its header would take ", length, " bytes, and the limit is ", most_npy_header_bytes);
  }
  return DictParser(take(source, length), name).parse();
}

std::string encode_npy_header(const ArrayType& type) {
  if (type.shape.size() > most_axes) fail("save", "an npy file has at most ", most_axes, " axes");
  std::string dict = text("{'descr': '", size_of(type.dtype) == 1 ? '|' : '<',
                          npy_descriptors[static_cast<int>(type.dtype)],
                          "', 'fortran_order': False, 'shape': ", to_string(type.shape), ", }");
  const std::size_t used = magic.size() + 4 + dict.size() + 1;
  dict.append((alignment - used % alignment) % alignment, ' ') += '\n';
  return text(magic, '\1', '\0', static_cast<char>(dict.size() % 256),
              static_cast<char>(dict.size() / 256), dict);
}

}  // namespace plait::io
