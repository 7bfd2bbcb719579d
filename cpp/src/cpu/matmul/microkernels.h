// The descriptors of the microkernels, and the choice among them.
#pragma once

#include <cstdint>
#include <string_view>

#include "cpu/matmul/packers.h"

namespace plait::cpu {

/// How a product is cut to suit a microkernel and the caches.
struct Blocking {
  std::int64_t row_unit;  ///< A multiple of the tile's rows (MR), and more rows than a GEMV takes.
  std::int64_t column_unit;  ///< The finest cut of the columns that leaves no lanes idle.
  std::int64_t block_rows;   ///< MC: the most rows that share one packing of the right operand.
  std::int64_t block_depth;  ///< KC: the most of the depth that is packed at a time.
  std::int64_t depth_unit;
  std::int64_t gemv_rows;  ///< With so few rows, dense weights are better left unpacked.
  /// MC for a product that has at least two such blocks, and so still has cells for many threads.
  std::int64_t tall_block_rows = block_rows;
};

struct Microkernel {
  const char* name;
  bool (*takes)(const Product& product);
  PackerHandle left;
  PackerHandle right;
  MultiplyBlock* multiply;
  Blocking blocking;
  /// If false, it is used only when it is asked for by name.
  bool is_default = true;
  /// Whether it takes float16 and float32 exactly, as sums of bfloat16 terms.
  bool splits = false;
  /// Whether it can write a bfloat16 result itself: see `BlockProduct::rounded`.
  bool rounds = false;
  /// Optional. Each thread calls these before and after its work.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
};

/// The microkernel that PLAIT_MICROKERNEL names, if it takes the product, and otherwise the first
/// default that does. The choice depends only on dtypes, formats, the depth and the right operand's
/// layout.
const Microkernel& microkernel_for(const Product& product);

/// The microkernel for bfloat16 operands that packs the left one as rows. Null if the float32
/// microkernel would get them.
const Microkernel* bfloat16_microkernel();

/// Whether `bfloat16_microkernel` is known to be faster than float32. None on Arm is known to be.
bool has_fast_bfloat16_products();

/// For tests: replaces PLAIT_MICROKERNEL, for the kernels that are prepared from now on.
void force_microkernel(std::string_view name);

/// Keeps the thread ready for a microkernel. Other libraries may change its state in between.
class MicrokernelScope {
 public:
  explicit MicrokernelScope(const Microkernel* kernel)
      : leave_(kernel != nullptr ? kernel->leave : nullptr) {
    if (leave_ != nullptr) kernel->enter();
  }
  MicrokernelScope(const MicrokernelScope&) = delete;
  MicrokernelScope& operator=(const MicrokernelScope&) = delete;
  ~MicrokernelScope() {
    if (leave_ != nullptr) leave_();
  }

 private:
  void (*leave_)();
};

}  // namespace plait::cpu
