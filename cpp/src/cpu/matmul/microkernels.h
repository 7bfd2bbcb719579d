// The descriptors of the microkernels, and the choice among them.
#pragma once

#include <cstdint>
#include <string_view>

#include "cpu/matmul/packers.h"

namespace plait::cpu {

/// How a product is cut to suit a microkernel and the caches.
struct Blocking {
  std::int64_t row_unit;     ///< Whole tiles, and more rows than a GEMV takes.
  std::int64_t band_rows;    ///< The most rows that share one packing of the right factor.
  std::int64_t block_depth;  ///< The most steps that are packed at a time.
  std::int64_t depth_unit;
  std::int64_t gemv_rows;  ///< With so few rows, dense weights are better left unpacked.
};

struct Microkernel {
  const char* name;
  bool (*takes)(const Product& product);
  PackerHandle left;
  PackerHandle right;
  MultiplyBlock* multiply;
  Blocking blocking;
  /// If not, it is used only when it is asked for by name.
  bool is_default = true;
  /// Whether it takes float16 and float32 exactly, as sums of bfloat16 terms.
  bool splits = false;
  /// If there are these two, each thread calls them around its work.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
};

/// The one that PLAIT_MICROKERNEL names, if it takes the product, and otherwise the first default
/// that does. Only dtypes, formats and the depth count, and which way the right factor lies.
const Microkernel& microkernel_for(const Product& product);

/// The one for bfloat16 factors whose left one is packed as rows, or null if that is float32's.
const Microkernel* bfloat16_microkernel();

/// Whether `bfloat16_microkernel` is known to outrun float32's, as none on Arm is.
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
