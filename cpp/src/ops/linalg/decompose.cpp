// The types of each decomposition's results, its batching, and the derivatives of solving.
#include "ops/linalg/decompose.h"

#include <algorithm>
#include <limits>

#include "graph/node.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/matrices.h"
#include "plait/ops.h"
#include "plait/transforms.h"

namespace plait::linalg {
namespace {

using enum Decomposition;

const char* name_of(Decomposition kind) {
  switch (kind) {
    case Lu: return "lu";
    case Solve: return "solve";
    case SolveLower:
    case SolveUpper: return "solve_triangular";
    case Cholesky: return "cholesky";
    case Qr: return "qr";
    case HermitianValues: return "eigvalsh";
    case HermitianVectors: return "eigh";
    case EigenValues: return "eigvals";
    case EigenVectors: return "eig";
    default: return "svd";
  }
}

std::vector<ArrayType> result_types(Decomposition kind, const Array& a) {
  const std::int64_t m = a.shape(-2);
  const std::int64_t n = a.shape(-1);
  const std::int64_t k = std::min(m, n);
  const Dtype own = a.dtype();
  const Dtype real = is_complex(own) ? Dtype::Float32 : own;
  const auto type = [&](const Shape& shape, Dtype dtype) {
    return ArrayType{joined(batch_of(a), shape), dtype};
  };
  switch (kind) {
    case Lu: return {a.type(), type({k}, Dtype::UInt32), type({m}, Dtype::UInt32)};
    case Qr: return {type({m, k}, own), type({k, n}, own)};
    case HermitianValues:
    case SingularValues: return {type({k}, real)};
    case HermitianVectors: return {type({n}, real), a.type()};
    case EigenValues: return {type({n}, Dtype::Complex64)};
    case EigenVectors: return {type({n}, Dtype::Complex64), type({n, n}, Dtype::Complex64)};
    case ThinSvd: return {type({m, k}, own), type({k}, real), type({k, n}, own)};
    case FullSvd: return {type({m, m}, own), type({k}, real), type({n, n}, own)};
    default: return {a.type()};
  }
}

/// For an empty matrix, only LU's permutation and the full SVD's two bases have any elements.
Arrays results_for_empty(Decomposition kind, const Array& a) {
  Arrays results;
  for (const auto& [shape, dtype] : result_types(kind, a)) results.push_back(zeros(shape, dtype));
  if (kind == Lu) results[2] = results[2] + arange(a.shape(-2), Dtype::UInt32);
  if (kind == FullSvd) {
    results[0] = results[0] + identity_like(a, a.shape(-2));
    results[2] = results[2] + identity_like(a, a.shape(-1));
  }
  return results;
}

Arrays emit_kernel(Decomposition kind, CompositeRules rules, Arrays inputs,
                   std::vector<ArrayType> outputs) {
  for (const Array& input : inputs) {
    if (input.shape(-2) * input.shape(-1) > std::numeric_limits<int>::max() / 4) {
      fail(name_of(kind), "the matrices of ", input.type(), " are too large for LAPACK");
    }
  }
  rules.name = name_of(kind);
  rules.kernel = Decompose{kind};
  const DeviceScope cpu(Device::Cpu);
  return emit_all(Composite{make_node<CompositeRules>(std::move(rules)), std::move(outputs)},
                  std::move(inputs));
}

/// The part of the matrices that a solving kernel reads.
Array part_read(Decomposition kind, const Array& matrices) {
  return kind == Solve ? matrices : kind == SolveLower ? tril(matrices) : triu(matrices);
}

CompositeRules solving_rules(Decomposition kind) {
  CompositeRules rules;
  rules.vjp = [kind](const VjpArguments& given) {
    const Decomposition mirrored = kind == Solve        ? Solve
                                   : kind == SolveLower ? SolveUpper
                                                        : SolveLower;
    const Array of_b = solved(mirrored, adjoint(given.inputs[0]), given.cotangents[0].value());
    return Derivatives{part_read(kind, matmul(-of_b, adjoint(given.outputs[0]))), of_b};
  };
  rules.jvp = [kind](const Arrays& inputs, const Derivatives& tangents) {
    Array change = tangents[1].value_or(zeros_like(inputs[1]));
    if (const auto& of_a = tangents[0]) {
      change = change - matmul(part_read(kind, *of_a), solved(kind, inputs[0], inputs[1]));
    }
    return Derivatives{solved(kind, inputs[0], change)};
  };
  rules.vmap = [kind](const std::vector<Batched>& inputs) {
    return std::vector<Batched>{
        {solved(kind, inputs[0].array, inputs[1].array), inputs[0].batched || inputs[1].batched}};
  };
  return rules;
}

}  // namespace

Arrays decompose(Decomposition kind, const Array& a) {
  if (a.size() == 0) return results_for_empty(kind, a);
  const auto again = [kind](const Arrays& inputs) { return decompose(kind, inputs[0]); };
  return emit_kernel(kind, rules_for(again, tangent_rule_of(kind)), {a}, result_types(kind, a));
}

Array solved(Decomposition kind, const Array& a, const Array& b) {
  const Shape batch = common_shape(name_of(kind), batch_of(a), batch_of(b));
  const Array sides = broadcast_to(b, joined(batch, {b.shape(-2), b.shape(-1)}));
  if (sides.size() == 0) return sides;
  if (!batch.empty() && element_count(batch_of(a)) == 1) {
    // Side by side, all the right-hand sides share one factorization.
    const Array columns = moveaxis(sides, -2, 0);
    const Array result = solved(kind, reshape(a, {a.shape(-2), a.shape(-1)}), flatten(columns, 1));
    return moveaxis(reshape(result, columns.shape()), 0, -2);
  }
  const Array matrices = broadcast_to(a, joined(batch, {a.shape(-2), a.shape(-1)}));
  return emit_kernel(kind, solving_rules(kind), {matrices, sides}, {sides.type()})[0];
}

CompositeRules rules_for(const Function& function, TangentRule rule) {
  CompositeRules rules;
  rules.jvp = [rule, function](const Arrays& inputs, const Derivatives& tangents) {
    return rule(inputs[0], function(inputs), tangents[0].value());
  };
  // The rule is linear, so its own reverse mode is its transpose, at any point.
  rules.vjp = [rule](const VjpArguments& given) {
    Arrays cotangents;
    for (const auto& cotangent : given.cotangents) {
      if (cotangent) cotangents.push_back(*cotangent);
    }
    const auto used_tangents = [&](const Arrays& tangent) {
      const Derivatives all = rule(given.inputs[0], given.outputs, tangent[0]);
      Arrays used;
      for (std::size_t index = 0; index < all.size(); ++index) {
        if (given.cotangents[index]) used.push_back(all[index].value());
      }
      return used;
    };
    return Derivatives{
        vjp(used_tangents, {zeros_like(given.inputs[0])}, cotangents).derivatives[0]};
  };
  rules.vmap = [function](const std::vector<Batched>& inputs) {
    std::vector<Batched> outputs;
    for (const Array& output : function({inputs[0].array})) {
      outputs.push_back({output, inputs[0].batched});
    }
    return outputs;
  };
  return rules;
}

Array diagonal_of(const Array& matrices) { return diagonal(matrices, 0, -2, -1); }

Array identity_like(const Array& like, std::int64_t size) { return identity(size, like.dtype()); }

Array rows_in_order(const Array& matrices, const Array& order) {
  return take_along_axis(matrices, expand_dims(order, -1), -2);
}

Array reciprocal_or_zero(const Array& a) {
  const Array is_zero = equal(a, 0);
  return where(is_zero, 0, 1 / where(is_zero, 1, a));
}

}  // namespace plait::linalg
