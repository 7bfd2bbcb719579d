// GEMM: blocking a product for the caches around any microkernel, with sums in float32.
//
// The depth is cut into blocks. For each, the left operand is packed once, and the right one a
// block of columns at a time. While one such block is multiplied, the next is prefetched: an
// expert's weights come from main memory and meet few rows, so waiting for them would take much of
// the time.
#include <algorithm>

#include "cpu/matmul/gemm.h"
#include "cpu/matmul/gemv.h"
#include "cpu/matmul/microkernels.h"

namespace plait::cpu {
namespace {

/// A packed column block and the source of the next take about half of an L2 cache of 512 KiB.
constexpr std::int64_t column_block_bytes = 136 * 1024;

/// Up to this many columns, a float32 left operand is read too few times to repay copying it.
constexpr std::int64_t most_columns_in_place = 256;

/// Outer products read their right operand for each row, so it must fit an L1 cache of 32 KiB.
constexpr std::int64_t most_outer_elements = 6 * 1024;

/// A piece whose operands have fewer elements is too brief to repay prefetching for the next.
constexpr std::int64_t fewest_elements_to_look_ahead = 2048;

/// The length of the equal blocks, no longer than `limit`, that cover `extent`.
std::int64_t even_block(std::int64_t extent, std::int64_t limit, std::int64_t multiple) {
  if (extent <= limit) return extent;
  return round_up(divide_up(extent, divide_up(extent, limit)), multiple);
}

const Packer& packer_of(const Microkernel& kernel, Side side) {
  return side == Side::Left ? *kernel.left : *kernel.right;
}

int terms_of(const Microkernel& kernel, Dtype dtype) {
  if (!kernel.splits) return 1;
  return dtype == Dtype::Float32 ? 3 : dtype == Dtype::Float16 ? 2 : 1;
}

GemmOperand operand_of(const Microkernel& kernel, const Product& product, Side side) {
  const bool is_left = side == Side::Left;
  // Braces would first clear the unused groups, which takes much of a small piece's time.
  GemmOperand operand;
  operand.matrix = is_left ? product.left : product.right.transposed();
  operand.count = is_left ? product.rows : product.columns;
  operand.depth = product.depth;
  operand.terms = terms_of(kernel, operand.matrix.dtype);
  if (product.groups) {
    operand.group_size = product.groups->format.group_size;
    if (!is_left) operand.groups = product.groups->transposed();
  }
  return operand;
}

/// Whether sums written in the result's rows would have cache lines in common with another piece's.
bool shares_cache_lines(const Product& piece) {
  const std::int64_t stride = piece.result.rows.stride;
  return stride != piece.columns && stride % cache_line_floats != 0;
}

/// One operand of a piece, a block at a time. A shared operand is packed block after block.
class BlockedOperand {
 public:
  BlockedOperand(const Microkernel& kernel, const Product& product, Side side, SharedOperand shared,
                 std::int64_t block_depth)
      : packer_(packer_of(kernel, side)),
        whole_(operand_of(kernel, product, side)),
        shared_(shared),
        block_depth_(block_depth) {}

  /// The size of the whole operand, packed for sharing.
  std::int64_t bytes() const {
    const std::int64_t last = (whole_.depth - 1) / block_depth_ * block_depth_;
    return start_of(last) + packer_.bytes(shared_shape(whole_.depth - last));
  }

  void write_shared(Range lines, std::byte* shared) const {
    for (std::int64_t step = 0; step < whole_.depth; step += block_depth_) {
      const GemmOperand block = block_at(lines, step);
      packer_.pack(block, shared + offset_of(block, lines, step));
    }
  }

  /// Packs the block into `scratch`, unless it is shared or `can_stay` where it lies.
  PackedOperand read(Range lines, std::int64_t step, bool can_stay, std::byte* scratch) const {
    const GemmOperand block = block_at(lines, step);
    if (shared_.data != nullptr)
      return packer_.view(block, shared_.data + offset_of(block, lines, step));
    return can_stay && packer_.is_packed_already(block) ? in_place(block)
                                                        : packer_.pack(block, scratch);
  }

  /// The memory that `read` will need.
  Runs source_of(Range lines, std::int64_t step) const {
    const GemmOperand block = block_at(lines, step);
    if (shared_.data != nullptr) {
      return {shared_.data + offset_of(block, lines, step), packer_.bytes(block), 0, 1};
    }
    std::int64_t rows = block.count;
    std::int64_t columns = block.depth;
    if (block.groups) {
      std::int64_t& codes = block.groups->run_down_columns ? rows : columns;
      codes = codes * block.groups->format.bits / 32;
    }
    return runs_of(block.matrix, rows, columns);
  }

  GemmOperand block_at(Range lines, std::int64_t step) const {
    return whole_.part(lines.begin, step, lines.size(),
                       std::min(block_depth_, whole_.depth - step));
  }

 private:
  GemmOperand shared_shape(std::int64_t depth) const {
    return {{}, shared_.count, depth, {}, whole_.group_size, whole_.terms};
  }
  std::int64_t start_of(std::int64_t step) const {
    return step == 0 ? 0 : step / block_depth_ * packer_.bytes(shared_shape(block_depth_));
  }
  std::int64_t offset_of(const GemmOperand& block, Range lines, std::int64_t step) const {
    return start_of(step) + (shared_.first + lines.begin) * packer_.line_bytes(block);
  }

  const Packer& packer_;
  GemmOperand whole_;
  SharedOperand shared_;
  std::int64_t block_depth_;
};

/// A piece, cut into blocks along the depth and along the columns.
struct BlockedPiece {
  BlockedOperand left;
  BlockedOperand right;
  Extents size;  ///< Of the piece.
  std::int64_t depth;
  std::int64_t columns;

  Range column_block_at(std::int64_t column) const {
    return {column, std::min(column + columns, size.columns)};
  }

  PrefetchTargets sources_of(std::int64_t step, std::int64_t column) const {
    return {right.source_of(column_block_at(column), step),
            column == 0 ? left.source_of({0, size.rows}, step) : Runs{}};
  }
};

class BlockedGemm final : public Gemm {
 public:
  BlockedGemm(const Microkernel& kernel, const Product& largest)
      : kernel_(kernel),
        gemv_(largest, kernel.blocking.gemv_rows),
        is_only_gemv_(gemv_.takes(largest)) {
    GemmOperand left = operand_of(kernel, largest, Side::Left);
    GemmOperand right = operand_of(kernel, largest, Side::Right);
    left.depth = right.depth = std::min(largest.depth, deepest_block(largest));
    left_bytes_ = kernel.left->bytes(left);
    const std::int64_t all_columns = kernel.right->bytes(right);
    right.count = column_unit(largest);
    right_bytes_ = std::min(all_columns, std::max(column_block_bytes, kernel.right->bytes(right)));
    // With one block of depth, the sums are only those of a column block.
    const std::int64_t sum_columns = largest.depth <= deepest_block(largest) / 2
                                         ? std::min(largest.columns, usual_piece_columns)
                                         : largest.columns;
    sum_bytes_ = largest.rows * padded(sum_columns) * std::int64_t{sizeof(float)};
  }

  const char* name() const override { return is_only_gemv_ ? "gemv" : kernel_.name; }

  std::size_t scratch_bytes() const override {
    return std::max<std::size_t>(left_bytes_ + right_bytes_ + sum_bytes_,
                                 gemv_.scratch_floats() * sizeof(float));
  }

  std::int64_t packed_bytes(const Product& product, Side side) const override {
    if (packs_nothing(product)) return 0;
    return is_read_in_place(product, side) ? 0 : shared_blocks(product, side).bytes();
  }

  std::int64_t copied_bytes(const Product& piece) const override {
    const bool is_copied =
        !packs_nothing(piece) && repays_copy(piece) && is_read_in_place(piece, Side::Left);
    return is_copied ? shared_blocks(piece, Side::Left).bytes() : 0;
  }

  void pack(const Product& product, Side side, Range lines, std::byte* shared) const override {
    shared_blocks(product, side).write_shared(lines, shared);
  }

  void multiply(const Piece& piece, Lookahead* next, std::byte* scratch) const override {
    if (gemv_.takes(piece)) return gemv_.multiply(piece, reinterpret_cast<float*>(scratch));
    if (is_few_outer_products(piece)) return floats_.sum_outer_products(piece);
    const MicrokernelScope scope(&kernel_);
    const BlockedPiece blocked = blocked_piece(piece);
    const bool left_can_stay = can_stay(Side::Left) && !repays_copy(piece);
    // Two threads would hand a cache line of the result back and forth for each block of depth.
    const bool keeps_apart = blocked.depth < piece.depth && shares_cache_lines(piece);
    const auto in_result = keeps_apart ? std::nullopt : sums_in_result(piece, sum_unit_);
    const auto sums_from = [&](std::int64_t column) -> SumRows {
      if (in_result) return {in_result->data + column, in_result->stride};
      auto* const sums = reinterpret_cast<float*>(scratch + left_bytes_ + right_bytes_);
      // With one block of depth, sums are written out at once, so all columns reuse this memory.
      if (blocked.depth == piece.depth) return {sums, padded(blocked.columns)};
      return {sums + column, padded(piece.columns)};
    };
    const int group_size = piece.groups ? piece.groups->format.group_size : 0;
    for (std::int64_t step = 0; step < piece.depth; step += blocked.depth) {
      const std::int64_t depth = std::min(blocked.depth, piece.depth - step);
      const PackedOperand left = blocked.left.read({0, piece.rows}, step, left_can_stay, scratch);
      for (std::int64_t column = 0; column < piece.columns; column += blocked.columns) {
        const Range column_block = blocked.column_block_at(column);
        const SumRows sums = sums_from(column);
        const PackedOperand right =
            blocked.right.read(column_block, step, can_stay(Side::Right), scratch + left_bytes_);
        const ResultMatrix result = piece.result.from(0, column);
        const bool is_last = step + depth == piece.depth;
        const bool rounds = is_last && kernel_.rounds && result.dtype == Dtype::BFloat16;
        kernel_.multiply({{piece.rows, column_block.size(), depth},
                          left,
                          right,
                          sums,
                          step > 0,
                          group_size,
                          prefetch_after(blocked, next, step, column),
                          rounds ? &result : nullptr});
        if (is_last && !in_result && !rounds) {
          packing_.unpack(sums, piece.rows, column_block.size(), result);
        }
      }
    }
  }

 private:
  /// Packing would take most of such a product's time. An expert with few rows has such a gradient.
  bool is_few_outer_products(const Product& product) const {
    return product.depth <= most_outer_products && product.is_all_float32() &&
           product.right.columns.is_contiguous() && product.columns >= floats_.lanes &&
           product.depth * product.columns <= most_outer_elements;
  }

  bool packs_nothing(const Product& product) const {
    return product.depth == 0 || gemv_.takes(product) || is_few_outer_products(product);
  }

  /// A left operand is read once for each column block. If its tiles have many rows it is packed
  /// anyway, since in place those rows would often fall in one set of the cache.
  bool can_stay(Side side) const { return side == Side::Right || kernel_.left->line_unit() == 1; }

  bool is_read_in_place(const Product& product, Side side) const {
    return can_stay(side) &&
           packer_of(kernel_, side).is_packed_already(operand_of(kernel_, product, side));
  }

  /// The same conflicts slow a wide piece of float32 by a tenth, in a cache of eight ways. So it
  /// copies each block into its own scratch, which unlike sharing takes no more memory.
  static bool repays_copy(const Product& piece) {
    return piece.left.dtype == Dtype::Float32 && piece.columns > most_columns_in_place;
  }

  std::int64_t deepest_block(const Product& product) const {
    const bool is_split =
        terms_of(kernel_, product.left.dtype) * terms_of(kernel_, product.right.dtype) > 1;
    return kernel_.blocking.block_depth / (is_split ? 2 : 1);
  }

  // No group of codes is cut in two.

  std::int64_t block_depth(const Product& product) const {
    // Memory is fastest in long runs, so a column block is longer along the axis that is
    // contiguous.
    const bool along_depth = product.is_right_along_depth();
    const std::int64_t group =
        product.groups && along_depth ? product.groups->format.group_size : 1;
    return even_block(product.depth, deepest_block(product) / (along_depth ? 1 : 2),
                      std::max(group, kernel_.blocking.depth_unit));
  }

  std::int64_t column_unit(const Product& product) const {
    return product.column_unit(kernel_.right->line_unit());
  }

  BlockedOperand shared_blocks(const Product& product, Side side) const {
    const std::int64_t lines = side == Side::Left ? product.rows : product.columns;
    return {kernel_, product, side, {nullptr, lines}, block_depth(product)};
  }

  BlockedPiece blocked_piece(const Piece& piece) const {
    const std::int64_t depth = block_depth(piece);
    BlockedPiece blocked{{kernel_, piece, Side::Left, piece.shared_left, depth},
                         {kernel_, piece, Side::Right, piece.shared_right, depth},
                         piece,
                         depth,
                         piece.columns};
    const std::int64_t unit = column_unit(piece);
    if (piece.columns <= unit) return blocked;
    const std::int64_t unit_bytes = kernel_.right->bytes(blocked.right.block_at({0, unit}, 0));
    std::int64_t limit = std::max<std::int64_t>(column_block_bytes / unit_bytes, 1) * unit;
    if (!sums_in_result(piece, sum_unit_)) limit = std::min(limit, usual_piece_columns);
    blocked.columns = even_block(piece.columns, limit, unit);
    return blocked;
  }

  /// What is read after the column block at (step, column).
  PrefetchTargets prefetch_after(const BlockedPiece& blocked, Lookahead* next, std::int64_t step,
                                 std::int64_t column) const {
    if (column + blocked.columns < blocked.size.columns)
      return blocked.sources_of(step, column + blocked.columns);
    if (step + blocked.depth < blocked.size.depth)
      return blocked.sources_of(step + blocked.depth, 0);
    const auto [rows, columns, depth] = blocked.size;
    const bool looks_ahead =
        next != nullptr && (rows + columns) * depth >= fewest_elements_to_look_ahead;
    const Piece* const piece = looks_ahead ? next->peek() : nullptr;
    if (piece == nullptr || piece->depth == 0) return {};
    return blocked_piece(*piece).sources_of(0, 0);
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const FloatMicrokernel& floats_ = routines<FloatMicrokernel>();
  const Microkernel& kernel_;
  /// The microkernel writes its sums in multiples of this.
  std::int64_t sum_unit_ = kernel_.multiply == floats_.multiply ? 1 : floats_.lanes;
  Gemv gemv_;
  bool is_only_gemv_;
  std::int64_t left_bytes_;
  std::int64_t right_bytes_;
  std::int64_t sum_bytes_;
};

}  // namespace

std::unique_ptr<Gemm> make_blocked_gemm(const Microkernel& kernel, const Product& largest) {
  return std::make_unique<BlockedGemm>(kernel, largest);
}

}  // namespace plait::cpu
