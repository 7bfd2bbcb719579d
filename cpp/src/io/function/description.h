// The JSON that describes a file's signatures.
#pragma once

#include <string>
#include <string_view>

#include "io/function/stored.h"

namespace plait::io {

/// The name that the op has in every release.
std::string_view stable_name(StoredOp op);

/// Throws std::invalid_argument for text that is not UTF-8.
std::string write_description(const Description& description);

/// Checks the form and the types of the fields, but not what the steps do. Throws
/// std::invalid_argument, with the path to the field that is wrong.
Description read_description(std::string_view json);

}  // namespace plait::io
