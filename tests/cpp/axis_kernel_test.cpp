// The CPU kernels that work along axes, against plain loops, in layouts of every kind.
#include <doctest/doctest.h>

#include <limits>

#include "kernel_harness.h"

namespace plait::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

double combine(Combiner combiner, double x, double y) {
  if (combiner == Combiner::Sum || std::isnan(x) || std::isnan(y)) return x + y;
  return combiner == Combiner::Max ? std::max(x, y) : std::min(x, y);
}

Shape with_extent(Shape shape, int axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

void plant(Cases& cases, const Operand& x, double value) {
  Index index;
  for (const std::int64_t extent : x.layout.shape) index.push_back(cases.below(extent));
  if (is_floating(x.layout.dtype)) x.set(index, value);
}

/// Counts the elements of `actual` that differ from `expected(line of x)`, a line of results.
template <class Expected>
int line_mismatches(const Operand& actual, const Operand& x, int axis, const Expected& expected,
                    double tolerance = 0) {
  const Operand wanted(Dtype::Float64, actual.layout.shape);
  for_each_index(with_extent(x.layout.shape, axis, 1), [&](Index index) {
    std::vector<double> line;
    for (; index[axis] < x.layout.shape[axis]; ++index[axis]) line.push_back(x.get(index));
    index[axis] = 0;
    for (const double result : expected(line)) {
      wanted.set(index, result);
      ++index[axis];
    }
  });
  return mismatches(actual, [&](const Index& index) { return wanted.get(index); }, tolerance);
}

TEST_CASE("reductions over any axes match a loop") {
  Cases cases;
  for (int trial = 0; trial < 300; ++trial) {
    CAPTURE(trial);
    const Operand x = cases.input(cases.dtype(), cases.shape(trial < 20 ? 200000 : 6000));
    if (is_half(x.layout.dtype) || trial % 4 == 0) plant(cases, x, not_a_number);
    const bool sums = x.layout.dtype != Dtype::Int16 && trial % 3 != 0;
    Reduce spec{sums ? Combiner::Sum : cases.pick({Combiner::Max, Combiner::Min}), {}};
    Shape kept = x.layout.shape;
    for (int axis = 0; axis < std::ssize(kept); ++axis) {
      if (cases.below(2) == 0) continue;
      spec.axes.push_back(axis);
      kept[axis] = 1;
    }
    const Operand actual(x.layout.dtype, kept);
    run(spec, {x}, {actual});

    Operand totals(Dtype::Float64, kept);
    const double start = sums ? 0 : (spec.combiner == Combiner::Max ? -infinity : infinity);
    for_each_index(kept, [&](const Index& index) { totals.set(index, start); });
    for (const int axis : spec.axes) totals.layout.strides[axis] = 0;
    for_each_index(x.layout.shape, [&](const Index& index) {
      totals.set(index, combine(spec.combiner, totals.get(index), x.get(index)));
    });
    CHECK(mismatches(actual, [&](const Index& index) { return totals.get(index); }) == 0);
  }
}

TEST_CASE("a reduction of a program's output matches a loop") {
  Cases cases;
  for (int trial = 0; trial < 200; ++trial) {
    CAPTURE(trial);
    const Dtype dtype = cases.pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16, Dtype::Int64});
    const Shape shape = cases.shape(trial < 20 ? 80000 : 6000);
    // Most layouts that are drawn are not fused, so half the trials have plain ones.
    const auto draw = [&](Dtype own, bool broadcasts) {
      if (trial % 2 == 0) return cases.input(own, shape, -20, 41);
      Operand plain(own, shape);
      for_each_index(shape, [&](const Index& index) { plain.set(index, cases.below(41) - 20); });
      if (broadcasts) plain.layout.strides[cases.below(std::ssize(shape))] = 0;
      return plain;
    };
    const Operand x = draw(dtype, false);
    const Operand y = draw(Dtype::Int16, cases.below(3) > 0);
    MapReduce spec{{{{Scalar(3), dtype}},
                    {{ElementOp::Cast, dtype, {1, 0, 0}},
                     {ElementOp::Multiply, dtype, {0, 3, 0}},
                     {ElementOp::Add, dtype, {4, 2, 0}}},
                    {5}},
                   {trial % 3 == 0 ? Combiner::Max : Combiner::Sum, {}}};
    Shape kept = shape;
    for (int axis = 0; axis < std::ssize(kept); ++axis) {
      if (cases.below(2) == 0) continue;
      spec.reduce.axes.push_back(axis);
      kept[axis] = 1;
    }
    const Operand actual(dtype, kept);
    run(spec, {x, y}, {actual});

    Operand totals(Dtype::Float64, kept);
    for_each_index(kept, [&](const Index& index) { totals.set(index, trial % 3 == 0 ? -1e9 : 0); });
    for (const int axis : spec.reduce.axes) totals.layout.strides[axis] = 0;
    for_each_index(shape, [&](const Index& index) {
      const double term = Scalar(x.get(index) * y.get(index) + 3).rounded_to(dtype).to_double();
      totals.set(index, combine(spec.reduce.combiner, totals.get(index), term));
    });
    CHECK(mismatches(actual, [&](const Index& index) { return totals.get(index); }) == 0);
  }
}

TEST_CASE("long sums keep their precision") {
  for (const std::int64_t width : {1, 3}) {
    const Operand tenths(Layout{Dtype::Float32, {width, 6000, 6000}, {1, width, width}});
    std::fill_n(reinterpret_cast<float*>(tenths.data), tenths.memory->size() / 4, 0.1F);
    const Operand sums(Dtype::Float32, {width, 1, 1});
    run(Reduce{Combiner::Sum, {1, 2}}, {tenths}, {sums});
    CHECK(mismatches(sums, [](const Index&) { return 36e6 * 0.1F; }, 1e-6) == 0);
  }
}

TEST_CASE("short sums down columns keep their precision, whatever the width") {
  for (const std::int64_t length : {2, 5, 128, 341, 512}) {
    for (const std::int64_t width : {2, 3, 8, 13, 16, 21, 70}) {
      CAPTURE(length);
      CAPTURE(width);
      const auto term = [](const Index& index) { return 0.1F * static_cast<float>(1 + index[2]); };
      const Operand x(Dtype::Float32, {2, length, width});
      for_each_index(x.layout.shape, [&](const Index& index) { x.set(index, term(index)); });
      const Operand sums(Dtype::Float32, {2, 1, width});
      run(Reduce{Combiner::Sum, {1}}, {x}, {sums});
      const auto exact = [&](const Index& index) { return double{term(index)} * length; };
      CHECK(mismatches(sums, exact, 1e-6) == 0);
    }
  }
}

TEST_CASE("wide rows reduce down their columns as a loop does") {
  Cases cases;
  for (const std::int64_t length : {3, 4, 7, 8, 37}) {
    for (const std::int64_t width : {64, 77, 1100, 4101}) {
      CAPTURE(length);
      CAPTURE(width);
      const Operand x(cases.pick({Dtype::Float32, Dtype::Float32, Dtype::Float16, Dtype::Int32}),
                      {32, length, width});
      for_each_index(x.layout.shape, [&](const Index& at) { x.set(at, cases.below(41) - 30); });
      plant(cases, x, not_a_number);
      const Combiner combiner = cases.pick({Combiner::Sum, Combiner::Max, Combiner::Min});
      const Operand results(x.layout.dtype, {32, 1, width});
      run(Reduce{combiner, {1}}, {x}, {results});
      CHECK(line_mismatches(results, x, 1, [&](const std::vector<double>& line) {
              const auto step = [&](double a, double b) { return combine(combiner, a, b); };
              return std::vector{std::accumulate(line.begin() + 1, line.end(), line[0], step)};
            }) == 0);
    }
  }
}

TEST_CASE("argmax finds the first of two extremes, wherever it is") {
  for (const std::int64_t length : {1, 3, 4, 8, 15, 16, 17, 32, 50}) {
    for (const double extreme : {0.0, -0.0, infinity, not_a_number}) {
      CAPTURE(length);
      CAPTURE(extreme);
      const Operand x(Dtype::Float32, {length, length});
      for_each_index(x.layout.shape, [&](const Index& at) {
        x.set(at, at[1] == at[0] ? extreme : at[1] == length - 1 ? std::abs(extreme) : -1);
      });
      const Operand positions(Dtype::UInt32, {length, 1});
      run(ArgReduce{Combiner::Max, 1}, {x}, {positions});
      CHECK(mismatches(positions, [](const Index& at) { return static_cast<double>(at[0]); }) == 0);
    }
  }
}

TEST_CASE("a short row reduces to the same bits among others as by itself") {
  for (std::int64_t length = 8; length <= 70; ++length) {
    for (const Combiner combiner : {Combiner::Sum, Combiner::Product, Combiner::Max}) {
      CAPTURE(length);
      const auto term = [](std::int64_t row, std::int64_t column) {
        return 1 + std::sin(static_cast<double>(100 * row + column)) / 3;
      };
      const Operand all(Dtype::Float32, {9, length});
      for_each_index({9, length}, [&](const Index& at) { all.set(at, term(at[0], at[1])); });
      const Operand results(Dtype::Float32, {9, 1});
      run(Reduce{combiner, {1}}, {all}, {results});
      const auto by_itself = [&](const Index& row) {
        const Operand one(Dtype::Float32, {1, length});
        for_each_index({1, length}, [&](const Index& at) { one.set(at, term(row[0], at[1])); });
        const Operand result(Dtype::Float32, {1, 1});
        run(Reduce{combiner, {1}}, {one}, {result});
        return result.get({0, 0});
      };
      CHECK(mismatches(results, by_itself, 0) == 0);
    }
  }
}

TEST_CASE("reducing nothing gives the identity") {
  const auto reduce_nothing = [](Combiner combiner, Dtype dtype) {
    const Operand result(dtype, {1, 3});
    run(Reduce{combiner, {0}}, {Operand(dtype, {0, 3})}, {result});
    return result.get({0, 2});
  };
  CHECK(reduce_nothing(Combiner::Sum, Dtype::Float32) == 0);
  CHECK(reduce_nothing(Combiner::Product, Dtype::BFloat16) == 1);
  CHECK(reduce_nothing(Combiner::Max, Dtype::Float64) == -infinity);
  CHECK(reduce_nothing(Combiner::Max, Dtype::Bool) == 0);
  CHECK(reduce_nothing(Combiner::Min, Dtype::Bool) == 1);

  const Program square{{}, {{ElementOp::Square, Dtype::Float32, {}}}, {1}};
  const Operand product(Dtype::Float32, {1});
  run(MapReduce{square, {Combiner::Product, {0}}}, {Operand(Dtype::Float32, {0})}, {product});
  CHECK(product.get({0}) == 1);
}

TEST_CASE("cumulative ops and arg reductions match a loop") {
  Cases cases;
  for (int trial = 0; trial < 120; ++trial) {
    CAPTURE(trial);
    const Operand x = cases.input(cases.dtype(), cases.shape());
    plant(cases, x, not_a_number);
    const int axis = cases.below(std::ssize(x.layout.shape));
    const Cumulative spec{cases.pick({Combiner::Sum, Combiner::Max}), axis, trial % 2 == 0};
    const Operand running(x.layout.dtype, x.layout.shape);
    run(spec, {x}, {running});
    CHECK(line_mismatches(running, x, axis, [&](std::vector<double> line) {
            const auto step = [&](double a, double b) { return combine(spec.combiner, a, b); };
            if (spec.reverse) std::partial_sum(line.rbegin(), line.rend(), line.rbegin(), step);
            if (!spec.reverse) std::partial_sum(line.begin(), line.end(), line.begin(), step);
            return line;
          }) == 0);

    const Operand positions(Dtype::UInt32, with_extent(x.layout.shape, axis, 1));
    run(ArgReduce{Combiner::Min, axis}, {x}, {positions});
    CHECK(line_mismatches(positions, x, axis, [](const std::vector<double>& line) {
            auto found = std::ranges::find_if(line, [](double value) { return std::isnan(value); });
            if (found == line.end()) found = std::ranges::min_element(line);
            return std::vector{static_cast<double>(found - line.begin())};
          }) == 0);
  }
}

TEST_CASE("sorting is stable, takes the two zeros as equal, and puts NaN last") {
  Cases cases;
  for (int trial = 0; trial < 150; ++trial) {
    CAPTURE(trial);
    const int range = cases.pick({1, 9, 60000, 2000000000});
    const Operand x = cases.input(cases.dtype(), cases.shape(), -range / 2, range);
    for (const double special : {not_a_number, -not_a_number, -0.0, 0.0, infinity, -infinity}) {
      plant(cases, x, special);
    }
    const int axis = cases.below(std::ssize(x.layout.shape));
    const Operand positions(Dtype::UInt32, x.layout.shape);
    run(ArgSort{axis}, {x}, {positions});
    CHECK(line_mismatches(positions, x, axis, [](const std::vector<double>& line) {
            std::vector<int> order(line.size());
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
              return line[a] < line[b] || (!std::isnan(line[a]) && std::isnan(line[b]));
            });
            return order;
          }) == 0);
  }
}

double log_sum_exp(const std::vector<double>& line) {
  double total = 0;
  for (const double value : line) total += std::exp(value);
  return std::log(total);
}

TEST_CASE("the composites' kernels match their definitions") {
  Cases cases;
  for (int trial = 0; trial < 100; ++trial) {
    CAPTURE(trial);
    const Dtype dtype = cases.pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16});
    const double tolerance = dtype == Dtype::Float32 ? 1e-6 : 0x1p-7;
    const Operand x = cases.input(dtype, cases.shape(), 1, 9);
    const int axis = static_cast<int>(x.layout.shape.size()) - 1;
    const Operand result(dtype, x.layout.shape);

    const Operand weight = cases.input(dtype, {x.layout.shape[axis]});
    run(CompositeKernel(Norm{0.5F, false}), {x, weight}, {result});
    const auto normalized = [&](std::vector<double> line) {
      const double squares = std::inner_product(line.begin(), line.end(), line.begin(), 0.0);
      const double scale = std::sqrt(squares / static_cast<double>(line.size()) + 0.5);
      for (int index = 0; index < std::ssize(line); ++index)
        line[index] *= weight.get({index}) / scale;
      return line;
    };
    CHECK(line_mismatches(result, x, axis, normalized, tolerance) == 0);

    for (const double special : {-infinity, -infinity, not_a_number}) plant(cases, x, special);
    run(CompositeKernel(Softmax{}), {x}, {result});
    const auto softmax = [](std::vector<double> line) {
      const double total = log_sum_exp(line);
      for (double& value : line) value = std::exp(value - total);
      return line;
    };
    CHECK(line_mismatches(result, x, axis, softmax, tolerance) == 0);

    plant(cases, x, infinity);
    const Operand totals(dtype, with_extent(x.layout.shape, axis, 1));
    run(CompositeKernel(LogSumExp{}), {x}, {totals});
    const auto total_of = [](const auto& line) { return std::vector{log_sum_exp(line)}; };
    CHECK(line_mismatches(totals, x, axis, total_of, tolerance) == 0);
  }
}

TEST_CASE("logsumexp is minus infinity when no element has any weight") {
  for (const std::size_t length : {0, 3, 19}) {
    const Operand total(Dtype::Float32, {1});
    run(CompositeKernel(LogSumExp{}), {Operand::of(std::vector<float>(length, -infinity))},
        {total});
    CHECK(total.get({0}) == -infinity);
  }
}

}  // namespace
}  // namespace plait::testing
