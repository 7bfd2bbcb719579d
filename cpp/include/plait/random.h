// Random numbers from the counter-based generator Threefry.
//
// The same key gives the same numbers. A function that is given none splits one off the global key.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/ops/arguments.h"

#pragma GCC visibility push(default)
namespace plait::random {

/// A key is two uint32 words.
using OptionalKey = std::optional<Array>;

Array key(std::uint64_t seed);
/// Sets this thread's global key. The threads that have set none then share another stream from
/// the same seed.
void seed(std::uint64_t seed);
/// `count` independent keys, as the rows of an array.
Array split(const Array& key, std::int64_t count = 2);

/// Unsigned integers of `width` bytes (1, 2, 4 or 8), with every bit random.
Array bits(const Shape& shape, int width = 4, const OptionalKey& key = {});

// The parameters of a distribution must broadcast to `shape`.

/// Floats in [low, high). Rounding to the dtype can give `high`, though never 1 for [0, 1).
Array uniform(const Operand& low, const Operand& high, const Shape& shape = {},
              Dtype dtype = Dtype::Float32, const OptionalKey& key = {});
/// Integers in [low, high).
Array randint(const Operand& low, const Operand& high, const Shape& shape = {},
              Dtype dtype = Dtype::Int32, const OptionalKey& key = {});
/// With mean `loc` (0) and standard deviation `scale` (1).
Array normal(const Shape& shape = {}, Dtype dtype = Dtype::Float32,
             const std::optional<Operand>& loc = {}, const std::optional<Operand>& scale = {},
             const OptionalKey& key = {});
/// Float32 vectors with a mean (..., n) and a covariance (..., n, n), which may be singular. The
/// leading axes of both broadcast with `shape`.
Array multivariate_normal(const Array& mean, const Array& covariance, const Shape& shape = {},
                          const OptionalKey& key = {});
/// The standard normal, held between two bounds. The shape defaults to theirs.
Array truncated_normal(const Operand& lower, const Operand& upper,
                       const std::optional<Shape>& shape = {}, Dtype dtype = Dtype::Float32,
                       const OptionalKey& key = {});
/// True with probability `p`. The shape defaults to that of `p`.
Array bernoulli(const Operand& p = 0.5, const std::optional<Shape>& shape = {},
                const OptionalKey& key = {});
Array gumbel(const Shape& shape = {}, Dtype dtype = Dtype::Float32, const OptionalKey& key = {});
Array laplace(const Shape& shape = {}, Dtype dtype = Dtype::Float32, double loc = 0,
              double scale = 1, const OptionalKey& key = {});

/// uint32 positions along `axis`, drawn with the probabilities softmax(logits). The result has the
/// other axes of `logits`, broadcast to `shape` or followed by `num_samples`: give one at most.
Array categorical(const Array& logits, int axis = -1, const std::optional<Shape>& shape = {},
                  std::optional<std::int64_t> num_samples = {}, const OptionalKey& key = {});

/// The uint32 numbers below `count`, shuffled.
Array permutation(std::int64_t count, const OptionalKey& key = {});
/// `a`, shuffled along an axis.
Array permutation(const Array& a, int axis = 0, const OptionalKey& key = {});

}  // namespace plait::random
#pragma GCC visibility pop
