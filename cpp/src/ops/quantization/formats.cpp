// One table gives each mode its name and its format.
#include "ops/quantization/formats.h"

#include <algorithm>
#include <array>

#include "ops/checks.h"
#include "ops/extents.h"
#include "ops/matrices.h"
#include "plait/ops.h"

namespace plait::quantization {
namespace {

struct Mode {
  std::string_view name;
  QuantizedFormat usual;
};

/// In the order of `QuantizationMode`.
constexpr std::array<Mode, 5> modes = {{
    {"affine", {4, 64}},
    {"mxfp4", {4, 32, ElementCode::E2M1, ScaleCode::E8M0}},
    {"mxfp8", {8, 32, ElementCode::E4M3, ScaleCode::E8M0}},
    {"nvfp4", {4, 16, ElementCode::E2M1, ScaleCode::E4M3}},
    {"fp8", {8, 128, ElementCode::E4M3, ScaleCode::Float}},
}};

const Mode& row_of(QuantizationMode mode) { return modes.at(static_cast<std::size_t>(mode)); }

bool is_group_size(int size) { return size == 32 || size == 64 || size == 128; }
bool is_integer_width(int bits) { return bits >= 2 && bits <= 8 && bits != 7; }

}  // namespace

Shape ending_in(const Array& a, const Shape& ending) {
  return spliced(a.shape(), a.ndim() - 1, a.ndim(), ending);
}

bool is_supported(const QuantizedFormat& format) {
  const auto [bits, group_size, element, scale] = format;
  switch (element) {
    case ElementCode::Integer:
      return is_integer_width(bits) && is_group_size(group_size) && scale == ScaleCode::Float;
    case ElementCode::E2M1: return bits == 4 && (group_size == 16 || is_group_size(group_size));
    case ElementCode::E4M3: return bits == 8 && is_group_size(group_size);
  }
  return false;
}

QuantizedFormat checked_format(std::string_view operation, const Quantization& quantization) {
  const auto [group_size, bits, mode] = quantization;
  const auto& [name, usual] = row_of(mode);
  if (usual.scale != ScaleCode::Float) {
    if (group_size != usual.group_size) {
      fail(operation, "the mode '", name, "' needs a group_size of ", usual.group_size,
           ", but it is ", group_size);
    }
  } else if (!is_group_size(group_size)) {
    fail(operation, "group_size must be 32, 64 or 128, but is ", group_size);
  }
  if (usual.element != ElementCode::Integer) {
    if (bits != usual.bits) {
      fail(operation, "the mode '", name, "' needs ", usual.bits, " bits, but bits is ", bits);
    }
  } else if (!is_integer_width(bits)) {
    fail(operation, "bits must be 2, 3, 4, 5, 6 or 8, but is ", bits);
  }
  return {bits, group_size, usual.element, usual.scale};
}

void require_matrices(std::string_view operation, const Array& weights) {
  if (weights.ndim() < 2) fail(operation, "needs matrices of weights, but got ", weights.type());
}

Shape checked_shape(std::string_view operation, const Arrays& operands,
                    const QuantizedFormat& format) {
  const Array& words = operands[0];
  const Array& scales = operands[1];
  if (words.dtype() != Dtype::UInt32) {
    fail(operation, "needs the uint32 words that quantize gives, but got ", words.type());
  }
  require_matrices(operation, words);
  const bool has_byte_scales = format.scale != ScaleCode::Float;
  if (has_byte_scales ? scales.dtype() != Dtype::UInt8
                      : !format.has_biases() && !is_floating(scales.dtype())) {
    fail(operation, "this mode needs ", has_byte_scales ? "uint8" : "floating-point",
         " scales, but got ", scales.type(), ". Pass the mode that quantize was given");
  }
  const std::int64_t words_per_group = format.group_size * format.bits / 32;
  const std::int64_t groups = words.shape(-1) / words_per_group;
  if (words.shape(-1) % words_per_group != 0 || scales.shape() != ending_in(words, {groups})) {
    fail(operation, "words of the shape ", to_string(words.shape()),
         " do not go with scales of the shape ", to_string(scales.shape()), ": with ", format.bits,
         " bits in groups of ", format.group_size, ", there is a scale for every ", words_per_group,
         " words of a row. Pass the group_size and bits that quantize was given");
  }
  if (format.has_biases() && operands[2].shape() != scales.shape()) {
    fail(operation, "the biases must have the scales' shape, ", to_string(scales.shape()),
         ", but have ", to_string(operands[2].shape()));
  }
  return ending_in(words, {checked_product(operation, groups, format.group_size)});
}

Array checked_global_scale(std::string_view operation, const Array& global_scale,
                           QuantizationMode mode, const Array& matrices) {
  if (mode != QuantizationMode::Nvfp4) {
    fail(operation, "the mode '", row_of(mode).name, "' takes no global_scale: only 'nvfp4' does");
  }
  const Shape leading = batch_of(matrices);
  if (global_scale.dtype() != Dtype::Float32 ||
      (global_scale.size() != 1 && global_scale.shape() != leading)) {
    fail(operation, "global_scale must be float32, with one element or with the shape ",
         to_string(leading), " for one a matrix, but is ", global_scale.type());
  }
  return global_scale.size() == 1 ? reshape(global_scale, {}) : global_scale;
}

}  // namespace plait::quantization

namespace plait {

Quantization quantization_named(std::string_view mode) {
  using quantization::modes;
  const auto row = std::ranges::find(modes, mode, &quantization::Mode::name);
  if (row == modes.end()) {
    fail("quantization", "the mode must be 'affine', 'mxfp4', 'mxfp8', 'nvfp4' or 'fp8', but is '",
         mode, "'");
  }
  return {row->usual.group_size, row->usual.bits,
          static_cast<QuantizationMode>(row - modes.begin())};
}

}  // namespace plait
