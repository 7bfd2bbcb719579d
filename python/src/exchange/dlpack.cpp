// DLPack in both directions, through nanobind's description of a tensor.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "core/buffer.h"
#include "core/error.h"
#include "exchange/exchange.h"
#include "graph_references.h"
#include "plait/ops.h"

namespace plait::python {
namespace {

using Tensor = nb::ndarray<nb::ro>;
using Pair = std::pair<int, int>;

/// Devices share memory, so the host can read every array.
constexpr Pair host_device = {nb::device::cpu::value, 0};

nb::dlpack::dtype dlpack_dtype(Dtype dtype) {
  using enum nb::dlpack::dtype_code;
  nb::dlpack::dtype_code code = Float;
  if (is_integer(dtype)) code = is_unsigned(dtype) ? UInt : Int;
  if (is_complex(dtype)) code = Complex;
  if (dtype == Dtype::Bool) code = Bool;
  if (dtype == Dtype::BFloat16) code = Bfloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<Dtype> dtype_in(const Tensor& tensor) {
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<Dtype>(number);
    if (dlpack_dtype(dtype) == tensor.dtype()) return dtype;
  }
  return std::nullopt;
}

/// A Python object that shows the memory in the protocol of `Framework`, and holds `owner`.
template <class Framework>
nb::object described(const void* first, const Shape& shape, const std::int64_t* strides,
                     nb::dlpack::dtype dtype, nb::handle owner) {
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  // An empty array may have no memory, and consumers expect an address.
  alignas(Buffer::alignment) static constexpr std::byte nothing[1]{};
  return nb::ndarray<Framework, nb::ro>(first != nullptr ? first : nothing, extents.size(),
                                        extents.data(), owner, strides, dtype, host_device.first)
      .cast(nb::rv_policy::reference);
}

nb::object export_dlpack(const Array& self, nb::handle /*stream*/, std::optional<Pair> max_version,
                         std::optional<Pair> device, std::optional<bool> copy) {
  if (device.value_or(host_device) != host_device) {
    throw nb::buffer_error("[array] arrays are in the host's memory, and go to no other device");
  }
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): evaluating may repoint `self`.
  const Array array = self;
  ArrayData data = array.data();
  // PyTorch ignores that memory is marked read-only, so memory is shared only on request. It also
  // aborts on a negative stride.
  const bool is_reversed = std::ranges::any_of(data.strides, [](auto step) { return step < 0; });
  if (is_reversed && copy == false) {
    throw nb::buffer_error("[array] a reversed array can be exported only as a copy");
  }
  if (copy != false) data = copy_of(array);
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(data.owner),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return described<nb::array_api>(data.first, array.shape(), data.strides.data(),
                                  dlpack_dtype(array.dtype()), owner)
      .attr("__dlpack__")("max_version"_a = max_version);
}

Tensor tensor_in(nb::handle given) {
  // PyTorch may conjugate or negate a tensor by a flag alone, which DLPack cannot carry.
  const nb::object exporter = nb::hasattr(given, "resolve_conj")
                                  ? given.attr("resolve_conj")().attr("resolve_neg")()
                                  : nb::borrow(given);
  Tensor tensor;
  if (exporter.is_none() || !nb::try_cast(exporter, tensor, false)) {
    // The exporter's own reason is the best one.
    if (nb::hasattr(exporter, "__dlpack__")) exporter.attr("__dlpack__")();
    throw nb::type_error(
        text("[from_dlpack] needs a DLPack tensor that has not been consumed, or a "
             "buffer, not this ",
             class_name(exporter))
            .c_str());
  }
  if (tensor.device_type() != host_device.first) {
    fail("from_dlpack", "the tensor is on another device; move it to the CPU first");
  }
  return tensor;
}

Array shared(Tensor tensor, const ArrayType& type) {
  const auto* first = static_cast<const std::byte*>(tensor.data());
  Strides strides(tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim());
  return Array::over(type, {first, std::move(strides), graph_reference(std::move(tensor))});
}

}  // namespace

bool offers_dlpack(nb::handle object) {
  return PyCapsule_IsValid(object.ptr(), "dltensor") != 0 ||
         PyCapsule_IsValid(object.ptr(), "dltensor_versioned") != 0 ||
         nb::hasattr(object.type(), "__dlpack__");
}

Array import_dlpack(nb::handle exporter, std::optional<Dtype> dtype, bool shares) {
  // A buffer can describe more, such as another byte order.
  if (!shares && PyObject_CheckBuffer(exporter.ptr()) != 0) return copy_buffer(exporter, dtype);
  Tensor tensor = tensor_in(exporter);
  const Shape shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const std::optional<Dtype> stored = dtype_in(tensor);
  if (shares) {
    const auto usual = stored == Dtype::Float64 ? Dtype::Float32 : stored;
    if (!stored || stored != (dtype ? dtype : usual)) {
      fail("from_dlpack", "the elements must be converted, which takes a copy. To share float64, ",
           "use asarray(x, mx.float64, copy=False)");
    }
    return shared(std::move(tensor), {shape, *stored});
  }
  const nb::dlpack::dtype complex128{dlpack_dtype(Dtype::Complex64).code, 128, 1};
  if (!stored && tensor.dtype() != complex128) {
    fail("from_dlpack", "no dtype holds these ", int{tensor.dtype().bits}, "-bit elements");
  }
  const auto as_buffer = [&](nb::dlpack::dtype elements) {
    return described<nb::memview>(tensor.data(), shape, tensor.stride_ptr(), elements, {});
  };
  if (stored != Dtype::BFloat16) return copy_buffer(as_buffer(tensor.dtype()), dtype);
  const Array bits = copy_buffer(as_buffer(dlpack_dtype(Dtype::UInt16)), {});
  return astype(view(bits, Dtype::BFloat16), dtype.value_or(Dtype::BFloat16));
}

void bind_dlpack(nb::module_& module, ArrayClass& array) {
  array.def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
            "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
            "A DLPack capsule that holds a copy, so that the consumer's writes reach no array.\n\n"
            "With `copy=False` it shares the array's memory, which must then not be written to.");
  array.def(
      "__dlpack_device__", [](const Array&) { return host_device; },
      "The host, whose memory every device shares.");
  module.def(
      "from_dlpack",
      [](nb::handle x, std::optional<bool> copy) {
        const Array* own = array_in(x);
        return own != nullptr ? *own : import_dlpack(x, {}, copy == false);
      },
      "x"_a, nb::kw_only(), "copy"_a = nb::none(),
      "An array with the values of another library's tensor. float64 becomes float32.\n\n"
      "It is a copy, so that later writes to `x` cannot reach it. With `copy=False` it shares the\n"
      "memory, which must then not change while the array, or work that is waiting on it, lives.");
}

}  // namespace plait::python
