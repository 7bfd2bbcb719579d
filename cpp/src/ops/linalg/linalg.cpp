// The public decompositions, inverses and determinants.
#include "plait/linalg.h"

#include <algorithm>
#include <limits>

#include "graph/node.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/linalg/decompose.h"
#include "ops/matrices.h"
#include "ops/promotion.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::linalg {
namespace {

using enum Decomposition;

enum class Form : std::uint8_t { Any, Square };
enum class Field : std::uint8_t { Real, Complex };

/// Checks an operand, and while it lives keeps the steps around a decomposition on the CPU too,
/// where they cost no change of device and have float64.
class OnCpu {
 public:
  OnCpu(std::string_view name, const Array& a, Form form, Field field = Field::Real) {
    const std::string operation = text("linalg.", name);
    const bool takes_complex = field == Field::Complex;
    if (a.dtype() != Dtype::Float32 && a.dtype() != Dtype::Float64 &&
        !(takes_complex && is_complex(a.dtype()))) {
      fail(operation, "needs float32", takes_complex ? ", float64 or complex64" : " or float64",
           ", but got ", a.dtype(), "; convert it with astype");
    }
    if (a.ndim() < 2 || (form == Form::Square && a.shape(-1) != a.shape(-2))) {
      fail(operation, "needs ", form == Form::Square ? "square " : "",
           "matrices in the last two axes, but got the shape ", to_string(a.shape()));
    }
  }

 private:
  DeviceScope scope_{Device::Cpu};
};

double epsilon_of(Dtype dtype) {
  return dtype == Dtype::Float64 ? std::numeric_limits<double>::epsilon()
                                 : std::numeric_limits<float>::epsilon();
}

Decomposition triangular(bool upper) { return upper ? SolveUpper : SolveLower; }

Array inverse(Decomposition kind, const Array& a) {
  return solved(kind, a, identity_like(a, a.shape(-1)));
}

Array solve_as(std::string_view name, Decomposition kind, const Array& a, const Array& b) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const OnCpu given(name, a, Form::Square);
  const Array matrices = astype(a, dtype);
  const OnCpu promoted(name, matrices, Form::Square);
  if (b.ndim() == 0 || b.shape(b.ndim() == 1 ? 0 : -2) != a.shape(-1)) {
    fail(text("linalg.", name), "the right-hand side ", to_string(b.shape()),
         " must be a vector of ", a.shape(-1), " elements or matrices of as many rows, to match ",
         to_string(a.shape()));
  }
  if (b.ndim() > 1) return solved(kind, matrices, astype(b, dtype));
  return squeeze(solved(kind, matrices, expand_dims(astype(b, dtype), 1)), -1);
}

/// The Hermitian matrices that have one triangle of `a`.
Array hermitian_from(const Array& a, bool upper) {
  const Array side = upper ? triu(a, 1) : tril(a, -1);
  const Array is_diagonal = identity(a.shape(-1), Dtype::Bool);
  return where(is_diagonal, astype(real(a), a.dtype()), side + adjoint(side));
}

/// A function of one array, with a derivative of its own in place of its body's.
Array emit_with_rule(const char* name, Array (*whole)(const Array&), Array (*body)(const Array&),
                     TangentRule rule, const Array& a, const Shape& shape) {
  CompositeRules rules =
      rules_for([whole](const Arrays& inputs) { return Arrays{whole(inputs[0])}; }, rule);
  rules.name = name;
  rules.body = [body](const Arrays& inputs) { return Arrays{body(inputs[0])}; };
  return emit(Composite{make_node<CompositeRules>(std::move(rules)), {{shape, a.dtype()}}}, {a});
}

Array pseudoinverse_by_svd(const Array& a) {
  const Arrays factors = decompose(ThinSvd, a);
  const Array& values = factors[1];
  const auto side = static_cast<double>(std::max(a.shape(-2), a.shape(-1)));
  const Array cutoff = max(values, -1, true) * (10 * side * epsilon_of(a.dtype()));
  const Array inverses = reciprocal_or_zero(where(values > cutoff, values, 0));
  return adjoint(matmul(factors[0] * expand_dims(inverses, -2), factors[2]));
}

/// Unlike the derivative of the singular vectors, this holds where singular values repeat.
Derivatives pseudoinverse_tangents(const Array& a, const Arrays& outputs, const Array& tangent) {
  const Array& p = outputs[0];
  const Array left = matmul(matmul(p, adjoint(p)), adjoint(tangent));
  const Array right = matmul(adjoint(tangent), matmul(adjoint(p), p));
  return {left - matmul(matmul(left, a) + matmul(p, tangent), p) + right -
          matmul(matmul(p, a), right)};
}

/// 1 or -1, for an even or an odd number of exchanges.
Array parity_of(const Array& pivots, Dtype dtype) {
  const Array exchanged = not_equal(pivots, arange(pivots.shape(-1), pivots.dtype()));
  return prod(astype(where(exchanged, -1, 1), dtype), -1);
}

Array determinant_by_lu(const Array& a) {
  const Arrays factors = decompose(Lu, a);
  return parity_of(factors[1], a.dtype()) * prod(diagonal_of(factors[0]), -1);
}

/// The gradient is the determinant times the transposed inverse. A singular matrix has it too, as
/// the limit, which is reached to within rounding by making its zero pivots that small instead.
Derivatives determinant_tangents(const Array& a, const Arrays& /*outputs*/, const Array& tangent) {
  const Arrays factors = decompose(Lu, a);
  const Array ones = identity_like(a, a.shape(-1));
  const Array largest = stop_gradient(max(abs(factors[0]), {-2, -1}, true));
  const Array tiny = where(equal(largest, 0), 1, largest) * epsilon_of(a.dtype());
  const Array upper = factors[0] + where(equal(factors[0], 0), ones * tiny, 0);
  const Array scale = parity_of(factors[1], a.dtype()) * prod(diagonal_of(upper), -1);
  const Array unpermuted = solved(SolveUpper, upper, inverse(SolveLower, tril(upper, -1) + ones));
  return {scale * sum(adjoint(unpermuted) * rows_in_order(tangent, factors[2]), {-2, -1})};
}

/// By minors along the first row, which is exact for small integers and needs no kernel.
Array small_determinant(const Array& a) {
  const auto at = [&](std::int64_t row, std::int64_t column) {
    return index(a, {Ellipsis{}, row, column});
  };
  const auto block = [&](std::int64_t row, std::int64_t left, std::int64_t right) {
    return at(row, left) * at(row + 1, right) - at(row, right) * at(row + 1, left);
  };
  switch (a.shape(-1)) {
    case 0: return ones(batch_of(a), a.dtype());
    case 1: return at(0, 0);
    case 2: return block(0, 0, 1);
    default:
      return at(0, 0) * block(1, 1, 2) - at(0, 1) * block(1, 0, 2) + at(0, 2) * block(1, 0, 1);
  }
}

}  // namespace

Array solve(const Array& a, const Array& b) { return solve_as("solve", Solve, a, b); }

Array solve_triangular(const Array& a, const Array& b, bool upper) {
  return solve_as("solve_triangular", triangular(upper), a, b);
}

Array inv(const Array& a) {
  const OnCpu checked("inv", a, Form::Square);
  return inverse(Solve, a);
}

Array tri_inv(const Array& a, bool upper) {
  const OnCpu checked("tri_inv", a, Form::Square);
  const Array result = inverse(triangular(upper), a);
  return upper ? triu(result) : tril(result);
}

Array cholesky_inv(const Array& a, bool upper) {
  const OnCpu checked("cholesky_inv", a, Form::Square);
  const Array factor = tri_inv(a, upper);
  return upper ? matmul(factor, adjoint(factor)) : matmul(adjoint(factor), factor);
}

Array pinv(const Array& a) {
  const OnCpu checked("pinv", a, Form::Any);
  if (a.size() == 0) return adjoint(a);
  // The rule multiplies on the short side of a tall matrix.
  if (a.shape(-2) < a.shape(-1)) return adjoint(pinv(adjoint(a)));
  return emit_with_rule("pinv", pinv, pseudoinverse_by_svd, pseudoinverse_tangents, a,
                        adjoint(a).shape());
}

Array det(const Array& a) {
  const Array x = widened(a);
  const OnCpu checked("det", x, Form::Square);
  const Array result = x.shape(-1) <= 3 ? small_determinant(x)
                                        : emit_with_rule("det", det, determinant_by_lu,
                                                         determinant_tangents, x, batch_of(x));
  return astype(result, inexact_dtype(a.dtype()));
}

std::pair<Array, Array> slogdet(const Array& a) {
  const Array x = widened(a);
  const OnCpu checked("slogdet", x, Form::Square);
  const Arrays factors = decompose(Lu, x);
  const Array pivots = diagonal_of(factors[0]);
  const Dtype dtype = inexact_dtype(a.dtype());
  // Adding zero turns the -0 of a singular matrix into 0.
  return {astype(parity_of(factors[1], x.dtype()) * prod(sign(pivots), -1) + 0, dtype),
          astype(sum(log(abs(pivots)), -1), dtype)};
}

Array cholesky(const Array& a, bool upper) {
  const OnCpu checked("cholesky", a, Form::Square);
  const Array lower = decompose(Cholesky, hermitian_from(a, upper))[0];
  return upper ? adjoint(lower) : lower;
}

std::tuple<Array, Array, Array> lu(const Array& a) {
  const OnCpu checked("lu", a, Form::Any);
  const Arrays factors = decompose(Lu, a);
  const std::int64_t k = factors[1].shape(-1);
  const Array lower = tril(slice_axis(factors[0], a.ndim() - 1, {0, k}), -1);
  return {argsort(factors[2]), lower + eye(a.shape(-2), k, 0, a.dtype()),
          triu(slice_axis(factors[0], a.ndim() - 2, {0, k}))};
}

std::pair<Array, Array> lu_factor(const Array& a) {
  const OnCpu checked("lu_factor", a, Form::Any);
  const Arrays factors = decompose(Lu, a);
  return {factors[0], factors[1]};
}

std::pair<Array, Array> qr(const Array& a) {
  const OnCpu checked("qr", a, Form::Any);
  const Arrays factors = decompose(Qr, a);
  return {factors[0], factors[1]};
}

std::tuple<Array, Array, Array> svd(const Array& a) {
  const OnCpu checked("svd", a, Form::Any, Field::Complex);
  const Arrays factors = decompose(FullSvd, a);
  return {factors[0], factors[1], factors[2]};
}

Array svdvals(const Array& a) {
  const OnCpu checked("svd", a, Form::Any, Field::Complex);
  return decompose(SingularValues, a)[0];
}

std::pair<Array, Array> eigh(const Array& a, bool upper) {
  const OnCpu checked("eigh", a, Form::Square, Field::Complex);
  const Arrays results = decompose(HermitianVectors, hermitian_from(a, upper));
  return {results[0], results[1]};
}

Array eigvalsh(const Array& a, bool upper) {
  const OnCpu checked("eigvalsh", a, Form::Square, Field::Complex);
  return decompose(HermitianValues, hermitian_from(a, upper))[0];
}

std::pair<Array, Array> eig(const Array& a) {
  const OnCpu checked("eig", a, Form::Square, Field::Complex);
  const Arrays results = decompose(EigenVectors, a);
  return {results[0], results[1]};
}

Array eigvals(const Array& a) {
  const OnCpu checked("eigvals", a, Form::Square, Field::Complex);
  return decompose(EigenValues, a)[0];
}

}  // namespace plait::linalg
