// Operands in many layouts for the products' kernels, a way to run those, and a plain reference.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "core/convert.h"
#include "cpu/kernels.h"
#include "generator.h"

namespace plait::product_testing {

using Ids = std::vector<std::int64_t>;

enum class Order { RowMajor, Transposed, Reversed, Spaced, SharedBatch, BatchLast };
inline constexpr std::array all_orders = {Order::RowMajor, Order::Transposed,  Order::Reversed,
                                          Order::Spaced,   Order::SharedBatch, Order::BatchLast};
inline constexpr std::array common_orders = {Order::RowMajor, Order::Transposed};

inline Strides strides_for(const Shape& shape, Order order) {
  std::vector<std::size_t> fastest_first(shape.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  if (order == Order::Transposed) std::swap(fastest_first[0], fastest_first[1]);
  if (order == Order::BatchLast) std::ranges::reverse(fastest_first);
  if (order == Order::SharedBatch) fastest_first.resize(2);
  Strides strides(shape.size(), 0);
  std::int64_t stride = order == Order::Spaced ? 2 : 1;
  for (const std::size_t axis : fastest_first) {
    strides[axis] = order == Order::Reversed ? -stride : stride;
    stride *= shape[axis] + (order == Order::Spaced ? 1 : 0);
  }
  return strides;
}

inline std::vector<std::int64_t> row_major_offsets(const Layout& layout) {
  std::vector<std::int64_t> offsets = {0};
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    std::vector<std::int64_t> longer;
    for (const std::int64_t offset : offsets) {
      for (std::int64_t index = 0; index < layout.shape[axis]; ++index) {
        longer.push_back(offset + index * layout.strides[axis]);
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// Memory of exactly the size needed, so that a sanitizer sees any stray access. The gaps hold NaN.
class Operand {
 public:
  Operand(const Shape& shape, Dtype dtype, Order order = Order::RowMajor)
      : layout{dtype, shape, strides_for(shape, order)}, offsets_(row_major_offsets(layout)) {
    if (offsets_.empty()) return;
    const auto [lowest, highest] = std::ranges::minmax(offsets_);
    bytes_.assign(static_cast<std::size_t>((highest - lowest + 1) * size_of(dtype)),
                  std::byte{255});
    origin_ = -lowest * size_of(dtype);
  }

  std::byte* data() { return bytes_.data() + origin_; }

  template <class Generate>
  void fill(const Generate& generate) {
    visit_dtype(layout.dtype, [&]<class T>() {
      for (const auto offset : offsets_)
        reinterpret_cast<T*>(data())[offset] = convert<T>(generate());
    });
  }

  template <class Value = double>
  std::vector<Value> values() {
    std::vector<Value> values;
    visit_dtype(layout.dtype, [&]<class T>() {
      for (const auto offset : offsets_) {
        values.push_back(convert<Value>(reinterpret_cast<const T*>(data())[offset]));
      }
    });
    return values;
  }

  Layout layout;

 private:
  std::vector<std::int64_t> offsets_;
  std::vector<std::byte> bytes_;
  std::int64_t origin_ = 0;
};

template <class Value>
Operand holding(const std::vector<Value>& values, const Shape& shape, Dtype dtype) {
  Operand operand(shape, dtype);
  auto next = values.begin();
  operand.fill([&] { return *next++; });
  return operand;
}

/// Sums of these are exact in float32 but not in half precision, so a result that is accumulated in
/// float32 and rounded once can be compared exactly.
inline Operand small_integers(const Shape& shape, Dtype dtype, Order order) {
  Operand operand(shape, dtype, order);
  operand.fill([] { return static_cast<double>(generator()() % 31) - 15; });
  return operand;
}

inline Operand normal_values(const Shape& shape, Order order, Dtype dtype = Dtype::Float32) {
  Operand operand(shape, dtype, order);
  std::normal_distribution<double> normal;
  operand.fill([&] { return normal(generator()); });
  return operand;
}

/// Memory that is aligned to a cache line, and holds NaN.
class Workspace {
 public:
  explicit Workspace(std::size_t bytes) : lines_((bytes + sizeof(Line) - 1) / sizeof(Line)) {
    std::fill_n(data(), bytes, std::byte{255});
  }

  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  std::vector<Line> lines_;
};

inline WorkEstimate latest_estimate;

/// Each list of indices is given back to front, with a negative stride.
template <class Spec>
Operand run_on(const Spec& spec, const std::vector<Operand*>& operands, std::vector<Ids> lists,
               Operand result) {
  std::vector<Layout> layouts;
  std::vector<const std::byte*> inputs;
  for (Operand* operand : operands) {
    layouts.push_back(operand->layout);
    inputs.push_back(operand->data());
  }
  for (Ids& ids : lists) {
    std::ranges::reverse(ids);
    layouts.push_back({Dtype::Int64, {std::ssize(ids)}, {-1}});
    inputs.push_back(ids.empty() ? nullptr : reinterpret_cast<const std::byte*>(&ids.back()));
  }
  const auto kernel = cpu::prepare(spec, {layouts, {&result.layout, 1}});
  latest_estimate = kernel->estimate();
  const std::array outputs = {result.data()};
  kernel->run({inputs, outputs, Workspace(kernel->workspace_bytes()).data()});
  return result;
}

/// A Matmul ignores the ids.
template <class Spec>
Operand run(const Spec& spec, Operand& left, Operand& right, Ids ids, Operand result) {
  std::vector<Ids> lists;
  if (!std::is_same_v<Spec, Matmul>) lists.push_back(std::move(ids));
  return run_on(spec, {&left, &right}, std::move(lists), std::move(result));
}

struct Size {
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

/// out[b] = left[b] right[ids[b]].
template <class Value>
std::vector<Value> gathered_products(const std::vector<Value>& left,
                                     const std::vector<Value>& right, const Ids& ids, Size size) {
  std::vector<Value> result(static_cast<std::size_t>(size.batch * size.rows * size.columns));
  for (std::int64_t row = 0; row < size.batch * size.rows; ++row) {
    const std::int64_t id = ids[static_cast<std::size_t>(row / size.rows)];
    Value* sums = result.data() + row * size.columns;
    for (std::int64_t step = 0; step < size.depth && id != skip_expert; ++step) {
      const Value scale = left.data()[row * size.depth + step];
      const Value* right_row = right.data() + (id * size.depth + step) * size.columns;
      for (std::int64_t index = 0; index < size.columns; ++index)
        sums[index] += scale * right_row[index];
    }
  }
  return result;
}

/// The blocks of `length` values at these positions.
inline std::vector<double> taken(const std::vector<double>& values, const Ids& positions,
                                 std::int64_t length) {
  std::vector<double> blocks;
  for (const std::int64_t position : positions) {
    const auto first = values.begin() + position * length;
    blocks.insert(blocks.end(), first, first + length);
  }
  return blocks;
}

inline Ids counting(std::int64_t count) {
  Ids ids(static_cast<std::size_t>(count));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

template <class Choices>
auto pick(const Choices& choices) {
  return choices[generator()() % choices.size()];
}

/// Some experts stay idle, the first is crowded, and some rows skip.
inline Ids pick_ids(std::int64_t count, std::int64_t experts, bool sorted) {
  Ids ids;
  for (std::int64_t row = 0; row < count; ++row) {
    const auto draw = static_cast<std::int64_t>(generator()() % 1000);
    ids.push_back(draw < 100 ? skip_expert : draw < 500 ? 0 : draw % experts / 2 * 2);
  }
  if (sorted) std::ranges::sort(ids);
  return ids;
}

inline Ids pick_positions(std::int64_t count, std::int64_t extent) {
  Ids positions(static_cast<std::size_t>(count));
  std::ranges::generate(positions,
                        [&] { return static_cast<std::int64_t>(generator()() % extent); });
  return positions;
}

/// Large enough for many threads, and seldom in whole units of the grid.
inline Size pick_shared_size() {
  return {1, pick(std::array{24, 35, 95, 150, 412}), pick(std::array{9, 70, 134, 300}),
          pick(std::array{40, 149, 303, 640})};
}

/// Checks that `product()` gives the same bytes for any number of threads, and gives the most
/// pieces that it was cut into.
template <class Product>
std::int64_t check_thread_counts(const Product& product,
                                 std::initializer_list<int> counts = {2, 64}) {
  const auto with_threads = [&](int threads) {
    const AssumedThreads assumed(threads);
    return product();
  };
  Operand alone = with_threads(1);
  const std::int64_t bytes = byte_count({alone.layout.shape, alone.layout.dtype});
  for (const int threads : counts) {
    CHECK(std::memcmp(with_threads(threads).data(), alone.data(), bytes) == 0);
  }
  return latest_estimate.pieces;
}

}  // namespace plait::product_testing
