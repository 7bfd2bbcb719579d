// Matrix products of which parts are left out. Each is a SegmentMM that skips those parts.
#include "plait/ops/masked_products.h"

#include <array>
#include <span>

#include "graph/node.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/matrices.h"
#include "ops/positions.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// The entries of `table` that `rows` names. The planner folds this into the product.
Array entries_of(const Array& table, const Array& rows, const Shape& terms) {
  return gather_slices(table, flatten(broadcast_to(rows, terms)), 0);
}

/// The numbers from zero on, in an array of this shape.
Array numbered(const Shape& shape) {
  return reshape(arange(element_count(shape), Dtype::Int64), shape);
}

/// The last axis of `is_kept` has the terms of one sum, and each term is transpose(x) y.
Array sum_of_kept(const Array& x, const Array& x_rows, const Array& y, const Array& y_rows,
                  const Array& is_kept) {
  const Shape& terms = is_kept.shape();
  const Array sums = numbered(with_extent(terms, is_kept.ndim() - 1, 1));
  return emit(SegmentMM{sums.size()}, {entries_of(x, x_rows, terms), entries_of(y, y_rows, terms),
                                       flatten(where(is_kept, sums, skip_expert))});
}

std::int64_t blocks_in(std::int64_t extent, std::int64_t size) {
  return (extent + size - 1) / size;
}

/// (B, R, C) -> its square blocks in row-major order, padded with zeros.
Array split_into_blocks(const Array& matrices, std::int64_t size) {
  const std::int64_t rows = blocks_in(matrices.shape(1), size);
  const std::int64_t columns = blocks_in(matrices.shape(2), size);
  const Array padded =
      pad(matrices,
          {{0, 0}, {0, rows * size - matrices.shape(1)}, {0, columns * size - matrices.shape(2)}});
  return reshape(swapaxes(reshape(padded, {-1, rows, size, columns, size}), 2, 3),
                 {-1, size, size});
}

/// The inputs are a (B, M, K), b (B, K, N), and boolean masks of the result, of a and of b.
Array block_sparse_body(const Arrays& inputs, std::int64_t size) {
  const Array& a = inputs[0];
  const Array& b = inputs[1];
  const Array a_kept = expand_dims(inputs[3], 2);
  const Array b_kept = expand_dims(swapaxes(inputs[4], 1, 2), 1);
  const Array is_kept = logical_and(expand_dims(inputs[2], 3), logical_and(a_kept, b_kept));
  const auto [batch, rows, columns, depth] =
      std::array{is_kept.shape(0), is_kept.shape(1), is_kept.shape(2), is_kept.shape(3)};
  const Array a_rows = expand_dims(swapaxes(numbered({batch, depth, rows}), 1, 2), 2);
  const Array b_rows = expand_dims(swapaxes(numbered({batch, depth, columns}), 1, 2), 1);
  const Array blocks = sum_of_kept(split_into_blocks(swapaxes(a, 1, 2), size), a_rows,
                                   split_into_blocks(b, size), b_rows, is_kept);
  const Array padded = reshape(swapaxes(reshape(blocks, {batch, rows, columns, size, size}), 2, 3),
                               {batch, rows * size, columns * size});
  return index(padded, {Ellipsis{}, Range{0, a.shape(1)}, Range{0, b.shape(2)}});
}

/// The gradients are such products too. If they were derived from the body, they would hold every
/// term in memory.
Array block_sparse_product(const Arrays& inputs, std::int64_t size) {
  const auto vjp = [size](const VjpArguments& given) {
    const auto swapped = [&](std::size_t input) { return swapaxes(given.inputs[input], 1, 2); };
    const Arrays& in = given.inputs;
    const Array& cotangent = given.cotangents[0].value();
    return Derivatives{
        block_sparse_product({cotangent, swapped(1), in[3], in[2], swapped(4)}, size),
        block_sparse_product({swapped(0), cotangent, in[4], swapped(3), in[2]}, size),
        {},
        {},
        {}};
  };
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "block_masked_mm",
      .body = [size](const Arrays& arrays) { return Arrays{block_sparse_body(arrays, size)}; },
      .vjp = vjp,
  });
  const ArrayType type{with_extent(inputs[0].shape(), 2, inputs[1].shape(2)), inputs[0].dtype()};
  return emit(Composite{std::move(rules), {type}}, inputs);
}

/// (rows (R, N), booleans (S, R)) -> the sum of the rows that each of the S chooses.
Array sums_of_chosen(const Array& rows, const Array& chosen) {
  const auto body = [](const Arrays& inputs) {
    const Array one = ones({1, 1, 1}, inputs[0].dtype());
    const Array sums = sum_of_kept(one, zeros({}, Dtype::Int64), expand_dims(inputs[0], 1),
                                   numbered({inputs[0].shape(0)}), inputs[1]);
    return Arrays{squeeze(sums, 1)};
  };
  const auto vjp = [](const VjpArguments& given) {
    return Derivatives{sums_of_chosen(given.cotangents[0].value(), swapaxes(given.inputs[1], 0, 1)),
                       {}};
  };
  auto rules =
      make_node<CompositeRules>(CompositeRules{.name = "segmented_mm", .body = body, .vjp = vjp});
  return emit(Composite{std::move(rules), {{{chosen.shape(0), rows.shape(1)}, rows.dtype()}}},
              {rows, chosen});
}

/// One of the three masks, as what it keeps and what it scales.
class BlockMask {
 public:
  BlockMask(std::string_view name, const std::optional<Array>& mask, Shape matrices,
            std::int64_t size)
      : size_(size), grid_(std::move(matrices)), mask_(mask.value_or(ones({}, Dtype::Bool))) {
    for (std::int64_t& extent : std::span(grid_).last(2)) extent = blocks_in(extent, size);
    require_broadcasts("block_masked_mm", name, mask_.shape(), grid_);
    skips_ = mask && mask->dtype() == Dtype::Bool;
  }

  bool skips() const { return skips_; }
  Array kept() const { return broadcast_to(skips_ ? mask_ : ones({}, Dtype::Bool), grid_); }

  Array scaled(const Array& matrices) const {
    if (mask_.dtype() == Dtype::Bool) return matrices;
    const Array spread = repeat(repeat(broadcast_to(mask_, grid_), size_, -1), size_, -2);
    const Array factors =
        index(spread, {Ellipsis{}, Range{0, matrices.shape(-2)}, Range{0, matrices.shape(-1)}});
    return matrices * astype(factors, matrices.dtype());
  }

 private:
  std::int64_t size_;
  Shape grid_;
  Array mask_;
  bool skips_ = false;
};

}  // namespace

Array block_masked_mm(const Array& a, const Array& b, std::int64_t block_size,
                      const BlockMasks& masks) {
  constexpr std::string_view operation = "block_masked_mm";
  // Only its type is used, unless there is no mask.
  Array whole = matmul(a, b);
  if (!masks.out && !masks.lhs && !masks.rhs) return whole;
  if (block_size != 32 && block_size != 64) {
    fail(operation, "block_size must be 32 or 64, not ", block_size);
  }
  require_floating(operation, "the factors", whole.dtype());

  const Array left = atleast_2d(astype(a, whole.dtype()));
  const Array right = astype(b.ndim() == 1 ? expand_dims(b, 1) : b, whole.dtype());
  const Shape batch = broadcast_shapes(batch_of(left), batch_of(right));
  const auto batched_shape = [&](std::int64_t rows, std::int64_t columns) {
    return joined(batch, {rows, columns});
  };
  const Shape result = batched_shape(left.shape(-2), right.shape(-1));
  const BlockMask out("mask_out", masks.out, result, block_size);
  const BlockMask lhs("mask_lhs", masks.lhs, batched_shape(left.shape(-2), left.shape(-1)),
                      block_size);
  const BlockMask rhs("mask_rhs", masks.rhs, batched_shape(right.shape(-2), right.shape(-1)),
                      block_size);
  if (left.size() == 0 || right.size() == 0) return whole;
  if (!out.skips() && !lhs.skips() && !rhs.skips()) {
    return reshape(out.scaled(matmul(lhs.scaled(left), rhs.scaled(right))), whole.shape());
  }
  Arrays inputs = {lhs.scaled(left), rhs.scaled(right), out.kept(), lhs.kept(), rhs.kept()};
  for (Array& input : inputs) {
    const Array all = broadcast_to(input, batched_shape(input.shape(-2), input.shape(-1)));
    input = reshape(all, {-1, input.shape(-2), input.shape(-1)});
  }
  const Array product = reshape(block_sparse_product(inputs, block_size), result);
  return reshape(out.scaled(product), whole.shape());
}

Array segmented_mm(const Array& a, const Array& b, const Array& segments) {
  constexpr std::string_view operation = "segmented_mm";
  if (a.ndim() != 2 || b.ndim() != 2 || a.shape(1) != b.shape(0)) {
    fail(operation, "needs two matrices that can be multiplied, but got the shapes ",
         to_string(a.shape()), " and ", to_string(b.shape()));
  }
  require_floating(operation, "the factors", promote_types(a.dtype(), b.dtype()));
  require_integer(operation, "segments", segments.dtype());
  if (segments.ndim() == 0 || segments.shape(-1) != 2) {
    fail(operation, "segments must have a last axis of (start, stop), but has the shape ",
         to_string(segments.shape()));
  }
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Shape shape =
      joined(extents(segments.shape(), 0, segments.ndim() - 1), {a.shape(0), b.shape(1)});
  const std::int64_t depth = b.shape(0);
  if (depth == 0 || element_count(shape) == 0) return zeros(shape, dtype);

  // The segments' ends cut the depth into pieces. Each piece is multiplied once, if any segment has
  // it, and is numbered by the ends up to it.
  const Array ends = clip(flatten(astype(segments, Dtype::Int64)), 0, depth);
  const Array piece_at = cumsum(scatter_elements(zeros({depth + 1}, Dtype::Int64), ends,
                                                 ones({1}, Dtype::Int64), 0, ScatterMode::Add),
                                0);
  const Arrays bounds = split(reshape(gather_slices(piece_at, ends, 0), {-1, 2}), 2, 1);
  const Array pieces = numbered({ends.size() + 1});
  const Array has_piece = logical_and(bounds[0] <= pieces, pieces < bounds[1]);
  const Array own = index(piece_at, {Range{0, depth}});
  const Array ids = where(gather_slices(any(has_piece, 0), own, 0), own, skip_expert);

  const Dtype summed = promote_types(dtype, Dtype::Float32);
  const Array products = emit(
      SegmentMM{pieces.size()},
      {expand_dims(swapaxes(astype(a, summed), 0, 1), 1), expand_dims(astype(b, summed), 1), ids});
  return astype(reshape(sums_of_chosen(flatten(products, 1), has_piece), shape), dtype);
}

}  // namespace plait
