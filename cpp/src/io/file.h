// Reading a file, and replacing one without ever exposing half of it.
//
// Failures throw std::runtime_error with the cause. The caller adds the name of the file.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace plait::io {

/// Bytes that stay valid while `owner` is held.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// Throws std::system_error for `errno`. `action` is what failed: "cannot open it".
[[noreturn]] void fail_with_errno(const char* action);

/// Whether the size or the time of modification differs between two looks at one file.
bool was_written_between(const struct stat& before, const struct stat& after);

/// An open file, which is closed with it.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  /// Negative if the file could not be opened.
  int number() const { return number_; }

 private:
  int number_;
};

void write_all(const Descriptor& file, std::string_view bytes);

/// A regular file, as it was when it was opened. A read gives those bytes, or throws.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  int descriptor() const { return file_.number(); }
  const struct stat& status() const { return status_; }
  std::size_t size() const { return static_cast<std::size_t>(status_.st_size); }
  bool has_changed() const;

  /// Fills `destination`, which must not reach past `size()`. The user may interrupt it.
  void read(std::size_t offset, std::span<std::byte> destination) const;
  /// `count` bytes, or as many as there are from `offset` on.
  std::string read(std::size_t offset, std::size_t count) const;

 private:
  Descriptor file_;
  struct stat status_ = {};
};

/// A temporary file that takes the place of `destination` on `commit`, or else is removed. If
/// `destination` is a symbolic link, it takes the place of the link's target.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& destination);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  /// For a writer that needs the file itself. It stays this object's to close.
  int descriptor() const { return file_.number(); }

  void write(std::string_view bytes) { write_all(file_, bytes); }
  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
  Descriptor file_;
  bool committed_ = false;
};

}  // namespace plait::io
