// Families of primitives that share a derivative rule.
#pragma once

#include "core/dispatch.h"
#include "graph/primitive.h"

namespace plait {

/// Their results are integers, or do not change with their operands.
template <class Kind>
concept ZeroDerivative =
    OneOf<Kind, Literal, Iota, RandomBits, CheckIndex, ArgSort, ArgReduce, StopGradient>;

template <class Kind>
concept ControlFlow = OneOf<Kind, Cond, Scan, While>;

inline bool is_linear(const Scatter& scatter) {
  return scatter.mode == ScatterMode::Assign || scatter.mode == ScatterMode::Add;
}
inline bool is_linear(const Reduce& reduce) { return reduce.combiner == Combiner::Sum; }
inline bool is_linear(const Cumulative& running) { return running.combiner == Combiner::Sum; }

/// Only between complex numbers and pairs of floats do the bytes keep their meaning.
inline bool is_linear(const Bitcast& bitcast, Dtype from) {
  const auto is_single = [](Dtype dtype) { return dtype == Dtype::Float32 || is_complex(dtype); };
  return is_single(from) && is_single(bitcast.dtype);
}

}  // namespace plait
