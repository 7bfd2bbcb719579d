// Cutting products into pieces, and which thread takes them.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/matmul/layouts.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/matmul/piece_queue.h"
#include "product_operands.h"

namespace plait::product_testing {
namespace {

TEST_CASE("Row blocks are nearly even, never slivers, and fit the largest piece") {
  for (const std::int64_t unit : {12, 32}) {
    for (const std::int64_t units_each : {1, 2, 3, 8}) {
      for (std::int64_t rows = unit; rows < 40 * unit; ++rows) {
        const cpu::Grid grid({rows, 1, 1}, {unit, units_each * unit, 64});
        std::int64_t end = 0;
        bool is_sound = true;
        for (std::int64_t block = 0; block < grid.row_blocks(); ++block) {
          const auto range = grid.rows_of(block);
          is_sound &= range.begin == end && end % unit == 0 && range.size() >= unit &&
                      range.size() <= grid.largest_piece().rows &&
                      std::abs(range.size() - rows / grid.row_blocks()) <= unit;
          end = range.end;
        }
        INFO(rows, " rows in blocks of ", units_each, " units of ", unit);
        CHECK((is_sound && end == rows));
      }
    }
  }
  // The remainder counts towards the last block's share.
  CHECK(cpu::Grid({256, 1, 1}, {12, 132, 64}).rows_of(0).size() == 132);
}

TEST_CASE("Units of columns cover the result, and none is more than half off the others") {
  for (const std::int64_t unit : {16, 64, 128}) {
    for (std::int64_t columns = unit; columns < 40 * unit; ++columns) {
      const cpu::Grid grid({12, columns, 1}, {12, 12, unit});
      std::int64_t end = 0;
      bool is_sound = true;
      for (std::int64_t index = 0; index < grid.column_units(); ++index) {
        const auto range = grid.columns_of({index, index + 1});
        is_sound &=
            range.begin == end && end % unit == 0 && std::abs(range.size() - unit) <= unit / 2;
        end = range.end;
      }
      INFO(columns, " columns in units of ", unit);
      CHECK((is_sound && end == columns));
    }
  }
}

TEST_CASE("A grid that is cut along one side gives each thread an equal part of the result") {
  for (const int threads : {2, 3, 4}) {
    for (const std::int64_t unit : {16, 32}) {
      for (std::int64_t rows = 1; rows < 900; rows += 7) {
        bool is_sound = true;
        for (std::int64_t columns = 1; columns <= cpu::usual_piece_columns; columns += 11) {
          const cpu::Grid grid({rows, columns, 1}, {12, 384, unit, threads});
          const std::int64_t width = grid.column_units();
          std::int64_t covered = 0;
          for (std::int64_t cell = 0; cell < grid.cells(); ++cell) {
            const auto down = grid.rows_of(cell / width);
            const auto across = grid.columns_of({cell % width, cell % width + 1});
            covered += down.size() * across.size();
            is_sound &= down.size() >= std::min<std::int64_t>(rows, 12) &&
                        down.size() <= grid.largest_piece().rows && across.size() > 0 &&
                        across.begin % unit == 0 &&
                        std::abs(across.size() - columns / width) <= unit;
          }
          is_sound &= covered == rows * columns && grid.pieces_in(width) == 1;
          if (rows <= 384) is_sound &= width == 1 || grid.row_blocks() == 1;
          if (rows >= 12 * threads && columns >= unit * threads && rows <= 384) {
            is_sound &= grid.cells() % threads == 0;
          }
        }
        INFO(rows, " rows, units of ", unit, " columns, ", threads, " threads");
        CHECK(is_sound);
      }
    }
  }
}

struct RepeatedProduct final : cpu::ProductList {
  explicit RepeatedProduct(const cpu::Product& each) : product(each) {}

  std::int64_t size() const override { return 4; }
  cpu::Product at(std::int64_t /*index*/) const override { return product; }
  std::int64_t cost_before(std::int64_t index) const override { return index; }

  cpu::Product product;
};

TEST_CASE(
    "A thread that looks ahead leaves the others their first tasks, and may be told to claim "
    "none") {
  Operand square({12, 12}, Dtype::Float32);
  const cpu::Matrix matrix = cpu::last_two_axes(square.layout).placed_at(square.data(), 0);
  const RepeatedProduct products({{12, 12, 12},
                                  matrix,
                                  matrix,
                                  {square.data(), Dtype::Float32, 4, {12, nullptr}, {1, nullptr}}});
  const cpu::GridUnits units = {12, 384, 64};
  const auto gemm = cpu::make_plain_gemm(Dtype::Float32);
  const cpu::SharedPacking packing(products, units, *gemm, {}, 2, nullptr);
  const std::array cuts = {0.0, 0.25, 0.5, 0.75, 1.0};
  const cpu::SharedProducts shared = {products, units, *gemm, packing, cuts, 4, 12, 2};
  cpu::TaskQueue tasks(4, /*is_shared=*/true);
  cpu::PieceQueue first(shared, tasks);
  cpu::PieceQueue second(shared, tasks);

  CHECK(first.take() != nullptr);
  CHECK(first.peek() == nullptr);
  CHECK(tasks.claimed() == 1);
  CHECK(second.take() != nullptr);
  const cpu::Piece* const ahead = first.peek();
  CHECK(ahead != nullptr);
  CHECK(tasks.claimed() == 3);
  CHECK(first.take() == ahead);
  CHECK(second.take() != nullptr);
  CHECK(first.take() == nullptr);

  cpu::SharedProducts patient = shared;
  patient.claims_ahead = false;
  cpu::TaskQueue patient_tasks(4, /*is_shared=*/true);
  cpu::PieceQueue early(patient, patient_tasks);
  cpu::PieceQueue late(patient, patient_tasks);
  CHECK(early.take() != nullptr);
  CHECK(late.take() != nullptr);
  CHECK(early.peek() == nullptr);
  CHECK(patient_tasks.claimed() == 2);
}

/// Two experts' gradients, which divide a product's depth between them.
struct DividedProduct final : cpu::ProductList {
  DividedProduct(const cpu::Product& all, std::int64_t cut) : whole(all), ends{0, cut, all.depth} {}

  std::int64_t size() const override { return 2; }
  cpu::Product at(std::int64_t index) const override {
    return whole.part({0, 0, ends[index]},
                      {whole.rows, whole.columns, ends[index + 1] - ends[index]});
  }
  std::int64_t cost_before(std::int64_t index) const override { return ends[index]; }

  cpu::Product whole;
  std::array<std::int64_t, 3> ends;
};

TEST_CASE("Two threads get about equal work, however two experts divide the tokens") {
  const cpu::Extents size = {72, 1024, 100};
  Operand left({size.depth, size.rows}, Dtype::Float32);
  Operand right({size.depth, size.columns}, Dtype::Float32);
  Operand result({size.rows, size.columns}, Dtype::Float32);
  const cpu::Product whole = {
      size,
      cpu::last_two_axes(left.layout).transposed().placed_at(left.data(), 0),
      cpu::last_two_axes(right.layout).placed_at(right.data(), 0),
      {result.data(), Dtype::Float32, 4, {size.columns, nullptr}, {1, nullptr}}};
  const auto gemm = cpu::make_blocked_gemm(cpu::microkernel_for(whole), whole);
  REQUIRE(gemm->packed_bytes(whole, cpu::Side::Left) > 0);
  const cpu::GridUnits units = {12, 384, 64};
  const std::array cuts = {0.0, 0.25, 0.5, 0.625, 0.75, 0.8125, 0.875, 0.9375, 1.0};
  for (std::int64_t cut = 1; cut < size.depth; ++cut) {
    const DividedProduct products(whole, cut);
    const cpu::SharedPacking packing(products, units, *gemm, {}, 2, nullptr);
    const cpu::SharedProducts shared = {
        products, units, *gemm, packing, cuts, static_cast<double>(size.depth), 72, 2};
    cpu::TaskQueue tasks(std::ssize(cuts) - 1, /*is_shared=*/true);
    std::array queues = {cpu::PieceQueue(shared, tasks), cpu::PieceQueue(shared, tasks)};
    std::array<double, 2> work = {};
    const auto takes = [&](int thread) {
      const cpu::Piece* const piece = queues[thread].take();
      if (piece != nullptr) work[thread] += piece->volume();
      return piece != nullptr;
    };
    // The thread that has done less is the next to be free.
    for (int next = 0; takes(next) || takes(1 - next);) next = work[1] < work[0] ? 1 : 0;
    INFO("The first expert has ", cut, " tokens");
    CHECK(work[0] + work[1] == size.volume());
    CHECK(std::max(work[0], work[1]) <= 0.55 * size.volume());
  }
}

}  // namespace
}  // namespace plait::product_testing
