// Memory maps of files, which cannot crash the process when a file is cut short.
#pragma once

#include "io/file.h"

namespace plait::io {

/// The whole of a regular file, read-only. A change to the file in place shows in its bytes, and a
/// part that the file loses reads as zeros. Whoever maps a file must therefore ask `has_changed`
/// before keeping anything that was computed from it.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  /// Whether the file was written to, or could not be read. Deleting it, or renaming another over
  /// it, changes nothing.
  bool has_changed() const;

  struct Range;

 private:
  std::filesystem::path path_;
  std::unique_ptr<InputFile> file_;  // Null if descriptors are scarce: the path then stands in.
  struct stat status_;
  std::string_view bytes_;
  Range* range_ = nullptr;
};

/// The largest file to read into memory. It leaves as much again for the work on its arrays.
std::size_t room_for_files();

/// For a larger one: a map of a temporary copy, which has no name and so cannot change.
SharedBytes map_private_copy(const InputFile& file);

}  // namespace plait::io
