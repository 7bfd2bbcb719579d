// The global random key, and how traces take it over.
#pragma once

#include <cstdint>
#include <functional>

#include "plait/array.h"

namespace plait {

/// The key that this thread sees: that of the innermost trace that owns one, else its own.
Array global_key();
void set_global_key(Array key);

/// Sets the key, and keeps a seed on another thread from replacing it.
void claim_global_key(Array key);
/// The same, and outside a trace that owns a key it also starts the stream of the threads that have
/// claimed none.
void seed_global_key(Array key, std::uint64_t seed);

/// Replaces the key by `advance(key)`.
void advance_global_key(const std::function<Array(const Array&)>& advance);

inline ArrayType key_type() { return {{2}, Dtype::UInt32}; }

}  // namespace plait
