// Checks of the dense products against plain loops in double precision.
#pragma once

#include <doctest/doctest.h>

#include "product_operands.h"

namespace plait::product_testing {

inline std::vector<double> segment_products(const std::vector<double>& left,
                                            const std::vector<double>& right, const Ids& ids,
                                            Size size, std::int64_t experts) {
  std::vector<double> result(static_cast<std::size_t>(experts * size.depth * size.columns));
  for (std::int64_t row = 0; row < size.batch * size.rows; ++row) {
    const std::int64_t id = ids[static_cast<std::size_t>(row / size.rows)];
    const double* right_row = right.data() + row * size.columns;
    for (std::int64_t step = 0; step < size.depth && id != skip_expert; ++step) {
      const double scale = left.data()[row * size.depth + step];
      double* sums = result.data() + (id * size.depth + step) * size.columns;
      for (std::int64_t index = 0; index < size.columns; ++index)
        sums[index] += scale * right_row[index];
    }
  }
  return result;
}

struct Dtypes {
  Dtype left = Dtype::Float32;
  Dtype right = Dtype::Float32;
  Dtype result = Dtype::Float32;
};

inline constexpr std::array<Dtypes, 10> dtype_mixes = {{
    {},
    {Dtype::BFloat16, Dtype::BFloat16, Dtype::BFloat16},
    {Dtype::Float16, Dtype::Float16, Dtype::Float16},
    {Dtype::Float32, Dtype::BFloat16, Dtype::Float32},
    {Dtype::BFloat16, Dtype::Float16, Dtype::Float32},
    {Dtype::Float16, Dtype::Float32, Dtype::Float32},
    {Dtype::Float64, Dtype::Float64, Dtype::Float64},
    {Dtype::Int32, Dtype::Int32, Dtype::Int32},
    {Dtype::BFloat16, Dtype::BFloat16, Dtype::Float32},
    {Dtype::BFloat16, Dtype::Float32, Dtype::Float32},
}};

struct Case {
  Size size;
  Dtypes dtypes;
  Order left_order;
  Order right_order;
};

inline void check_rounded_once(Operand result, const std::vector<double>& exact, const Case& test) {
  Operand expected = holding(exact, result.layout.shape, result.layout.dtype);
  INFO("size ", to_string({test.size.batch, test.size.rows, test.size.depth, test.size.columns}),
       ", dtypes ", test.dtypes.left, " ", test.dtypes.right, ", orders ", test.left_order, " ",
       test.right_order);
  CHECK((result.values() == expected.values()));
}

inline void check_matmul(const Case& test) {
  const auto [batch, rows, depth, columns] = test.size;
  Operand left = small_integers({batch, rows, depth}, test.dtypes.left, test.left_order);
  Operand right = small_integers({batch, depth, columns}, test.dtypes.right, test.right_order);
  check_rounded_once(run(Matmul{}, left, right, {}, {{batch, rows, columns}, test.dtypes.result}),
                     gathered_products(left.values(), right.values(), counting(batch), test.size),
                     test);
}

inline void check_expert_products(const Case& test, const Ids& ids, std::int64_t experts) {
  const auto [batch, rows, depth, columns] = test.size;
  const Dtypes dtypes = test.dtypes;
  Operand x = small_integers({batch, rows, depth}, dtypes.left, test.left_order);
  if (batch * rows * columns > 0) {
    Operand weights = small_integers({experts, depth, columns}, dtypes.right, test.right_order);
    check_rounded_once(run(GatherMM{}, x, weights, ids, {{batch, rows, columns}, dtypes.result}),
                       gathered_products(x.values(), weights.values(), ids, test.size), test);
  }
  if (experts * depth * columns > 0) {
    Operand y = small_integers({batch, rows, columns}, dtypes.right, test.right_order);
    check_rounded_once(
        run(SegmentMM{experts}, x, y, ids, {{experts, depth, columns}, dtypes.result}),
        segment_products(x.values(), y.values(), ids, test.size, experts), test);
  }
}

inline std::int64_t pick_extent(std::int64_t most) {
  constexpr std::array edges = {1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 32, 33, 48, 64, 65, 100};
  while (true) {
    if (const std::int64_t extent = pick(edges); extent <= most) return extent;
  }
}

inline Case pick_case(Size size) {
  const auto pick_order = [] {
    return generator()() % 2 == 0 ? pick(common_orders) : pick(all_orders);
  };
  return {size, pick(dtype_mixes), pick_order(), pick_order()};
}

}  // namespace plait::product_testing
