// Framing and unframing a function's file.
#include "io/function/container.h"

#include <array>
#include <cstddef>
#include <cstring>

#include "core/buffer.h"
#include "core/host.h"
#include "io/checksum.h"
#include "io/damage.h"
#include "io/mapping.h"
#include "io/safetensors.h"

namespace plait::io {
namespace {

constexpr std::array<char, 8> magic = {'\x89', 'P', 'L', 'A', 'I', 'T', 'F', 'N'};
constexpr std::uint32_t format_version = 1;
constexpr std::uint64_t most_description_bytes = 100'000'000;
/// The deepest control flow takes 71. The rest is room for fields that a later release adds.
constexpr int max_description_depth = 128;
constexpr std::size_t section_alignment = 64;

struct Prefix {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t checksum;  ///< Of all that follows `file_bytes`.
  std::uint64_t file_bytes;
  std::uint64_t description_bytes;
};

constexpr std::size_t checked_from = offsetof(Prefix, description_bytes);

std::string_view bytes_of(const Prefix& prefix) {
  return {reinterpret_cast<const char*>(&prefix), sizeof prefix};
}

void require_small_description(std::uint64_t bytes) {
  if (bytes <= most_description_bytes) return;
  damaged("its description takes ", bytes, " bytes, and the limit is ", most_description_bytes);
}

/// This reads every page of the file, so the user may interrupt it.
std::uint32_t checksum_of(std::string_view bytes) {
  constexpr std::size_t piece_size = std::size_t{64} << 20;
  std::uint32_t checksum = 0;
  host().run_unlocked([&] {
    for (std::size_t start = 0; start < bytes.size(); start += piece_size) {
      host().check_interrupt();
      checksum = crc32(bytes.substr(start, piece_size), checksum);
    }
  });
  return checksum;
}

/// `start` is the first bytes of a file of `size` bytes.
Prefix checked_prefix(std::string_view start, std::size_t size) {
  if (!std::string_view(magic.data(), magic.size()).starts_with(start.substr(0, magic.size()))) {
    damaged("it is not a function that Plait exported. Files that MLX exported cannot be read");
  }
  Prefix prefix{};
  if (size < sizeof prefix) damaged("it is truncated: it has only ", size, " bytes");
  std::memcpy(&prefix, start.data(), sizeof prefix);
  if (prefix.version != format_version) {
    damaged("it has format version ", prefix.version, ", but this release of Plait reads version ",
            format_version, prefix.version > format_version ? ". Use a newer release" : "");
  }
  if (prefix.file_bytes != size) {
    damaged(size < prefix.file_bytes ? "it is truncated" : "it is too long", ": it has ", size,
            " bytes, and was written with ", prefix.file_bytes);
  }
  require_small_description(prefix.description_bytes);
  return prefix;
}

}  // namespace

SharedBytes copy_container(const InputFile& file) {
  checked_prefix(file.read(0, sizeof(Prefix)), file.size());
  if (file.size() > room_for_files()) return map_private_copy(file);
  const auto copy = std::make_shared<const Buffer>(file.size());
  file.read(0, {copy->data(), file.size()});
  return {{reinterpret_cast<const char*>(copy->data()), file.size()}, copy};
}

FunctionFile read_container(const SharedBytes& file) {
  const Prefix prefix = checked_prefix(file.bytes, file.bytes.size());
  if (checksum_of(file.bytes.substr(checked_from)) != prefix.checksum) {
    damaged("it is damaged: its checksum does not match");
  }
  const std::size_t length = prefix.description_bytes;
  if (length > file.bytes.size() - sizeof prefix) damaged("its description runs past its end");
  const std::string_view sections = file.bytes.substr(sizeof(Prefix));
  FunctionFile content{sections.substr(0, length), {}};
  require_shallow_json(content.description, max_description_depth, "its description");
  const auto arrays = read_safetensors({sections.substr(length), file.owner}).arrays;
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    const auto constant = arrays.find(std::to_string(place));
    if (constant == arrays.end()) damaged("it lacks constant ", place, " of ", arrays.size());
    content.constants.push_back(constant->second);
  }
  return content;
}

void write_container(const FunctionFile& content, const ByteSink& sink) {
  std::string description(content.description);
  while ((sizeof(Prefix) + description.size()) % section_alignment != 0) description += ' ';
  require_small_description(description.size());
  Safetensors constants;
  for (const Array& constant : content.constants) {
    constants.arrays.emplace(std::to_string(constants.arrays.size()), constant);
  }
  const auto write_sections = [&](const ByteSink& to) {
    to(description);
    write_safetensors(constants, to);
  };

  Prefix prefix{magic, format_version, 0, sizeof(Prefix), description.size()};
  prefix.checksum = crc32(bytes_of(prefix).substr(checked_from));
  write_sections([&](std::string_view bytes) {
    prefix.checksum = crc32(bytes, prefix.checksum);
    prefix.file_bytes += bytes.size();
  });
  sink(bytes_of(prefix));
  write_sections(sink);
}

}  // namespace plait::io
