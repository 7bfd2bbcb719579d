// The composite that takes out of a convolution's result the NaNs that do not belong there.
#include <algorithm>

#include "graph/node.h"
#include "ops/batch_axis.h"
#include "ops/convolution/correlation.h"
#include "ops/extents.h"
#include "plait/ops.h"

namespace plait::convolution {
namespace {

std::vector<Batched> repair_each(RepairConvolution spec, const std::vector<Batched>& inputs) {
  const std::int64_t examples = batch_size(inputs);
  Arrays operands;
  for (const auto& [array, batched] : inputs) {
    operands.push_back(batched ? array : expand_dims(array, 0));
  }
  operands[0] = broadcast_to(operands[0], with_extent(operands[0].shape(), 0, examples));
  ++spec.first_axis;
  return {{examples == 0 ? operands[0] : repair(spec, operands), true}};
}

}  // namespace

Array repair(const RepairConvolution& spec, const Arrays& operands) {
  // It changes no finite element, so its derivatives are those of its first operand.
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "repair_convolution",
      .kernel = spec,
      .vjp = [](const VjpArguments& given) { return Derivatives{given.cotangents[0], {}, {}}; },
      .jvp = [](const Arrays& /*inputs*/,
                const Derivatives& tangents) { return Derivatives{tangents[0]}; },
      .vmap = [spec](const std::vector<Batched>& inputs) { return repair_each(spec, inputs); },
  });
  return emit(Composite{std::move(rules), {operands[0].type()}}, operands);
}

}  // namespace plait::convolution
