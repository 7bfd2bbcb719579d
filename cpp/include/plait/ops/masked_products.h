// Matrix products of which parts are left out. What is left out costs no work.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/array.h"

#pragma GCC visibility push(default)
namespace plait {

/// Each has one element for each block of its matrix. Booleans keep a block or leave it out, and
/// numbers scale it.
struct BlockMasks {
  std::optional<Array> out;
  std::optional<Array> lhs;
  std::optional<Array> rhs;
};

/// `a @ b`, with square blocks of the operands and of the result masked. `block_size` is 32 or 64.
Array block_masked_mm(const Array& a, const Array& b, std::int64_t block_size = 64,
                      const BlockMasks& masks = {});

/// `a[:, start:stop] @ b[start:stop]`, for each pair along the last axis of `segments`.
Array segmented_mm(const Array& a, const Array& b, const Array& segments);

}  // namespace plait
#pragma GCC visibility pop
