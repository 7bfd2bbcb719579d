// Ordering and merging the loops of a nest.
#include "cpu/strided/loop_nest.h"

#include <cstdlib>
#include <limits>

namespace plait::cpu {
namespace {

/// The key that orders loops, larger ones outermost. A stride of zero goes outside all others.
std::int64_t reach(std::int64_t stride) {
  return stride == 0 ? std::numeric_limits<std::int64_t>::max() : std::abs(stride);
}

}  // namespace

std::int64_t LoopNest::size() const {
  std::int64_t count = 1;
  for (int loop = 0; loop < depth_; ++loop) count *= extent(loop);
  return count;
}

void LoopNest::move_inwards(int loop, int place) {
  std::rotate(row(loop), row(loop + 1), row(place + 1));
}

void LoopNest::insert(std::int64_t extent, int axis, std::span<const Layout* const> operands) {
  table_.push_back(extent);
  for (const Layout* operand : operands) table_.push_back(byte_stride(*operand, axis));
  for (int loop = depth_++; loop > 0 && reach(stride(loop - 1, 0)) < reach(stride(loop, 0));
       --loop) {
    std::swap_ranges(row(loop - 1), row(loop), row(loop));
  }
}

bool LoopNest::continues(int outer, int inner) const {
  for (int operand = 0; operand + 1 < width_; ++operand) {
    if (stride(outer, operand) != stride(inner, operand) * extent(inner)) return false;
  }
  return true;
}

void LoopNest::merge(std::span<const Layout* const> operands) {
  if (depth_ == 0) {
    table_.push_back(1);
    for (const Layout* operand : operands) table_.push_back(size_of(operand->dtype));
    depth_ = 1;
  }
  for (int inner = innermost(); inner > 0; --inner) {
    if (!continues(inner - 1, inner)) continue;
    *row(inner) *= extent(inner - 1);
    table_.erase(row(inner - 1), row(inner));
    --depth_;
  }
}

}  // namespace plait::cpu
