// The buffer protocol. It gives a read-only copy, since PyTorch writes to a buffer whatever its
// flag.
#include <algorithm>
#include <exception>
#include <memory>
#include <utility>

#include "core/buffer.h"
#include "core/error.h"
#include "core/layout.h"
#include "exchange/exchange.h"

namespace plait::python {
namespace {

/// What a `Py_buffer` points to. It outlives any repointing of the Python array.
struct ExportedBuffer {
  ArrayData data;
  std::vector<Py_ssize_t> shape;
  std::vector<Py_ssize_t> strides;
};

[[noreturn]] void refuse(const char* reason) {
  throw nb::buffer_error(text("[array] ", reason).c_str());
}

const char* format_of(Dtype dtype) {
  constexpr bool long_is_wide = sizeof(long) == 8;  // NumPy's int64 is then `long`.
  switch (dtype) {
    case Dtype::Bool: return "?";
    case Dtype::UInt8: return "B";
    case Dtype::UInt16: return "H";
    case Dtype::UInt32: return "I";
    case Dtype::UInt64: return long_is_wide ? "L" : "Q";
    case Dtype::Int8: return "b";
    case Dtype::Int16: return "h";
    case Dtype::Int32: return "i";
    case Dtype::Int64: return long_is_wide ? "l" : "q";
    case Dtype::Float16: return "e";
    case Dtype::Float32: return "f";
    case Dtype::Float64: return "d";
    case Dtype::Complex64: return "Zf";
    case Dtype::BFloat16: break;
  }
  refuse("buffers have no format for bfloat16. Use astype(mx.float32), or view(mx.uint16)");
}

/// A copy with the array's own strides, unless it would have to include gaps.
ArrayData strided_copy_of(const Array& array) {
  ArrayData data = array.data();
  const auto [begin, end] = byte_reach({array.dtype(), array.shape(), data.strides});
  if (array.size() == 0 || end - begin > array.nbytes()) return copy_of(array);
  const auto copy = std::make_shared<const Buffer>(static_cast<std::size_t>(end - begin));
  std::copy(data.first + begin, data.first + end, copy->data());
  array.data();  // It throws if the elements lie in a file that has changed meanwhile.
  return {copy->data() - begin, std::move(data.strides), copy};
}

/// Returns a new array that owns the copy. `array` is a handle of its own, since evaluating may
/// repoint the Python object.
nb::object fill_view(const Array& array, Py_buffer& view, int flags) {
  const auto wants = [flags](int request) { return (flags & request) == request; };
  if (wants(PyBUF_WRITABLE)) refuse("an array's memory is read-only. np.array(a) makes a copy");
  if (array.ndim() > max_nesting) refuse("a buffer can have at most 64 axes");
  if (wants(PyBUF_F_CONTIGUOUS) && array.ndim() > 1) refuse("there is no column-major buffer");
  view.format = wants(PyBUF_FORMAT) ? const_cast<char*>(format_of(array.dtype())) : nullptr;

  auto exported = std::make_unique<ExportedBuffer>();
  const bool takes_gaps = wants(PyBUF_STRIDES) && !wants(PyBUF_C_CONTIGUOUS) &&
                          !wants(PyBUF_F_CONTIGUOUS) && !wants(PyBUF_ANY_CONTIGUOUS);
  exported->data = takes_gaps ? strided_copy_of(array) : copy_of(array);
  view.itemsize = size_of(array.dtype());
  exported->shape.assign(array.shape().begin(), array.shape().end());
  for (const auto stride : exported->data.strides)
    exported->strides.push_back(stride * view.itemsize);

  // An empty array may have no memory, and consumers expect an address.
  view.buf =
      array.size() > 0 ? const_cast<std::byte*>(exported->data.first) : static_cast<void*>(&view);
  view.len = array.nbytes();
  view.readonly = 1;
  view.ndim = wants(PyBUF_ND) ? array.ndim() : 1;
  view.shape = wants(PyBUF_ND) ? exported->shape.data() : nullptr;
  view.strides = wants(PyBUF_STRIDES) ? exported->strides.data() : nullptr;
  view.suboffsets = nullptr;
  nb::object owner = nb::cast(Array::over(array.type(), exported->data));
  view.internal = exported.release();
  return owner;
}

/// Whether `np.ndarray(buffer=self)` is asking, which it does twice, the first time to write.
bool is_from_ndarray(const PyObject* self, int flags) {
  thread_local const PyObject* asked_to_write = nullptr;
  const PyObject* const now = flags == (PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE) ? self : nullptr;
  return std::exchange(asked_to_write, now) == self && flags == PyBUF_ANY_CONTIGUOUS;
}

/// Sets the Python error for a C++ exception. Only a call through nanobind runs its translators.
void set_python_error(const std::exception_ptr& exception) noexcept {
  try {
    nb::cpp_function([exception] { std::rethrow_exception(exception); })();
  } catch (nb::python_error& error) {
    error.restore();
  }
}

/// Some consumers release the buffer at once, and go on reading it. PyTorch then holds `view->obj`,
/// and `np.ndarray` holds `self`, so those must keep the copy alive.
int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  try {
    if (!nb::inst_ready(self)) refuse("this array was never initialised");
    const bool holds_only_self = is_from_ndarray(self, flags);
    nb::object owner = fill_view(Array(*nb::inst_ptr<Array>(stand_in_for(self))), *view, flags);
    if (holds_only_self) nb::keep_alive_obj(self, owner);
    view->obj = owner.release().ptr();
  } catch (...) {
    set_python_error(std::current_exception());
    return -1;
  }
  return 0;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) noexcept {
  const std::unique_ptr<ExportedBuffer> exported(static_cast<ExportedBuffer*>(view->internal));
}

}  // namespace

ArrayData copy_of(const Array& array) {
  return Array::filled_by(array.type(), [&](std::byte* memory) { array.copy_to(memory); }).data();
}

const PyType_Slot array_buffer_slots[] = {
    {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
    {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
    {0, nullptr},
};

}  // namespace plait::python
