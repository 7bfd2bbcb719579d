// In reverse mode, a result that is the same on every rank is one value, not one for each: all
// ranks are taken to hold its whole cotangent. So all_sum passes the cotangent through, and
// all_gather takes this rank's block of it. transforms/partial_cotangents.h refuses the functions
// in which they do not.
#include "transforms/collective_rules.h"

#include "core/communicator.h"
#include "core/sequences.h"
#include "graph/node.h"
#include "plait/ops.h"
#include "transforms/partial_cotangents.h"

namespace plait {
namespace {

using enum CollectiveKind;

/// Another collective, with the group and the peer of `model`.
Array emit_like(const Collective& model, CollectiveKind kind, Arrays inputs, ArrayType result) {
  return emit(Collective{kind, model.group, model.peer, std::move(result)}, std::move(inputs));
}

/// This rank's share of each element of a maximum or a minimum. Ranks that tie share equally.
Array share_of_extreme(const Collective& collective, const Array& input, const Array& output) {
  const Array wins = astype(equal(input, output), Dtype::Int32);
  const Array winners = emit_like(collective, AllSum, {wins}, wins.type());
  return astype(wins, input.dtype()) / astype(maximum(winners, 1), input.dtype());
}

Array item_of(const Array& items, std::int64_t index) { return take(items, Array(index), 0); }

/// Examples with counts of their own have no blocks in common, so they travel one by one.
Array exchange_each(const Collective& collective, const Batches& inputs) {
  const std::int64_t size = batch_size(inputs);
  if (size == 0) return zeros(joined({size}, collective.result.shape), collective.result.dtype);
  Arrays results;
  for (std::int64_t example = 0; example < size; ++example) {
    Arrays operands;
    for (const auto& [array, batched] : inputs) {
      operands.push_back(batched ? item_of(array, example) : array);
    }
    results.push_back(emit(collective, std::move(operands)));
  }
  return stack(results, 0);
}

}  // namespace

Derivatives vjp_of(const Collective& collective, const VjpArguments& arguments) {
  const Arrays& inputs = arguments.inputs;
  const Array& cotangent = arguments.cotangents.front().value();
  const ArrayType& type = inputs[0].type();
  const auto back = [&](const Array& part) { return passed_back(collective, part); };
  switch (collective.kind) {
    case AllSum: return {back(cotangent)};
    case AllMax:
    case AllMin:
      return {back(cotangent) * share_of_extreme(collective, inputs[0], arguments.outputs[0])};
    case AllGather:
      return {item_of(reshape(back(cotangent), joined({collective.group->size()}, type.shape)),
                      collective.group->rank())};
    case SumScatter: return {back(emit_like(collective, AllGather, {cotangent}, type))};
    case AllToAll: return {back(emit(collective, {cotangent}))};
    case ExchangeRows:
      return {back(emit_like(collective, ExchangeRows, {cotangent, inputs[2], inputs[1]}, type)),
              {},
              {}};
    case Send: return {cotangent + back(emit_like(collective, Receive, {cotangent}, type))};
    case Receive: break;
  }
  emit_like(collective, Send, {cotangent}, type);
  return {std::nullopt};
}

Derivatives jvp_of(const Collective& collective, const JvpArguments& arguments) {
  const Array& tangent = arguments.tangents.front().value();
  if (collective.kind == AllMax || collective.kind == AllMin) {
    const Array share = share_of_extreme(collective, arguments.inputs[0], arguments.outputs[0]);
    return {emit_like(collective, AllSum, {tangent * share}, collective.result)};
  }
  return {emit(collective, joined({tangent}, part_of(arguments.inputs, 1)))};
}

Batches vmap_of(const Collective& collective, const Batches& inputs) {
  if (std::ranges::any_of(part_of(inputs, 1), &Batched::batched)) {
    return {{exchange_each(collective, inputs), true}};
  }
  // Blocks are parts of an example's first axis, so the batch travels behind that.
  const CollectiveKind kind = collective.kind;
  const bool has_blocks =
      kind == AllGather || kind == SumScatter || kind == AllToAll || kind == ExchangeRows;
  const int axis = has_blocks ? 1 : 0;
  Arrays operands = arrays_of(inputs);
  operands[0] = moveaxis(operands[0], 0, axis);
  ArrayType result = collective.result;
  result.shape.insert(result.shape.begin() + axis, batch_size(inputs));
  return {{moveaxis(emit_like(collective, kind, std::move(operands), result), axis, 0), true}};
}

}  // namespace plait
