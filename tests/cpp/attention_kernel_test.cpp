// The attention kernels, against plain loops over the whole matrix of scores.
#include <doctest/doctest.h>

#include <limits>
#include <optional>

#include "forced_microkernels.h"
#include "kernel_harness.h"

namespace plait::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A row-major copy in double precision, with the axes (batch, heads, positions, features).
struct Table {
  Shape shape;
  std::vector<double> values;

  explicit Table(const Shape& extents) : shape(extents), values(element_count(extents)) {}
  explicit Table(const Operand& operand) : shape(operand.layout.shape) {
    for_each_index(shape, [&](const Index& index) { values.push_back(operand.get(index)); });
  }

  double* row(std::int64_t batch, std::int64_t head, std::int64_t position) {
    return values.data() + ((batch * shape[1] + head) * shape[2] + position) * shape[3];
  }
};

double dot(const double* x, const double* y, std::int64_t count) {
  double total = 0;
  for (std::int64_t index = 0; index < count; ++index) total += x[index] * y[index];
  return total;
}

void add_scaled(double* total, const double* term, double factor, std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) total[index] += factor * term[index];
}

/// The number of elements that are wrong by more than `tolerance` times the largest.
int mismatches(const Operand& actual, const Table& expected, double tolerance) {
  const Table got(actual);
  double largest = 1;
  for (const double value : expected.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  int count = 0;
  for (std::size_t index = 0; index < got.values.size(); ++index) {
    count += got.values[index] != expected.values[index] &&
             !(std::abs(got.values[index] - expected.values[index]) <= tolerance * largest);
  }
  return count;
}

struct Sizes {
  std::int64_t batch, groups, heads_per_group, queries, keys, features, value_features;
};

enum class MaskKind : std::uint8_t { None, Random, Band, Additive };

std::optional<Operand> draw_mask(Cases& cases, MaskKind kind, const Shape& shape) {
  if (kind == MaskKind::None) return std::nullopt;
  if (kind == MaskKind::Random) return cases.input(Dtype::Bool, shape, 0, 2);
  const Dtype dtype =
      kind == MaskKind::Band ? Dtype::Bool : cases.pick({Dtype::Float32, Dtype::BFloat16});
  const Operand mask(Layout{dtype, shape, {0, 0, shape[3], 1}});
  // Whole tiles are hidden and whole tiles are seen, and the first query sees nothing.
  for_each_index({1, 1, shape[2], shape[3]}, [&](const Index& index) {
    const bool is_seen = index[3] >= 64 && index[3] < 64 + 70 * index[2];
    mask.set(index, kind == MaskKind::Band ? is_seen : (is_seen ? cases.below(3) : -infinity));
  });
  return mask;
}

void check_attention(Cases& cases, const Sizes& sizes, Dtype dtype, bool causal, MaskKind kind) {
  const auto [batch, groups, per_group, length, key_count, features, value_features] = sizes;
  const auto by_query = [&](std::int64_t last) {
    return Shape{sizes.batch, sizes.groups * sizes.heads_per_group, sizes.queries, last};
  };
  const Attention spec{0.5F / static_cast<float>(features), causal};
  const std::vector primals{cases.input(dtype, by_query(features)),
                            cases.input(dtype, {batch, groups, key_count, features}),
                            cases.input(dtype, {batch, groups, key_count, value_features})};
  const Operand cotangent = cases.input(dtype, by_query(value_features));
  const Operand delta = cases.input(Dtype::Float32, by_query(1));
  const std::optional<Operand> mask = draw_mask(cases, kind, by_query(key_count));
  const auto with_mask = [&](std::vector<Operand> inputs) {
    if (mask) inputs.push_back(*mask);
    return inputs;
  };

  const Operand result(dtype, by_query(value_features));
  const Operand level(Dtype::Float32, by_query(1));
  run(CompositeKernel(spec), with_mask(primals), {result, level});
  std::vector<Operand> gradients;
  for (const Operand& primal : primals) gradients.emplace_back(dtype, primal.layout.shape);
  run(CompositeKernel(AttentionBackward{spec}),
      with_mask({primals[0], primals[1], primals[2], level, delta, cotangent}), gradients);

  Table queries(primals[0]), keys(primals[1]), values(primals[2]), cotangents(cotangent);
  Table results(result.layout.shape), levels(level.layout.shape);
  Table query_cotangents(queries.shape), key_cotangents(keys.shape), value_cotangents(values.shape);
  for_each_index(by_query(1), [&](const Index& index) {
    const std::int64_t item = index[0], head = index[1], query = index[2];
    const std::int64_t group = head / sizes.heads_per_group;
    const double* own = queries.row(item, head, query);
    const double* slope = cotangents.row(item, head, query);
    const std::int64_t end = causal ? query + 1 + sizes.keys - sizes.queries : sizes.keys;
    std::vector<double> weights;
    for (Index at = index; at[3] < end; ++at[3]) {
      double weight = std::exp(spec.scale * dot(own, keys.row(item, group, at[3]), sizes.features));
      if (mask) weight *= kind == MaskKind::Additive ? std::exp(mask->get(at)) : mask->get(at);
      weights.push_back(weight);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    *levels.row(item, head, query) = std::log(total);
    const double own_delta = delta.get(index);
    for (std::int64_t key = 0; total > 0 && key < end; ++key) {
      const double share = weights[key] / total;
      const double* value = values.row(item, group, key);
      const double score_cotangent =
          spec.scale * share * (dot(slope, value, sizes.value_features) - own_delta);
      add_scaled(results.row(item, head, query), value, share, sizes.value_features);
      add_scaled(value_cotangents.row(item, group, key), slope, share, sizes.value_features);
      add_scaled(key_cotangents.row(item, group, key), own, score_cotangent, sizes.features);
      add_scaled(query_cotangents.row(item, head, query), keys.row(item, group, key),
                 score_cotangent, sizes.features);
    }
  });

  const double tolerance = dtype == Dtype::Float32 ? 1e-5 : 0x1p-8;
  CHECK(mismatches(result, results, tolerance) == 0);
  CHECK(mismatches(level, levels, 1e-6) == 0);
  CHECK(mismatches(gradients[0], query_cotangents, tolerance) == 0);
  CHECK(mismatches(gradients[1], key_cotangents, tolerance) == 0);
  CHECK(mismatches(gradients[2], value_cotangents, tolerance) == 0);
}

TEST_CASE("attention and its backward pass match their definitions") {
  Cases cases;
  int trial = 0;
  for (const Sizes& sizes : std::initializer_list<Sizes>{
           {1, 1, 1, 1, 1, 1, 1},
           {2, 2, 2, 1, 150, 16, 32},  // These three have so few queries that they go by rows.
           {1, 1, 3, 3, 128, 21, 5},
           {1, 1, 1, 11, 3, 80, 16},
           {1, 2, 2, 2, 1400, 24, 24},  // These two take the keys in parts.
           {1, 1, 13, 1, 1560, 20, 29},
           {1, 1, 70, 1, 70, 3, 7},  // More heads than a block holds.
           {1, 2, 7, 19, 67, 5, 3},
           {1, 1, 1, 64, 192, 16, 16},
           {1, 1, 2, 140, 131, 4, 6},  // The backward pass takes these in parts.
           {2, 1, 1, 13, 20, 48, 70},
       }) {
    for (const auto kind : {MaskKind::None, MaskKind::Random, MaskKind::Band, MaskKind::Additive}) {
      for (const bool causal : {false, true}) {
        CAPTURE(trial);
        const Dtype dtype =
            cases.pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16, Dtype::Float16});
        check_attention(cases, sizes, dtype, causal, kind);
        ++trial;
      }
    }
  }
}

TEST_CASE("attention is right for every count of queries that streams its keys") {
  Cases cases;
  for (std::int64_t queries = 1; queries <= 11; ++queries) {
    for (const Dtype dtype : {Dtype::Float32, Dtype::BFloat16, Dtype::Float16}) {
      CAPTURE(queries);
      check_attention(cases, {1, 1, queries, 1, 85, 48, 112}, dtype, false, MaskKind::None);
    }
  }
}

TEST_CASE("attention of few queries is right for every count of keys in its last tile") {
  Cases cases;
  for (std::int64_t keys = 1; keys <= 82; ++keys) {
    CAPTURE(keys);
    const Dtype dtype = cases.pick({Dtype::Float32, Dtype::BFloat16});
    const MaskKind kind = cases.pick({MaskKind::None, MaskKind::Random});
    check_attention(cases, {1, 1, 1, 1 + keys % 3, keys, 16, 16}, dtype, keys % 2 == 0, kind);
  }
}

TEST_CASE("attention in bfloat16 is right with every microkernel") {
  for_each_microkernel([](const std::string& name) {
    if (multiplies_integers(name)) return;
    Cases cases;
    check_attention(cases, {1, 1, 2, 70, 131, 21, 38}, Dtype::BFloat16, true, MaskKind::None);
    check_attention(cases, {2, 2, 3, 45, 67, 8, 3}, Dtype::BFloat16, false, MaskKind::Random);
  });
}

TEST_CASE("the bits of attention's gradients do not depend on the number of threads") {
  Cases cases;
  const auto check_with = [&](Dtype dtype) {
    const Operand queries = cases.input(dtype, {1, 2, 300, 48});
    const Operand keys = cases.input(dtype, {1, 1, 300, 48});
    const Operand deltas = cases.input(Dtype::Float32, {1, 2, 300, 1});
    const Operand logsumexps(Dtype::Float32, {1, 2, 300, 1});
    const Attention spec{0.03F, true};
    run(CompositeKernel(spec), {queries, keys, keys},
        {Operand(dtype, {1, 2, 300, 48}), logsumexps});
    const auto gradients_with = [&](int threads) {
      const AssumedThreads assumed(threads);
      const std::vector<Operand> all = {
          {dtype, {1, 2, 300, 48}}, {dtype, {1, 1, 300, 48}}, {dtype, {1, 1, 300, 48}}};
      run(CompositeKernel(AttentionBackward{spec}),
          {queries, keys, keys, logsumexps, deltas, queries}, all);
      return std::vector{*all[0].memory, *all[1].memory, *all[2].memory};
    };
    CHECK((gradients_with(1) == gradients_with(64)));
  };
  check_with(Dtype::Float32);
  for_each_microkernel([&](const std::string& name) {
    if (!multiplies_integers(name)) check_with(Dtype::BFloat16);
  });
}

TEST_CASE("the bits of a decoded token's attention do not depend on the number of threads") {
  Cases cases;
  const Operand queries = cases.input(Dtype::Float32, {1, 16, 1, 32});
  const Operand keys = cases.input(Dtype::Float32, {1, 8, 2700, 32});
  const Operand mask = cases.input(Dtype::Bool, {1, 16, 1, 2700}, 0, 2);
  const auto results_with = [&](int threads) {
    const AssumedThreads assumed(threads);
    const std::vector<Operand> all = {{Dtype::Float32, {1, 16, 1, 32}},
                                      {Dtype::Float32, {1, 16, 1, 1}}};
    run(CompositeKernel(Attention{0.03F, false}), {queries, keys, keys, mask}, all);
    return std::vector{*all[0].memory, *all[1].memory};
  };
  CHECK((results_with(1) == results_with(64)));
}

TEST_CASE("prefetching keys that are out of the cache changes no bit of attention") {
  Cases cases;
  for (const Dtype dtype : {Dtype::Float32, Dtype::BFloat16}) {
    for (const std::int64_t queries : {1, 2, 7}) {
      const Operand keys(dtype, {1, 2, 213, 48});
      for_each_index(keys.layout.shape, [&](const Index& at) { keys.set(at, cases.below(9) - 4); });
      const Operand own = cases.input(dtype, {1, 2, queries, 48});
      const auto results_in = [&](double working_set_bytes) {
        const std::vector<Operand> all = {{dtype, {1, 2, queries, 48}},
                                          {Dtype::Float32, {1, 2, queries, 1}}};
        run(CompositeKernel(Attention{0.03F, false}), {own, keys, keys}, all, working_set_bytes);
        return std::vector{*all[0].memory, *all[1].memory};
      };
      CHECK((results_in(0) == results_in(1e12)));
    }
  }
}

void check_nan_in_last_key(Dtype dtype, std::int64_t length, std::int64_t features) {
  const Operand queries(dtype, {1, 1, length, features});
  const Operand keys(dtype, {1, 1, length, features});
  keys.set({0, 0, length - 1, 0}, std::numeric_limits<double>::quiet_NaN());
  const Operand result(dtype, {1, 1, length, features});
  const Operand level(Dtype::Float32, {1, 1, length, 1});
  run(CompositeKernel(Attention{1, true}), {queries, keys, queries}, {result, level});
  CHECK(result.get({0, 0, length - 2, 0}) == 0);
  CHECK(std::isnan(result.get({0, 0, length - 1, 0})));
}

TEST_CASE("attention passes on a NaN in a key that is seen, and no other") {
  for (const std::int64_t length : {2, 40}) check_nan_in_last_key(Dtype::Float32, length, 1);
  for_each_microkernel(
      [](const std::string& /*name*/) { check_nan_in_last_key(Dtype::BFloat16, 70, 21); });
}

}  // namespace
}  // namespace plait::testing
