// Hashes of primitives, for finding equal ones.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "graph/primitive.h"

namespace plait {

inline std::size_t hash_combine(std::size_t hash, std::size_t number) {
  return hash * 1000003 + number;
}

template <class Number>
std::size_t hash_combine(std::size_t hash, const std::vector<Number>& numbers) {
  for (const Number number : numbers) hash = hash_combine(hash, static_cast<std::size_t>(number));
  return hash;
}

/// Equal primitives have equal hashes. It covers what the passes of a loop commonly vary.
inline std::size_t hash_of(const Primitive& primitive) {
  const std::size_t kind = primitive.index();
  const auto with_number = [&](const Scalar& number) {
    return hash_combine(kind, std::hash<double>{}(number.to_double()));
  };
  if (const auto* slice = std::get_if<Slice>(&primitive)) {
    return hash_combine(hash_combine(kind, slice->starts), slice->shape);
  }
  if (const auto* update = std::get_if<SliceUpdate>(&primitive))
    return hash_combine(kind, update->starts);
  if (const auto* iota = std::get_if<Iota>(&primitive)) return with_number(iota->start);
  if (const auto* literal = std::get_if<Literal>(&primitive)) return with_number(literal->value);
  return kind;
}

}  // namespace plait
