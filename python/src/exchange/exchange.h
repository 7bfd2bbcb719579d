// Exchanging memory with other libraries, by Python's buffer protocol and by DLPack.
#pragma once

#include <optional>

#include "bindings.h"

namespace plait::python {

/// A copy of any buffer of numbers. Without a dtype, float64 becomes float32.
Array copy_buffer(nb::handle exporter, std::optional<Dtype> dtype);

/// Whether it has `__dlpack__`, or is a capsule that such a method gave.
bool offers_dlpack(nb::handle object);

/// A copy of a DLPack tensor or a buffer, with the dtype that `copy_buffer` would give. If
/// `shares`, an array over the same memory, or ValueError where that takes a conversion.
Array import_dlpack(nb::handle exporter, std::optional<Dtype> dtype, bool shares = false);

/// The array's elements in row-major order, in memory that no array uses.
ArrayData copy_of(const Array& array);

/// The slots by which `mx.array` lends its memory, read-only.
extern const PyType_Slot array_buffer_slots[];

}  // namespace plait::python
