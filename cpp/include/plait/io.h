// Saving and loading arrays in the safetensors and npy formats.
//
// A file that cannot be read or written, or is damaged, throws std::runtime_error with its name and
// the cause. An array may have 64 axes. A safetensors header may take up 100 MB and nest 8 deep,
// and an npy header 64 KiB.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "plait/array.h"

#pragma GCC visibility push(default)
namespace plait {

/// Takes the next bytes of a file that is being written.
using ByteSink = std::function<void(std::string_view)>;
/// Gives the next bytes of a file, which last until the next call. Only at its end are they fewer.
using ByteSource = std::function<std::string_view(std::size_t count)>;

/// The content of a safetensors file. F8_E4M3 and F8_E8M0 elements are read as uint8.
struct Safetensors {
  std::map<std::string, Array> arrays{};
  std::map<std::string, std::string> metadata{};
};

/// Reads the whole file, so the arrays never depend on it. One that takes more than half of the
/// available memory is copied to a nameless file in the temporary folder, and mapped from there.
Safetensors load_safetensors(const std::filesystem::path& path);

/// Writes a new file and renames it to `path`, so a failure leaves the old file as it was. The old
/// file's permissions are kept. A symbolic link stays, and its target is replaced.
void save_safetensors(const std::filesystem::path& path, const Safetensors& content);

/// The same format, in memory.
Safetensors decode_safetensors(std::string bytes);
std::string encode_safetensors(const Safetensors& content);

/// A copy of the array in one of NumPy's files, of either order and either byte order. Elements of
/// two untyped bytes are bfloat16, and complex128 becomes complex64. Nothing is ever unpickled.
Array load_npy(const std::filesystem::path& path);
/// Replaces the file as `save_safetensors` does.
void save_npy(const std::filesystem::path& path, const Array& array);

/// The same format, in a stream, of which no more is read than the array. `name` is for errors.
Array read_npy(const ByteSource& source, const std::string& name);
void write_npy(const ByteSink& sink, const Array& array);

}  // namespace plait
#pragma GCC visibility pop
