// The lazy graph: values, and the operations that produce them.
//
// Threads share it. Any thread may look at any node at any time, holding each operation while it
// does. But an evaluation overwrites the arrays that only its own operations hold. So a thread that
// keeps an array which it was not given, and found among an operation's inputs or by a weak
// pointer, must hold `evaluation_mutex()`, unless the operation depends on an open trace, or is
// afterwards found to be newer than `first_unseen_serial()`.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/buffer.h"
#include "graph/node_allocator.h"
#include "graph/origin.h"
#include "graph/primitive.h"
#include "graph/trace_set.h"

namespace plait {

struct Storage {
  std::shared_ptr<Buffer> buffer;
  std::int64_t offset = 0;  ///< Of the first element, in bytes.
  Strides strides;

  std::byte* first() const { return buffer->data() + offset; }
};

struct Operation {
  Primitive primitive;
  Arrays inputs;
  /// Weak, so that a result nobody holds is not kept, and the graph has no cycles. Once the
  /// operation is shared, an entry is read through `output`.
  std::vector<std::weak_ptr<Value>, NodeAllocator<std::weak_ptr<Value>>> outputs;
  /// The traces whose arguments it depends on.
  TraceSet traces;
  /// Grows with each operation made, so sorting by it gives program order.
  std::uint64_t serial = 0;
  Origin origin;
  Device device = Device::Cpu;
  /// Whether work in the background failed and left it pending. Guarded by the evaluation mutex.
  bool was_left_by_failure = false;

  Operation(Primitive primitive, Arrays inputs);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Iterative, so that a long chain cannot overflow the stack.
  ~Operation();

  /// Null if nothing holds that result.
  std::shared_ptr<Value> output(std::size_t index) const;
};

/// A value has a producer until it is evaluated and storage afterwards. While a transform still
/// needs the graph, it has both.
struct Value {
  Value(ArrayType type, Storage storage);
  Value(ArrayType type, std::shared_ptr<Operation> producer, std::size_t index);

  const ArrayType type;
  /// Those of the operation that made it.
  TraceSet traces;

  /// Null until it is evaluated, and the same from then on.
  const Storage* storage() const { return is_stored_ ? &storage_ : nullptr; }
  /// Null only if there is storage. Another thread's evaluation may take it away between two calls.
  std::shared_ptr<Operation> producer() const;
  /// Its place among the producer's outputs.
  std::size_t index() const;
  /// Lets go of the graph behind an evaluated value, unless a transform still needs it.
  void detach();

  // These two are for the thread that holds the evaluation mutex.

  /// Gives it storage, unless it has some, and detaches it.
  void set_storage(Storage storage);
  /// Makes it the only result of another operation.
  void redirect(std::shared_ptr<Operation> producer);

 private:
  std::shared_ptr<Operation> producer_;
  std::size_t index_ = 0;
  Storage storage_;
  std::atomic<bool> is_stored_ = false;
  /// If false, `producer_` is null, which spares the weights of a model the lock.
  std::atomic<bool> has_producer_ = false;
};

/// Adds an operation to the graph, on the default device.
Arrays emit_all(Primitive primitive, Arrays inputs);
/// The same, for a primitive with one result.
Array emit(Primitive primitive, Arrays inputs);

/// Makes an operation that was just emitted, and its results, depend on the trace.
void add_trace(Operation& operation, Trace& trace);

/// Every result of the operation, including those that nobody held.
Arrays outputs_of(const std::shared_ptr<Operation>& operation);

/// The primitive that produces the array, if it is a `T` and the graph is still there.
template <class T>
std::shared_ptr<const T> produced_by(const Array& array) {
  const auto producer = array.value()->producer();
  const T* primitive = producer ? std::get_if<T>(&producer->primitive) : nullptr;
  return primitive ? std::shared_ptr<const T>(producer, primitive) : nullptr;
}

/// The serial that the next operation will have.
std::uint64_t next_serial();

/// The operations that `roots` depend on, in program order. The walk enters the producer of a value
/// only if `enter` says so. The `effects`, and the operations behind them, are included.
std::vector<std::shared_ptr<Operation>> topological_order(
    const Arrays& roots, const std::function<bool(const Value&)>& enter,
    const std::vector<std::shared_ptr<Operation>>& effects = {});

std::vector<ArrayType> types_of(const Arrays& arrays);

}  // namespace plait
