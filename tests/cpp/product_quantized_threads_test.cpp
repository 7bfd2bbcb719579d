// The sharing of quantized products among threads.
#include <doctest/doctest.h>

#include "forced_microkernels.h"
#include "quantized_operands.h"

namespace plait::product_testing {
namespace {

TEST_CASE("The bits of a quantized product do not depend on the number of threads") {
  for_each_microkernel([](const std::string& name) {
    const Dtype dtype = multiplies_integers(name) ? Dtype::Float32 : Dtype::BFloat16;
    Operand x = normal_values({1, 160, 256}, Order::RowMajor, dtype);
    // On 64 threads, these make too few cells, so they are packed once and shared.
    Packed weights({1, 200, 256}, {4, 64}, Dtype::BFloat16);
    const auto product = [&] {
      return run_on(QuantizedMM{weights.format, true}, weights.after({&x}), {},
                    {{1, 160, 200}, dtype});
    };
    CHECK(check_thread_counts(product) > 8);
    CHECK(latest_estimate.microkernel == name);
  });
}

TEST_CASE("Threads that share quantized weights cut no group of columns in two") {
  for (const QuantizedFormat& format : all_formats()) {
    for (const Dtype dtype : {Dtype::Float32, Dtype::BFloat16}) {
      INFO(format.bits, " bits in groups of ", format.group_size);
      Operand x = normal_values({1, 150, 70}, Order::RowMajor, dtype);
      Packed weights({1, 70, 384}, format, Dtype::BFloat16);
      const auto product = [&] {
        return run_on(QuantizedMM{format, false}, weights.after({&x}), {}, {{1, 150, 384}, dtype});
      };
      CHECK(check_thread_counts(product) > 4);
    }
  }
}

TEST_CASE("Quantized products of any size give the same bits on a few threads and on many") {
  for_each_microkernel([](const std::string& name) {
    for (const QuantizedFormat& format : all_formats()) {
      const bool transposed = multiplies_integers(name) || generator()() % 2 == 0;
      Size size = pick_shared_size();
      std::int64_t& grouped = transposed ? size.depth : size.columns;
      grouped += format.group_size - grouped % format.group_size;
      INFO(format.bits, " bits in groups of ", format.group_size, ", transposed ", transposed,
           ", size ", to_string({size.rows, size.depth, size.columns}));
      const Dtype dtype = pick(float_dtypes);
      Operand x = normal_values({1, size.rows, size.depth}, Order::RowMajor, dtype);
      Packed weights(
          transposed ? Shape{1, size.columns, size.depth} : Shape{1, size.depth, size.columns},
          format, Dtype::BFloat16);
      const auto product = [&] {
        return run_on(QuantizedMM{format, transposed}, weights.after({&x}), {},
                      {{1, size.rows, size.columns}, dtype});
      };
      check_thread_counts(product, {2, 3, 64});
    }
  });
}

}  // namespace
}  // namespace plait::product_testing
