// Refusing a damaged file: the checks that the formats share, and the form of their errors.
#pragma once

#include "core/buffer.h"
#include "core/error.h"
#include "plait/shape.h"

namespace plait::io {

/// The most axes of an array in a file of any format. It is NumPy's limit too.
inline constexpr std::size_t most_axes = 64;

/// Says what is wrong with a file's content.
template <class... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  throw std::runtime_error(text(parts...));
}

/// Runs `action`, and puts the name of the file into what it reports about that file.
template <class Action>
auto naming_file(std::string_view operation, const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const ChangedFileError&) {
    throw;  // It already names its file.
  } catch (const std::runtime_error& error) {
    fail<std::runtime_error>(operation, name, ": ", error.what());
  }
}

/// A short piece of plain text, for a message that quotes a file.
std::string printable(std::string_view quoted);

/// The bytes that the elements take, unless no array has that shape. `subject` names the array.
std::size_t bytes_needed(const ArrayType& type, std::string_view subject);

/// What must be ruled out before JSON is parsed: null bytes, which the parser takes for the end,
/// and nesting, which costs it a hundred bytes of memory for each bracket.
void require_shallow_json(std::string_view json, int max_depth, std::string_view subject);

}  // namespace plait::io
