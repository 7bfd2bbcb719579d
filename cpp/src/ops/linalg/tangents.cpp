// The jvp of each decomposition. Reverse mode is derived from these rules, and they are written in
// ops, so they can be differentiated again.
#include "ops/linalg/decompose.h"
#include "ops/matrices.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::linalg {
namespace {

using enum Decomposition;

Array as_row(const Array& vectors) { return expand_dims(vectors, -2); }
Array as_column(const Array& vectors) { return expand_dims(vectors, -1); }

Array rows(const Array& matrices, const Range& range) {
  return slice_axis(matrices, matrices.ndim() - 2, range);
}

Array columns(const Array& matrices, const Range& range) {
  return slice_axis(matrices, matrices.ndim() - 1, range);
}

/// b * inverse(upper).
Array over_upper(const Array& b, const Array& upper) {
  return matrix_transpose(solved(SolveLower, matrix_transpose(upper), matrix_transpose(b)));
}

/// 1 / (values[j] - values[i]) at (i, j), and zero where the two are equal.
Array inverse_gaps(const Array& values) {
  return reciprocal_or_zero(as_row(values) - as_column(values));
}

Derivatives lu_tangents(const Array& a, const Arrays& outputs, const Array& tangent) {
  const Array& packed = outputs[0];
  const std::int64_t k = std::min(a.shape(-2), a.shape(-1));
  const Array lower = columns(tril(packed, -1), {0, k}) + eye(a.shape(-2), k, 0, a.dtype());
  const Array upper = rows(triu(packed), {0, k});
  const Array square_lower = rows(lower, {0, k});
  const Array square_upper = columns(upper, {0, k});
  const Array moved = rows_in_order(tangent, outputs[2]);
  // For the leading square, inverse(L) dA inverse(U) = inverse(L) dL + dU inverse(U).
  const Array both = over_upper(
      solved(SolveLower, square_lower, rows(columns(moved, {0, k}), {0, k})), square_upper);
  const Array of_lower = matmul(square_lower, tril(both, -1));
  const Array of_upper = matmul(triu(both), square_upper);
  if (a.shape(-2) > k) {
    const Array rest = rows(moved, {k}) - matmul(rows(lower, {k}), of_upper);
    return {concatenate({of_lower + of_upper, over_upper(rest, square_upper)}, -2)};
  }
  const Array rest = columns(moved, {k}) - matmul(of_lower, columns(upper, {k}));
  return {concatenate({of_lower + of_upper, solved(SolveLower, square_lower, rest)}, -1)};
}

Derivatives cholesky_tangents(const Array& /*a*/, const Arrays& outputs, const Array& tangent) {
  const Array& lower = outputs[0];
  const Array both = over_upper(solved(SolveLower, lower, tangent), matrix_transpose(lower));
  return {matmul(lower, (tril(both) + tril(both, -1)) * 0.5)};
}

Derivatives qr_tangents(const Array& a, const Arrays& outputs, const Array& tangent) {
  const Array& q = outputs[0];
  const Range leading{0, q.shape(-1)};
  const Array scaled = over_upper(columns(tangent, leading), columns(outputs[1], leading));
  const Array within = matmul(matrix_transpose(q), scaled);
  const Array rotation = tril(within, -1) - matrix_transpose(tril(within, -1));
  const Array of_q = matmul(q, rotation - within) + scaled;
  return {of_q, triu(matmul(matrix_transpose(q), tangent) + matmul(matrix_transpose(of_q), a))};
}

Derivatives hermitian_tangents(const Array& /*a*/, const Arrays& outputs, const Array& tangent) {
  const Array& vectors = outputs[1];
  const Array within = matmul(adjoint(vectors), matmul(tangent, vectors));
  return {real(diagonal_of(within)), matmul(vectors, within * inverse_gaps(outputs[0]))};
}

Derivatives eigen_tangents(const Array& /*a*/, const Arrays& outputs, const Array& tangent) {
  const Array& vectors = outputs[1];
  const Array within = solved(Solve, vectors, matmul(astype(tangent, vectors.dtype()), vectors));
  const Array moved = matmul(vectors, within * inverse_gaps(outputs[0]));
  const Array stretch = real(sum(conjugate(vectors) * moved, -2, true));
  return {diagonal_of(within), moved - vectors * stretch};
}

/// The tangent of a basis whose first columns are `thin`. The others turn only as they must to stay
/// orthogonal to those.
Array completed(const Array& basis, const Array& thin, const Array& of_thin) {
  const Array rest = columns(basis, {thin.shape(-1)});
  if (rest.size() == 0) return of_thin;
  return concatenate({of_thin, -matmul(thin, matmul(adjoint(of_thin), rest))}, -1);
}

Derivatives svd_tangents(const Array& a, const Arrays& outputs, const Array& tangent) {
  const Array& values = outputs[1];
  const std::int64_t k = values.shape(-1);
  const Array right_basis = adjoint(outputs[2]);
  const Array u = columns(outputs[0], {0, k});
  const Array v = columns(right_basis, {0, k});
  const Array moved = matmul(tangent, v);
  const Array within = matmul(adjoint(u), moved);

  // The Hermitian part of the change turns both sides alike, and the rest turns them apart. On the
  // diagonal, the rest is a change of phase.
  const Array alike = (within + adjoint(within)) * (0.5 * inverse_gaps(values));
  const Array apart =
      (within - adjoint(within)) * (0.5 * reciprocal_or_zero(as_row(values) + as_column(values)));
  Array of_u = matmul(u, alike + apart);
  Array of_v = matmul(v, alike - apart);
  const Array inverses = as_row(reciprocal_or_zero(values));
  if (a.shape(-2) > k) of_u = of_u + (moved - matmul(u, within)) * inverses;
  if (a.shape(-1) > k) {
    of_v = of_v + (matmul(adjoint(tangent), u) - matmul(v, adjoint(within))) * inverses;
  }
  return {completed(outputs[0], u, of_u), real(diagonal_of(within)),
          adjoint(completed(right_basis, v, of_v))};
}

/// The rule for values alone, from that of the decomposition which has them as result `index`.
template <Decomposition whole, std::size_t index>
Derivatives value_tangents(const Array& a, const Arrays& /*outputs*/, const Array& tangent) {
  return {tangent_rule_of(whole)(a, decompose(whole, a), tangent)[index]};
}

}  // namespace

TangentRule tangent_rule_of(Decomposition kind) {
  switch (kind) {
    case Lu: return lu_tangents;
    case Cholesky: return cholesky_tangents;
    case Qr: return qr_tangents;
    case HermitianValues: return value_tangents<HermitianVectors, 0>;
    case HermitianVectors: return hermitian_tangents;
    case EigenValues: return value_tangents<EigenVectors, 0>;
    case EigenVectors: return eigen_tangents;
    case SingularValues: return value_tangents<ThinSvd, 1>;
    case ThinSvd:
    case FullSvd: return svd_tangents;
    case Solve:
    case SolveLower:
    case SolveUpper: break;
  }
  throw std::logic_error("[linalg] solving has rules of its own");
}

}  // namespace plait::linalg
