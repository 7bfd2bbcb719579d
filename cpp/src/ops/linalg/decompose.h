// Decompositions as composites, and the few steps that their users and their rules share.
#pragma once

#include "core/decompositions.h"
#include "graph/primitive.h"

namespace plait::linalg {

/// The results of a kernel that takes one operand. `a` may be empty.
Arrays decompose(Decomposition kind, const Array& a);

/// The result of one of the three solving kernels, for matrices whose leading axes broadcast.
Array solved(Decomposition kind, const Array& a, const Array& b);

/// The tangents of a function's outputs, which must be linear in `tangent`. Missing ones are zero.
using TangentRule = Derivatives (*)(const Array& input, const Arrays& outputs,
                                    const Array& tangent);

TangentRule tangent_rule_of(Decomposition kind);

/// The jvp, vjp and vmap of the composite that `function` emits for a batch of matrices.
CompositeRules rules_for(const Function& function, TangentRule rule);

Array diagonal_of(const Array& matrices);
/// One identity matrix, with the dtype of `like`.
Array identity_like(const Array& like, std::int64_t size);
/// The rows of each matrix, in the given order.
Array rows_in_order(const Array& matrices, const Array& order);
/// 1 / a, and zero where `a` is zero.
Array reciprocal_or_zero(const Array& a);

}  // namespace plait::linalg
