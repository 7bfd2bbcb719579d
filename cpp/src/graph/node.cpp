// Growing, walking and freeing the lazy graph.
#include "graph/node.h"

#include <algorithm>
#include <atomic>

#include "core/dispatch.h"
#include "core/error.h"
#include "core/locking.h"
#include "graph/address_table.h"
#include "graph/communication.h"
#include "graph/trace.h"

namespace plait {
namespace {

std::atomic<std::uint64_t> serial_counter = 0;

/// While this thread frees an operation: the inputs that it, and those freed with it, have left.
thread_local Arrays* orphans = nullptr;

Array make_output(const std::shared_ptr<Operation>& operation, std::size_t index, ArrayType type) {
  auto value = make_node<Value>(std::move(type), operation, index);
  operation->outputs[index] = value;
  return Array(std::move(value));
}

/// Whether the primitive works on its elements' values, and does not only move them.
bool computes(const Primitive& primitive) {
  return std::visit(
      Overloaded{
          [](const Map& map) { return map.op != ElementOp::Copy; },
          [](const Composite& composite) { return composite.rules->kernel.has_value(); },
          []<class Kind>(const Kind&) {
            return OneOf<Kind, Iota, Gather, Scatter, ArgSort, Reduce, ArgReduce, Cumulative,
                         Matmul, GatherMM, SegmentMM>;
          },
      },
      primitive);
}

void require_no_float64(const Operation& operation, const std::vector<ArrayType>& outputs) {
  const auto is_double = [](const ArrayType& type) { return type.dtype == Dtype::Float64; };
  if ((std::ranges::any_of(outputs, is_double) ||
       std::ranges::any_of(operation.inputs, is_double, &Array::type)) &&
      computes(operation.primitive)) {
    fail(name_of(operation.primitive),
         "the GPU has no float64. Run this on the CPU (stream=mx.cpu), or convert the array there "
         "first: a.astype(mx.float32, stream=mx.cpu)");
  }
}

}  // namespace

Operation::Operation(Primitive primitive, Arrays inputs)
    : primitive(std::move(primitive)), inputs(std::move(inputs)), serial(serial_counter++) {}

Operation::~Operation() {
  if (orphans != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*orphans));
    return;
  }
  orphans = &inputs;
  while (!inputs.empty()) {
    const Array last = std::move(inputs.back());  // Freed only once the list is whole again.
    inputs.pop_back();
  }
  orphans = nullptr;
}

std::shared_ptr<Value> Operation::output(std::size_t index) const {
  const ShortLock lock;
  return outputs[index].lock();
}

Value::Value(ArrayType type, Storage storage)
    : type(std::move(type)), storage_(std::move(storage)), is_stored_(true) {}

Value::Value(ArrayType type, std::shared_ptr<Operation> producer, std::size_t index)
    : type(std::move(type)),
      traces(producer->traces),
      producer_(std::move(producer)),
      index_(index),
      has_producer_(true) {}

std::shared_ptr<Operation> Value::producer() const {
  if (!has_producer_) return nullptr;
  const ShortLock lock;
  return producer_;
}

std::size_t Value::index() const {
  const ShortLock lock;
  return index_;
}

void Value::detach() {
  if (!is_stored_ || !has_producer_ || traces.any_open()) return;
  std::shared_ptr<Operation> former;  // Freed after the lock is.
  const ShortLock lock;
  former.swap(producer_);
  has_producer_.store(false, std::memory_order_release);
}

void Value::set_storage(Storage storage) {
  if (!is_stored_) {
    storage_ = std::move(storage);
    is_stored_.store(true, std::memory_order_release);
  }
  detach();
}

void Value::redirect(std::shared_ptr<Operation> producer) {
  const ShortLock lock;
  producer_.swap(producer);
  has_producer_ = true;
  index_ = 0;
}

Arrays emit_all(Primitive primitive, Arrays inputs) {
  std::vector<ArrayType> types = output_types(primitive, inputs);
  const auto operation = make_node<Operation>(std::move(primitive), std::move(inputs));
  for (const Array& input : operation->inputs) {
    const TraceSet& traces = input.value()->traces;
    if (traces.members().empty()) continue;
    require_not_escaped(input);
    operation->traces = operation->traces.merged_with(traces);
  }
  operation->origin = current_origin();
  operation->device = default_device();
  if (operation->device == Device::Gpu) require_no_float64(*operation, types);

  for (const ArrayType& type : types) element_count(type.shape);  // Refuses one that is too large.
  Arrays outputs;
  outputs.reserve(types.size());
  {
    const ShortLock lock;  // Each node's allocation takes it, which is quicker when it is held.
    operation->outputs.resize(types.size());
    for (ArrayType& type : types) {
      outputs.push_back(make_output(operation, outputs.size(), std::move(type)));
    }
  }
  if (communicates(operation->primitive)) enqueue_communication(operation);
  return outputs;
}

Array emit(Primitive primitive, Arrays inputs) {
  return std::move(emit_all(std::move(primitive), std::move(inputs)).front());
}

void add_trace(Operation& operation, Trace& trace) {
  operation.traces = operation.traces.merged_with(TraceSet(trace.shared_from_this()));
  for (const auto& output : operation.outputs) output.lock()->traces = operation.traces;
}

Arrays outputs_of(const std::shared_ptr<Operation>& operation) {
  Arrays outputs;
  std::vector<ArrayType> types;
  const ShortLock lock;
  for (std::size_t index = 0; index < operation->outputs.size(); ++index) {
    if (auto value = operation->outputs[index].lock()) {
      outputs.emplace_back(std::move(value));
      continue;
    }
    if (types.empty()) types = output_types(operation->primitive, operation->inputs);
    outputs.push_back(make_output(operation, index, types[index]));
  }
  return outputs;
}

std::uint64_t next_serial() { return serial_counter; }

std::vector<std::shared_ptr<Operation>> topological_order(
    const Arrays& roots, const std::function<bool(const Value&)>& enter,
    const std::vector<std::shared_ptr<Operation>>& effects) {
  std::vector<std::shared_ptr<Operation>> found = effects;
  AddressTable seen;
  for (const auto& effect : effects) seen.insert(effect.get());
  const auto visit = [&](const Arrays& arrays) {
    for (const Array& array : arrays) {
      const Value& value = *array.value();
      auto producer = value.producer();
      if (producer && enter(value) && seen.insert(producer.get()).second) {
        found.push_back(std::move(producer));
      }
    }
  };
  visit(roots);
  for (std::size_t next = 0; next < found.size(); ++next) visit(found[next]->inputs);
  std::ranges::sort(found, {}, [](const auto& operation) { return operation->serial; });
  return found;
}

std::vector<ArrayType> types_of(const Arrays& arrays) {
  std::vector<ArrayType> types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back(array.type());
  return types;
}

}  // namespace plait
