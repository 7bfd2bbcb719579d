// Checked reads and atomic replacement, on POSIX.
#include "io/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <tuple>

#include "core/error.h"
#include "core/host.h"

namespace plait::io {
namespace {

/// macOS refuses to read or write 2 GiB in one call, and the user may interrupt between two.
constexpr std::size_t largest_transfer = std::size_t{64} << 20;

/// Linux's limit on a chain of symbolic links.
constexpr int most_links = 40;

timespec time_of_modification(const struct stat& status) {
#ifdef __APPLE__
  return status.st_mtimespec;
#else
  return status.st_mtim;
#endif
}

/// Whether all that was written has reached the disk.
bool flush_to_disk(const Descriptor& file) {
#ifdef __APPLE__
  // There, fsync leaves the data in the drive's cache. It is all that some file systems have.
  if (::fcntl(file.number(), F_FULLFSYNC) == 0) return true;
  if (errno == EIO || errno == ENOSPC || errno == EDQUOT) return false;
#endif
  return ::fsync(file.number()) == 0;
}

/// Where `path` leads through symbolic links, whether or not a file is there yet.
std::filesystem::path final_target(std::filesystem::path path) {
  // The system decides whether the links may be followed, and finds loops.
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0 && errno != ENOENT) fail_with_errno("cannot create it");
  for (int links = 0; links < most_links && std::filesystem::is_symlink(path); ++links) {
    path = path.parent_path() / std::filesystem::read_symlink(path);
  }
  return path;
}

void require_regular(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) throw std::runtime_error("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw std::runtime_error("it is not a regular file");
}

/// Beside the destination, because a rename cannot leave its file system.
std::filesystem::path temporary_beside(const std::filesystem::path& destination) {
  return destination.parent_path() /
         text(".plait-", ::getpid(), "-", std::random_device()(), ".tmp");
}

/// Creates the temporary file, with the owner and permissions of the one that it is to replace.
int create_in_place_of(const std::filesystem::path& temporary,
                       const std::filesystem::path& destination) {
  struct stat existing = {};
  const bool exists = ::stat(destination.c_str(), &existing) == 0;
  if (exists) require_regular(existing);
  const mode_t mode = exists ? existing.st_mode & 0777 : 0666;
  const int number = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (number < 0) fail_with_errno("cannot create it");
  if (!exists) return number;
  // Only root may give a file away, and some file systems have neither owners nor permissions.
  if (::fchown(number, existing.st_uid, existing.st_gid) != 0) {
    std::ignore = ::fchown(number, static_cast<uid_t>(-1), existing.st_gid);
  }
  ::fchmod(number, mode);  // This undoes the umask.
  return number;
}

/// Makes a rename survive a power cut, where the file system allows it.
void sync_folder_of(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor directory(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.number() >= 0) flush_to_disk(directory);
}

}  // namespace

void fail_with_errno(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

bool was_written_between(const struct stat& before, const struct stat& after) {
  const timespec first = time_of_modification(before);
  const timespec second = time_of_modification(after);
  return before.st_size != after.st_size || first.tv_sec != second.tv_sec ||
         first.tv_nsec != second.tv_nsec;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

void write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count =
        ::write(file.number(), bytes.data(), std::min(bytes.size(), largest_transfer));
    if (count < 0 && errno != EINTR) fail_with_errno("cannot write it");
    if (count > 0) bytes.remove_prefix(count);
  }
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
  if (descriptor() < 0 || ::fstat(descriptor(), &status_) != 0) fail_with_errno("cannot open it");
  require_regular(status_);
}

bool InputFile::has_changed() const {
  struct stat now = {};
  return ::fstat(descriptor(), &now) != 0 || was_written_between(status_, now);
}

void InputFile::read(std::size_t offset, std::span<std::byte> destination) const {
  host().run_unlocked([&] {
    while (!destination.empty()) {
      host().check_interrupt();
      const auto count =
          ::pread(descriptor(), destination.data(), std::min(destination.size(), largest_transfer),
                  static_cast<off_t>(offset));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_with_errno("cannot read it");
      if (count < 0) continue;
      destination = destination.subspan(count);
      offset += count;
    }
  });
  if (!destination.empty() || has_changed()) {
    throw std::runtime_error("it changed while it was being read");
  }
}

std::string InputFile::read(std::size_t offset, std::size_t count) const {
  std::string bytes(std::min(count, size() - offset), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Replacement::Replacement(const std::filesystem::path& destination)
    : destination_(final_target(destination)),
      temporary_(temporary_beside(destination_)),
      file_(create_in_place_of(temporary_, destination_)) {}

Replacement::~Replacement() {
  if (!committed_) ::unlink(temporary_.c_str());
}

void Replacement::commit() {
  if (!flush_to_disk(file_)) fail_with_errno("cannot write it");
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0) fail_with_errno("cannot replace it");
  committed_ = true;
  sync_folder_of(destination_);
}

}  // namespace plait::io
