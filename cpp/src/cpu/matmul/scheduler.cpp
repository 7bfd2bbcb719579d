// Cutting products into pieces, and handing stretches of them to the threads.
#include "cpu/matmul/scheduler.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "cpu/instruction_set.h"
#include "cpu/matmul/gemv.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/thread_pool.h"

namespace plait::cpu {
namespace {

// Columns are cut at multiples of whole tiles, or for a GEMV of whole vectors.
constexpr std::int64_t gemm_column_unit = lines_packed_together;
constexpr std::int64_t gemv_column_unit = line_floats;

/// With fewer cells, the threads would finish far apart.
constexpr std::int64_t cells_per_thread = 8;

/// The most that is set aside to share a factor, where that is not needed to keep threads busy.
constexpr std::int64_t shared_bytes_per_thread = 4 << 20;

/// Up to this many multiplications, plain loops beat the setting up of tiles.
constexpr std::int64_t tiny_volume = 64;

constexpr double shortest_task_nanoseconds = 10000;

/// If the cuts matter to the result, they are those for this many threads, however many there are.
constexpr int nominal_threads = 4;

void write_zeros(const Product& piece) {
  const ResultMatrix& result = piece.result;
  for (std::int64_t row = 0; row < piece.rows; ++row) {
    std::memset(result.origin + result.rows.offset(row) * result.element_bytes, 0,
                static_cast<std::size_t>(piece.columns * result.element_bytes));
  }
}

/// The first product that ends after `cost`.
std::int64_t product_at(const ProductList& products, double cost) {
  Range candidates = {0, products.size()};
  while (candidates.size() > 0) {
    const std::int64_t middle = candidates.begin + candidates.size() / 2;
    if (static_cast<double>(products.cost_before(middle + 1)) > cost) {
      candidates.end = middle;
    } else {
      candidates.begin = middle + 1;
    }
  }
  return candidates.begin;
}

/// One task's part of the line. It holds each piece back until the next is known, so that the next
/// can be prefetched.
struct Stretch {
  void run(double from, double to) {
    std::int64_t index = product_at(products, from);
    for (auto start = static_cast<double>(products.cost_before(index)); start < to; ++index) {
      const auto end = static_cast<double>(products.cost_before(index + 1));
      const double cost = end - start;
      if (cost > 0) take_product(index, cost, (from - start) / cost, (to - start) / cost);
      start = end;
    }
    if (held) multiplier.multiply(*held, nullptr, scratch);
  }

  /// Takes the cells between two fractions of the product, band by band.
  void take_product(std::int64_t index, double cost, double from, double to) {
    const Product product = products.at(index);
    const Grid grid(product, units);
    const auto cell_at = [&](double fraction) {
      const auto cells = static_cast<double>(grid.cells());
      return static_cast<std::int64_t>(std::clamp(fraction, 0.0, 1.0) * cells);
    };
    const Range cells = {cell_at(from), cell_at(to)};
    const std::int64_t width = grid.column_units();
    for (std::int64_t band = cells.begin / width; band * width < cells.end; ++band) {
      const Product rows =
          grid.bands() == 1 ? product : part_of(product, grid.rows_of(band), {0, product.columns});
      const std::byte* const left = shared.left(index, band);
      Range covered = {std::max<std::int64_t>(cells.begin - band * width, 0),
                       std::min(cells.end - band * width, width)};
      // A band that each task would pack again goes whole to the task that has its first cell.
      if (covered.size() < width && left == nullptr &&
          cost <= largest_whole_band * static_cast<double>(grid.bands()) &&
          multiplier.packed_bytes(rows, Side::Left) > 0) {
        covered = {0, covered.begin == 0 && covered.end > 0 ? width : 0};
      }
      const std::int64_t pieces = grid.pieces_in(covered.size());
      for (std::int64_t piece = 0; piece < pieces; ++piece) {
        const Range columns = grid.columns_of(covered.part(piece, pieces));
        take({columns.size() == rows.columns ? rows : part_of(rows, {0, rows.rows}, columns),
              {left, rows.rows},
              {shared.right(), product.columns, columns.begin}});
      }
    }
  }

  void take(const Piece& piece) {
    if (piece.depth == 0) return write_zeros(piece);
    if (held) multiplier.multiply(*held, &piece, scratch);
    held = piece;
  }

  const ProductList& products;
  const GridUnits& units;
  const Multiplier& multiplier;
  const SharedPacking& shared;
  double largest_whole_band;  ///< By cost.
  std::byte* scratch;
  std::optional<Piece> held{};
};

double volume_of(const Extents& extents) {
  return static_cast<double>(extents.rows) * static_cast<double>(extents.columns) *
         static_cast<double>(extents.depth);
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
  return 30 + volume_of(extents) * (sums_in_float(kind.result.dtype) ? 0.015 : 0.3) + bytes * 0.05;
}

/// Whether half of each vector would be idle, for long enough to repay transposing the result.
bool is_narrow(const Product& largest) {
  const std::int64_t lanes = routines<FloatMicrokernel>().lanes;
  return !largest.groups && 2 * largest.columns <= line_floats && largest.rows >= lanes &&
         largest.depth >= 64;
}

Product resized(Product product, const Extents& size) {
  static_cast<Extents&>(product) = size;
  return product;
}

Product first_band(const Product& product, const Grid& grid) {
  return resized(product, {divide_up(product.rows, grid.bands()), product.columns, product.depth});
}

std::vector<double> shrinking_cuts(int threads, double nanoseconds) {
  std::vector<double> cuts = {0};
  const double shortest = std::max(shortest_task_nanoseconds / nanoseconds, 1.0 / (32 * threads));
  while (threads > 1 && 1 - cuts.back() >= 2 * shortest) {
    cuts.push_back(cuts.back() + std::max((1 - cuts.back()) / (2 * threads), shortest));
  }
  cuts.push_back(1);
  return cuts;
}

}  // namespace

Scheduler::Scheduler(const Product& largest, const Extents& typical_size, std::int64_t count,
                     bool is_single) {
  choose_multiplier(largest);
  const Product typical = resized(largest, typical_size);
  const double nanoseconds = static_cast<double>(count) * nanoseconds_for(typical, largest);
  threads_ = threads_for(nanoseconds);
  const int cut_for = multiplier_->depends_on_cuts() ? nominal_threads : threads_;
  cuts_ = shrinking_cuts(cut_for, nanoseconds);
  if (cuts_.size() > 2) narrow_bands(typical, count, is_single, cut_for);
  share_left(typical, count);

  const Grid grid(typical, units_);
  division_.pieces = std::min<std::int64_t>(count * grid.cells(), std::ssize(cuts_) - 1);
  division_.nanoseconds = nanoseconds;
  division_.microkernel = multiplier_->name();
  division_.packed_bytes +=
      room_.right_bytes > 0 ? room_.right_bytes
                            : count * grid.bands() *
                                  multiplier_->packed_bytes(first_band(typical, grid), Side::Right);
}

void Scheduler::choose_multiplier(Product largest) {
  const Microkernel& kernel = microkernel_for(largest);
  const auto& groups = largest.groups;
  const std::int64_t group = groups && !groups->run_down_columns ? groups->format.group_size : 1;
  const bool is_gemv = Gemv(largest, kernel.blocking.gemv_rows).takes(largest);
  units_ = {kernel.blocking.row_unit, kernel.blocking.band_rows,
            std::max(group, is_gemv ? gemv_column_unit : gemm_column_unit)};

  const Dtype result = largest.result.dtype;
  const bool is_all_float32 = largest.left.dtype == Dtype::Float32 &&
                              largest.right.dtype == Dtype::Float32 && result == Dtype::Float32;
  const bool is_plain =
      !sums_in_float(result) || (is_all_float32 && volume_of(largest) <= tiny_volume);
  largest = resized(largest, Grid(largest, units_).largest_piece());
  multiplier_ = is_plain ? make_plain_multiplier(result)
                : is_all_float32 && system_sgemm() != nullptr
                    ? make_blas_multiplier(system_sgemm(), largest)
                : is_narrow(largest) ? make_narrow_multiplier(largest)
                                     : make_gemm_multiplier(kernel, largest);
}

/// Makes more bands if there are too few cells. Each band packs the right factor again, unless that
/// is shared, so it must be worth it.
void Scheduler::narrow_bands(const Product& typical, std::int64_t count, bool is_single,
                             int threads) {
  const Grid grid(typical, units_);
  std::int64_t wanted_cells = cells_per_thread * threads;
  if (count * grid.cells() >= wanted_cells || typical.rows < 2 * units_.rows) return;
  const std::int64_t right_bytes = multiplier_->packed_bytes(typical, Side::Right);
  if (is_single && right_bytes <= threads * shared_bytes_per_thread) {
    room_.right_bytes = right_bytes;
  } else if (right_bytes > 0) {
    wanted_cells = threads;
  }
  const std::int64_t bands = divide_up(wanted_cells, count * grid.column_units());
  units_.band_rows =
      std::min(units_.band_rows, round_up(divide_up(typical.rows, bands), units_.rows));
}

/// Two bands a thread are enough for the threads to finish together. Bands that make several pieces
/// each gain from being shared anyway.
void Scheduler::share_left(const Product& typical, std::int64_t count) {
  const Grid grid(typical, units_);
  const std::int64_t bands = count * grid.bands();
  const std::int64_t band_bytes = multiplier_->packed_bytes(first_band(typical, grid), Side::Left);
  const std::int64_t pieces = grid.pieces_in(grid.column_units());
  std::int64_t shared = 0;
  if (band_bytes > 0 && grid.column_units() > 1) {
    if (threads_ > 1) shared = 2 * std::int64_t{threads_};
    if (pieces > 1) shared = std::max(shared, threads_ * shared_bytes_per_thread / band_bytes);
    shared = std::min(shared, bands);
  }
  // Bands differ in size, by a unit of rows or by the whims of a router.
  room_.bands = 2 * shared;
  room_.left_bytes = whole_cache_lines(shared * (band_bytes + band_bytes / 4));
  division_.packed_bytes = (shared + (bands - shared) * pieces) * band_bytes;
}

std::size_t Scheduler::workspace_bytes() const {
  return room_.bytes() + static_cast<std::size_t>(threads_) * multiplier_->scratch_bytes();
}

void Scheduler::run(const ProductList& products, std::byte* workspace) const {
  const SharedPacking shared(products, units_, *multiplier_, room_, threads_, workspace);
  const auto cost = static_cast<double>(products.cost_before(products.size()));
  parallel_for(std::ssize(cuts_) - 1, threads_, [&](std::int64_t task, int thread) {
    const auto cut = cuts_.begin() + task;
    std::byte* scratch =
        workspace + room_.bytes() + static_cast<std::size_t>(thread) * multiplier_->scratch_bytes();
    Stretch{products, units_, *multiplier_, shared, cost / (2 * threads_), scratch}.run(
        cut[0] * cost, cut[1] * cost);
  });
}

}  // namespace plait::cpu
