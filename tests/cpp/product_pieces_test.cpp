// Cutting products into pieces, and which thread takes them.
#include <doctest/doctest.h>

#include <array>
#include <cstdlib>

#include "cpu/matmul/layouts.h"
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

struct RepeatedProduct final : cpu::ProductList {
  explicit RepeatedProduct(const cpu::Product& each) : product(each) {}

  std::int64_t size() const override { return 4; }
  cpu::Product at(std::int64_t /*index*/) const override { return product; }
  std::int64_t cost_before(std::int64_t index) const override { return index; }

  cpu::Product product;
};

TEST_CASE("A thread that looks ahead leaves the others their first tasks, and all brief ones") {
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
  const cpu::SharedProducts shared = {products, units, *gemm, packing, cuts, 4, 1, 12, 2};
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

  cpu::SharedProducts brief = shared;
  brief.is_brief = true;
  cpu::TaskQueue brief_tasks(4, /*is_shared=*/true);
  cpu::PieceQueue early(brief, brief_tasks);
  cpu::PieceQueue late(brief, brief_tasks);
  CHECK(early.take() != nullptr);
  CHECK(late.take() != nullptr);
  CHECK(early.peek() == nullptr);
  CHECK(brief_tasks.claimed() == 2);
}

}  // namespace
}  // namespace plait::product_testing
