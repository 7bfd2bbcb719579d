// Both modes of differentiation with symbolic zeros, and the rules that they apply.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "graph/primitive.h"

namespace plait {

struct Linearized {
  Arrays outputs;
  Derivatives derivatives;
};

/// Reverse mode. `seed` gives the outputs' cotangents; the result has those of the wanted inputs.
Linearized pull_back(const Function& function, const Arrays& inputs,
                     const std::vector<bool>& wanted,
                     const std::function<Derivatives(const Arrays& outputs)>& seed);

/// Reverse mode through a primitive's body or surrogate.
Derivatives pull_back(const Function& function, const VjpArguments& arguments);

/// Forward mode.
Linearized push_forward(const Function& function, const Arrays& inputs,
                        const Derivatives& tangents);

/// What a forward-mode rule is given. At least one tangent is present.
struct JvpArguments {
  const Arrays& inputs;
  const Arrays& outputs;
  const Derivatives& tangents;
};

Derivatives vjp_rule(const Primitive& primitive, const VjpArguments& arguments);
Derivatives jvp_rule(const Primitive& primitive, const JvpArguments& arguments);

/// The derivative of an elementwise op by one operand, times `perturbation`.
std::optional<Array> times_partial(const Map& map, std::size_t operand, const Arrays& inputs,
                                   const Array& output, const Array& perturbation);

/// For the primitives that combine many elements other than by adding: surrogate functions, built
/// from simpler primitives, that have the same derivatives at the point that gave `output`.
Function surrogate_for(const Reduce& reduce, const Array& output);
Function surrogate_for(const Cumulative& cumulative);
Function surrogate_for(const Scatter& scatter, const Array& output);

void accumulate(std::optional<Array>& total, const std::optional<Array>& term);

/// The derivatives, with zeros like `primals` where they are symbolic.
Arrays instantiate_zeros(const Derivatives& derivatives, const Arrays& primals);
/// Only those where `mask` is set.
Arrays instantiate_zeros(const Derivatives& derivatives, const Arrays& primals,
                         const std::vector<bool>& mask);
/// The reverse: the arrays from `first` on, placed where `mask` is set.
Derivatives spread(const Arrays& arrays, const std::vector<bool>& mask, std::size_t first = 0);

std::vector<bool> which_present(const Derivatives& derivatives);
std::vector<bool> which_inexact(const Arrays& arrays);

/// Derivatives that a user gave, checked against their primals' shapes and cast to their dtypes.
Derivatives checked_derivatives(std::string_view operation, std::string_view noun,
                                const Arrays& derivatives, const Arrays& primals);

}  // namespace plait
