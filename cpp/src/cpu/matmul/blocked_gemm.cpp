// GEMM: blocking a product for the caches around any microkernel, with sums in float32.
//
// The depth is cut into blocks. For each, the left factor is packed once, and the right factor a
// slab of columns at a time. While one slab is multiplied, the next is prefetched: an expert's
// weights come from main memory and meet few rows, so waiting for them would take much of the time.
#include <algorithm>

#include "cpu/matmul/gemm.h"
#include "cpu/matmul/gemv.h"
#include "cpu/matmul/microkernels.h"

namespace plait::cpu {
namespace {

/// A slab and the source of the next take about half of a second-level cache of 512 KiB.
constexpr std::int64_t slab_bytes = 136 * 1024;

/// The length of the equal blocks, no longer than `limit`, that cover `extent`.
std::int64_t even_block(std::int64_t extent, std::int64_t limit, std::int64_t multiple) {
  if (extent <= limit) return extent;
  return round_up(divide_up(extent, divide_up(extent, limit)), multiple);
}

/// The memory of a block, or nothing if neither of its axes is contiguous.
Runs runs_of(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  if (!matrix.columns.is_contiguous()) {
    return matrix.rows.is_contiguous() ? runs_of(matrix.transposed(), columns, rows) : Runs{};
  }
  const std::int64_t size = matrix.element_bytes;
  if (matrix.rows.offsets != nullptr) {
    return {matrix.origin, columns * size, size, rows, matrix.rows.offsets};
  }
  if (matrix.rows.stride == columns) return {matrix.origin, rows * columns * size, 0, 1};
  return {matrix.origin, columns * size, matrix.rows.stride * size, rows};
}

/// One factor of a piece, a block at a time. A shared factor is packed block after block.
class Blocks {
 public:
  Blocks(const Packer& packer, const Factor& whole, SharedFactor shared, std::int64_t block_depth)
      : packer_(packer), whole_(whole), shared_(shared), block_depth_(block_depth) {}

  /// Of the shared form.
  std::int64_t bytes() const {
    const std::int64_t last = (whole_.depth - 1) / block_depth_ * block_depth_;
    return start_of(last) + packer_.bytes(shared_shape(whole_.depth - last));
  }

  void write_shared(Range lines, std::byte* shared) const {
    for (std::int64_t step = 0; step < whole_.depth; step += block_depth_) {
      const Factor block = block_at(lines, step);
      packer_.pack(block, shared + offset_of(block, lines, step));
    }
  }

  /// With no `scratch`, the factor must be packed already.
  PackedLines read(Range lines, std::int64_t step, std::byte* scratch) const {
    const Factor block = block_at(lines, step);
    if (shared_.data != nullptr)
      return packer_.view(block, shared_.data + offset_of(block, lines, step));
    return scratch == nullptr ? in_place(block) : packer_.pack(block, scratch);
  }

  /// The memory that `read` will need.
  Runs source_of(Range lines, std::int64_t step) const {
    const Factor block = block_at(lines, step);
    if (shared_.data != nullptr) {
      return {shared_.data + offset_of(block, lines, step), packer_.bytes(block), 0, 1};
    }
    std::int64_t rows = block.count;
    std::int64_t columns = block.depth;
    if (block.groups) {
      std::int64_t& codes = block.groups->run_down_columns ? rows : columns;
      codes = codes * block.groups->format.bits / 32;
    }
    return runs_of(block.lines, rows, columns);
  }

  Factor block_at(Range lines, std::int64_t step) const {
    return whole_.part(lines.begin, step, lines.size(),
                       std::min(block_depth_, whole_.depth - step));
  }

 private:
  Factor shared_shape(std::int64_t depth) const {
    return {{}, shared_.count, depth, {}, whole_.group_size, whole_.terms};
  }
  std::int64_t start_of(std::int64_t step) const {
    return step == 0 ? 0 : step / block_depth_ * packer_.bytes(shared_shape(block_depth_));
  }
  std::int64_t offset_of(const Factor& block, Range lines, std::int64_t step) const {
    return start_of(step) + (shared_.first + lines.begin) * packer_.line_bytes(block);
  }

  const Packer& packer_;
  Factor whole_;
  SharedFactor shared_;
  std::int64_t block_depth_;
};

/// A piece, cut into blocks of the depth and slabs of columns.
struct Slabs {
  Blocks left;
  Blocks right;
  Extents size;  ///< Of the piece.
  std::int64_t depth;
  std::int64_t columns;

  Range slab_at(std::int64_t column) const {
    return {column, std::min(column + columns, size.columns)};
  }

  Upcoming sources_of(std::int64_t step, std::int64_t column) const {
    return {right.source_of(slab_at(column), step),
            column == 0 ? left.source_of({0, size.rows}, step) : Runs{}};
  }
};

class GemmMultiplier final : public Multiplier {
 public:
  GemmMultiplier(const Microkernel& kernel, const Product& largest)
      : kernel_(kernel),
        gemv_(largest, kernel.blocking.gemv_rows),
        is_only_gemv_(gemv_.takes(largest)) {
    Factor left = factor_of(largest, Side::Left);
    Factor right = factor_of(largest, Side::Right);
    left.depth = right.depth = std::min(largest.depth, deepest_block(largest));
    left_bytes_ = kernel.left->bytes(left);
    const std::int64_t all_columns = kernel.right->bytes(right);
    right.count = column_unit(largest);
    right_bytes_ = std::min(all_columns, std::max(slab_bytes, kernel.right->bytes(right)));
    sum_bytes_ = largest.rows * padded(largest.columns) * std::int64_t{sizeof(float)};
  }

  const char* name() const override { return is_only_gemv_ ? "gemv" : kernel_.name; }

  std::size_t scratch_bytes() const override {
    return std::max<std::size_t>(left_bytes_ + right_bytes_ + sum_bytes_,
                                 gemv_.scratch_floats() * sizeof(float));
  }

  std::int64_t packed_bytes(const Product& product, Side side) const override {
    if (product.depth == 0 || gemv_.takes(product)) return 0;
    return is_read_in_place(factor_of(product, side), side) ? 0
                                                            : shared_blocks(product, side).bytes();
  }

  void pack(const Product& product, Side side, Range lines, std::byte* shared) const override {
    shared_blocks(product, side).write_shared(lines, shared);
  }

  void multiply(const Piece& piece, const Piece* next, std::byte* scratch) const override {
    if (gemv_.takes(piece)) return gemv_.multiply(piece, reinterpret_cast<float*>(scratch));
    const MicrokernelScope scope(&kernel_);
    const Slabs slabs = slabs_of(piece);
    const auto read = [&](Side side, Range lines, std::int64_t step) {
      const Blocks& blocks = side == Side::Left ? slabs.left : slabs.right;
      if (is_read_in_place(blocks.block_at(lines, step), side))
        return blocks.read(lines, step, nullptr);
      return blocks.read(lines, step, side == Side::Left ? scratch : scratch + left_bytes_);
    };
    const auto in_result = sums_in_result(piece, lanes_);
    const auto sums_from = [&](std::int64_t column) -> SumRows {
      if (in_result) return {in_result->data + column, in_result->stride};
      auto* const sums = reinterpret_cast<float*>(scratch + left_bytes_ + right_bytes_);
      // Sums that one block completes leave at once, so each slab can use the same warm memory.
      if (slabs.depth == piece.depth) return {sums, padded(slabs.columns)};
      return {sums + column, padded(piece.columns)};
    };
    const int group_size = piece.groups ? piece.groups->format.group_size : 0;
    for (std::int64_t step = 0; step < piece.depth; step += slabs.depth) {
      const std::int64_t depth = std::min(slabs.depth, piece.depth - step);
      const PackedLines left = read(Side::Left, {0, piece.rows}, step);
      for (std::int64_t column = 0; column < piece.columns; column += slabs.columns) {
        const Range slab = slabs.slab_at(column);
        const SumRows sums = sums_from(column);
        kernel_.multiply({{piece.rows, slab.size(), depth},
                          left,
                          read(Side::Right, slab, step),
                          sums,
                          step > 0,
                          group_size,
                          after(slabs, next, step, column)});
        if (!in_result && step + depth == piece.depth) {
          packing_.unpack(sums, piece.rows, slab.size(), piece.result.from(0, column));
        }
      }
    }
  }

 private:
  const Packer& packer_of(Side side) const {
    return side == Side::Left ? *kernel_.left : *kernel_.right;
  }

  int terms_of(Dtype dtype) const {
    if (!kernel_.splits) return 1;
    return dtype == Dtype::Float32 ? 3 : dtype == Dtype::Float16 ? 2 : 1;
  }

  Factor factor_of(const Product& product, Side side) const {
    const auto& groups = product.groups;
    const int group_size = groups ? groups->format.group_size : 0;
    if (side == Side::Left) {
      return {product.left, product.rows, product.depth,
              {},           group_size,   terms_of(product.left.dtype)};
    }
    return {product.right.transposed(),
            product.columns,
            product.depth,
            groups ? std::optional(groups->transposed()) : std::nullopt,
            group_size,
            terms_of(product.right.dtype)};
  }

  /// A left factor is read once for each slab. A tile of many rows in place would often have them
  /// all in one set of the cache.
  bool is_read_in_place(const Factor& factor, Side side) const {
    const Packer& packer = packer_of(side);
    return (side == Side::Right || packer.line_unit() == 1) && packer.is_packed_already(factor);
  }

  std::int64_t deepest_block(const Product& product) const {
    const bool is_split = terms_of(product.left.dtype) * terms_of(product.right.dtype) > 1;
    return kernel_.blocking.block_depth / (is_split ? 2 : 1);
  }

  // No group of codes is cut in two.

  std::int64_t block_depth(const Product& product) const {
    // Memory is fastest in long runs, so a slab is longer along the axis that is contiguous.
    const bool along_depth = product.is_right_along_depth();
    const std::int64_t group =
        product.groups && along_depth ? product.groups->format.group_size : 1;
    return even_block(product.depth, deepest_block(product) / (along_depth ? 1 : 2),
                      std::max(group, kernel_.blocking.depth_unit));
  }

  std::int64_t column_unit(const Product& product) const {
    const auto& groups = product.groups;
    const std::int64_t group = groups && !groups->run_down_columns ? groups->format.group_size : 1;
    return std::max(group, kernel_.right->line_unit());
  }

  Blocks shared_blocks(const Product& product, Side side) const {
    const Factor factor = factor_of(product, side);
    return {packer_of(side), factor, {nullptr, factor.count}, block_depth(product)};
  }

  Slabs slabs_of(const Piece& piece) const {
    const std::int64_t depth = block_depth(piece);
    const Blocks right(*kernel_.right, factor_of(piece, Side::Right), piece.shared_right, depth);
    const std::int64_t unit = column_unit(piece);
    const std::int64_t unit_bytes = kernel_.right->bytes(right.block_at({0, unit}, 0));
    const std::int64_t limit = std::max<std::int64_t>(slab_bytes / unit_bytes, 1) * unit;
    return {{*kernel_.left, factor_of(piece, Side::Left), piece.shared_left, depth},
            right,
            piece,
            depth,
            even_block(piece.columns, limit, unit)};
  }

  /// What is read after the slab at (step, column).
  Upcoming after(const Slabs& slabs, const Piece* next, std::int64_t step,
                 std::int64_t column) const {
    if (column + slabs.columns < slabs.size.columns)
      return slabs.sources_of(step, column + slabs.columns);
    if (step + slabs.depth < slabs.size.depth) return slabs.sources_of(step + slabs.depth, 0);
    return next != nullptr ? slabs_of(*next).sources_of(0, 0) : Upcoming{};
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  std::int64_t lanes_ = routines<FloatMicrokernel>().lanes;
  const Microkernel& kernel_;
  Gemv gemv_;
  bool is_only_gemv_;
  std::int64_t left_bytes_;
  std::int64_t right_bytes_;
  std::int64_t sum_bytes_;
};

}  // namespace

std::unique_ptr<Multiplier> make_gemm_multiplier(const Microkernel& kernel,
                                                 const Product& largest) {
  return std::make_unique<GemmMultiplier>(kernel, largest);
}

}  // namespace plait::cpu
