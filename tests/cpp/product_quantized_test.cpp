// The kernels for quantized weights, against codes that are packed one bit at a time.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "forced_microkernels.h"
#include "quantized_operands.h"

namespace plait::product_testing {
namespace {

/// Matrices (columns, depth) as (depth, columns).
std::vector<double> transposed_matrices(const std::vector<double>& values, Size size) {
  std::vector<double> turned(values.size());
  const std::int64_t area = size.depth * size.columns;
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    const std::int64_t within = index % area;
    turned.data()[index - within + within % size.depth * size.columns + within / size.depth] =
        values.data()[index];
  }
  return turned;
}

enum class Routes { None, Ids, IdsAndRows };

struct Case {
  Size size;
  QuantizedMM spec;
  Routes routes = Routes::None;
  Dtype x_dtype = Dtype::Float32;
  Dtype scale_dtype = Dtype::BFloat16;
  Dtype result_dtype = Dtype::Float32;
  Order x_order = Order::RowMajor;
  std::array<Order, 3> orders{};
};

void check_product(const Case& test) {
  const auto [batch, rows, depth, columns] = test.size;
  const std::int64_t experts = test.routes == Routes::None ? batch : 3;
  const std::int64_t stored = test.routes == Routes::IdsAndRows ? 4 : batch;
  Packed weights(
      test.spec.transposed ? Shape{experts, columns, depth} : Shape{experts, depth, columns},
      test.spec.format, test.scale_dtype, test.orders);
  Operand x = small_integers({stored, rows, depth}, test.x_dtype, test.x_order);
  Ids ids = counting(batch);
  Ids positions = counting(batch);
  std::vector<Ids> lists;
  if (test.routes != Routes::None) lists.push_back(ids = pick_ids(batch, experts, false));
  if (test.routes == Routes::IdsAndRows) lists.push_back(positions = pick_positions(batch, stored));

  const Shape shape = {batch, rows, columns};
  Operand result = run_on(test.spec, weights.after({&x}), lists, {shape, test.result_dtype});
  const auto right =
      test.spec.transposed ? transposed_matrices(weights.values(), test.size) : weights.values();
  const auto expected_with = [&](Dtype weight_dtype) {
    const auto rounded = holding(right, {std::ssize(right)}, weight_dtype).values();
    return holding(gathered_products(taken(x.values(), positions, rows * depth), rounded, ids,
                                     test.size),
                   shape, test.result_dtype)
        .values();
  };
  auto expected = expected_with(Dtype::Float64);
  const auto values = result.values();
  if (test.result_dtype == Dtype::BFloat16) {
    // Each row may take the weights rounded to bfloat16 instead.
    const auto other = expected_with(Dtype::BFloat16);
    for (std::int64_t start = 0; start < std::ssize(values); start += columns) {
      if (!std::equal(&other[start], &other[start] + columns, &values[start])) continue;
      std::copy_n(&other[start], columns, &expected[start]);
    }
  }
  INFO("size ", to_string({batch, rows, depth, columns}), ", ", test.spec.format.bits,
       " bits in groups of ", test.spec.format.group_size, ", transposed ", test.spec.transposed);
  CHECK((values == expected));
}

/// x (1, M, K) times the transpose of weights (1, N, K), in float32.
std::vector<double> transposed_product(Operand& x, Packed& weights) {
  const Shape shape = with_last(x.layout.shape, weights.words.layout.shape[1]);
  return run_on(QuantizedMM{weights.format, true}, weights.after({&x}), {}, {shape, Dtype::Float32})
      .values();
}

std::array<Order, 3> pick_orders() {
  if (generator()() % 2 == 0) return {};
  if (generator()() % 4 == 0) return {Order::SharedBatch, Order::SharedBatch, Order::SharedBatch};
  return {pick(all_orders), pick(all_orders), pick(all_orders)};
}

TEST_CASE("Dequantize is right for every format, dtype and layout") {
  for (const QuantizedFormat& format : all_formats()) {
    for (const Dtype dtype : float_dtypes) {
      const std::int64_t columns = std::int64_t{format.group_size} * pick(std::array{1, 3, 9});
      const Shape shape = pick(std::array{Shape{19, columns}, Shape{2, 1, 3, 2, columns}});
      Packed weights(shape, format, dtype, pick_orders());
      Operand result = run_on(Dequantize{format, dtype}, weights.after({}), {}, {shape, dtype});
      INFO(format.bits, " bits in groups of ", format.group_size, ", shape ", to_string(shape));
      CHECK((result.values() == holding(weights.values(), shape, dtype).values()));
    }
  }
}

Case pick_case(QuantizedFormat format, std::int64_t rows, bool transposed) {
  Case test = {.size = {pick(std::array{1, 2, 7}), rows, 0, 0},
               .spec = {format, transposed},
               .routes = pick(std::array{Routes::None, Routes::Ids, Routes::IdsAndRows}),
               .x_dtype = pick(float_dtypes),
               .scale_dtype = pick(float_dtypes),
               .x_order = generator()() % 2 == 0 ? Order::RowMajor : pick(all_orders),
               .orders = pick_orders()};
  if (test.x_dtype == test.scale_dtype) test.result_dtype = test.x_dtype;
  test.size.depth = std::int64_t{format.group_size} * pick(std::array{1, 2, 3});
  test.size.columns = pick(std::array{1, 3, 4, 9, 18});
  if (!transposed) std::swap(test.size.depth, test.size.columns);
  return test;
}

TEST_CASE("A quantized product is right for any mix of formats, sizes, routes and layouts") {
  for (int trial = 0; trial < 320; ++trial) {
    check_product(
        pick_case(pick(all_formats()), pick(std::array{1, 1, 2, 3, 4, 9, 14}), trial % 3 != 0));
  }
}

TEST_CASE("Every microkernel is right for quantized weights") {
  for_each_microkernel([](const std::string& name) {
    int taken = 0;
    for (const QuantizedFormat& format : all_formats()) {
      const bool transposed = multiplies_integers(name) || generator()() % 2 == 0;
      Case test = pick_case(format, pick(std::array{12, 17, 34}), transposed);
      test.size.batch = std::min<std::int64_t>(test.size.batch, 2);
      test.scale_dtype = test.x_dtype = test.result_dtype = Dtype::BFloat16;
      if (multiplies_integers(name)) test.x_dtype = test.result_dtype = Dtype::Float32;
      check_product(test);
      taken += latest_estimate.microkernel == name ? 1 : 0;
    }
    CHECK(taken >= 10);
    constexpr Dtype half = Dtype::BFloat16;
    const Dtype dtype = multiplies_integers(name) ? Dtype::Float32 : half;
    check_product({{1, 12, 2176, 35}, {{4, 64}, true}, Routes::None, dtype, half, dtype});
    check_product({{1, 12, 45, 288}, {mxfp4, false}, Routes::None, dtype, half, dtype});
  });
}

TEST_CASE("A quantized GEMV is right for every count of groups in its last vector") {
  for (const QuantizedFormat format : all_formats()) {
    for (std::int64_t groups = 1; groups <= 17 && format.group_size <= 32; ++groups) {
      check_product({{1, 1, groups * format.group_size, 5}, {format, true}});
    }
  }
}

TEST_CASE("A quantized product is right across the edges of its blocks") {
  for (const QuantizedFormat format :
       {QuantizedFormat{2, 32}, {3, 128}, {4, 64}, {5, 32}, {6, 64}, {8, 128}, mxfp4}) {
    check_product({{1, 2, 4096 + 384, 5}, {format, true}});
    check_product({{1, 1, 128, 1100}, {format, true}});
    check_product({{1, 13, 640, 70}, {format, true}});
    check_product({{1, 5, 270, 384}, {format, false}});
    check_product({{1, 5, 3, 1408}, {format, false}});
    check_product({{2, 2, 0, 128}, {format, true}});
    check_product({{2, 2, 0, 128}, {format, false}, Routes::Ids});
  }
}

/// The largest error of a product, as a share of the sum over the depth of the largest possible
/// weight times the largest of each `span` elements of x.
double worst_error(Size size, QuantizedFormat format, Dtype scale_dtype, double magnitude, int span,
                   Dtype x_dtype = Dtype::Float32) {
  Packed weights({1, size.columns, size.depth}, format, scale_dtype);
  Operand x({1, size.rows, size.depth}, x_dtype);
  std::normal_distribution<double> normal;
  x.fill([&] { return magnitude * normal(generator()) * (generator()() % 100 == 0 ? 1000 : 1); });
  const auto result = transposed_product(x, weights);
  auto left = x.values();
  const auto exact =
      gathered_products(left, transposed_matrices(weights.values(), size), {0}, size);
  for (double& value : left) value = std::abs(value);
  for (auto first = left.begin(); first != left.end(); first += span) {
    std::fill_n(first, span, double{*std::max_element(first, first + span)});
  }
  const std::vector<double> largest(size.depth * size.columns, (1 << format.bits) + 15);
  const auto reach = gathered_products(left, largest, {0}, size);
  double worst = 0;
  for (std::size_t index = 0; index < exact.size(); ++index) {
    REQUIRE(std::isfinite(result[index]));
    worst = std::max(worst, std::abs(result[index] - exact[index]) / reach[index]);
  }
  return worst;
}

TEST_CASE("A quantized product of a few rows keeps the precision of float32 at any magnitude") {
  // As with any float32 sum, the bound is for typical roundings and is no worst case. With int8 dot
  // products, an outlier also coarsens the rounding of up to 15 neighbours.
  for (const int bits : all_bits) {
    for (const double magnitude : {1e-25, 1.0, 1e25}) {
      CHECK(worst_error({1, 2, 512, 24}, {bits, 64}, Dtype::BFloat16, magnitude, 1) < 0x1p-22);
    }
  }
}

TEST_CASE("With 2, 4 or 8 bits, up to eleven rows keep the precision of a float32 result") {
  for (const int bits : {2, 4, 8}) {
    for (const std::int64_t rows : {2, 7, 11}) {
      for (const std::int64_t depth : {64, 512}) {
        for (const Dtype x : {Dtype::Float32, Dtype::Float16}) {
          CHECK(worst_error({1, rows, depth, 9}, {bits, 64}, Dtype::BFloat16, 1, 1, x) < 0x1p-20);
        }
      }
    }
  }
}

TEST_CASE("A quantized product is right on both sides of the most rows that a GEMV takes") {
  for (const QuantizedFormat format : {QuantizedFormat{3, 64}, {4, 64}, {8, 32}, mxfp4}) {
    for (const Dtype dtype : {Dtype::Float32, Dtype::BFloat16}) {
      for (std::int64_t rows = 1; rows <= 12; ++rows) {
        for (const std::int64_t depth : {64, 320, 3072}) {
          check_product({{1, rows, depth, 5}, {format, true}, Routes::None, dtype, dtype, dtype});
        }
      }
    }
  }
}

TEST_CASE("With many rows and float32 scales, x is not rounded") {
  for (const int bits : all_bits) {
    Packed weights({1, 20, 128}, {bits, 64}, Dtype::Float32);
    // A single element in each row leaves one rounding, that of its product.
    std::vector<double> values(std::size_t{13} * 128);
    for (std::size_t row = 0; row < 13; ++row)
      values[row * 137] = 1.0F / static_cast<float>(3 + row);
    Operand x = holding(values, {1, 13, 128}, Dtype::Float32);
    const Size size = {1, 13, 128, 20};
    const auto exact =
        gathered_products(values, transposed_matrices(weights.values(), size), {0}, size);
    CHECK((transposed_product(x, weights) == holding(exact, {1, 13, 20}, Dtype::Float32).values()));
  }
}

TEST_CASE("With many rows and half-precision scales, x keeps 15 bits of each group's largest") {
  for_each_microkernel([](const std::string& /*name*/) {
    for (const int bits : all_bits) {
      for (const double magnitude : {1e-25, 1.0, 1e25}) {
        // Each element is within 2^-15, and the roundings of 512 of them mostly cancel.
        CHECK(worst_error({1, 13, 512, 5}, {bits, 64}, Dtype::BFloat16, magnitude, 64) < 0x1p-17);
      }
    }
  });
}

TEST_CASE("A quantized product of the largest codes and elements does not overflow") {
  for_each_microkernel([](const std::string& /*name*/) {
    for (const int bits : all_bits) {
      for (const std::int64_t rows : {1, 12}) {
        // Each lies next to a magnitude at which an integer form of x changes its step.
        for (const double element : {0x1.fffffep0, -0x1.fffffep0, 0x1.fdfbfep0, -0x1.fdfbfep0,
                                     0x1.fdfep0, 0x1.fffcp0, -0x1.fffcp0}) {
          Packed weights({1, 1, 128}, {bits, 128}, Dtype::BFloat16);
          weights.words.fill([] { return std::numeric_limits<std::uint32_t>::max(); });
          weights.scales.fill([] { return 1.0; });
          weights.biases.fill([] { return 0.0; });
          Operand x({1, rows, 128}, Dtype::Float32);
          x.fill([&] { return element; });
          const double exact = 128 * element * ((1 << bits) - 1);
          CHECK(transposed_product(x, weights)[0] ==
                doctest::Approx(exact).epsilon(rows == 1 ? 1e-6 : 0x1p-15));
        }
      }
    }
  });
}

TEST_CASE("In a quantized product, an infinity or NaN spoils all of its row and no other") {
  for_each_microkernel([](const std::string& name) {
    const Dtype dtype = multiplies_integers(name) ? Dtype::Float32 : Dtype::BFloat16;
    for (const double spoiler :
         {std::numeric_limits<double>::infinity(), std::numeric_limits<double>::quiet_NaN()}) {
      for (const std::int64_t rows : {2, 13}) {
        Packed weights({1, 5, 128}, {4, 64}, Dtype::BFloat16);
        std::vector<double> values(static_cast<std::size_t>(rows) * 128, 1);
        values[70] = spoiler;
        Operand x = holding(values, {1, rows, 128}, dtype);
        const auto result = run_on(QuantizedMM{weights.format, true}, weights.after({&x}), {},
                                   {{1, rows, 5}, dtype})
                                .values();
        if (rows == 13) CHECK(latest_estimate.microkernel == name);
        for (std::size_t index = 0; index < result.size(); ++index) {
          CHECK(std::isfinite(result[index]) == (index >= 5));
        }
      }
    }
  });
}

}  // namespace
}  // namespace plait::product_testing
