// Each microkernel for dense operands, forced in turn, and the sharing of products among threads.
#include <cmath>
#include <limits>

#include "forced_microkernels.h"
#include "product_checks.h"

namespace plait::product_testing {
namespace {

constexpr Dtype bfloat16 = Dtype::BFloat16;

/// `body(dtypes)` runs for each microkernel, with each mix of dtypes that it takes.
template <class Body>
void for_each_dense_microkernel(const Body& body) {
  for_each_microkernel([&](const std::string& name) {
    int taken = 0;
    for (const Dtypes dtypes : dtype_mixes) {
      check_matmul({{1, 13, 32, 17}, dtypes, Order::RowMajor, Order::Transposed});
      if (latest_estimate.microkernel != name) continue;
      INFO("dtypes ", dtypes.left, " ", dtypes.right, " ", dtypes.result);
      body(dtypes);
      ++taken;
    }
    CHECK((taken > 0) != multiplies_integers(name));
  });
}

TEST_CASE("Every microkernel is right with tails, strides and empty experts") {
  for_each_dense_microkernel([](Dtypes dtypes) {
    for (int trial = 0; trial < 12; ++trial) {
      Case test =
          pick_case({pick_extent(2), 11 + pick_extent(33), 31 + pick_extent(65), pick_extent(65)});
      test.dtypes = dtypes;
      check_matmul(test);
      if (trial % 3 != 0) continue;
      test.size = {70, 1, 31 + pick_extent(9), pick_extent(48)};
      check_expert_products(test, pick_ids(70, 4, trial % 2 == 0), 4);
    }
    for (const Order order : common_orders) {
      check_matmul({{1, 32, 64, 64}, dtypes, Order::RowMajor, order});  // Nothing needs padding.
      check_matmul({{1, 13, 2101, 9}, dtypes, order, order});
    }
  });
}

TEST_CASE("Every microkernel keeps all the digits of both operands") {
  for_each_dense_microkernel([](Dtypes dtypes) {
    const Size size = {1, 14, 40, 20};
    for (const Order order : common_orders) {
      Operand left = normal_values({1, size.rows, size.depth}, Order::RowMajor, dtypes.left);
      Operand right = normal_values({1, size.depth, size.columns}, order, dtypes.right);
      const auto exact = gathered_products(left.values(), right.values(), {0}, size);
      const auto result =
          run(Matmul{}, left, right, {}, {{1, size.rows, size.columns}, Dtype::Float32}).values();
      CHECK(std::ranges::equal(result, exact,
                               [](double a, double b) { return std::abs(a - b) < 2e-5; }));
    }
  });
}

TEST_CASE("With every microkernel, an infinity or a NaN spoils only its own row or column") {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for_each_dense_microkernel([&](Dtypes dtypes) {
    const Size size = {1, 13, 37, 19};
    for (const double spoiler :
         {std::numeric_limits<double>::infinity(), std::numeric_limits<double>::quiet_NaN()}) {
      for (const Order order : common_orders) {
        Operand left({1, size.rows, size.depth}, dtypes.left, order);
        Operand right({1, size.depth, size.columns}, dtypes.right, order);
        for (Operand* operand : {&left, &right}) {
          const std::size_t count = operand->values().size();
          std::size_t index = 0;
          operand->fill([&] { return ++index == count || index == 38 ? spoiler : 1; });
        }
        CHECK(std::ranges::equal(
            run(Matmul{}, left, right, {}, {{1, size.rows, size.columns}, dtypes.result}).values(),
            gathered_products(left.values(), right.values(), {0}, size), same));
      }
    }
  });
}

TEST_CASE("The bits of a product do not depend on the number of threads") {
  // Too few cells, which shares the right operand, and a left one with two blocks of the depth.
  Operand tall = normal_values({1, 400, 130}, Order::Transposed, bfloat16);
  Operand narrow = normal_values({1, 130, 140}, Order::RowMajor, bfloat16);
  Operand deep = normal_values({1, 70, 1100}, Order::RowMajor, bfloat16);
  Operand wide = normal_values({1, 1100, 330}, Order::Transposed, bfloat16);
  Operand x = normal_values({900, 1, 40}, Order::RowMajor, bfloat16);
  Operand y = normal_values({900, 1, 300}, Order::RowMajor, bfloat16);
  Operand experts = normal_values({9, 40, 300}, Order::Transposed, bfloat16);
  const Ids ids = pick_ids(900, 9, false);
  for_each_microkernel([&](const std::string& name) {
    if (multiplies_integers(name)) return;
    constexpr Dtype sums = Dtype::Float32;
    CHECK(check_thread_counts(
              [&] { return run(Matmul{}, tall, narrow, {}, {{1, 400, 140}, sums}); }) > 8);
    CHECK(check_thread_counts([&] { return run(Matmul{}, deep, wide, {}, {{1, 70, 330}, sums}); }) >
          8);
    check_thread_counts([&] { return run(GatherMM{}, x, experts, ids, {{900, 1, 300}, sums}); });
    check_thread_counts([&] { return run(Matmul{}, deep, wide, {}, {{1, 70, 330}, bfloat16}); });
    check_thread_counts([&] { return run(SegmentMM{9}, x, y, ids, {{9, 40, 300}, sums}); });
  });
}

TEST_CASE("Products of any size and layout give the same bits on a few threads and on many") {
  for_each_dense_microkernel([](Dtypes dtypes) {
    for (int trial = 0; trial < 3; ++trial) {
      const Size size = pick_shared_size();
      INFO("size ", to_string({size.rows, size.depth, size.columns}));
      Operand left = normal_values({1, size.rows, size.depth}, pick(all_orders), dtypes.left);
      Operand right = normal_values({1, size.depth, size.columns}, pick(all_orders), dtypes.right);
      check_thread_counts(
          [&] {
            return run(Matmul{}, left, right, {}, {{1, size.rows, size.columns}, dtypes.result});
          },
          {2, 3, 4, 7, 64});
    }
  });
}

TEST_CASE("An expert that gets nearly all the rows gives the same bits on any threads") {
  Ids ids(200, 3);
  for (std::size_t row = 0; row < ids.size(); row += 16)
    ids[row] = static_cast<std::int64_t>(row / 16);
  for_each_dense_microkernel([&](Dtypes dtypes) {
    for (const std::int64_t columns : {7, 113}) {
      Operand x = normal_values({200, 1, 130}, Order::RowMajor, dtypes.left);
      Operand y = normal_values({200, 1, columns}, Order::RowMajor, dtypes.right);
      Operand experts = normal_values({19, 130, columns}, pick(common_orders), dtypes.right);
      check_thread_counts(
          [&] { return run(GatherMM{}, x, experts, ids, {{200, 1, columns}, dtypes.result}); },
          {2, 3, 64});
      check_thread_counts(
          [&] { return run(SegmentMM{19}, x, y, ids, {{19, 130, columns}, dtypes.result}); },
          {2, 3, 64});
    }
  });
}

TEST_CASE("A shallow product is right however wide it is, and threads share it") {
  for_each_microkernel([](const std::string& name) {
    if (multiplies_integers(name)) return;
    // Rows of under two cells stay whole, so 32,767 make the widest piece of depth 8.
    for (const Size size : {Size{1, 50, 8, 2047}, Size{1, 130, 8, 2047}, Size{1, 24, 4, 17000},
                            Size{1, 50, 8, 32767}}) {
      check_matmul({size, {bfloat16, bfloat16, bfloat16}, Order::RowMajor, Order::Transposed});
      check_matmul({size, {}, Order::RowMajor, Order::RowMajor});
      Operand x = normal_values({1, size.rows, size.depth}, Order::RowMajor, bfloat16);
      Operand weights = normal_values({1, size.depth, size.columns}, Order::Transposed, bfloat16);
      const auto product = [&] {
        return run(Matmul{}, x, weights, {}, {{1, size.rows, size.columns}, Dtype::Float32});
      };
      CHECK(check_thread_counts(product) > 1);
    }
  });
}

TEST_CASE("A bfloat16 result is rounded once, however tall or deep its product is") {
  for_each_microkernel([](const std::string& name) {
    if (multiplies_integers(name)) return;
    constexpr Dtypes halves = {bfloat16, bfloat16, bfloat16};
    check_matmul({{1, 1543, 6, 21}, halves, Order::Transposed, Order::RowMajor});
    check_matmul({{1, 13, 2101, 135}, halves, Order::RowMajor, Order::Transposed});
    check_matmul({{1, 13, 1101, 135}, halves, Order::RowMajor, Order::RowMajor});
  });
}

TEST_CASE("An unknown microkernel is refused by name") {
  CHECK_THROWS_WITH(cpu::force_microkernel("abacus"), doctest::Contains("float32"));
}

}  // namespace
}  // namespace plait::product_testing
