// The functions of the elementwise table: promotion, broadcasting, and dtypes that kernels lack.
#include <optional>

#include "graph/node.h"
#include "ops/checks.h"
#include "ops/promotion.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// The dtype that the kernel of `op` takes operands of `dtype` in.
Dtype kernel_dtype(ElementOp op, Dtype dtype) {
  const ElementOpInfo& info = info_of(op);
  if (contains(info.domain, dtype)) return dtype;
  if (info.domain == Domain::Boolean) return Dtype::Bool;
  if (dtype == Dtype::Bool && contains(info.domain, Dtype::UInt8)) return Dtype::UInt8;
  if (!is_inexact(dtype)) return Dtype::Float32;
  fail(info.name, "is not defined for ", dtype, "; it takes ",
       contains(info.domain, Dtype::Float32) ? "real numbers" : "integers and booleans");
}

/// Emits `op` on operands that already have its kernel's dtype and one shape.
Array emit_map(ElementOp op, Arrays operands) {
  Dtype dtype = operands.front().dtype();
  if (info_of(op).result == ResultKind::Boolean) dtype = Dtype::Bool;
  if (info_of(op).result == ResultKind::Component) dtype = Dtype::Float32;
  return emit(Map{op, dtype}, std::move(operands));
}

Array complex_abs(const Array& a) {
  const Array x = real(a);
  const Array y = imag(a);
  // Scaling keeps the squares in range, and the guard at zero keeps the derivative finite.
  const Array larger = stop_gradient(maximum(abs(x), abs(y)));
  const Array is_zero = equal(larger, 0);
  const Array scale = where(logical_or(is_zero, isinf(larger)), 1, larger);
  const Array squares = where(is_zero, 1, square(x / scale) + square(y / scale));
  return where(is_zero, 0, scale * sqrt(squares));
}

Array complex_sign(const Array& a) {
  const Array magnitude = abs(a);
  return a / where(equal(magnitude, 0), 1, magnitude);
}

/// What `op` means for a dtype outside its kernel's domain, if that is not just to convert first.
std::optional<Array> outside_domain(ElementOp op, const Array& a) {
  const bool is_bool = a.dtype() == Dtype::Bool;
  switch (op) {
    case ElementOp::Negative: fail("negative", "is not defined for bool; use logical_not");
    case ElementOp::Abs: return is_bool ? a : complex_abs(a);
    case ElementOp::Sign: return is_bool ? a : complex_sign(a);
    case ElementOp::Conjugate: return a;
    case ElementOp::Imag: return zeros_like(a);
    case ElementOp::BitwiseInvert: return is_bool ? std::optional(logical_not(a)) : std::nullopt;
    case ElementOp::Floor:
    case ElementOp::Ceil:
    case ElementOp::Rint: return is_complex(a.dtype()) ? std::nullopt : std::optional(a);
    default: return std::nullopt;
  }
}

Array apply(ElementOp op, const Array& a) {
  if (!contains(info_of(op).domain, a.dtype())) {
    if (std::optional<Array> result = outside_domain(op, a)) return *std::move(result);
  }
  return emit_map(op, {astype(a, kernel_dtype(op, a.dtype()))});
}

/// Common constant powers, by ops that are many times faster than the general one.
std::optional<Array> constant_power(const Array& base, const Scalar& constant) {
  const Dtype dtype = promote_types(base.dtype(), constant);
  if (!contains(Domain::Real, dtype)) return std::nullopt;
  const double exponent = constant.to_double();
  const Array x = astype(base, dtype);
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  if (!is_floating(dtype)) return std::nullopt;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return reciprocal(x);
  if (exponent != 3 && exponent != 4) return std::nullopt;
  const Array wide = widened(x);
  return astype(exponent == 3 ? square(wide) * wide : square(square(wide)), dtype);
}

Array complex_logaddexp(const Array& a, const Array& b) {
  const Array is_larger = real(a) > real(b);
  const Array larger = where(is_larger, a, b);
  const Array smaller = where(is_larger, b, a);
  const Array is_decided = logical_or(isneginf(real(smaller)), isposinf(real(larger)));
  return where(is_decided, larger, larger + log1p(exp(where(is_decided, 0, smaller - larger))));
}

/// A comparison in which one side is an integer beyond every value that the other can hold.
Array constant_comparison(ElementOp op, const Operand& a, const Operand& b) {
  const bool is_less = a.scalar() != nullptr ? a.scalar()->to_double() < 0  //
                                             : b.scalar()->to_double() > 0;
  const bool holds = op == ElementOp::NotEqual || (op != ElementOp::Equal && is_less);
  return full(broadcast_shapes(a.shape(), b.shape()), holds);
}

Array apply(ElementOp op, const Operand& a, const Operand& b) {
  const ElementOpInfo& info = info_of(op);
  if (op == ElementOp::Power && a.array() != nullptr && b.scalar() != nullptr) {
    if (std::optional<Array> result = constant_power(*a.array(), *b.scalar())) return *result;
  }
  const Dtype promoted = result_type(a, b);
  if (op == ElementOp::LogAddExp && is_complex(promoted)) {
    return complex_logaddexp(cast_operand(info.name, a, promoted),
                             cast_operand(info.name, b, promoted));
  }
  const Dtype dtype = kernel_dtype(op, promoted);
  if (info.result == ResultKind::Boolean && (overflows(a, dtype) || overflows(b, dtype))) {
    return constant_comparison(op, a, b);
  }
  const Shape shape = common_shape(info.name, a.shape(), b.shape());
  const Array result = emit_map(op, {broadcast_to(cast_operand(info.name, a, dtype), shape),
                                     broadcast_to(cast_operand(info.name, b, dtype), shape)});
  // Arithmetic on booleans gives booleans, though its kernels take bytes. A shift gives the bytes.
  const bool narrows = promoted == Dtype::Bool && contains(info.domain, Dtype::Int32) &&
                       info.domain != Domain::Integer;
  return narrows ? astype(result, Dtype::Bool) : result;
}

}  // namespace

#define PLAIT_FUNCTION_1(Op, name) \
  Array name(const Array& a) { return apply(ElementOp::Op, a); }
#define PLAIT_FUNCTION_2(Op, name) \
  Array name(const Operand& a, const Operand& b) { return apply(ElementOp::Op, a, b); }
#define PLAIT_FUNCTION(Op, name, arity, ...) PLAIT_FUNCTION_##arity(Op, name)
PLAIT_ELEMENTWISE_TABLE(PLAIT_FUNCTION)
#undef PLAIT_FUNCTION
#undef PLAIT_FUNCTION_2
#undef PLAIT_FUNCTION_1

Array where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const Dtype dtype = result_type(if_true, if_false);
  const Shape shape = common_shape("where", condition.shape(),
                                   common_shape("where", if_true.shape(), if_false.shape()));
  return emit(Map{ElementOp::Select, dtype},
              {broadcast_to(cast_operand("where", condition, Dtype::Bool), shape),
               broadcast_to(cast_operand("where", if_true, dtype), shape),
               broadcast_to(cast_operand("where", if_false, dtype), shape)});
}

Array stop_gradient(const Array& a) { return emit(StopGradient{}, {a}); }

Arrays depends(const Arrays& inputs, const Arrays& dependencies) {
  if (inputs.empty() || dependencies.empty()) return inputs;
  Arrays operands = inputs;
  operands.insert(operands.end(), dependencies.begin(), dependencies.end());
  return emit_all(Depends{inputs.size()}, std::move(operands));
}

}  // namespace plait
