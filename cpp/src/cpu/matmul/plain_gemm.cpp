// Products as plain loops: for float64, complex64 and integers, and for the tiniest in float32.
#include <algorithm>
#include <complex>

#include "cpu/matmul/gemm.h"

namespace plait::cpu {
namespace {

/// Integers of either sign are handled as unsigned ones, which wrap around to the same bits.
template <class T>
T multiply_add(T left, T right, T sum) {
  if constexpr (std::is_integral_v<T>) {
    using Unpromoted = std::common_type_t<T, unsigned>;
    return static_cast<T>(Unpromoted{left} * right + sum);
  } else {
    return left * right + sum;
  }
}

/// The standard product goes through a library call, to recover infinities from NaNs.
std::complex<float> multiply_add(std::complex<float> left, std::complex<float> right,
                                 std::complex<float> sum) {
  return {left.real() * right.real() - left.imag() * right.imag() + sum.real(),
          left.real() * right.imag() + left.imag() * right.real() + sum.imag()};
}

template <class T>
T add(T left, T right) {
  return static_cast<T>(left + right);
}

// A panel of the right operand fits the L1 cache, and a row of its sums the registers.
constexpr std::int64_t panel_width = 8;
constexpr std::int64_t panel_depth = 128;

template <class T>
class PlainGemm final : public Gemm {
 public:
  const char* name() const override { return "plain"; }
  std::size_t scratch_bytes() const override { return panel_depth * sizeof(Row); }

  void multiply(const Piece& piece, Lookahead* /*next*/, std::byte* scratch) const override {
    auto* const panel = reinterpret_cast<Row*>(scratch);
    for (std::int64_t step = 0; step < piece.depth; step += panel_depth) {
      for (std::int64_t column = 0; column < piece.columns; column += panel_width) {
        const Window window = {step, std::min(panel_depth, piece.depth - step), column,
                               std::min(panel_width, piece.columns - column)};
        pack(piece.right, window, panel);
        multiply_panel(piece, window, panel);
      }
    }
  }

 private:
  using Row = T[panel_width];

  /// The part of the right operand that a panel holds.
  struct Window {
    std::int64_t first_step;
    std::int64_t depth;
    std::int64_t first_column;
    std::int64_t columns;
  };

  static void pack(Matrix right, Window window, Row* panel) {
    for (std::int64_t step = 0; step < window.depth; ++step) {
      const T* source =
          reinterpret_cast<const T*>(right.origin) + right.rows.offset(window.first_step + step);
      std::ranges::fill(panel[step], T{});
      for (std::int64_t column = 0; column < window.columns; ++column) {
        panel[step][column] = source[right.columns.offset(window.first_column + column)];
      }
    }
  }

  static void multiply_panel(const Product& piece, Window window, const Row* panel) {
    for (std::int64_t row = 0; row < piece.rows; ++row) {
      const T* left = reinterpret_cast<const T*>(piece.left.origin) + piece.left.rows.offset(row);
      Row sums = {};
      for (std::int64_t step = 0; step < window.depth; ++step) {
        const T scale = left[piece.left.columns.offset(window.first_step + step)];
#pragma GCC unroll 8
        for (std::int64_t column = 0; column < panel_width; ++column) {
          sums[column] = multiply_add(scale, panel[step][column], sums[column]);
        }
      }
      T* result = reinterpret_cast<T*>(piece.result.origin) + piece.result.rows.offset(row) +
                  window.first_column;
      for (std::int64_t column = 0; column < window.columns; ++column) {
        result[column] = window.first_step == 0 ? sums[column] : add(result[column], sums[column]);
      }
    }
  }
};

}  // namespace

std::unique_ptr<Gemm> make_plain_gemm(Dtype dtype) {
  if (dtype == Dtype::Float32) return std::make_unique<PlainGemm<float>>();
  if (dtype == Dtype::Float64) return std::make_unique<PlainGemm<double>>();
  if (is_complex(dtype)) return std::make_unique<PlainGemm<std::complex<float>>>();
  switch (size_of(dtype)) {
    case 1: return std::make_unique<PlainGemm<std::uint8_t>>();
    case 2: return std::make_unique<PlainGemm<std::uint16_t>>();
    case 4: return std::make_unique<PlainGemm<std::uint32_t>>();
    default: return std::make_unique<PlainGemm<std::uint64_t>>();
  }
}

}  // namespace plait::cpu
