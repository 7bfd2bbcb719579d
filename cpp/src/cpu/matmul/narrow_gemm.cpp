// A product with very few columns, such as a low-rank adapter's, as the transpose of a wide one.
#include "cpu/instruction_set.h"
#include "cpu/matmul/gemm.h"
#include "cpu/matmul/microkernels.h"
#include "cpu/matmul/routines.h"

namespace plait::cpu {
namespace {

/// The transposed product, whose result is rows of floats at `sums`.
Product transposed(const Product& piece, std::byte* sums) {
  return {{piece.columns, piece.rows, piece.depth},
          piece.right.transposed(),
          piece.left.transposed(),
          {sums, Dtype::Float32, sizeof(float), {padded(piece.rows), nullptr}, {1, nullptr}}};
}

/// The scratch holds the transposed result, then the result, and then the wide product's scratch.
class NarrowGemm final : public Gemm {
 public:
  explicit NarrowGemm(const Product& largest)
      : wide_(make_blocked_gemm(microkernel_for(transposed(largest, nullptr)),
                                transposed(largest, nullptr))),
        transposed_floats_(largest.columns * padded(largest.rows)),
        own_bytes_((transposed_floats_ + largest.rows * cache_line_floats) * sizeof(float)) {}

  const char* name() const override { return wide_->name(); }
  std::size_t scratch_bytes() const override { return own_bytes_ + wide_->scratch_bytes(); }

  void multiply(const Piece& piece, Lookahead* /*next*/, std::byte* scratch) const override {
    const Product wide = transposed(piece, scratch);
    wide_->multiply({wide}, nullptr, scratch + own_bytes_);
    const Matrix sums = {scratch, Dtype::Float32, sizeof(float), {1, nullptr}, wide.result.rows};
    float* const rows = reinterpret_cast<float*>(scratch) + transposed_floats_;
    packing_.pack(sums, piece.rows, piece.columns, {rows, cache_line_floats, 0});
    packing_.unpack({rows, cache_line_floats}, piece.rows, piece.columns, piece.result);
  }

 private:
  const PackingRoutines& packing_ = routines<PackingRoutines>();
  std::unique_ptr<Gemm> wide_;
  std::int64_t transposed_floats_;
  std::size_t own_bytes_;
};

}  // namespace

bool is_narrow(const Product& product) {
  const std::int64_t lanes = routines<FloatMicrokernel>().lanes;
  if (product.groups || product.rows < lanes || 2 * product.columns > cache_line_floats)
    return false;
  // Where narrow vectors are full it still saves packing, which would grow with the threads. But
  // that is little if the left operand needs none, and the depth is short.
  const bool saves_little = 2 * product.columns > lanes && product.left.columns.is_contiguous();
  return product.depth >= (saves_little ? 512 : 64);
}

std::unique_ptr<Gemm> make_narrow_gemm(const Product& largest) {
  return std::make_unique<NarrowGemm>(largest);
}

}  // namespace plait::cpu
