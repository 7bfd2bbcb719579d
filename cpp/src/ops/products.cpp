// Matrix products, the product of a mixture of experts, and contractions of two arrays.
#include "graph/node.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/matrices.h"
#include "ops/positions.h"
#include "ops/promotion.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// The matrices, broadcast to `batch`.
Array with_batch(const Array& matrices, const Shape& batch) {
  return broadcast_to(matrices, joined(batch, {matrices.shape(-2), matrices.shape(-1)}));
}

/// The matrices, counted by a single axis.
Array listed(const Array& matrices) {
  const std::int64_t count = element_count(batch_of(matrices));
  return reshape(matrices, {count, matrices.shape(-2), matrices.shape(-1)});
}

/// Calls `product` on matrices of one dtype that kernels take, and gives what NumPy would.
template <class Product>
Array multiply_as_matrices(std::string_view operation, const Array& a, const Array& b,
                           const Product& product) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail(operation, "needs vectors or matrices, but got the shapes ", to_string(a.shape()), " and ",
         to_string(b.shape()), "; use multiply to scale");
  }
  const std::int64_t rows = b.shape(b.ndim() == 1 ? 0 : -2);
  if (a.shape(-1) != rows) {
    fail(operation, "cannot multiply ", to_string(a.shape()), " by ", to_string(b.shape()),
         ": the first has ", a.shape(-1), " columns, but the second has ", rows, " rows");
  }
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Dtype computed = dtype == Dtype::Bool ? counting_dtype(rows) : dtype;
  // The casts come before every view, where the planner can fold them into the kernel.
  const Array left = astype(a, computed);
  const Array right = astype(b, computed);
  const Array result = product(atleast_2d(left), b.ndim() == 1 ? expand_dims(right, 1) : right);

  Axes added;
  if (a.ndim() == 1) added.push_back(-2);
  if (b.ndim() == 1) added.push_back(-1);
  return astype(squeeze(result, added), dtype);
}

Array matrix_product(const Array& a, const Array& b) {
  const Shape batch = common_shape("matmul", batch_of(a), batch_of(b));
  if (element_count(batch_of(b)) != 1) {
    return emit(Matmul{}, {with_batch(a, batch), with_batch(b, batch)});
  }
  // One tall product packs `b` once, and makes its gradient one product as well.
  const Array result = emit(Matmul{}, {flatten(a, 0, -2), reshape(b, {b.shape(-2), b.shape(-1)})});
  return reshape(result, joined(batch, {a.shape(-2), b.shape(-1)}));
}

Array expert_product(const Array& a, const Array& b, const std::optional<Array>& lhs_indices,
                     const std::optional<Array>& rhs_indices) {
  const Shape batch = common_shape("gather_mm", lhs_indices ? lhs_indices->shape() : batch_of(a),
                                   rhs_indices ? rhs_indices->shape() : batch_of(b));
  const Array experts = listed(b);
  const std::int64_t count = experts.shape(0);
  const Array ids =
      rhs_indices
          ? checked_positions(*rhs_indices, {count, false, "gather_mm", "expert", "rhs_indices"})
          : reshape(arange(count, Dtype::Int64), batch_of(b));
  Array inputs = a;
  if (lhs_indices) {
    const Array all_inputs = listed(a);
    const CheckIndex check{all_inputs.shape(0), false, "gather_mm", "input", "lhs_indices"};
    inputs = gather_slices(all_inputs, checked_positions(*lhs_indices, check), 0);
  }
  const Array result = emit(
      GatherMM{}, {listed(with_batch(inputs, batch)), experts, flatten(broadcast_to(ids, batch))});
  return reshape(result, joined(batch, {a.shape(-2), b.shape(-1)}));
}

Array contract(std::string_view operation, const Array& a, const Array& b, const Axes& a_axes,
               const Axes& b_axes) {
  const Axes a_summed = checked_axes(operation, a_axes, a.ndim());
  const Axes b_summed = checked_axes(operation, b_axes, b.ndim());
  const Shape summed = extents(a.shape(), a_summed);
  if (summed != extents(b.shape(), b_summed)) {
    fail(operation, "the contracted axes of ", to_string(a.shape()), " and ", to_string(b.shape()),
         " must match, but have the extents ", to_string(summed), " and ",
         to_string(extents(b.shape(), b_summed)));
  }
  const Axes a_kept = other_axes(a_summed, a.ndim());
  const Axes b_kept = other_axes(b_summed, b.ndim());
  const Shape rows = extents(a.shape(), a_kept);
  const Shape columns = extents(b.shape(), b_kept);

  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Array left = reshape(transpose(astype(a, dtype), joined(a_kept, a_summed)),
                             {element_count(rows), element_count(summed)});
  const Array right = reshape(transpose(astype(b, dtype), joined(b_summed, b_kept)),
                              {element_count(summed), element_count(columns)});
  return reshape(matmul(left, right), joined(rows, columns));
}

}  // namespace

Array matmul(const Array& a, const Array& b) {
  return multiply_as_matrices("matmul", a, b, matrix_product);
}

Array addmm(const Array& c, const Array& a, const Array& b, double alpha, double beta) {
  const Dtype dtype = common_dtype({a, b, c});
  const Dtype computed = unrounded_dtype(dtype);
  const Array product =
      multiply_as_matrices("addmm", astype(a, computed), astype(b, computed), matrix_product);
  require_broadcasts("addmm", "c", c.shape(), product.shape());
  const auto scaled = [](const Array& term, double factor) {
    return factor == 1 ? term : term * factor;
  };
  // As in BLAS, a zero `beta` leaves `c` unread, so that it may hold anything.
  const Array result = beta == 0 ? scaled(product, alpha)
                                 : scaled(product, alpha) + scaled(astype(c, computed), beta);
  return is_half(dtype) ? astype(result, dtype) : result;
}

Array gather_mm(const Array& a, const Array& b, const std::optional<Array>& lhs_indices,
                const std::optional<Array>& rhs_indices, bool /*sorted_indices*/) {
  return multiply_as_matrices("gather_mm", a, b, [&](const Array& left, const Array& right) {
    if (!lhs_indices && !rhs_indices) return matrix_product(left, right);
    return expert_product(left, right, lhs_indices, rhs_indices);
  });
}

Array inner(const Array& a, const Array& b) {
  return a.ndim() == 0 || b.ndim() == 0 ? a * b : contract("inner", a, b, {-1}, {-1});
}

Array vecdot(const Array& a, const Array& b, int axis) {
  if (const int rank = std::min(a.ndim(), b.ndim()); axis < -rank || axis >= rank) {
    fail("vecdot", "needs vectors along axis ", axis, ", but got the shapes ", to_string(a.shape()),
         " and ", to_string(b.shape()));
  }
  const Array left = moveaxis(a, checked_axis("vecdot", axis, a.ndim()), -1);
  const Array right = moveaxis(b, checked_axis("vecdot", axis, b.ndim()), -1);
  if (left.shape(-1) != right.shape(-1)) {
    fail("vecdot", "the shapes ", to_string(a.shape()), " and ", to_string(b.shape()),
         " must be equal on axis ", axis);
  }
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const Dtype computed = unrounded_dtype(dtype);
  const Array total = sum(conjugate(astype(left, computed)) * astype(right, computed), -1);
  return is_half(dtype) ? astype(total, dtype) : total;
}

Array outer(const Array& a, const Array& b) { return expand_dims(flatten(a), 1) * flatten(b); }

Array kron(const Array& a, const Array& b) {
  const Shape blocks = with_rank(a.shape(), b.shape().size());
  const Shape block = with_rank(b.shape(), a.shape().size());
  Shape left;
  Shape right;
  Shape result;
  for (std::size_t axis = 0; axis < blocks.size(); ++axis) {
    left.insert(left.end(), {blocks[axis], 1});
    right.insert(right.end(), {1, block[axis]});
    result.push_back(checked_product("kron", blocks[axis], block[axis]));
  }
  return reshape(reshape(a, left) * reshape(b, right), result);
}

Array tensordot(const Array& a, const Array& b, int count) {
  if (count < 0 || count > a.ndim() || count > b.ndim()) {
    fail("tensordot", "cannot contract ", count, " axes of ", to_string(a.shape()), " and ",
         to_string(b.shape()));
  }
  Axes a_axes;
  Axes b_axes;
  for (int axis = 0; axis < count; ++axis) {
    a_axes.push_back(axis - count);
    b_axes.push_back(axis);
  }
  return tensordot(a, b, a_axes, b_axes);
}

Array tensordot(const Array& a, const Array& b, const Axes& a_axes, const Axes& b_axes) {
  return contract("tensordot", a, b, a_axes, b_axes);
}

}  // namespace plait
