// The CRC-32 of zlib, gzip and PNG.
#pragma once

#include <cstdint>
#include <string_view>

namespace plait::io {

/// Continues the checksum `before` over `bytes`.
std::uint32_t crc32(std::string_view bytes, std::uint32_t before = 0);

}  // namespace plait::io
