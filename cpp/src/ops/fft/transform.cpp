// The fast Fourier transform from primitives, so that it has every transform and every backend.
//
// A length is split into radices of a few dozen. Each is one real matrix product, which takes more
// arithmetic than butterflies would but runs on the tuned kernel, and needs far fewer passes.
#include "ops/fft/transform.h"

#include <bit>
#include <cmath>

#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/windows.h"
#include "plait/ops.h"

namespace plait::fft {
namespace {

/// About here a product costs as much as the passes over memory that splitting it would add.
constexpr std::int64_t largest_radix = 64;
/// A product for a prime up to this is still cheaper than the three transforms that replace it. So
/// is one for a real transform, which needs a quarter of the matrix.
constexpr std::int64_t largest_matrix = 256;

/// The factor of n to take first, which keeps the passes few and even. It is 1 if all are large.
std::int64_t first_radix(std::int64_t n) {
  const double size = std::log2(static_cast<double>(n));
  const double ideal = size / std::ceil(size / std::log2(static_cast<double>(largest_radix)));
  const auto distance = [&](std::int64_t radix) {
    return std::abs(std::log2(static_cast<double>(radix)) - ideal);
  };
  std::int64_t best = 1;
  for (std::int64_t radix = 2; radix <= largest_matrix; ++radix) {
    if (n % radix == 0 && (best == 1 || distance(radix) < distance(best))) best = radix;
  }
  return best;
}

Array by_matrix(const Array& a, Direction direction) {
  const Array matrix = transform_matrix(a.shape(-1), direction);
  return view(matmul(view(a, Dtype::Float32), matrix), Dtype::Complex64);
}

/// Bluestein's method: since 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp,
/// which may be padded to a length that has small factors.
Array bluestein(const Array& a, Direction direction) {
  const std::int64_t n = a.shape(-1);
  auto size = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1)));
  const std::int64_t step = size / 16;
  while (size - step >= 2 * n - 1) size -= step;

  const Array phases = chirp(n, direction);
  const Array half = conjugate(phases) / static_cast<double>(size);
  const Array filter =
      concatenate({resized(half, 0, size - n + 1), flip(slice_axis(half, 0, {1}))});
  const int last = a.ndim() - 1;
  const Array spectrum = transform(resized(a * phases, last, size), Direction::Forward) *
                         transform(filter, Direction::Forward);
  return resized(transform(spectrum, Direction::Inverse), last, n) * phases;
}

/// The rows of the matrix for real parts, and its columns for the frequencies from zero up.
Array half_matrix(std::int64_t n) {
  return index(transform_matrix(n, Direction::Forward),
               {Range{.step = 2}, Range{0, n / 2 * 2 + 2}});
}

Array half_twiddles(std::int64_t rest, std::int64_t radix, Direction direction) {
  return slice_axis(twiddles(rest, radix, direction), 1, {0, radix / 2 + 1});
}

}  // namespace

Array transform(const Array& a, Direction direction) {
  if (a.size() == 0 || a.shape(-1) == 1) return a;
  // Each pass splits the last axis into a digit of the frequency and a shorter transform. The
  // lowest digit comes first, so the digits are put in order at the end.
  Array digits = reshape(a, {-1, a.shape(-1)});
  std::int64_t radix = first_radix(digits.shape(-1));
  for (; radix != 1 && radix != digits.shape(-1); radix = first_radix(digits.shape(-1))) {
    const std::int64_t rest = digits.shape(-1) / radix;
    const Array columns = matrix_transpose(unflatten(digits, -1, {radix, rest}));
    digits = matrix_transpose(by_matrix(columns, direction) * twiddles(rest, radix, direction));
  }
  digits = radix == 1 ? bluestein(digits, direction) : by_matrix(digits, direction);
  return reshape(moveaxis(transpose(digits), -1, 0), a.shape());
}

// A real signal's first pass keeps half of the lowest digit of the frequency, and so halves every
// later pass. The frequencies that this skips are the conjugates of their mirror images.

Array transform_from_real(const Array& a) {
  const std::int64_t n = a.shape(-1);
  if (n <= largest_matrix) return view(matmul(a, half_matrix(n)), Dtype::Complex64);
  const std::int64_t radix = first_radix(n);
  const int last = a.ndim() - 1;
  if (radix == 1) {
    return resized(transform(astype(a, Dtype::Complex64), Direction::Forward), last, n / 2 + 1);
  }
  const std::int64_t rest = n / radix;
  const Array first = transform_from_real(matrix_transpose(unflatten(a, -1, {radix, rest}))) *
                      half_twiddles(rest, radix, Direction::Forward);
  const Array kept = matrix_transpose(transform(matrix_transpose(first), Direction::Forward));
  const Array mirrored = slice_axis(flip(kept, last), last + 1, {(radix - 1) / 2, 0, -1});
  const Array spectrum = concatenate(
      {resized(kept, last, rest / 2 + 1), conjugate(resized(mirrored, last, rest / 2 + 1))}, -1);
  return resized(flatten(spectrum, -2), last, n / 2 + 1);
}

Array transform_to_real(const Array& a, std::int64_t n) {
  if (n <= largest_matrix) {
    // A frequency that has a negative twin stands for both.
    const Array frequencies = arange(a.shape(-1), Dtype::Int64);
    const Array weights = where(equal(remainder(2 * frequencies, n), 0), 1.0, 2.0);
    return matmul(view(a, Dtype::Float32), transpose(half_matrix(n) * repeat(weights, 2)));
  }
  const std::int64_t radix = first_radix(n);
  const int last = a.ndim() - 1;
  const Array spectrum = concatenate({a, conjugate(slice_axis(a, last, {(n - 1) / 2, 0, -1}))}, -1);
  if (radix == 1) return real(transform(spectrum, Direction::Inverse));
  const std::int64_t rest = n / radix;
  const Array kept = resized(unflatten(spectrum, -1, {rest, radix}), last + 1, radix / 2 + 1);
  const Array first = matrix_transpose(transform(matrix_transpose(kept), Direction::Inverse)) *
                      half_twiddles(rest, radix, Direction::Inverse);
  return flatten(matrix_transpose(transform_to_real(first, radix)), -2);
}

}  // namespace plait::fft
