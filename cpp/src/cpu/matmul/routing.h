// Bucketing the rows of an expert product by their expert.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/backend.h"
#include "cpu/matmul/matrix.h"

namespace plait::cpu {

/// A vector of int64 among a kernel's inputs, with an element for each block.
struct IndexInput {
  std::size_t input;
  std::int64_t stride;

  std::int64_t at(const KernelArguments& arguments, std::int64_t block) const {
    return reinterpret_cast<const std::int64_t*>(arguments.inputs[input])[block * stride];
  }
};

/// The first two axes of an operand (R, M, ...): R blocks of M rows each.
struct RoutedOperand {
  std::int64_t block_stride;
  std::int64_t row_stride;
  std::optional<IndexInput> sources;  ///< Which of the operand's blocks stands for each of the R.
};

/// All that bucketing needs to know before the ids are there. Two operands have rows to route.
struct RoutingShape {
  std::int64_t experts;
  std::int64_t blocks;
  std::int64_t rows_per_block;
  IndexInput ids;
  std::array<RoutedOperand, 2> operands;

  std::int64_t row_count() const { return blocks * rows_per_block; }
  /// How many experts can have rows. It is at least one, so that it can divide.
  std::int64_t most_busy() const { return std::max<std::int64_t>(std::min(experts, blocks), 1); }
  /// A whole number of cache lines.
  std::size_t workspace_bytes() const;
};

/// A stable counting sort of the rows. No row is moved: the products reach them through offsets.
/// There is a bucket for each expert, and a last one for the rows that skip the experts.
class Routing {
 public:
  /// It takes the start of the workspace.
  Routing(const RoutingShape& shape, const KernelArguments& arguments);

  std::int64_t rows_before(std::int64_t bucket) const {
    return starts_[bucket] * shape_.rows_per_block;
  }
  std::int64_t row_count(std::int64_t bucket) const {
    return rows_before(bucket + 1) - rows_before(bucket);
  }
  /// How many earlier buckets have any rows.
  std::int64_t busy_before(std::int64_t bucket) const { return busy_before_[bucket]; }

  /// One bucket's rows of an operand that starts at `base`, and has the columns of `matrix`.
  template <class Byte>
  BasicMatrix<Byte> select(std::int64_t bucket, std::size_t operand, BasicMatrix<Byte> matrix,
                           Byte* base) const {
    const Rows rows = rows_of(bucket, operand);
    matrix.rows = rows.axis;
    return matrix.placed_at(base, rows.origin);
  }

 private:
  struct Rows {
    std::int64_t origin;
    MatrixAxis axis;
  };

  Rows rows_of(std::int64_t bucket, std::size_t operand) const;

  const RoutingShape& shape_;
  std::int64_t* starts_;
  std::int64_t* busy_before_;
  std::array<std::int64_t*, 2> offsets_;
};

}  // namespace plait::cpu
