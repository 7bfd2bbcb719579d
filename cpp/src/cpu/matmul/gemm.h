// The GEMM interface, which computes one piece of a product on one thread, and its implementations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/matmul/matrix.h"
#include "cpu/matmul/packers.h"

namespace plait::cpu {

enum class Side : std::uint8_t { Left, Right };

struct Range {
  std::int64_t begin;
  std::int64_t end;

  std::int64_t size() const { return end - begin; }
  /// One of `count` nearly equal parts.
  Range part(std::int64_t index, std::int64_t count) const {
    return {begin + size() * index / count, begin + size() * (index + 1) / count};
  }
};

/// An operand that was packed beforehand, for all the pieces that read it.
struct SharedOperand {
  const std::byte* data = nullptr;  ///< Null if the piece must pack its own.
  std::int64_t count = 0;           ///< The number of its lines.
  std::int64_t first = 0;           ///< The first line that the piece reads.
};

struct Piece : Product {
  SharedOperand shared_left{};
  SharedOperand shared_right{};
};

/// Shows a thread the piece that it will multiply next, so that it can prefetch that.
class Lookahead {
 public:
  virtual ~Lookahead() = default;
  /// Null if there is none yet. No other thread can take the piece afterwards, so it pays to ask
  /// late.
  virtual const Piece* peek() = 0;
};

class Gemm {
 public:
  virtual ~Gemm() = default;
  virtual const char* name() const = 0;
  /// A whole number of cache lines.
  virtual std::size_t scratch_bytes() const = 0;
  /// Whether the result depends on the cuts. If not, an element has the same bits however the rows
  /// and columns are cut into pieces, so long as no cut leaves a piece with few enough rows for a
  /// GEMV.
  virtual bool depends_on_cuts() const { return false; }

  /// The size of an operand that is packed once for all threads, in whole cache lines. Zero if
  /// sharing it would save no work.
  virtual std::int64_t packed_bytes(const Product& /*product*/, Side /*side*/) const { return 0; }
  /// What a piece copies of a left operand that needs no packing, for the cache's sake.
  virtual std::int64_t copied_bytes(const Product& /*piece*/) const { return 0; }
  /// Packs some lines of such an operand. They start at a multiple of `lines_packed_together`, and
  /// where a quantized group does.
  virtual void pack(const Product& /*product*/, Side /*side*/, Range /*lines*/,
                    std::byte* /*shared*/) const {}

  /// The depth is not zero. `next` may be null.
  virtual void multiply(const Piece& piece, Lookahead* next, std::byte* scratch) const = 0;
};

inline constexpr std::int64_t lines_packed_together = 64;

/// It bounds the scratch for sums. Only a blocked GEMM's shallow pieces, whose sums leave at once,
/// are much wider.
inline constexpr std::int64_t usual_piece_columns = 1024;

/// Whether a product with this result is summed in float32.
constexpr bool sums_in_float(Dtype result) { return result == Dtype::Float32 || is_half(result); }

struct Microkernel;

/// For float32, bfloat16 and float16 in any mix, and quantized weights. The pieces are like
/// `largest`, and no larger.
std::unique_ptr<Gemm> make_blocked_gemm(const Microkernel& kernel, const Product& largest);

/// Whether half of a wide vector would be idle, for long enough to repay transposing the result.
bool is_narrow(const Product& product);

/// For dense operands as above, and a narrow result.
std::unique_ptr<Gemm> make_narrow_gemm(const Product& largest);

/// The signature of cblas_sgemm.
using Sgemm = void(int order, int left_orientation, int right_orientation, int rows, int columns,
                   int depth, float alpha, const float* left, int left_stride, const float* right,
                   int right_stride, float beta, float* result, int result_stride);

/// The system's sgemm, if it is faster than the microkernels, and otherwise null.
Sgemm* system_sgemm();

/// Whether there is such an sgemm, and the product is all float32 and large enough to repay a call.
bool suits_system_sgemm(const Product& product);

/// For float32 alone.
std::unique_ptr<Gemm> make_blas_gemm(Sgemm* sgemm, const Product& largest);

/// Whether float32 has so few multiplications that plain loops beat the setting up of tiles.
inline bool is_tiny(const Product& product) {
  return product.is_all_float32() && product.volume() <= 64;
}

/// Plain loops, for operands and a result that share a dtype other than bool or a half.
std::unique_ptr<Gemm> make_plain_gemm(Dtype dtype);

}  // namespace plait::cpu
