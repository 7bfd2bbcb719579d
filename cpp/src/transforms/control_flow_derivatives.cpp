// Derivatives of branches and loops. The new bodies close over whatever does not change.
#include <algorithm>

#include "core/error.h"
#include "graph/graph.h"
#include "plait/control_flow.h"
#include "plait/ops.h"
#include "transforms/control_flow_rules.h"

namespace plait {
namespace {

using Mask = std::vector<bool>;

std::size_t count_set(const Mask& mask) {
  return static_cast<std::size_t>(std::count(mask.begin(), mask.end(), true));
}

/// A loop's carries followed by the derivatives of the inexact ones, as one longer carry.
class PairedCarry {
 public:
  explicit PairedCarry(const Arrays& carries) : inexact_(which_inexact(carries)) {}

  Arrays pair(const Arrays& carries, const Derivatives& tangents) const {
    return joined(part_of(carries, 0, inexact_.size()),
                  instantiate_zeros(tangents, carries, inexact_));
  }
  Arrays primals(const Arrays& paired) const { return part_of(paired, 0, inexact_.size()); }
  Derivatives tangents(const Arrays& paired) const {
    return spread(paired, inexact_, inexact_.size());
  }

 private:
  Mask inexact_;
};

}  // namespace

Derivatives jvp_of(const Cond& branches, const JvpArguments& arguments) {
  const Mask inexact = which_inexact(arguments.outputs);
  const auto tangents_of = [&](const std::shared_ptr<const Graph>& branch) -> Function {
    return [&, branch](const Arrays& operands) {
      const auto [outputs, tangents] =
          push_forward(as_function(branch), operands, part_of(arguments.tangents, 1));
      return instantiate_zeros(tangents, outputs, inexact);
    };
  };
  return spread(cond(arguments.inputs[0], tangents_of(branches.if_true),
                     tangents_of(branches.if_false), part_of(arguments.inputs, 1)),
                inexact);
}

Derivatives vjp_of(const Cond& branches, const VjpArguments& arguments) {
  const Mask wanted = part_of(arguments.wanted, 1);
  const auto cotangents_of = [&](const std::shared_ptr<const Graph>& branch) -> Function {
    return [&, branch](const Arrays& operands) {
      return instantiate_zeros(pull_back(as_function(branch), {operands, arguments.outputs,
                                                               arguments.cotangents, wanted}),
                               operands, wanted);
    };
  };
  return spread(cond(arguments.inputs[0], cotangents_of(branches.if_true),
                     cotangents_of(branches.if_false), part_of(arguments.inputs, 1)),
                arguments.wanted);
}

Derivatives jvp_of(const Scan& loop, const JvpArguments& arguments) {
  const std::size_t constants = loop.carries + loop.sequences;
  const Arrays& inputs = arguments.inputs;
  const PairedCarry carry(part_of(inputs, 0, loop.carries));
  const Derivatives sequence_tangents = part_of(arguments.tangents, loop.carries, constants);
  const Mask moving = which_present(sequence_tangents);
  const Mask inexact_results = which_inexact(part_of(arguments.outputs, loop.carries));

  const auto body = [&](const Arrays& paired, const Arrays& rows) {
    const auto [outputs, tangents] =
        push_forward(as_function(loop.body),
                     joined(joined(carry.primals(paired), part_of(rows, 0, loop.sequences)),
                            part_of(inputs, constants)),
                     joined(joined(carry.tangents(paired), spread(rows, moving, loop.sequences)),
                            part_of(arguments.tangents, constants)));
    return Scanned{carry.pair(outputs, tangents),
                   instantiate_zeros(part_of(tangents, loop.carries),
                                     part_of(outputs, loop.carries), inexact_results)};
  };
  const Scanned result = scan(body, carry.pair(inputs, arguments.tangents),
                              joined(part_of(inputs, loop.carries, constants),
                                     instantiate_zeros(sequence_tangents, {}, moving)),
                              {loop.length, loop.reverse});
  return joined(carry.tangents(result.carry), spread(result.results, inexact_results));
}

/// One pass keeps the carry of every iteration. A second, in the other direction, differentiates
/// the body at each; it carries the carries' cotangents, and the sums of the constants'.
Derivatives vjp_of(const Scan& loop, const VjpArguments& arguments) {
  const std::size_t varying = loop.carries + loop.sequences;
  const Arrays initial = part_of(arguments.inputs, 0, loop.carries);
  const Arrays sequences = part_of(arguments.inputs, loop.carries, varying);
  const Arrays constants = part_of(arguments.inputs, varying);
  const auto forward = [&](const Arrays& carry, const Arrays& rows) {
    const Arrays outputs = replay(*loop.body, joined(joined(carry, rows), constants));
    return Scanned{part_of(outputs, 0, loop.carries), carry};
  };
  const Arrays history = scan(forward, initial, sequences, {loop.length, loop.reverse}).results;

  const Mask of_carries = which_inexact(initial);
  const Mask of_sequences = part_of(arguments.wanted, loop.carries, varying);
  const Mask of_constants = part_of(arguments.wanted, varying);
  const std::size_t first_sum = count_set(of_carries);
  const Derivatives result_cotangents = part_of(arguments.cotangents, loop.carries);
  const Mask seeded = which_present(result_cotangents);

  const auto backward = [&](const Arrays& carry, const Arrays& rows) {
    const Arrays operands = joined(part_of(rows, 0, varying), constants);
    const Derivatives cotangents = pull_back(
        as_function(loop.body), {operands, arguments.outputs,
                                 joined(spread(carry, of_carries), spread(rows, seeded, varying)),
                                 joined(joined(of_carries, of_sequences), of_constants)});
    Derivatives sums = spread(carry, of_constants, first_sum);
    for (std::size_t index = 0; index < sums.size(); ++index) {
      accumulate(sums[index], cotangents[varying + index]);
    }
    return Scanned{joined(instantiate_zeros(cotangents, operands, of_carries),
                          instantiate_zeros(sums, constants, of_constants)),
                   instantiate_zeros(part_of(cotangents, loop.carries),
                                     part_of(operands, loop.carries), of_sequences)};
  };
  // A half-precision sum over many iterations would lose its later terms.
  Arrays sums = instantiate_zeros({}, constants, of_constants);
  for (Array& total : sums) total = astype(total, promote_types(total.dtype(), Dtype::Float32));
  const Scanned result =
      scan(backward, joined(instantiate_zeros(arguments.cotangents, initial, of_carries), sums),
           joined(joined(history, sequences), instantiate_zeros(result_cotangents, {}, seeded)),
           {loop.length, !loop.reverse});

  Derivatives totals = spread(result.carry, of_constants, first_sum);
  for (std::size_t index = 0; index < totals.size(); ++index) {
    if (auto& total = totals[index]) total = astype(*total, constants[index].dtype());
  }
  return joined(joined(spread(result.carry, of_carries), spread(result.results, of_sequences)),
                totals);
}

Derivatives jvp_of(const While& loop, const JvpArguments& arguments) {
  const std::size_t carries = arguments.outputs.size();
  const PairedCarry carry(arguments.outputs);
  const auto operands_of = [&](const Arrays& paired) {
    return joined(carry.primals(paired), part_of(arguments.inputs, carries));
  };
  const auto condition = [&](const Arrays& paired) {
    return replay(*loop.condition, operands_of(paired)).front();
  };
  const auto body = [&](const Arrays& paired) {
    const auto [outputs, tangents] =
        push_forward(as_function(loop.body), operands_of(paired),
                     joined(carry.tangents(paired), part_of(arguments.tangents, carries)));
    return carry.pair(outputs, tangents);
  };
  return carry.tangents(
      while_loop(condition, body, carry.pair(arguments.inputs, arguments.tangents)));
}

Derivatives vjp_of(const While& /*loop*/, const VjpArguments& /*arguments*/) {
  fail("while_loop",
       "reverse mode (grad, vjp) would have to keep every iteration, and their number is not "
       "known in advance. Use scan with a fixed length, or forward mode (jvp), or put "
       "stop_gradient on the loop's results.");
}

}  // namespace plait
