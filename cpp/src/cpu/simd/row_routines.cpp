// The routines for whole rows, written with vectors.
#include "cpu/axis/row_routines.h"

#include "cpu/simd/vector_math.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

std::int64_t whole_vectors(std::int64_t length) { return length & -std::int64_t{lanes}; }

/// Ignores NaN, which the sum that follows will catch.
float largest(const float* x, std::int64_t length) {
  Floats even = length % lanes == 0 ? broadcast(-infinity) : load_tail(x, length, -infinity);
  Floats odd = broadcast(-infinity);
  std::int64_t index = 0;
  for (; index + 2 * lanes <= length; index += 2 * lanes) {
    even = max(load(x + index), even);
    odd = max(load(x + index + lanes), odd);
  }
  if (index + lanes <= length) odd = max(load(x + index), odd);
  return reduce_lanes(max(even, odd), [](Floats a, Floats b) { return max(a, b); });
}

/// The sum of `term(x...)` over the elements of some rows. Chunks are added up in a double, so
/// that the error does not grow with the length.
template <class Term, class... Rows>
[[gnu::always_inline]] inline float sum_row(std::int64_t length, const Term& term, Rows... rows) {
  constexpr std::int64_t chunk = 64 * lanes;
  const std::int64_t end = whole_vectors(length);
  // Two running sums hide the latency of one.
  Floats even = {};
  if (end < length) {
    // The last vector of a long row overlaps the one before it.
    const Ints lane = lane_indices();
    const auto count = static_cast<int>(length - end);
    even = end == 0 ? (lane < count ? term(load_first(rows, count)...) : even)
                    : (lane < lanes - count ? even : term(load(rows + length - lanes)...));
  }
  double total = 0;
  for (std::int64_t index = 0;; even = Floats{}) {
    const std::int64_t stop = index + chunk < end ? index + chunk : end;
    Floats odd = {};
    for (; index + lanes < stop; index += 2 * lanes) {
      even += term(load(rows + index)...);
      odd += term(load(rows + index + lanes)...);
    }
    if (index < stop) even += term(load(rows + index)...);
    total += sum_lanes(even + odd);
    if (stop == end) return static_cast<float>(total);
    index = stop;
  }
}

/// results = function(x...) for the elements of some rows, of which the results may be one.
template <class Function, class... Rows>
[[gnu::always_inline]] inline void map_row(float* results, std::int64_t length,
                                           const Function& function, Rows... rows) {
  if (length < lanes) return store_first(results, function(load_first(rows, length)...), length);
  // The last vector may overlap the one before it, so it is read before anything is overwritten.
  const Floats last = function(load(rows + length - lanes)...);
  for (std::int64_t index = 0; index < length - lanes; index += lanes) {
    store(results + index, function(load(rows + index)...));
  }
  store(results + length - lanes, last);
}

const float* row_of(const RowCall& call, int input, std::int64_t row) {
  return call.inputs[input].first + row * call.inputs[input].stride;
}

constexpr auto identity = [](Floats x) { return x; };

/// For rows that fit one vector, as a router's do.
void short_softmax(const RowCall& call) {
  const Ints is_element = lane_indices() < static_cast<int>(call.length);
  for (std::int64_t row = 0; row < call.rows; ++row) {
    const Floats x = is_element ? load_first(row_of(call, 0, row), call.length) : -infinity;
    const Floats weights =
        flushed_exp(x - reduce_lanes(x, [](Floats a, Floats b) { return max(a, b); }));
    store_first(call.results + row * call.length, weights / sum_lanes(weights), call.length);
  }
}

void softmax(const RowCall& call) {
  const std::int64_t length = call.length;
  if (length <= lanes) return short_softmax(call);
  // Each stage takes every row before the next starts, so that short rows overlap in the processor.
  for (std::int64_t row = 0; row < call.rows; ++row) {
    call.results[row * length] = largest(row_of(call, 0, row), length);
  }
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float* results = call.results + row * length;
    const float shift = results[0];
    map_row(
        results, length, [=](Floats x) { return flushed_exp(x - shift); }, row_of(call, 0, row));
  }
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float* results = call.results + row * length;
    const float factor = 1 / sum_row(length, identity, results);
    map_row(results, length, [=](Floats weight) { return weight * factor; }, results);
  }
}

void softmax_backward(const RowCall& call) {
  for (std::int64_t row = 0; row < call.rows; ++row) {
    const float* probabilities = row_of(call, 0, row);
    const float* cotangents = row_of(call, 1, row);
    const float expected = sum_row(
        call.length, [](Floats probability, Floats cotangent) { return probability * cotangent; },
        probabilities, cotangents);
    map_row(
        call.results + row * call.length, call.length,
        [=](Floats probability, Floats cotangent) { return probability * (cotangent - expected); },
        probabilities, cotangents);
  }
}

void logsumexp(const RowCall& call) {
  for (std::int64_t row = 0; row < call.rows; ++row) {
    call.results[row] = largest(row_of(call, 0, row), call.length);
  }
  for (std::int64_t row = 0; row < call.rows; ++row) {
    const float* x = row_of(call, 0, row);
    const float shift = call.results[row];
    if (__builtin_isfinite(shift)) {
      const auto weight = [=](Floats value) { return flushed_exp(value - shift); };
      call.results[row] += __builtin_logf(sum_row(call.length, weight, x));
    } else if (sum_row(
                   call.length, [](Floats value) { return value != value ? value : 0; }, x) != 0) {
      call.results[row] = __builtin_nanf("");
    }
  }
}

/// A norm computes (x - mean) * scale. The mean is zero for RMSNorm.
struct NormStatistics {
  float mean;
  float scale;
};

[[gnu::always_inline]] inline NormStatistics statistics_of(const float* x, std::int64_t length,
                                                           const Norm& spec) {
  const auto count = static_cast<float>(length);
  const float mean = spec.centred ? sum_row(length, identity, x) / count : 0;
  const float squares =
      sum_row(length, [=](Floats value) { return (value - mean) * (value - mean); }, x);
  return {mean, 1 / __builtin_sqrtf(squares / count + spec.epsilon)};
}

void norm(const RowCall& call) {
  const float* weights = call.inputs[1].first;
  const float* biases = call.inputs[2].first;
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float* results = call.results + row * call.length;
    const float* x = row_of(call, 0, row);
    const NormStatistics statistics = statistics_of(x, call.length, call.options.norm);
    const auto plain = [=](Floats value) { return (value - statistics.mean) * statistics.scale; };
    const auto weighted = [=](Floats value, Floats weight) { return plain(value) * weight; };
    const auto biased = [=](Floats value, Floats weight, Floats bias) {
      return fma(plain(value), weight, bias);
    };
    if (biases != nullptr) {
      map_row(results, call.length, biased, x, weights, biases);
    } else if (weights != nullptr) {
      map_row(results, call.length, weighted, x, weights);
    } else {
      map_row(results, call.length, plain, x);
    }
  }
}

void norm_backward(const RowCall& call) {
  const std::int64_t length = call.length;
  const auto count = static_cast<float>(length);
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float* results = call.results + row * length;
    const float* x = row_of(call, 0, row);
    const float* cotangents = row_of(call, 1, row);
    if (const float* weights = call.inputs[2].first) {
      map_row(results, length, [](Floats a, Floats b) { return a * b; }, cotangents, weights);
      cotangents = results;
    }
    const NormStatistics statistics = statistics_of(x, length, call.options.norm);
    const auto normal = [=](Floats value) { return (value - statistics.mean) * statistics.scale; };
    // The parts of the cotangent that would only shift or rescale the row are taken out.
    const float shift =
        call.options.norm.centred ? sum_row(length, identity, cotangents) / count : 0;
    const float projection =
        sum_row(
            length, [=](Floats value, Floats cotangent) { return normal(value) * cotangent; }, x,
            cotangents) /
        count;
    map_row(
        results, length,
        [=](Floats value, Floats cotangent) {
          return (cotangent - shift - normal(value) * projection) * statistics.scale;
        },
        x, cotangents);
  }
}

/// Calls `rotate(results, x, cosines, sines)` for each row, and copies the features that stay.
template <class Rotation>
void rotate_rows(const RowCall& call, const Rotation& rotate) {
  for (std::int64_t row = 0; row < call.rows; ++row) {
    float* results = call.results + row * call.length;
    const float* x = row_of(call, 0, row);
    rotate(results, x, row_of(call, 1, row), row_of(call, 2, row));
    for (std::int64_t index = 2 * call.options.pairs; index < call.length; ++index) {
      results[index] = x[index];
    }
  }
}

void rotate_halves(const RowCall& call) {
  const std::int64_t pairs = call.options.pairs;
  rotate_rows(call, [=](float* results, const float* x, const float* cosines, const float* sines) {
    const auto first = [](Floats p, Floats q, Floats cos, Floats sin) { return p * cos - q * sin; };
    const auto second = [](Floats p, Floats q, Floats cos, Floats sin) {
      return q * cos + p * sin;
    };
    map_row(results, pairs, first, x, x + pairs, cosines, sines);
    map_row(results + pairs, pairs, second, x, x + pairs, cosines, sines);
  });
}

void rotate_interleaved(const RowCall& call) {
  const std::int64_t pairs = call.options.pairs;
  rotate_rows(call, [=](float* __restrict results, const float* x, const float* cosines,
                        const float* sines) {
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
      results[2 * pair] = x[2 * pair] * cosines[pair] - x[2 * pair + 1] * sines[pair];
      results[2 * pair + 1] = x[2 * pair + 1] * cosines[pair] + x[2 * pair] * sines[pair];
    }
  });
}

constexpr RowRoutines table = {
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .logsumexp = logsumexp,
    .norm = norm,
    .norm_backward = norm_backward,
    .rotate_halves = rotate_halves,
    .rotate_interleaved = rotate_interleaved,
};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const RowRoutines& routines_for<RowRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
