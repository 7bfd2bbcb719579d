// The size of each packed form, and the SIMD routine that writes it.
//
// A line of a panel has one spare element, so that panels do not compete for one set of the cache.
#include "cpu/matmul/packers.h"

#include <algorithm>

#include "cpu/instruction_set.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t word_bytes = sizeof(Word);

class FloatRowPacker final : public Packer {
 public:
  FloatRowPacker() : Packer(1) {}

  std::int64_t line_bytes(const GemmOperand& operand) const override {
    return padded(operand.depth) * word_bytes;
  }
  bool is_packed_already(const GemmOperand& operand) const override {
    return operand.matrix.dtype == Dtype::Float32 && operand.matrix.columns.is_contiguous();
  }

 private:
  void write(const GemmOperand& operand, std::byte* packed) const override {
    packing_.pack(operand.matrix, operand.count, operand.depth,
                  {reinterpret_cast<float*>(packed), padded(operand.depth), 0});
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
};

class FloatPanelPacker final : public Packer {
 public:
  using Packer::Packer;

  std::int64_t line_bytes(const GemmOperand& operand) const override {
    return (operand.depth + 1) * word_bytes;
  }

 private:
  void write(const GemmOperand& operand, std::byte* packed) const override {
    const Panels panels = {reinterpret_cast<float*>(packed), line_unit(),
                           (operand.depth + 1) * line_unit()};
    const Matrix source = operand.matrix.transposed();
    if (!operand.groups) return packing_.pack(source, operand.depth, operand.count, panels);
    dequantize_.pack(source, operand.groups->transposed(), operand.depth, operand.count, panels);
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const DequantizeRoutines& dequantize_ = routines<DequantizeRoutines>();
};

/// Writes panels, or rows if the width is zero.
class BFloat16Packer final : public Packer {
 public:
  BFloat16Packer(std::int64_t width, PackingUnit unit)
      : Packer(unit.lines), width_(width), steps_(unit.steps) {}

  std::int64_t line_bytes(const GemmOperand& operand) const override {
    return line_words(operand) * word_bytes;
  }

  bool is_packed_already(const GemmOperand& operand) const override {
    const Matrix& lines = operand.matrix;
    return width_ == 0 && lines.dtype == Dtype::BFloat16 && lines.columns.is_contiguous() &&
           operand.depth % steps_ == 0 && operand.count % line_unit() == 0 &&
           (line_unit() == 1 || lines.rows.offsets == nullptr);
  }

 private:
  std::int64_t words_in(std::int64_t depth) const { return round_up(depth, steps_) / 2; }

  std::int64_t line_words(const GemmOperand& operand) const {
    const std::int64_t words = operand.terms * words_in(operand.depth);
    return width_ == 0 ? padded(words) : words + 1;
  }

  void write(const GemmOperand& operand, std::byte* packed) const override {
    const Rows<Word> destination = {reinterpret_cast<Word*>(packed), line_words(operand)};
    if (operand.groups) return write_quantized(operand, destination);
    const std::int64_t words = words_in(operand.depth);
    for (int term = 0; term < operand.terms; ++term) {
      write_at({operand.matrix, operand.count, operand.depth, words, term, operand.terms},
               destination, 0, term * words);
    }
  }

  /// Writes a block that starts at this word of this line.
  void write_at(const BFloat16Source& source, Rows<Word> destination, std::int64_t line,
                std::int64_t word) const {
    const auto [data, stride] = destination;
    if (width_ == 0) return packing_.pack_rows(source, {data + line * stride + word, stride});
    Word* panel = data + line / width_ * width_ * stride;
    packing_.pack_panels(source, {panel + word * width_ + line % width_, width_, width_ * stride});
  }

  /// Dequantizes a block at a time, which fits the L1 cache, and has whole groups.
  void write_quantized(const GemmOperand& operand, Rows<Word> destination) const {
    const bool along_depth = !operand.groups->run_down_columns;
    const PackingUnit block = along_depth ? PackingUnit{16, 256} : PackingUnit{128, 32};
    const std::int64_t length = along_depth ? block.steps : block.lines;
    alignas(cache_line) float staged[16 * 256];
    const Matrix floats = {reinterpret_cast<std::byte*>(staged),
                           Dtype::Float32,
                           sizeof(float),
                           {length, nullptr},
                           {1, nullptr}};
    for (std::int64_t line = 0; line < operand.count; line += block.lines) {
      for (std::int64_t step = 0; step < operand.depth; step += block.steps) {
        const GemmOperand part =
            operand.part(line, step, std::min(block.lines, operand.count - line),
                         std::min(block.steps, operand.depth - step));
        if (along_depth) {
          dequantize_.pack(part.matrix, *part.groups, part.count, part.depth, {staged, length, 0});
        } else {
          dequantize_.pack(part.matrix.transposed(), part.groups->transposed(), part.depth,
                           part.count, {staged, length, 0});
        }
        write_at({along_depth ? floats : floats.transposed(), part.count, part.depth,
                  words_in(part.depth)},
                 destination, line, step / 2);
      }
    }
  }

  const BFloat16PackingRoutines& packing_ = routines<BFloat16PackingRoutines>();
  const DequantizeRoutines& dequantize_ = routines<DequantizeRoutines>();
  std::int64_t width_;
  std::int64_t steps_;
};

/// Each group is its integers, and then two floats.
std::int64_t group_words(const GemmOperand& operand, std::int64_t steps_per_word) {
  return operand.depth / steps_per_word + operand.depth / operand.group_size * 2;
}

class IntegerRowPacker final : public Packer {
 public:
  IntegerRowPacker(Integers integers, std::int64_t line_unit)
      : Packer(line_unit), in_bytes_(integers == Integers::Int8) {}

  std::int64_t line_bytes(const GemmOperand& operand) const override {
    return padded(group_words(operand, 2)) * word_bytes;
  }

 private:
  void write(const GemmOperand& operand, std::byte* packed) const override {
    integers_.pack_rows(operand.matrix, operand.count, operand.depth, operand.group_size, in_bytes_,
                        {reinterpret_cast<Word*>(packed), line_bytes(operand) / word_bytes});
  }

  const IntegerPackingRoutines& integers_ = routines<IntegerPackingRoutines>();
  bool in_bytes_;
};

class IntegerPanelPacker final : public Packer {
 public:
  IntegerPanelPacker(Integers integers, std::int64_t width, std::int64_t line_unit)
      : Packer(line_unit), in_bytes_(integers == Integers::Int8), width_(width) {}

  std::int64_t line_bytes(const GemmOperand& operand) const override {
    return (group_words(operand, in_bytes_ ? 4 : 2) + 1) * word_bytes;
  }

 private:
  void write(const GemmOperand& operand, std::byte* packed) const override {
    integers_.pack_panels(
        operand.matrix.transposed(), operand.groups->transposed(), operand.depth, operand.count,
        in_bytes_,
        {reinterpret_cast<Word*>(packed), width_, line_bytes(operand) / word_bytes * width_});
  }

  const IntegerPackingRoutines& integers_ = routines<IntegerPackingRoutines>();
  bool in_bytes_;
  std::int64_t width_;
};

}  // namespace

PackerHandle float_rows() { return std::make_shared<FloatRowPacker>(); }

PackerHandle float_panels(std::int64_t width) { return std::make_shared<FloatPanelPacker>(width); }

PackerHandle bfloat16_rows(PackingUnit unit) { return std::make_shared<BFloat16Packer>(0, unit); }

PackerHandle bfloat16_panels(std::int64_t width, PackingUnit unit) {
  return std::make_shared<BFloat16Packer>(width, unit);
}

PackerHandle integer_rows(Integers integers, std::int64_t line_unit) {
  return std::make_shared<IntegerRowPacker>(integers, line_unit);
}

PackerHandle integer_panels(Integers integers, std::int64_t width, std::int64_t line_unit) {
  return std::make_shared<IntegerPanelPacker>(integers, width, line_unit);
}

}  // namespace plait::cpu
