// The bytes of a function's file: a checksummed frame around the description and the constants.
#pragma once

#include "io/file.h"
#include "plait/io.h"

namespace plait::io {

struct FunctionFile {
  std::string_view description;
  Arrays constants;
};

/// A copy of the file, unless its first bytes already show that `read_container` would refuse it.
SharedBytes copy_container(const InputFile& file);

/// Throws std::runtime_error, with the reason, unless the frame is whole and of a known version.
FunctionFile read_container(const SharedBytes& file);
void write_container(const FunctionFile& content, const ByteSink& sink);

}  // namespace plait::io
