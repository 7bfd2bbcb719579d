// The Decompose kernel, which calls LAPACK.
//
// Each matrix is copied into the column-major memory that LAPACK overwrites, and its results back.
// So this kernel allocates as it runs. It may throw in any case, so plans run it before they
// overwrite an input.
#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "core/decompositions.h"
#include "core/error.h"
#include "cpu/kernels.h"
#include "cpu/lapack/library.h"

namespace plait::cpu {
namespace {

using lapack::call;
using Complex = std::complex<float>;

/// One matrix of an operand, where it lies.
template <class T>
struct Strided {
  const T* first;
  int rows;
  int columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  Strided transposed() const { return {first, columns, rows, column_stride, row_stride}; }

  std::vector<T> column_major() const {
    std::vector<T> elements(static_cast<std::size_t>(rows) * columns);
    // Squares small enough that neither side of a transposition leaves the L1 cache.
    constexpr std::int64_t tile = 32;
    for (std::int64_t top = 0; top < rows; top += tile) {
      const std::int64_t bottom = std::min<std::int64_t>(top + tile, rows);
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t row = top; row < bottom; ++row) {
          elements[column * rows + row] = first[row * row_stride + column * column_stride];
        }
      }
    }
    return elements;
  }
};

template <class T>
bool all_finite(const std::vector<T>& elements) {
  return std::ranges::all_of(
      elements, [](T x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); });
}

/// Asks `routine(work, size)` how much workspace it wants, and then runs it with that.
template <class T, class Routine>
void with_workspace(const Routine& routine) {
  T wanted{};
  routine(&wanted, -1);
  // The size comes back as a T, so it may have been rounded down.
  const double size = std::ceil(std::real(wanted) * (1 + 1e-6)) + 1;
  if (size > std::numeric_limits<int>::max()) {
    fail<std::runtime_error>("linalg", "the matrix is too large for LAPACK's 32-bit workspace");
  }
  std::vector<T> work(static_cast<std::size_t>(size));
  routine(work.data(), static_cast<int>(size));
}

/// The work on matrix number `index` of a batch.
template <class T>
class Problem {
 public:
  using Real = decltype(std::real(T{}));
  static constexpr bool is_real = std::is_same_v<T, Real>;

  Problem(std::span<const Layout> inputs, const KernelArguments& arguments, std::int64_t index)
      : inputs_(inputs), arguments_(arguments), index_(index) {}

  void run(Decomposition kind) {
    using enum Decomposition;
    switch (kind) {
      case Lu: return lu();
      case Solve: return solve();
      case SolveLower: return solve_triangular('L');
      case SolveUpper: return solve_triangular('U');
      case Cholesky: return cholesky();
      case Qr: return qr();
      case HermitianValues: return hermitian('N');
      case HermitianVectors: return hermitian('V');
      case EigenValues: return eigen('N');
      case EigenVectors: return eigen('V');
      case SingularValues: return svd('N');
      case ThinSvd: return svd('S');
      case FullSvd: return svd('A');
    }
  }

 private:
  void lu() {
    std::vector<T> a = input(0).column_major();
    std::vector<int> pivots(k_);
    call<T>("getrf", m_, n_, a.data(), m_, pivots.data(), &status_);
    store(0, a, m_, n_);
    auto* const exchanged = output<std::uint32_t>(1, k_);
    auto* const order = output<std::uint32_t>(2, m_);
    std::iota(order, order + m_, 0);
    for (int row = 0; row < k_; ++row) {
      exchanged[row] = std::clamp(pivots[row] - 1, row, m_ - 1);
      std::swap(order[row], order[exchanged[row]]);
    }
  }

  void solve() {
    std::vector<T> a = input(0).column_major();
    std::vector<T> b = input(1).column_major();
    std::vector<int> pivots(n_);
    call<T>("getrf", n_, n_, a.data(), n_, pivots.data(), &status_);
    // With a NaN, LAPACK may take a zero for the pivot of a column that is not zero.
    if (status_ != 0 && all_finite(a)) refuse("is singular, so it has no inverse; pinv takes any");
    call<T>("getrs", 'N', n_, input(1).columns, a.data(), n_, pivots.data(), b.data(), n_,
            &status_);
    store(0, b, n_, input(1).columns);
  }

  void solve_triangular(char triangle) {
    std::vector<T> a = input(0).column_major();
    std::vector<T> b = input(1).column_major();
    call<T>("trtrs", triangle, 'N', 'N', n_, input(1).columns, a.data(), n_, b.data(), n_,
            &status_);
    if (status_ != 0) refuse("is singular: its triangular factor has a zero on the diagonal");
    store(0, b, n_, input(1).columns);
  }

  void cholesky() {
    std::vector<T> a = input(0).column_major();
    if (!all_finite(a)) return fill_with_nan<T>(0, std::ssize(a));
    call<T>("potrf", 'L', n_, a.data(), n_, &status_);
    if (status_ != 0) {
      // A semi-definite matrix fails or not by the luck of rounding, so it is lifted by that much.
      a = input(0).column_major();
      const Real lift = 2 * static_cast<Real>(n_) * std::numeric_limits<Real>::epsilon();
      for (std::size_t at = 0; at < a.size(); at += n_ + 1) {
        a[at] += lift * std::abs(a[at]) + std::numeric_limits<Real>::min();
      }
      call<T>("potrf", 'L', n_, a.data(), n_, &status_);
    }
    if (status_ != 0) refuse("is not positive definite, so it has no Cholesky factor");
    for (std::int64_t column = 1; column < n_; ++column) std::fill_n(&a[column * n_], column, T{});
    store(0, a, n_, n_);
  }

  void qr() {
    std::vector<T> a = input(0).column_major();
    std::vector<T> reflectors(k_);
    with_workspace<T>([&](T* work, int size) {
      call<T>("geqrf", m_, n_, a.data(), m_, reflectors.data(), work, size, &status_);
    });
    T* triangle = output<T>(1, std::int64_t{k_} * n_);
    for (std::int64_t row = 0; row < k_; ++row) {
      for (std::int64_t column = 0; column < n_; ++column) {
        *triangle++ = column < row ? T{} : a[column * m_ + row];
      }
    }
    with_workspace<T>([&](T* work, int size) {
      call<T>(is_real ? "orgqr" : "ungqr", m_, k_, k_, a.data(), m_, reflectors.data(), work, size,
              &status_);
    });
    store(0, a, m_, k_);
  }

  void hermitian(char job) {
    std::vector<T> a = input(0).column_major();
    if (!all_finite(a)) {
      if (job == 'V') fill_with_nan<T>(1, std::ssize(a));
      return fill_with_nan<Real>(0, n_);
    }
    Real* const values = output<Real>(0, n_);
    std::vector<int> integers(3 + 5 * static_cast<std::size_t>(n_));
    std::vector<Real> reals(is_real ? 0 : integers.size() + 2 * a.size());
    const auto count = [](const auto& all) { return static_cast<int>(all.size()); };
    with_workspace<T>([&](T* work, int size) {
      if constexpr (is_real) {
        call<T>("syevd", job, 'U', n_, a.data(), n_, values, work, size, integers.data(),
                count(integers), &status_);
      } else {
        call<T>("heevd", job, 'U', n_, a.data(), n_, values, work, size, reals.data(), count(reals),
                integers.data(), count(integers), &status_);
      }
    });
    if (status_ != 0) refuse("has eigenvalues that did not converge");
    if (job == 'V') store(1, a, n_, n_);
  }

  /// The matrix's eigenvectors are the conjugates of its transpose's left ones.
  void eigen(char job) {
    std::vector<T> a = input(0).transposed().column_major();
    if (!all_finite(a)) refuse("has NaN or an infinity, so it has no eigenvalues");
    std::vector<T> values(n_);
    std::vector<T> vectors(job == 'V' ? a.size() : 1);
    // Workspace for a complex matrix, and the values' imaginary parts for a real one.
    std::vector<Real> reals(2 * static_cast<std::size_t>(n_));
    T unused{};
    with_workspace<T>([&](T* work, int size) {
      if constexpr (is_real) {
        call<T>("geev", job, 'N', n_, a.data(), n_, values.data(), reals.data(), vectors.data(), n_,
                &unused, 1, work, size, &status_);
      } else {
        call<T>("geev", job, 'N', n_, a.data(), n_, values.data(), vectors.data(), n_, &unused, 1,
                work, size, reals.data(), &status_);
      }
    });
    if (status_ != 0) refuse("has eigenvalues that did not converge");
    if constexpr (is_real) {
      store_conjugate_pairs(values, reals, job == 'V' ? vectors.data() : nullptr);
    } else {
      std::ranges::copy(values, output<T>(0, n_));
      for (T& element : vectors) element = std::conj(element);
      if (job == 'V') store(1, vectors, n_, n_);
    }
  }

  /// A conjugate pair of left eigenvectors is stored as two real columns: the parts of the first.
  void store_conjugate_pairs(const std::vector<Real>& real, const std::vector<Real>& imaginary,
                             const Real* vectors) const {
    const std::int64_t n = n_;
    for (std::int64_t column = 0; column < n; ++column) {
      const Real imaginary_part = imaginary[column];
      output<Complex>(0, n)[column] = Complex(std::complex(real[column], imaginary_part));
      if (vectors == nullptr) continue;
      const Real* parts = vectors + (imaginary_part < 0 ? column - 1 : column) * n;
      for (std::int64_t row = 0; row < n; ++row) {
        const Real second = imaginary_part == 0  ? 0
                            : imaginary_part > 0 ? -parts[n + row]
                                                 : parts[n + row];
        output<Complex>(1, n * n)[row * n + column] = Complex(std::complex(parts[row], second));
      }
    }
  }

  /// The factors of the transpose, in column-major order, are the matrix's own in row-major order.
  void svd(char job) {
    std::vector<T> a = input(0).transposed().column_major();
    if (!all_finite(a)) refuse("has NaN or an infinity, so it has no singular values");
    const int left_columns = job == 'A' ? m_ : k_;
    const int right_rows = job == 'A' ? n_ : k_;
    T unused{};
    T* const left = job == 'N' ? &unused : output<T>(0, std::int64_t{m_} * left_columns);
    T* const right = job == 'N' ? &unused : output<T>(2, std::int64_t{n_} * right_rows);
    Real* const values = output<Real>(job == 'N' ? 0 : 1, k_);
    const auto k = static_cast<std::size_t>(k_);
    std::vector<int> integers(8 * k);
    std::vector<Real> reals(is_real ? 0 : 7 * k + (job == 'N' ? 0 : 5 * k * k + 2 * a.size()));
    with_workspace<T>([&](T* work, int size) {
      if constexpr (is_real) {
        call<T>("gesdd", job, n_, m_, a.data(), n_, values, right, n_, left, left_columns, work,
                size, integers.data(), &status_);
      } else {
        call<T>("gesdd", job, n_, m_, a.data(), n_, values, right, n_, left, left_columns, work,
                size, reals.data(), integers.data(), &status_);
      }
    });
    if (status_ != 0) refuse("has singular values that did not converge");
  }

  Strided<T> input(std::size_t operand) const {
    const auto& [dtype, shape, strides] = inputs_[operand];
    const std::size_t rows = shape.size() - 2;
    const T* first = reinterpret_cast<const T*>(arguments_.inputs[operand]);
    std::int64_t rest = index_;
    for (std::size_t axis = rows; axis-- > 0; rest /= shape[axis]) {
      first += rest % shape[axis] * strides[axis];
    }
    return {first, static_cast<int>(shape[rows]), static_cast<int>(shape[rows + 1]), strides[rows],
            strides[rows + 1]};
  }

  /// This matrix's part of a result that has `size` elements for each.
  template <class Element>
  Element* output(std::size_t result, std::int64_t size) const {
    return reinterpret_cast<Element*>(arguments_.outputs[result]) + index_ * size;
  }

  void store(std::size_t result, const std::vector<T>& column_major, int rows, int columns) const {
    const Strided<T> matrix{column_major.data(), rows, columns, 1, rows};
    std::ranges::copy(matrix.transposed().column_major(),
                      output<T>(result, std::int64_t{rows} * columns));
  }

  template <class Element>
  void fill_with_nan(std::size_t result, std::int64_t size) const {
    std::fill_n(output<Element>(result, size), size, std::numeric_limits<Real>::quiet_NaN());
  }

  [[noreturn]] void refuse(const char* reason) const {
    const bool is_batch = inputs_[0].shape.size() > 2;
    fail<std::runtime_error>("linalg", "the ", m_, " by ", n_, " matrix ",
                             is_batch ? text("at position ", index_, " of the batch ") : "",
                             reason);
  }

  std::span<const Layout> inputs_;
  const KernelArguments& arguments_;
  std::int64_t index_;
  int m_ = input(0).rows;
  int n_ = input(0).columns;
  int k_ = std::min(m_, n_);
  int status_ = 0;
};

class DecomposeKernel final : public Kernel {
 public:
  DecomposeKernel(Decomposition kind, std::span<const Layout> inputs)
      : kind_(kind), inputs_(inputs.begin(), inputs.end()) {}

  void run(const KernelArguments& arguments) const override {
    const auto& [dtype, shape, strides] = inputs_[0];
    const std::int64_t count = element_count({shape.begin(), shape.end() - 2});
    for (std::int64_t index = 0; index < count; ++index) {
      if (dtype == Dtype::Float32) Problem<float>(inputs_, arguments, index).run(kind_);
      if (dtype == Dtype::Float64) Problem<double>(inputs_, arguments, index).run(kind_);
      if (dtype == Dtype::Complex64) Problem<Complex>(inputs_, arguments, index).run(kind_);
    }
  }

 private:
  Decomposition kind_;
  std::vector<Layout> inputs_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const Decompose& spec, const KernelLayouts& layouts) {
  return std::make_unique<DecomposeKernel>(spec.kind, layouts.inputs);
}

}  // namespace plait::cpu
