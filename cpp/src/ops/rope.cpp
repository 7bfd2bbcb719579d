// Rotary position encoding: the angles in ops, and a composite that rotates the features by them.
#include "core/locking.h"
#include "graph/materialize.h"
#include "graph/node.h"
#include "graph/trace.h"
#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/promotion.h"
#include "plait/fast.h"
#include "plait/ops.h"

namespace plait::fast {
namespace {

/// For each pair of features, the positions that it takes to rotate by one radian.
Array periods(std::int64_t dims, std::optional<double> base, const std::optional<Array>& freqs,
              Dtype dtype) {
  if (base && !freqs) return power(*base, arange(0, dims, 2, dtype) / dims);
  if (base || !freqs) fail("rope", "give exactly one of base and freqs");
  if (freqs->shape() != Shape{dims / 2}) {
    fail("rope", "freqs must be a vector of dims / 2 = ", dims / 2, " elements, but has the shape ",
         to_string(freqs->shape()));
  }
  return astype(*freqs, dtype);
}

/// The position of each row of `x`, ready to broadcast against it.
Array row_positions(const Array& x, const Operand& offset) {
  Array start = cast_operand("rope", offset, Dtype::Int64);
  if (start.ndim() > 1 || (start.size() != 1 && start.size() != x.shape(0))) {
    fail("rope", "needs one offset, or one for each of ", x.shape(0),
         " sequences, but got the shape ", to_string(start.shape()));
  }
  start = reshape(start, with_extent(Shape(x.shape().size(), 1), 0, start.size()));
  return start + expand_dims(arange(x.shape(-2), Dtype::Int64), 1);
}

/// All that the angles depend on, if the offset is a number.
struct AngleKey {
  std::int64_t dims;
  std::optional<double> base;
  const Value* freqs;
  double scale;
  Scalar offset;
  std::int64_t positions;
  int rank;
  Dtype dtype;
  Device device;

  bool operator==(const AngleKey&) const = default;
};

/// Every layer of a model rotates by the same angles, and only `compile` would notice by itself. So
/// a call shares the cosines and sines of the one before it, while some graph still holds them.
class AngleCache {
 public:
  std::optional<Arrays> find(const AngleKey& key) const {
    // A running evaluation may be overwriting tables that only its own operations hold, unless they
    // are newer than it.
    const std::unique_lock lock(evaluation_mutex(), std::try_to_lock);
    auto cosines = cosines_.lock();
    auto sines = sines_.lock();
    if (!lock && first_unseen_serial() > serial_) return {};
    if (key_ != key || !cosines || !sines || freqs_.lock().get() != key.freqs) return {};
    return Arrays{Array(std::move(cosines)), Array(std::move(sines))};
  }

  void note(const AngleKey& key, const std::optional<Array>& freqs, const Arrays& tables,
            std::uint64_t serial) {
    key_ = key;
    serial_ = serial;
    freqs_ = freqs ? freqs->value() : nullptr;
    cosines_ = tables[0].value();
    sines_ = tables[1].value();
  }

 private:
  std::optional<AngleKey> key_;
  std::uint64_t serial_ = 0;    ///< From just before the tables were made.
  std::weak_ptr<Value> freqs_;  ///< So that another array at the same address is not taken for it.
  std::weak_ptr<Value> cosines_;
  std::weak_ptr<Value> sines_;
};

/// The cosines and the sines, ready to broadcast against the pairs of `x`.
Arrays angle_tables(const Array& x, std::int64_t dims, std::optional<double> base, double scale,
                    const Operand& offset, const std::optional<Array>& freqs) {
  const Dtype dtype = working_dtype(x.dtype());
  const auto make = [&](const Operand& start) {
    const Array positions = astype(row_positions(x, start), dtype) * scale;
    const Array angles = positions * reciprocal(periods(dims, base, freqs, dtype));
    return Arrays{cos(angles), sin(angles)};
  };
  if (offset.scalar() == nullptr || !open_traces().empty()) return make(offset);

  thread_local AngleCache latest;
  const AngleKey key{dims,
                     base,
                     freqs ? freqs->value().get() : nullptr,
                     scale,
                     *offset.scalar(),
                     x.shape(-2),
                     x.ndim(),
                     dtype,
                     default_device()};
  if (auto tables = latest.find(key)) return *std::move(tables);
  const std::uint64_t serial = next_serial();
  // A literal would be part of the plan, and so need a new one for each token.
  const Scalar& start = *offset.scalar();
  Arrays tables = make(start.fits(Dtype::Int64) ? Array(start, Dtype::Int64) : offset);
  latest.note(key, freqs, tables, serial);
  return tables;
}

Array rotate(const Rotate& spec, const Array& x, const Array& cosines, const Array& sines);

int partner_axis(const Rotate& spec) { return spec.interleaved ? -1 : -2; }

/// The first and the second features of the rotated pairs, in their working dtype.
Arrays pair_members(const Rotate& spec, const Array& x, std::int64_t pairs) {
  const Array features = widened(split_at(x, {2 * pairs}, -1)[0]);
  return unstack(unflatten(features, -1, spec.interleaved ? Shape{pairs, 2} : Shape{2, pairs}),
                 partner_axis(spec));
}

Arrays rotate_body(const Rotate& spec, const Arrays& inputs) {
  const Array& x = inputs[0];
  const Array& cosines = inputs[1];
  const Array& sines = inputs[2];
  const std::int64_t pairs = cosines.shape(-1);
  const Arrays members = pair_members(spec, x, pairs);
  const Array rotated =
      stack({members[0] * cosines - members[1] * sines, members[1] * cosines + members[0] * sines},
            partner_axis(spec));
  return {
      concatenate({astype(flatten(rotated, -2), x.dtype()), split_at(x, {2 * pairs}, -1)[1]}, -1)};
}

/// The negative of a broadcast is left a broadcast, and not written out for every head.
Array negated(const Array& a) {
  const auto producer = a.value()->producer();
  if (!producer || !std::holds_alternative<Broadcast>(producer->primitive)) return -a;
  return broadcast_to(-producer->inputs[0], a.shape());
}

Derivatives rotate_vjp(const Rotate& spec, const VjpArguments& given) {
  const Array& cotangent = given.cotangents[0].value();
  Derivatives derivatives(3);
  derivatives[0] = rotate(spec, cotangent, given.inputs[1], negated(given.inputs[2]));
  if (given.wanted[1] || given.wanted[2]) {
    const std::int64_t pairs = given.inputs[1].shape(-1);
    const Arrays members = pair_members(spec, given.inputs[0], pairs);
    const Arrays cotangents = pair_members(spec, cotangent, pairs);
    derivatives[1] = cotangents[0] * members[0] + cotangents[1] * members[1];
    derivatives[2] = cotangents[1] * members[0] - cotangents[0] * members[1];
  }
  return derivatives;
}

Array rotate(const Rotate& spec, const Array& x, const Array& cosines, const Array& sines) {
  auto rules = make_node<CompositeRules>(CompositeRules{
      .name = "rotate",
      .body = [spec](const Arrays& arrays) { return rotate_body(spec, arrays); },
      .kernel = spec,
      .vjp = [spec](const VjpArguments& given) { return rotate_vjp(spec, given); },
  });
  return emit(Composite{std::move(rules), {x.type()}}, {x, cosines, sines});
}

}  // namespace

Array rope(const Array& x, std::int64_t dims, bool traditional, std::optional<double> base,
           double scale, const Operand& offset, const std::optional<Array>& freqs) {
  require_floating("rope", "the input", x.dtype());
  if (x.ndim() < 3) {
    fail("rope", "needs the axes (batch, ..., positions, features), but got ", x.type());
  }
  if (dims <= 0 || dims % 2 != 0 || dims > x.shape(-1)) {
    fail("rope", "dims must be even, positive and at most the ", x.shape(-1), " features, but is ",
         dims);
  }
  require_integer("rope", "offsets", offset.dtype());
  const Arrays tables = angle_tables(x, dims, base, scale, offset, freqs);
  if (x.size() == 0) return x;
  const Shape pairs = with_extent(x.shape(), x.ndim() - 1, dims / 2);
  return rotate({traditional}, x, broadcast_to(tables[0], pairs), broadcast_to(tables[1], pairs));
}

}  // namespace plait::fast
