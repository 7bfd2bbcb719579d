// Each primitive on operands with one more leading axis.
#include "core/error.h"
#include "graph/graph.h"
#include "graph/node.h"
#include "plait/ops.h"
#include "transforms/autodiff.h"
#include "transforms/batching.h"
#include "transforms/collective_rules.h"
#include "transforms/control_flow_rules.h"
#include "transforms/kinds.h"

namespace plait {
namespace {

/// Merges an axis with the next.
Array fold(const Array& array, int axis = 0) { return flatten(array, axis, axis + 1); }

/// A composite's own vjp, for the whole batch. An input that all examples share gets their sum.
Derivatives batched_vjp(const CompositeRules& rules, const std::vector<bool>& batched,
                        const VjpArguments& arguments) {
  const std::size_t inputs = arguments.inputs.size();
  const std::size_t outputs = arguments.outputs.size();
  const std::vector<bool> present = which_present(arguments.cotangents);
  const auto for_one = [&](const Arrays& all) {
    const Arrays primals = part_of(all, 0, inputs);
    return instantiate_zeros(rules.vjp({primals, part_of(all, inputs, inputs + outputs),
                                        spread(all, present, inputs + outputs), arguments.wanted}),
                             primals, arguments.wanted);
  };
  const Batches operands = joined(
      as_batches(arguments.inputs, batched),
      all_batched(joined(arguments.outputs, instantiate_zeros(arguments.cotangents, {}, present))));
  Derivatives cotangents =
      spread(with_batch_axes(batch(for_one, operands), batch_size(operands)), arguments.wanted);
  for (std::size_t index = 0; index < inputs; ++index) {
    auto& cotangent = cotangents[index];
    if (cotangent && !batched[index]) cotangent = sum(*cotangent, 0);
  }
  return cotangents;
}

Derivatives batched_jvp(const Composite& composite, const std::vector<bool>& batched,
                        const Arrays& inputs, const Derivatives& tangents) {
  const auto for_one = [&](const Arrays& all) {
    Arrays nothing;
    for (const ArrayType& type : composite.outputs)
      nothing.push_back(zeros(type.shape, type.dtype));
    Derivatives given = tangents;
    for (std::size_t index = 0; index < given.size(); ++index) {
      if (given[index]) given[index] = all[inputs.size() + index];
    }
    return instantiate_zeros(composite.rules->jvp(part_of(all, 0, inputs.size()), given), nothing);
  };
  const Batches operands =
      as_batches(joined(inputs, instantiate_zeros(tangents, inputs)), joined(batched, batched));
  const Arrays results = with_batch_axes(batch(for_one, operands), batch_size(operands));
  return {results.begin(), results.end()};
}

/// The composite for a whole batch, still one node, so that its own derivatives are not lost.
Composite batched_composite(const Composite& composite, const std::vector<bool>& batched,
                            std::int64_t size) {
  const auto original = composite.rules;
  CompositeRules rules{.name = original->name, .body = [=](const Arrays& inputs) {
                         return with_batch_axes(batch(original->body, as_batches(inputs, batched)),
                                                size);
                       }};
  rules.communicates = original->communicates;
  if (original->vjp) {
    rules.vjp = [=](const VjpArguments& given) { return batched_vjp(*original, batched, given); };
  }
  if (original->jvp) {
    rules.jvp = [=](const Arrays& inputs, const Derivatives& tangents) {
      return batched_jvp(composite, batched, inputs, tangents);
    };
  }
  std::vector<ArrayType> outputs = composite.outputs;
  for (ArrayType& type : outputs) type.shape.insert(type.shape.begin(), size);
  return {std::make_shared<const CompositeRules>(std::move(rules)), std::move(outputs)};
}

class VmapRules {
 public:
  explicit VmapRules(const Batches& inputs) : inputs_(inputs), size_(batch_size(inputs)) {}

  Batches operator()(const OneOf<Literal, Iota> auto& kind) const {
    fail<std::logic_error>(name_of(kind), "it has no operand to batch");
  }

  Batches operator()(const Tracer& /*identity*/) const { return inputs_; }

  Batches operator()(const Depends& depends) const {
    return as_batches(emit_all(depends, arrays_of(inputs_)), which_batched(inputs_));
  }

  /// These take any leading axes.
  Batches operator()(
      const OneOf<RandomBits, Map, Bitcast, CheckIndex, StopGradient> auto& kind) const {
    return on_all(kind);
  }

  template <OneOf<Concat, Scatter, ArgSort, ArgReduce, Cumulative> Kind>
  Batches operator()(Kind kind) const {
    ++kind.axis;
    return on_all(kind);
  }

  Batches operator()(Reduce reduce) const {
    for (int& axis : reduce.axes) ++axis;
    return on_all(reduce);
  }

  Batches operator()(Transpose transpose) const {
    for (int& axis : transpose.axes) ++axis;
    return on_all(Transpose{joined({0}, transpose.axes)});
  }

  Batches operator()(const Reshape& kind) const {
    return on_all(Reshape{joined({size_}, kind.shape)});
  }

  Batches operator()(const Broadcast& broadcast) const {
    Shape padded = inputs_[0].array.shape();
    padded.insert(padded.begin() + 1, broadcast.shape.size() + 1 - padded.size(), 1);
    return one(broadcast_to(reshape(inputs_[0].array, padded), joined({size_}, broadcast.shape)));
  }

  Batches operator()(const Slice& slice) const {
    return on_all(
        Slice{joined({0}, slice.starts), joined({1}, slice.steps), joined({size_}, slice.shape)});
  }

  Batches operator()(const SliceUpdate& update) const {
    return on_all(SliceUpdate{joined({0}, update.starts), joined({1}, update.steps)});
  }

  Batches operator()(const Gather& gather) const {
    if (inputs_[0].batched) return on_all(Gather{gather.axis + 1});
    // One table serves all, so that its gradient is one table too.
    const Array positions = moveaxis(inputs_[1].array, 0, gather.axis);
    const Array taken = emit(gather, {inputs_[0].array, fold(positions, gather.axis)});
    return one(moveaxis(reshape(taken, positions.shape()), gather.axis, 0));
  }

  Batches operator()(const Matmul& product) const {
    const Array& right = inputs_[1].array;
    if (inputs_[1].batched || right.ndim() > 2) return on_all(product);
    const Array& left = inputs_[0].array;
    return one(reshape(emit(product, {fold(left), right}), {size_, left.shape(1), right.shape(1)}));
  }

  Batches operator()(const GatherMM& product) const {
    const Array rows = whole(0);
    const Array& weights = inputs_[1].array;
    const Array result = inputs_[1].batched
                             ? emit(product, {fold(rows), fold(weights), own_ids(weights.shape(1))})
                             : emit(product, {fold(rows), weights, fold(whole(2))});
    return one(reshape(result, {size_, rows.shape(1), rows.shape(2), weights.shape(-1)}));
  }

  Batches operator()(const SegmentMM& product) const {
    const Array result = emit(SegmentMM{element_count({size_, product.experts})},
                              {fold(whole(0)), fold(whole(1)), own_ids(product.experts)});
    return one(reshape(result, {size_, product.experts, result.shape(1), result.shape(2)}));
  }

  Batches operator()(const Composite& composite) const {
    const CompositeRules& rules = *composite.rules;
    if (rules.vmap) return rules.vmap(inputs_);
    if (!rules.vjp && !rules.jvp) return batch(rules.body, inputs_);
    return all_batched(
        emit_all(batched_composite(composite, which_batched(inputs_), size_), arrays_of(inputs_)));
  }

  Batches operator()(const Collective& kind) const { return vmap_of(kind, inputs_); }

  Batches operator()(const Call& call) const { return batch(as_function(call.body), inputs_); }

  Batches operator()(const ControlFlow auto& kind) const { return vmap_of(kind, inputs_); }

 private:
  static Batches one(Array array) { return {{std::move(array), true}}; }

  Array whole(std::size_t operand) const { return with_batch_axis(inputs_[operand], size_); }

  Batches on_all(const Primitive& primitive) const {
    return one(emit(primitive, with_batch_axes(inputs_, size_)));
  }

  /// The ids of all rows, when each example has `experts` experts of its own.
  Array own_ids(std::int64_t experts) const {
    const Array ids = whole(2);
    const Array firsts = reshape(emit(Iota{0, experts, size_, Dtype::Int64}, {}), {size_, 1});
    return fold(where(equal(ids, skip_expert), ids, ids + firsts));
  }

  const Batches& inputs_;
  std::int64_t size_;
};

}  // namespace

Batches vmap_rule(const Primitive& primitive, const Batches& inputs) {
  return std::visit(VmapRules(inputs), primitive);
}

}  // namespace plait
