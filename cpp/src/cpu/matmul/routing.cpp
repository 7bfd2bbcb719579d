// The counting sort that buckets rows by expert.
#include "cpu/matmul/routing.h"

#include <algorithm>

#include "core/kernel_spec.h"
#include "cpu/sizes.h"

namespace plait::cpu {
namespace {

/// Every expert, the skipped rows, and the end.
std::int64_t boundary_count(const RoutingShape& shape) { return shape.experts + 2; }

}  // namespace

std::size_t RoutingShape::workspace_bytes() const {
  const std::int64_t entries = 2 * boundary_count(*this) + 2 * row_count();
  return static_cast<std::size_t>(round_up(entries, 8)) * sizeof(std::int64_t);
}

Routing::Routing(const RoutingShape& shape, const KernelArguments& arguments)
    : shape_(shape),
      starts_(reinterpret_cast<std::int64_t*>(arguments.workspace)),
      busy_before_(starts_ + boundary_count(shape)) {
  const std::int64_t boundaries = boundary_count(shape);
  offsets_[0] = busy_before_ + boundaries;
  offsets_[1] = offsets_[0] + shape.row_count();
  const auto bucket_of = [&](std::int64_t block) {
    const std::int64_t id = shape.ids.at(arguments, block);
    return id == skip_expert ? shape.experts : id;
  };

  std::fill_n(starts_, boundaries, 0);
  for (std::int64_t block = 0; block < shape.blocks; ++block) ++starts_[bucket_of(block)];
  busy_before_[0] = 0;
  for (std::int64_t bucket = 1; bucket < boundaries; ++bucket) {
    const std::int64_t previous_start = bucket > 1 ? starts_[bucket - 2] : 0;
    const bool is_previous_busy = starts_[bucket - 1] > previous_start;
    busy_before_[bucket] = busy_before_[bucket - 1] + (is_previous_busy ? 1 : 0);
    starts_[bucket] += starts_[bucket - 1];
  }
  // Each entry now marks its bucket's end. Filling from the back brings it down to the start.
  for (std::int64_t block = shape.blocks - 1; block >= 0; --block) {
    const std::int64_t first_row = --starts_[bucket_of(block)] * shape.rows_per_block;
    for (std::size_t operand = 0; operand < offsets_.size(); ++operand) {
      const auto& [block_stride, row_stride, sources] = shape.operands[operand];
      const std::int64_t source = sources ? sources->at(arguments, block) : block;
      for (std::int64_t row = 0; row < shape.rows_per_block; ++row) {
        offsets_[operand][first_row + row] = source * block_stride + row * row_stride;
      }
    }
  }
}

/// Evenly spaced rows, which sorted ids give, get a stride: they can then be used where they lie.
Routing::Rows Routing::rows_of(std::int64_t bucket, std::size_t operand) const {
  const std::int64_t* offsets = offsets_[operand] + rows_before(bucket);
  const std::int64_t count = row_count(bucket);
  if (count == 0) return {0, {0, nullptr}};
  const std::int64_t stride = count > 1 ? offsets[1] - offsets[0] : 0;
  for (std::int64_t row = 2; row < count; ++row) {
    if (offsets[row] - offsets[row - 1] != stride) return {0, {0, offsets}};
  }
  return {offsets[0], {stride, nullptr}};
}

}  // namespace plait::cpu
