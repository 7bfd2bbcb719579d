// The three products' kernels, against plain loops in double precision.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/matmul/gemm.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/routines.h"
#include "product_checks.h"

namespace plait::product_testing {
namespace {

TEST_CASE("Matmul is right for every size of edge tile") {
  for (std::int64_t rows = 1; rows <= 19; ++rows) {
    for (const std::int64_t columns : {1, 3, 4, 8, 11, 16, 20, 27, 40, 50, 64, 70}) {
      for (const Order order : common_orders)
        check_matmul({{1, rows, 35, columns}, {}, order, order});
    }
  }
}

TEST_CASE("Matmul is right for every count of rows, or of columns, that is streamed") {
  for (std::int64_t few = 1; few <= 12; ++few) {
    const Dtypes dtypes = dtype_mixes[few % 6];
    check_matmul({{1, few, 405, 7}, dtypes, Order::RowMajor, Order::Transposed});
    check_matmul({{1, 18, 270, few}, dtypes, pick(common_orders), pick(common_orders)});
  }
  for (const bool sorted : {false, true}) {
    check_expert_products({{150, 1, 270, 8}, dtype_mixes[3], Order::RowMajor, Order::RowMajor},
                          pick_ids(150, 5, sorted), 5);
  }
}

TEST_CASE("Matmul is right for every depth that is a sum of a few outer products") {
  for (std::int64_t depth = 1; depth <= cpu::most_outer_products + 1; ++depth) {
    for (const std::int64_t columns : {3, 4, 8, 15, 16, 17, 71, 1601}) {
      for (const Order order : common_orders) {
        check_matmul({{1, 67, depth, columns}, dtype_mixes[0], order, Order::RowMajor});
      }
    }
  }
}

TEST_CASE("A shallow product gives the same bits whether or not its columns are packed") {
  for (std::int64_t depth = 1; depth <= cpu::most_outer_products; ++depth) {
    // The right operand is too wide to stay in the cache, but a part of it is not.
    Operand left = normal_values({1, 30, depth}, Order::RowMajor);
    Operand right = normal_values({1, depth, 7001}, Order::RowMajor);
    const AssumedThreads one_thread(1);
    const auto all = run(Matmul{}, left, right, {}, {{1, 30, 7001}, Dtype::Float32}).values();
    right.layout.shape[2] = 301;
    const auto part = run(Matmul{}, left, right, {}, {{1, 30, 301}, Dtype::Float32}).values();
    for (std::int64_t row = 0; row < 30; ++row) {
      CHECK(std::equal(&part[row * 301], &part[row * 301] + 301, &all[row * 7001]));
    }
  }
}

TEST_CASE("Matmul is right for any mix of sizes, layouts and dtypes") {
  for (int trial = 0; trial < 600; ++trial) {
    check_matmul(pick_case({pick_extent(3), pick_extent(33), pick_extent(100), pick_extent(65)}));
  }
}

TEST_CASE("Matmul is right across the edges of its blocks") {
  const std::array<Size, 10> sizes = {{{1, 7, 530, 150},
                                       {1, 13, 530, 1101},
                                       {1, 13, 1101, 70},
                                       {1, 600, 9, 40},
                                       {1, 6, 5, 2200},
                                       {1, 420, 2, 430},
                                       {1, 3, 4200, 9},
                                       {1, 70, 4200, 1},
                                       {70, 1, 600, 1},
                                       {300, 9, 1, 20}}};
  for (const Size size : sizes) {
    for (const Order order : {Order::RowMajor, Order::Transposed, Order::BatchLast}) {
      check_matmul({size, dtype_mixes[0], order, order});
      check_matmul({size, dtype_mixes[1], Order::RowMajor, order});
    }
    check_matmul({size, dtype_mixes[6], Order::RowMajor, Order::Transposed});
  }
  check_matmul({{1, 1100, 1, 1070}, dtype_mixes[1], Order::RowMajor, Order::RowMajor});
}

TEST_CASE("A few rows times short rows of weights are right in parts of the depth") {
  for (const Size size : {Size{1, 1, 131, 2048}, Size{1, 3, 1999, 300}, Size{1, 4, 16500, 17}}) {
    for (const Dtypes dtypes : {dtype_mixes[0], dtype_mixes[1]}) {
      check_matmul({size, dtypes, pick(common_orders), Order::RowMajor});
    }
  }
  Operand x = normal_values({1, 3, 1999}, Order::RowMajor, Dtype::Float32);
  Operand weights = normal_values({1, 1999, 300}, Order::RowMajor, Dtype::Float32);
  check_thread_counts([&] { return run(Matmul{}, x, weights, {}, {{1, 3, 300}, Dtype::Float32}); });
}

TEST_CASE("A batch of small products is right on either side of the size that counts as small") {
  for (const Size size :
       {Size{5, 2, 1, 2}, Size{9, 13, 7, 70}, Size{3, 64, 64, 64}, Size{3, 64, 65, 64},
        Size{7, 3, 40, 33}, Size{6, 45, 40, 1}, Size{7, 4, 4, 4}, Size{7, 4, 5, 4},
        Size{7, 5, 1, 3}, Size{5, 22, 87, 8}, Size{5, 22, 87, 4}}) {
    for (const Dtypes dtypes : dtype_mixes) {
      check_matmul({size, dtypes, pick(all_orders), pick(all_orders)});
    }
  }
  Operand x = normal_values({900, 13, 20}, Order::RowMajor, Dtype::Float32);
  Operand y = normal_values({900, 20, 21}, Order::Transposed, Dtype::Float32);
  const auto product = [&] { return run(Matmul{}, x, y, {}, {{900, 13, 21}, Dtype::Float32}); };
  CHECK(check_thread_counts(product) > 8);
}

TEST_CASE("Matmul follows several batch axes") {
  for (const Size size :
       {Size{24, 5, 9, 7}, Size{24, 1, 9, 1}, Size{24, 1, 40, 6}, Size{24, 2, 3, 5}}) {
    for (const Order left_order : all_orders) {
      for (const Order right_order : all_orders) {
        Operand left =
            small_integers({2, 3, 1, 4, size.rows, size.depth}, Dtype::Float32, left_order);
        Operand right =
            small_integers({2, 3, 1, 4, size.depth, size.columns}, Dtype::Float32, right_order);
        check_rounded_once(
            run(Matmul{}, left, right, {}, {{2, 3, 1, 4, size.rows, size.columns}, Dtype::Float32}),
            gathered_products(left.values(), right.values(), counting(24), size),
            {size, {}, left_order, right_order});
      }
    }
  }
}

TEST_CASE("The expert products are right for any routing, layout and dtype") {
  for (int trial = 0; trial < 300; ++trial) {
    const std::int64_t experts = pick_extent(9);
    const Size size = {pick_extent(65), trial % 3 == 0 ? pick_extent(5) : 1, pick_extent(48),
                       pick_extent(48)};
    check_expert_products(pick_case(size), pick_ids(size.batch, experts, trial % 2 == 0), experts);
  }
}

TEST_CASE("The expert products are right when one expert spans many blocks") {
  for (const bool sorted : {false, true}) {
    for (const Dtypes dtypes : {dtype_mixes[0], dtype_mixes[1]}) {
      check_expert_products({{1300, 1, 24, 40}, dtypes, Order::RowMajor, Order::RowMajor},
                            pick_ids(1300, 5, sorted), 5);
      check_expert_products({{30, 1, 300, 150}, dtypes, Order::RowMajor, Order::Transposed},
                            pick_ids(30, 3, sorted), 3);
    }
  }
}

TEST_CASE("The gradients of empty experts are zero, and their neighbours' are whole") {
  // The matrices are smaller and larger than what one task zeroes, and end inside a cache line.
  for (const Size size : {Size{3, 1, 7, 33}, Size{3, 1, 131, 67}, Size{3, 2, 211, 181}}) {
    for (const Dtypes dtypes : {dtype_mixes[0], dtype_mixes[1], dtype_mixes[6]}) {
      for (const Ids& ids : {Ids{0, 0, 0}, Ids{22, 5, 6}, Ids(3, skip_expert)}) {
        check_expert_products({size, dtypes, Order::RowMajor, Order::RowMajor}, ids, 23);
      }
    }
  }
}

TEST_CASE("The expert products read their rows through lists of positions") {
  for (int trial = 0; trial < 120; ++trial) {
    const std::int64_t experts = pick_extent(5);
    const std::int64_t stored = pick_extent(9);
    const Case test = pick_case(
        {pick_extent(65), trial % 3 == 0 ? pick_extent(3) : 1, pick_extent(48), pick_extent(48)});
    const auto [batch, rows, depth, columns] = test.size;
    const auto [left, right, result] = test.dtypes;
    const Ids ids = pick_ids(batch, experts, trial % 2 == 0);
    const auto positions_if = [&](bool gathers) {
      return gathers ? pick_positions(test.size.batch, stored) : counting(test.size.batch);
    };
    const SegmentMM spec = {experts, trial % 5 != 0, trial % 5 < 3};
    const Ids x_rows = positions_if(spec.gathers_x);
    const Ids y_rows = positions_if(spec.gathers_y);
    Operand x =
        small_integers({spec.gathers_x ? stored : batch, rows, depth}, left, test.left_order);
    Operand y =
        small_integers({spec.gathers_y ? stored : batch, rows, columns}, right, test.right_order);
    Operand weights = small_integers({experts, depth, columns}, right, test.right_order);
    const auto x_values = taken(x.values(), x_rows, rows * depth);
    const auto y_values = taken(y.values(), y_rows, rows * columns);

    check_rounded_once(
        run_on(GatherMM{}, {&x, &weights}, {ids, x_rows}, {{batch, rows, columns}, result}),
        gathered_products(x_values, weights.values(), ids, test.size), test);
    std::vector<Ids> lists = {ids};
    if (spec.gathers_x) lists.push_back(x_rows);
    if (spec.gathers_y) lists.push_back(y_rows);
    check_rounded_once(run_on(spec, {&x, &y}, lists, {{experts, depth, columns}, result}),
                       segment_products(x_values, y_values, ids, test.size, experts), test);
  }
}

TEST_CASE("A small result of a long depth is right") {
  for (const Size size :
       {Size{1, 9, 4133, 5}, Size{1, 1, 70001, 1}, Size{3, 7, 2048, 3}, Size{40, 1, 2100, 1}}) {
    for (const Order order : {Order::RowMajor, Order::Reversed, Order::BatchLast}) {
      check_matmul({size, dtype_mixes[order == Order::Reversed ? 1 : 0], order, Order::Transposed});
    }
  }
}

/// cblas_sgemm, with its demands on the strides.
void plain_sgemm(int order, int left_orientation, int right_orientation, int rows, int columns,
                 int depth, float alpha, const float* left, int left_stride, const float* right,
                 int right_stride, float beta, float* result, int result_stride) {
  const bool transposes_left = left_orientation == 112;
  const bool transposes_right = right_orientation == 112;
  REQUIRE((order == 101 && left_stride >= (transposes_left ? rows : depth) &&
           right_stride >= (transposes_right ? depth : columns) && result_stride >= columns));
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      float sum = 0;
      for (int step = 0; step < depth; ++step) {
        sum +=
            left[transposes_left ? step * left_stride + row : row * left_stride + step] *
            right[transposes_right ? column * right_stride + step : step * right_stride + column];
      }
      float& target = result[row * result_stride + column];
      target = alpha * sum + (beta == 0 ? 0 : beta * target);
    }
  }
}

TEST_CASE("A BLAS is handed operands of any layout, and results whose rows are scattered") {
  const Size size = {1, 6, 1030, 7};
  const std::array<std::int64_t, 6> reversed_rows = {35, 28, 21, 14, 7, 0};
  const auto matrix_of = [](Operand& operand) {
    return cpu::last_two_axes(operand.layout).placed_at(operand.data(), 0);
  };
  for (const Order left_order : all_orders) {
    for (const Order right_order : all_orders) {
      Operand left = small_integers({size.rows, size.depth}, Dtype::Float32, left_order);
      Operand right = small_integers({size.depth, size.columns}, Dtype::Float32, right_order);
      Operand result({size.rows, size.columns}, Dtype::Float32);
      const bool scatters = left_order == right_order;
      const cpu::MatrixAxis rows = {size.columns, scatters ? reversed_rows.data() : nullptr};
      const cpu::Product product = {{size.rows, size.columns, size.depth},
                                    matrix_of(left),
                                    matrix_of(right),
                                    {result.data(), Dtype::Float32, 4, rows, {1, nullptr}}};
      const auto gemm = cpu::make_blas_gemm(plain_sgemm, product);
      gemm->multiply({product}, nullptr, Workspace(gemm->scratch_bytes()).data());
      const Ids order = scatters ? Ids{5, 4, 3, 2, 1, 0} : counting(size.rows);
      CHECK((taken(result.values(), order, size.columns) ==
             gathered_products(left.values(), right.values(), {0}, size)));
    }
  }
}

TEST_CASE("An empty sum is zero") {
  for (const Dtypes dtypes : dtype_mixes) {
    const auto of_size = [&](Size size) {
      return Case{size, dtypes, Order::RowMajor, Order::Spaced};
    };
    check_matmul(of_size({2, 20, 0, 9}));
    check_matmul(of_size({2, 1, 0, 1}));
    check_expert_products(of_size({3, 2, 0, 9}), {1, 0, 1}, 2);
    check_expert_products(of_size({0, 1, 20, 9}), {}, 2);
    check_expert_products(of_size({3, 0, 20, 9}), {1, 0, 1}, 2);
    check_expert_products(of_size({2, 1, 20, 9}), {skip_expert, skip_expert}, 2);
    check_expert_products(of_size({2, 1, 20, 9}), {skip_expert, skip_expert}, 0);
  }
}

TEST_CASE("Integer products wrap around") {
  for (const Dtype dtype : {Dtype::Int8, Dtype::UInt8, Dtype::Int16, Dtype::UInt16, Dtype::Int32,
                            Dtype::UInt32, Dtype::Int64, Dtype::UInt64}) {
    Operand left({1, 5, 7}, dtype);
    Operand right({1, 7, 11}, dtype, Order::Transposed);
    for (Operand* operand : {&left, &right}) operand->fill([] { return generator()(); });
    const auto wide = gathered_products(left.values<std::uint64_t>(), right.values<std::uint64_t>(),
                                        {0}, {1, 5, 7, 11});
    Operand expected = holding(wide, {1, 5, 11}, dtype);
    Operand result = run(Matmul{}, left, right, {}, {{1, 5, 11}, dtype});
    CHECK((result.values<std::uint64_t>() == expected.values<std::uint64_t>()));
  }
}

TEST_CASE("Complex products conjugate nothing") {
  using Complex = std::complex<double>;
  const auto draw = [] { return static_cast<double>(generator()() % 31) - 15; };
  Operand left({2, 5, 7}, Dtype::Complex64, Order::Transposed);
  Operand right({2, 7, 11}, Dtype::Complex64);
  for (Operand* operand : {&left, &right}) operand->fill([&] { return Complex{draw(), draw()}; });
  Operand result = run(Matmul{}, left, right, {}, {{2, 5, 11}, Dtype::Complex64});
  CHECK(
      (result.values<Complex>() ==
       gathered_products(left.values<Complex>(), right.values<Complex>(), {0, 1}, {2, 5, 7, 11})));
}

TEST_CASE("Every half-precision value is widened exactly, and rounded as a cast rounds it") {
  constexpr std::int64_t count = 1 << 16;
  for (const Dtype dtype : {Dtype::BFloat16, Dtype::Float16}) {
    Operand scales = holding<double>({1, 1.5, 0.3}, {1, 3, 1}, dtype);
    Operand every_value({1, 1, count}, dtype);
    auto* bits = reinterpret_cast<std::uint16_t*>(every_value.data());
    std::iota(bits, bits + count, 0);
    const auto exact =
        gathered_products(scales.values(), every_value.values(), {0}, {1, 3, 1, count});
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    for (const Dtype result : {dtype, Dtype::Float32}) {
      CHECK(std::ranges::equal(
          run(Matmul{}, scales, every_value, {}, {{1, 3, count}, result}).values(),
          holding(exact, {1, 3, count}, result).values(), same));
    }
  }
}

TEST_CASE("An infinity spoils only its own row and column") {
  for (const std::int64_t rows : {2, 9}) {
    for (const Order order : common_orders) {
      Operand left({1, rows, 37}, Dtype::Float32, order);
      Operand right({1, 37, 11}, Dtype::Float32, order);
      for (Operand* operand : {&left, &right}) {
        std::size_t remaining = operand->values().size();
        operand->fill(
            [&] { return --remaining == 0 ? std::numeric_limits<double>::infinity() : 1; });
      }
      CHECK((run(Matmul{}, left, right, {}, {{1, rows, 11}, Dtype::Float32}).values() ==
             gathered_products(left.values(), right.values(), {0}, {1, rows, 37, 11})));
    }
  }
}

TEST_CASE("Products are accurate, and their bits do not depend on how the threads share them") {
  for (const Size size : {Size{1, 70, 600, 90}, Size{1, 2, 600, 300}, Size{1, 200, 300, 8}}) {
    for (const Order order : common_orders) {
      Operand left = normal_values({1, size.rows, size.depth}, Order::RowMajor);
      Operand right = normal_values({1, size.depth, size.columns}, order);
      const auto alone =
          run(Matmul{}, left, right, {}, {{1, size.rows, size.columns}, Dtype::Float32}).values();
      const auto exact = gathered_products(left.values(), right.values(), {0}, size);
      double worst = 0;
      for (std::size_t index = 0; index < exact.size(); ++index) {
        worst = std::max(worst, std::abs(alone[index] - exact[index]));
      }
      CHECK(worst < 1e-4);

      // Each copy in a batch is cut at different places.
      constexpr std::int64_t copies = 7;
      left.layout.shape[0] = right.layout.shape[0] = copies;
      left.layout.strides[0] = right.layout.strides[0] = 0;
      const auto batched =
          run(Matmul{}, left, right, {}, {{copies, size.rows, size.columns}, Dtype::Float32})
              .values();
      for (auto copy = batched.begin(); copy != batched.end(); copy += std::ssize(alone)) {
        CHECK(std::equal(alone.begin(), alone.end(), copy));
      }
    }
  }
}

TEST_CASE("A product of few columns gives the same bits however short its row blocks are") {
  for (const std::int64_t columns : {1, 3, 8}) {
    for (const Order order : common_orders) {
      Operand left = normal_values({1, 200, 1999}, order);
      Operand right = normal_values({1, 1999, columns}, Order::RowMajor);
      const auto product = [&] {
        return run(Matmul{}, left, right, {}, {{1, 200, columns}, Dtype::Float32});
      };
      CHECK(check_thread_counts(product, {2, 16, 64}) > 1);
    }
  }
}

TEST_CASE("A few products give the same bits when a few threads even them out") {
  for (const Size size : {Size{3, 185, 90, 79}, Size{3, 64, 200, 244}, Size{7, 70, 130, 128},
                          Size{1, 40, 600, 200}, Size{1, 1700, 70, 59}}) {
    for (const Dtype dtype : {Dtype::Float32, Dtype::BFloat16}) {
      Operand left = normal_values({size.batch, size.rows, size.depth}, Order::RowMajor, dtype);
      Operand right =
          normal_values({size.batch, size.depth, size.columns}, Order::Transposed, dtype);
      const auto product = [&] {
        return run(Matmul{}, left, right, {}, {{size.batch, size.rows, size.columns}, dtype});
      };
      CHECK(check_thread_counts(product, {4, 3, 2}) > 1);
    }
  }
}

}  // namespace
}  // namespace plait::product_testing
