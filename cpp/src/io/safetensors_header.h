// The header of a safetensors file: a little-endian 64-bit length, then that many bytes of JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "plait/io.h"

namespace plait::io {

/// An array, and the bytes that it takes, counted from the end of the header.
struct TensorEntry {
  std::string name;
  ArrayType type;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct Header {
  /// In the order of their data.
  std::vector<TensorEntry> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads the header of a file of `file_size` bytes, and nothing after it. It is checked to describe
/// exactly the bytes that are left, with no gap or overlap; if not, std::runtime_error says why.
Header read_header(const ByteSource& source, std::uint64_t file_size);

/// The bytes of the header, padded so that the data is aligned for every dtype. Throws
/// std::invalid_argument for one that `read_header` would refuse.
std::string encode_header(const Header& header);

}  // namespace plait::io
