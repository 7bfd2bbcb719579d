// Cutting products into pieces, and handing ranges of them to the threads.
#include "cpu/matmul/scheduler.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/instruction_set.h"
#include "cpu/matmul/gemv.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/matmul/piece_queue.h"
#include "cpu/thread_pool.h"

namespace plait::cpu {
namespace {

// Columns are cut at multiples of whole tiles. A GEMV that reads each column by itself may be cut
// more finely, and so may a product that is cut along one side.
constexpr std::int64_t gemm_column_unit = lines_packed_together;
constexpr std::int64_t gemv_column_unit = cache_line_floats;

/// Beyond this depth, writing the result is a small part of a product's time.
constexpr std::int64_t most_shallow_depth = 128;

/// With fewer cells, the threads would finish far apart.
constexpr std::int64_t cells_per_thread = 8;

/// The most that is set aside to share an operand, where that is not needed to keep threads busy.
constexpr std::int64_t shared_bytes_per_thread = 4 << 20;

/// Sharing the right operand moves it between the cores, which takes as long as this many rows.
constexpr std::int64_t rows_lost_to_sharing = 64;

/// So few threads are better off each packing a small operand than sharing it.
constexpr int most_threads_that_repack = 4;
constexpr std::int64_t most_narrow_units = 3;

/// Packing the right operand once more takes about as long as this many rows.
constexpr std::int64_t rows_lost_to_repacking = 4;

/// Packing so small a row block again takes less time than sharing it.
constexpr std::int64_t tiny_row_block_bytes = 2048;

/// With this many rows, packing the right operand takes under a tenth of a row block's time.
constexpr std::int64_t rows_that_repay_packing = 128;

constexpr double shortest_task_nanoseconds = 10000;

/// In less time than this, the threads hardly drift apart, and so need few tasks.
constexpr double brief_nanoseconds_per_thread = 8 * shortest_task_nanoseconds;

/// In less time than this, one block is much of a task. A thread that looked ahead from it would
/// claim the next task before it knows whether it will be the first to finish.
constexpr double least_nanoseconds_to_claim_ahead = 8 * brief_nanoseconds_per_thread;

/// If the cuts matter to the result, they are those for up to this many threads, however many there
/// are.
constexpr int nominal_threads = 4;

void write_zeros(const Product& piece) {
  const ResultMatrix& result = piece.result;
  for (std::int64_t row = 0; row < piece.rows; ++row) {
    std::memset(result.origin + result.rows.offset(row) * result.element_bytes, 0,
                static_cast<std::size_t>(piece.columns * result.element_bytes));
  }
}

/// Roughly what one thread takes: a fixed cost, the arithmetic, and moving the three matrices.
double nanoseconds_for(const Extents& extents, const Product& kind) {
  const auto rows = static_cast<double>(extents.rows);
  const auto columns = static_cast<double>(extents.columns);
  const auto depth = static_cast<double>(extents.depth);
  const double weight_bytes =
      kind.groups ? kind.groups->format.bits / 8.0 : kind.right.element_bytes;
  const double bytes =
      rows * (depth * kind.left.element_bytes + columns * kind.result.element_bytes) +
      depth * columns * weight_bytes;
  return 30 + extents.volume() * (sums_in_float(kind.result.dtype) ? 0.015 : 0.3) + bytes * 0.05;
}

Product resized(Product product, const Extents& size) {
  static_cast<Extents&>(product) = size;
  return product;
}

Product first_row_block(const Product& product, const Grid& grid) {
  return resized(product,
                 {divide_up(product.rows, grid.row_blocks()), product.columns, product.depth});
}

/// Cuts the work into rounds of an equal task for each thread, as in the schedule called factoring.
/// Each round leaves `share_left` of the rest to the next, while that gives a task `least_share`.
std::vector<double> cut_into_rounds(int threads, double least_share, double share_left) {
  const double shortest_round = std::max(threads * least_share, 1.0 / 32);
  std::vector<double> cuts = {0};
  for (double left = 1; left > 0;) {
    const double later = threads > 1 && left * share_left >= shortest_round ? left * share_left : 0;
    for (int tasks = threads - 1; tasks >= 0; --tasks) {
      cuts.push_back(1 - later - (left - later) * tasks / threads);
    }
    left = later;
  }
  return cuts;
}

bool is_gemv(const Product& product) {
  return Gemv(product, microkernel_for(product).blocking.gemv_rows).takes(product);
}

/// A cell is wider than usual in proportion as its product is shallow, and so packs no more.
std::int64_t widest_cell(std::int64_t depth) {
  return most_shallow_depth / std::clamp<std::int64_t>(depth, 1, most_shallow_depth) *
         usual_piece_columns;
}

/// Much of a shallow product's time goes into writing its result, and threads that write parts of
/// the same rows slow each other down. So it takes the widest cells, if they can be shared evenly.
bool takes_widest_cells(const Extents& typical, GridUnits units, int threads) {
  // Each thread then packs all the columns, which few rows do not repay.
  if (typical.depth > most_shallow_depth || typical.rows < 4 * typical.depth) return false;
  // A BLAS's result depends on the cuts, so they must not depend on the threads.
  if (system_sgemm() != nullptr) threads = nominal_threads;
  const Grid grid(typical, units);
  // The last cell of several differs from the others, which only many cells even out.
  return grid.column_units() == 1 ? typical.rows >= 2 * units.rows * threads
                                  : grid.cells() >= cells_per_thread * threads;
}

/// One expert may get nearly all the tokens, and must then have cells for the threads.
std::int64_t block_rows_for_skew(const Extents& largest, const Extents& typical, GridUnits units,
                                 int threads) {
  const std::int64_t column_units = Grid(largest, units).column_units();
  // Each block packs the right operand again. The threads wait for half a cell at the end if that
  // expert comes last, and so for about a quarter of one. This height makes the two losses equal,
  // and their sum least.
  auto rows = static_cast<std::int64_t>(
      std::sqrt(4 * rows_lost_to_repacking * largest.rows * column_units / threads));
  if (largest.rows == typical.rows) {
    // Where the tokens are the depth, every expert is cut, and so only for a few threads.
    const std::int64_t cells = 2 * std::int64_t{std::min(threads, most_threads_that_repack)};
    rows = std::max(rows, largest.rows / divide_up(cells, column_units));
  } else if (threads > most_threads_that_repack) {
    // Many threads would pack the weights too often if they cut the typical expert.
    rows = std::max(rows, 2 * typical.rows + 1);
  }
  return std::min(units.block_rows, round_up(std::max<std::int64_t>(rows, 1), units.rows));
}

}  // namespace

Scheduler::Scheduler(const Product& largest, const Extents& typical_size, std::int64_t count,
                     bool is_single) {
  const Product typical = resized(largest, typical_size);
  const double nanoseconds = static_cast<double>(count) * nanoseconds_for(typical, largest);
  threads_ = threads_for(nanoseconds);
  choose_gemm(largest, typical.rows, is_single);
  const auto repaid = static_cast<int>(
      std::clamp<double>(nanoseconds / shortest_task_nanoseconds, 1, nominal_threads));
  const int cut_for = gemm_->depends_on_cuts() ? repaid : threads_;
  const bool is_routed = largest.volume() > typical.volume();
  // With more rows in all, one expert may get many. Its cost is then too uncertain for long tasks.
  const bool is_even_gemv = is_gemv(typical) && largest.rows <= most_gemv_rows;
  const bool is_brief = nanoseconds < cut_for * brief_nanoseconds_per_thread;
  claims_ahead_ = nanoseconds >= cut_for * least_nanoseconds_to_claim_ahead;
  // A GEMV takes fewer rounds too, since each of its tasks starts a new stream from memory.
  const bool has_long_tasks = is_even_gemv || (is_brief && !is_routed);
  // Experts' cells fall unevenly into the tasks, which shorter ones make up for.
  const double shortest_task = shortest_task_nanoseconds / (is_routed ? 2 : 1);
  cuts_ = cut_into_rounds(cut_for, shortest_task / nanoseconds, has_long_tasks ? 0.25 : 0.5);
  if (cut_for > 1 && suits_one_side(largest, typical, count, cut_for)) {
    units_.one_side_threads = cut_for;
    // Columns that were widened for a shallow product stay whole.
    if (units_.columns < usual_piece_columns) {
      units_.columns = largest.column_unit(microkernel_for(largest).blocking.column_unit);
    }
  } else if (cut_for > 1) {
    shorten_row_blocks(typical, count, is_single, cut_for);
    if (is_routed) {
      units_.block_rows = block_rows_for_skew(largest, typical, units_, cut_for);
    }
  }
  share_left(typical, count);

  const Grid grid(typical, units_);
  estimate_.pieces = std::min<std::int64_t>(count * grid.cells(), std::ssize(cuts_) - 1);
  estimate_.nanoseconds = nanoseconds;
  estimate_.microkernel = gemm_->name();
  estimate_.packed_bytes +=
      shared_size_.right_bytes > 0
          ? shared_size_.right_bytes
          : count * grid.row_blocks() *
                gemm_->packed_bytes(first_row_block(typical, grid), Side::Right);
}

void Scheduler::choose_gemm(Product largest, std::int64_t typical_rows, bool is_single) {
  const Microkernel& kernel = microkernel_for(largest);
  const Blocking& blocking = kernel.blocking;
  const bool is_tall = typical_rows >= 2 * blocking.tall_block_rows;
  const bool streams_columns = is_gemv(largest) && largest.is_right_along_depth();
  units_ = {blocking.row_unit, is_tall ? blocking.tall_block_rows : blocking.block_rows,
            largest.column_unit(streams_columns ? gemv_column_unit : gemm_column_unit)};
  // A narrow product is multiplied as its transpose, so its rows must fill whole vectors.
  if (is_narrow(largest)) units_.rows = round_up(units_.rows, cache_line_floats);
  const bool calls_blas = suits_system_sgemm(largest);
  GridUnits widest = {units_.rows, units_.block_rows,
                      is_single && !calls_blas ? widest_cell(largest.depth) : usual_piece_columns};
  // Rows that would not fill two such cells stay whole.
  if (largest.columns < 2 * widest.columns)
    widest.columns = std::max(widest.columns, largest.columns);
  if (!is_gemv(largest) &&
      takes_widest_cells({typical_rows, largest.columns, largest.depth}, widest, threads_)) {
    units_ = widest;
  }

  const Dtype result = largest.result.dtype;
  const bool is_plain = !sums_in_float(result) || is_tiny(largest);
  largest = resized(largest, Grid(largest, units_).largest_piece());
  // Longer pieces would save little, and their threads would claim the next task too early.
  most_joined_rows_ = std::min(largest.rows, 2 * rows_that_repay_packing - 1);
  gemm_ = is_plain             ? make_plain_gemm(result)
          : calls_blas         ? make_blas_gemm(system_sgemm(), largest)
          : is_narrow(largest) ? make_narrow_gemm(largest)
                               : make_blocked_gemm(kernel, largest);
}

/// A few threads would share a few cells unevenly, and more cells in both dimensions would pack
/// both operands again. The largest product counts too, since routing may give it all the work.
bool Scheduler::suits_one_side(const Product& largest, const Extents& typical, std::int64_t count,
                               int threads) const {
  std::int64_t cells = count * Grid(typical, units_).cells();
  if (largest.volume() > typical.volume()) cells = std::min(cells, Grid(largest, units_).cells());
  return threads <= most_threads_that_repack && cells < cells_per_thread * threads &&
         largest.columns <= units_.piece_columns();
}

/// Makes more row blocks if there are too few cells. Each packs the right operand again, unless
/// that is shared or one task joins them.
void Scheduler::shorten_row_blocks(const Product& typical, std::int64_t count, bool is_single,
                                   int threads) {
  const Grid grid(typical, units_);
  if (count * grid.cells() >= cells_per_thread * threads || typical.rows < 2 * units_.rows) return;
  const std::int64_t right_bytes = gemm_->packed_bytes(typical, Side::Right);
  // Without more cells, a thread would wait for half a cell at the end.
  const std::int64_t rows_lost_to_waiting = typical.rows * threads / (2 * grid.cells());
  const bool needs_cells = grid.cells() < threads || rows_lost_to_waiting > rows_lost_to_sharing;
  if (is_single && needs_cells && right_bytes <= threads * shared_bytes_per_thread) {
    shared_size_.right_bytes = right_bytes;
  }
  const bool repacks = right_bytes > shared_size_.right_bytes;
  const std::int64_t wanted_cells = repacks ? threads : cells_per_thread * threads;
  const std::int64_t row_blocks = divide_up(wanted_cells, count * grid.column_units());
  const std::int64_t units_each = divide_up(typical.rows / units_.rows, row_blocks);
  units_.block_rows = std::min(units_.block_rows, units_each * units_.rows);
}

/// Chooses how many row blocks are packed ahead and shared. Two for each thread are enough for the
/// threads to finish together. More are shared if each makes several pieces, which would all pack
/// it again. Sharing makes the threads wait for each other once more.
void Scheduler::share_left(const Product& typical, std::int64_t count) {
  const Grid grid(typical, units_);
  const std::int64_t row_blocks = count * grid.row_blocks();
  const std::int64_t row_block_bytes =
      gemm_->packed_bytes(first_row_block(typical, grid), Side::Left);
  const std::int64_t pieces = grid.pieces_in(grid.column_units());
  std::int64_t shared = 0;
  const bool is_short = typical.rows < rows_that_repay_packing && row_blocks <= 2 * threads_;
  const bool is_packed_seldom =
      pieces == 1 && (is_short || grid.column_units() <= most_narrow_units);
  const bool repacks = units_.one_side_threads > 0 ||
                       (threads_ <= most_threads_that_repack &&
                        (is_packed_seldom || row_block_bytes <= tiny_row_block_bytes));
  if (row_block_bytes > 0 && grid.column_units() > 1 && !repacks) {
    if (threads_ > 1) shared = 2 * std::int64_t{threads_};
    if (pieces > 1) shared = std::max(shared, threads_ * shared_bytes_per_thread / row_block_bytes);
    shared = std::min(shared, row_blocks);
  }
  // Row blocks differ in size, by a unit of rows or because routing is uneven.
  shared_size_.row_blocks = 2 * shared;
  shared_size_.left_bytes = whole_cache_lines(shared * (row_block_bytes + row_block_bytes / 4));
  estimate_.packed_bytes = (shared + (row_blocks - shared) * pieces) * row_block_bytes;
  estimate_.packed_bytes +=
      row_blocks * pieces * gemm_->copied_bytes(first_row_block(typical, grid));
}

std::size_t Scheduler::workspace_bytes() const {
  return shared_size_.bytes() + static_cast<std::size_t>(threads_) * gemm_->scratch_bytes();
}

void Scheduler::run(const ProductList& products, std::byte* workspace) const {
  const SharedPacking packing(products, units_, *gemm_, shared_size_, threads_, workspace);
  const auto cost = static_cast<double>(products.cost_before(products.size()));
  const SharedProducts shared = {products,          units_,   *gemm_,       packing, cuts_, cost,
                                 most_joined_rows_, threads_, claims_ahead_};
  parallel_claims(std::ssize(cuts_) - 1, threads_, [&](TaskQueue& tasks, int thread) {
    std::byte* scratch = workspace + shared_size_.bytes() +
                         static_cast<std::size_t>(thread) * gemm_->scratch_bytes();
    PieceQueue pieces(shared, tasks);
    while (const Piece* piece = pieces.take()) {
      piece->depth == 0 ? write_zeros(*piece) : gemm_->multiply(*piece, &pieces, scratch);
    }
  });
}

}  // namespace plait::cpu
