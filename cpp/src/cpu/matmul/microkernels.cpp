// The table of microkernels, from the most preferred down.
#include "cpu/matmul/microkernels.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/error.h"
#include "cpu/instruction_set.h"
#include "plait/cpu.h"

namespace plait::cpu {
namespace {

using enum InstructionSet;
using Microkernels = std::vector<Microkernel>;

/// Quantized weights count if they are rounded to bfloat16, as the composite's body would do.
bool is_bfloat16(const Product& product) {
  return product.left.dtype == Dtype::BFloat16 &&
         (product.groups ? product.result.dtype : product.right.dtype) == Dtype::BFloat16;
}

/// Two float32 operands would take nine products of terms, which gains too little.
bool is_worth_splitting(const Product& product) {
  return is_bfloat16(product) || (!product.groups && product.depth >= 32 &&
                                  (is_half(product.left.dtype) || is_half(product.right.dtype)));
}

/// The integer microkernels round the left operand, but by far less than half-precision scales have
/// already been rounded.
bool suits_integers(const Product& product) {
  const auto& groups = product.groups;
  return groups && groups->format.has_biases() && groups->run_down_columns &&
         is_half(groups->scales.dtype);
}

// Six packed rows take under half of an L1 cache of 32 KiB.
constexpr Blocking float_blocking = {12, 16, 384, 512, 16, most_gemv_rows};
// Cores with these instructions have an L2 cache of 1 MiB or more, and a panel takes a quarter.
constexpr Blocking bfloat16_blocking = {12, 16, 384, 2048, 32, most_gemv_rows, 768};
// A packed row block takes half of an L2 cache of 2 MiB.
constexpr Blocking amx_blocking = {32, 32, 256, 2048, 32, rows_per_pass};

void add_amx(Microkernels& all, const AmxMicrokernels& tiles, bool is_model) {
  constexpr PackingUnit block = {32, 32};
  const char* const bfloat16 = is_model ? "amx_model_bf16" : "amx_bf16";
  const auto add = [&](Microkernel kernel, bool splits) {
    kernel.is_default = !is_model;
    kernel.splits = splits;
    kernel.enter = tiles.configure;
    kernel.leave = tiles.release;
    all.push_back(std::move(kernel));
  };
  add({bfloat16,
       [](const Product& product) {
         return is_worth_splitting(product) && product.is_right_along_depth();
       },
       bfloat16_panels(16, block), bfloat16_rows(block), tiles.bfloat16_transposed, amx_blocking},
      true);
  add({bfloat16, is_worth_splitting, bfloat16_rows(block), bfloat16_panels(16, block),
       tiles.bfloat16, amx_blocking},
      true);
  add({is_model ? "amx_model_int8" : "amx_int8",
       [](const Product& product) {
         return suits_integers(product) && product.groups->format.group_size >= 64;
       },
       integer_rows(Integers::Int8, 16), integer_panels(Integers::Int8, 16, 32), tiles.int8,
       amx_blocking},
      false);
}

/// AMD's cores issue vdpbf16ps as often as a multiply-add. Intel's have not been measured.
bool has_fast_bfloat16_dots() {
#if defined(__x86_64__)
  return is_in_use(Avx512Bf16) && __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

Microkernels find_microkernels() {
  const FloatMicrokernel& floats = routines<FloatMicrokernel>();
  const std::int64_t width = floats.panel_width;
  Microkernels all;
  const auto add_integers = [&](const char* name, const IntegerMicrokernel* simd, Integers kind) {
    if (simd == nullptr) return;
    all.push_back({name, suits_integers, integer_rows(kind, 1), integer_panels(kind, width, width),
                   simd->multiply, float_blocking});
  };
  const auto add_bfloat16 = [&](const char* name, MultiplyBlock* multiply, std::int64_t steps,
                                bool is_default) {
    all.push_back({name, is_bfloat16, bfloat16_rows({1, steps}),
                   bfloat16_panels(bfloat16_panel_width, {width, steps}), multiply,
                   bfloat16_blocking, is_default});
    all.back().rounds = true;
  };

  if (const auto* tiles = extended_routines<AmxMicrokernels, Amx>()) add_amx(all, *tiles, false);
  add_integers("avx512_int16", extended_routines<IntegerMicrokernel, Avx512Vnni>(),
               Integers::Int16);
  add_integers("neon_smmla", extended_routines<IntegerMicrokernel, NeonI8mm>(), Integers::Int8);
  add_integers("neon_sdot", extended_routines<IntegerMicrokernel, NeonDot>(), Integers::Int8);
  if (const auto* bfloat16 = extended_routines<BFloat16Microkernels, Avx512Bf16>()) {
    add_bfloat16("avx512_bf16", bfloat16->dot, 2, has_fast_bfloat16_dots());
  }
  if (const auto* bfloat16 = extended_routines<BFloat16Microkernels, NeonBf16>()) {
    add_bfloat16("neon_bfmmla", bfloat16->mmla, 4, true);
    add_bfloat16("neon_bfdot", bfloat16->dot, 2, true);
  }
  all.push_back({"float32", [](const Product&) { return true; }, float_rows(), float_panels(width),
                 floats.multiply, float_blocking});
  add_amx(all, routines<AmxMicrokernels>(), true);
  return all;
}

const Microkernels& all_microkernels() {
  static const auto* const all = new Microkernels(find_microkernels());  // Never destroyed.
  return *all;
}

/// The table's own copy of the name, or an empty one for none.
const char* checked_name(std::string_view name) {
  if (name.empty()) return "";
  const auto found = std::ranges::find(all_microkernels(), name, &Microkernel::name);
  if (found != all_microkernels().end()) return found->name;
  std::string names;
  for (const std::string& known : microkernels()) names += (names.empty() ? "" : ", ") + known;
  fail("microkernel", "PLAIT_MICROKERNEL is \"", name, "\", but this process can only run ", names,
       ". Set it to one of those, or unset it");
}

std::atomic<const char*>& forced_name() {
  static std::atomic<const char*> name = [] {
    const char* setting = std::getenv("PLAIT_MICROKERNEL");
    return checked_name(setting != nullptr ? setting : "");
  }();
  return name;
}

}  // namespace

const Microkernel& microkernel_for(const Product& product) {
  const std::string_view forced = forced_name().load();
  const Microkernel* chosen = nullptr;
  for (const Microkernel& kernel : all_microkernels()) {
    if (!kernel.takes(product)) continue;
    if (kernel.name == forced) return kernel;
    if (chosen == nullptr && kernel.is_default) chosen = &kernel;
  }
  return *chosen;
}

const Microkernel* bfloat16_microkernel() {
  const Matrix rows = {nullptr, Dtype::BFloat16, 2, {0, nullptr}, {1, nullptr}};
  const Microkernel& kernel = microkernel_for({{}, rows, rows, {}});
  return std::string_view(kernel.name) == "float32" ? nullptr : &kernel;
}

bool has_fast_bfloat16_products() { return is_in_use(Amx) || has_fast_bfloat16_dots(); }

void force_microkernel(std::string_view name) { forced_name() = checked_name(name); }

}  // namespace plait::cpu

namespace plait {

std::vector<std::string> microkernels() {
  std::vector<std::string> names;
  for (const cpu::Microkernel& kernel : cpu::all_microkernels()) {
    if (names.empty() || names.back() != kernel.name) names.emplace_back(kernel.name);
  }
  return names;
}

}  // namespace plait
