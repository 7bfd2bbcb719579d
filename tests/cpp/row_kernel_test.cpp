// The kernels of the norms, the rotation and the backward softmax, against plain loops.
#include <doctest/doctest.h>

#include <functional>

#include "kernel_harness.h"

namespace plait::testing {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;

/// Runs the kernel, and counts the elements that differ from `expected(a row of each input)`.
int row_mismatches(const CompositeKernel& spec, const std::vector<Operand>& inputs,
                   const std::function<Row(const Rows&)>& expected) {
  const Layout& first = inputs[0].layout;
  const Operand result(first.dtype, first.shape);
  run(spec, inputs, {result});
  const double tolerance = first.dtype == Dtype::Float32 ? 2e-6 : 0x1p-8;
  Shape starts = first.shape;
  starts.back() = 1;
  int count = 0;
  for_each_index(starts, [&](Index index) {
    Rows rows;
    for (const Operand& input : inputs) {
      Index at = input.layout.shape.size() == 1 ? Index{0} : index;
      Row& row = rows.emplace_back();
      for (; at.back() < input.layout.shape.back(); ++at.back()) row.push_back(input.get(at));
    }
    const Row wanted = expected(rows);
    double largest = 4;
    for (const double value : wanted) largest = std::max(largest, std::abs(value));
    for (const double value : wanted) {
      count += !(std::abs(result.get(index) - value) <= tolerance * largest);
      ++index.back();
    }
  });
  return count;
}

double dot(const Row& x, const Row& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
}

Row centred(Row x, const Norm& spec) {
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(x.size());
  for (double& value : x) value -= spec.centred ? mean : 0;
  return x;
}

double variance(const Row& x, const Norm& spec) {
  return dot(x, x) / static_cast<double>(x.size()) + spec.epsilon;
}

Row norm(const Rows& rows, const Norm& spec) {
  Row x = centred(rows[0], spec);
  const double deviation = std::sqrt(variance(x, spec));
  for (std::size_t index = 0; index < x.size(); ++index) {
    x[index] = x[index] / deviation * (rows.size() > 1 ? rows[1][index] : 1) +
               (rows.size() > 2 ? rows[2][index] : 0);
  }
  return x;
}

Row norm_backward(const Rows& rows, const Norm& spec) {
  const Row x = centred(rows[0], spec);
  Row cotangents = rows[1];
  for (std::size_t index = 0; rows.size() > 2 && index < x.size(); ++index) {
    cotangents[index] *= rows[2][index];
  }
  const double spread = variance(x, spec);
  const double along = dot(cotangents, x) / static_cast<double>(x.size()) / spread;
  for (std::size_t index = 0; index < x.size(); ++index) {
    cotangents[index] = (cotangents[index] - along * x[index]) / std::sqrt(spread);
  }
  return centred(cotangents, spec);
}

Row softmax_backward(const Rows& rows) {
  Row result = rows[0];
  const double expected = dot(rows[0], rows[1]);
  for (std::size_t index = 0; index < result.size(); ++index) {
    result[index] *= rows[1][index] - expected;
  }
  return result;
}

Row rotate(const Rows& rows, const Rotate& spec) {
  Row result = rows[0];
  for (std::size_t pair = 0; pair < rows[1].size(); ++pair) {
    const std::size_t first = spec.interleaved ? 2 * pair : pair;
    const std::size_t second = first + (spec.interleaved ? 1 : rows[1].size());
    result[first] = rows[0][first] * rows[1][pair] - rows[0][second] * rows[2][pair];
    result[second] = rows[0][second] * rows[1][pair] + rows[0][first] * rows[2][pair];
  }
  return result;
}

TEST_CASE("the kernels with several rows as operands match their definitions") {
  Cases cases;
  for (int trial = 0; trial < 120; ++trial) {
    CAPTURE(trial);
    const Dtype dtype =
        cases.pick({Dtype::Float32, Dtype::Float32, Dtype::BFloat16, Dtype::Float16});
    Shape shape = cases.shape(3000);
    const Operand x = cases.input(dtype, shape);
    const Operand cotangents = cases.input(dtype, shape, -2, 5);
    CHECK(row_mismatches(SoftmaxBackward{}, {cases.input(dtype, shape, 0, 2), cotangents},
                         softmax_backward) == 0);

    const Norm spec{0.5F, trial % 2 == 0};
    std::vector forward{x};
    std::vector backward{x, cotangents};
    for (int vector = 0; vector < trial % 3; ++vector) {
      forward.push_back(cases.input(dtype, {shape.back()}));
    }
    if (forward.size() > 1) backward.push_back(forward[1]);
    CHECK(row_mismatches(spec, forward, [&](const Rows& rows) { return norm(rows, spec); }) == 0);
    CHECK(row_mismatches(NormBackward{spec}, backward,
                         [&](const Rows& rows) { return norm_backward(rows, spec); }) == 0);

    shape.back() /= trial % 3 == 0 ? 3 : 2;
    if (shape.back() == 0) continue;
    const Rotate rotation{trial % 2 == 0};
    CHECK(row_mismatches(
              rotation, {x, cases.input(Dtype::Float32, shape), cases.input(Dtype::Float32, shape)},
              [&](const Rows& rows) { return rotate(rows, rotation); }) == 0);
  }
}

TEST_CASE("logsumexp of half precision can be given in float32") {
  const Operand x(Dtype::BFloat16, {2, 1001});
  for_each_index(x.layout.shape, [&](const Index& index) { x.set(index, index[0] == 0 ? 0 : 96); });
  const Operand totals(Dtype::Float32, {2, 1});
  run(CompositeKernel(LogSumExp{}), {x}, {totals});
  const auto expected = [](const Index& index) {
    return std::log(1001) + (index[0] == 0 ? 0 : 96);
  };
  CHECK(mismatches(totals, expected, 2e-7) == 0);
}

}  // namespace
}  // namespace plait::testing
