// The size of each packed form, and the leaf routine that writes it.
//
// A line of a panel has one spare element, for the reason that `padded` rows have a spare line.
#include "cpu/matmul/packers.h"

#include <algorithm>

#include "cpu/instruction_set.h"

namespace plait::cpu {
namespace {

constexpr std::int64_t word_bytes = sizeof(Word);

class FloatRowPacker final : public Packer {
 public:
  FloatRowPacker() : Packer(1) {}

  std::int64_t line_bytes(const Factor& factor) const override {
    return padded(factor.depth) * word_bytes;
  }
  bool is_packed_already(const Factor& factor) const override {
    return factor.lines.dtype == Dtype::Float32 && factor.lines.columns.is_contiguous();
  }

 private:
  void write(const Factor& factor, std::byte* packed) const override {
    packing_.pack(factor.lines, factor.count, factor.depth,
                  {reinterpret_cast<float*>(packed), padded(factor.depth), 0});
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
};

class FloatPanelPacker final : public Packer {
 public:
  using Packer::Packer;

  std::int64_t line_bytes(const Factor& factor) const override {
    return (factor.depth + 1) * word_bytes;
  }

 private:
  void write(const Factor& factor, std::byte* packed) const override {
    const Panels panels = {reinterpret_cast<float*>(packed), line_unit(),
                           (factor.depth + 1) * line_unit()};
    const Matrix source = factor.lines.transposed();
    if (!factor.groups) return packing_.pack(source, factor.depth, factor.count, panels);
    dequantize_.pack(source, factor.groups->transposed(), factor.depth, factor.count, panels);
  }

  const PackingRoutines& packing_ = routines<PackingRoutines>();
  const DequantizeRoutines& dequantize_ = routines<DequantizeRoutines>();
};

/// Writes panels, or with a width of zero rows.
class PairPacker final : public Packer {
 public:
  PairPacker(std::int64_t width, Granule granule)
      : Packer(granule.lines), width_(width), steps_(granule.steps) {}

  std::int64_t line_bytes(const Factor& factor) const override {
    return line_words(factor) * word_bytes;
  }

  bool is_packed_already(const Factor& factor) const override {
    const Matrix& lines = factor.lines;
    return width_ == 0 && lines.dtype == Dtype::BFloat16 && lines.columns.is_contiguous() &&
           factor.depth % steps_ == 0 && factor.count % line_unit() == 0 &&
           (line_unit() == 1 || lines.rows.offsets == nullptr);
  }

 private:
  std::int64_t words_in(std::int64_t depth) const { return round_up(depth, steps_) / 2; }

  std::int64_t line_words(const Factor& factor) const {
    const std::int64_t words = factor.terms * words_in(factor.depth);
    return width_ == 0 ? padded(words) : words + 1;
  }

  void write(const Factor& factor, std::byte* packed) const override {
    const Rows<Word> destination = {reinterpret_cast<Word*>(packed), line_words(factor)};
    if (factor.groups) return write_quantized(factor, destination);
    const std::int64_t words = words_in(factor.depth);
    for (int term = 0; term < factor.terms; ++term) {
      write_at({factor.lines, factor.count, factor.depth, words, term, factor.terms}, destination,
               0, term * words);
    }
  }

  /// Writes a block that starts at this word of this line.
  void write_at(const PairSource& source, Rows<Word> destination, std::int64_t line,
                std::int64_t word) const {
    const auto [data, stride] = destination;
    if (width_ == 0) return pairs_.pack_rows(source, {data + line * stride + word, stride});
    Word* panel = data + line / width_ * width_ * stride;
    pairs_.pack_panels(source, {panel + word * width_ + line % width_, width_, width_ * stride});
  }

  /// Dequantizes a block at a time, which fits the first-level cache, and has whole groups.
  void write_quantized(const Factor& factor, Rows<Word> destination) const {
    const bool along_depth = !factor.groups->run_down_columns;
    const Granule block = along_depth ? Granule{16, 256} : Granule{128, 32};
    const std::int64_t length = along_depth ? block.steps : block.lines;
    alignas(cache_line) float staged[16 * 256];
    const Matrix floats = {reinterpret_cast<std::byte*>(staged),
                           Dtype::Float32,
                           sizeof(float),
                           {length, nullptr},
                           {1, nullptr}};
    for (std::int64_t line = 0; line < factor.count; line += block.lines) {
      for (std::int64_t step = 0; step < factor.depth; step += block.steps) {
        const Factor part = factor.part(line, step, std::min(block.lines, factor.count - line),
                                        std::min(block.steps, factor.depth - step));
        if (along_depth) {
          dequantize_.pack(part.lines, *part.groups, part.count, part.depth, {staged, length, 0});
        } else {
          dequantize_.pack(part.lines.transposed(), part.groups->transposed(), part.depth,
                           part.count, {staged, length, 0});
        }
        write_at({along_depth ? floats : floats.transposed(), part.count, part.depth,
                  words_in(part.depth)},
                 destination, line, step / 2);
      }
    }
  }

  const PairPackingRoutines& pairs_ = routines<PairPackingRoutines>();
  const DequantizeRoutines& dequantize_ = routines<DequantizeRoutines>();
  std::int64_t width_;
  std::int64_t steps_;
};

/// Each group is its integers, and then two floats.
std::int64_t group_words(const Factor& factor, std::int64_t steps_per_word) {
  return factor.depth / steps_per_word + factor.depth / factor.group_size * 2;
}

class IntegerRowPacker final : public Packer {
 public:
  IntegerRowPacker(Integers integers, std::int64_t line_unit)
      : Packer(line_unit), in_bytes_(integers == Integers::Int8) {}

  std::int64_t line_bytes(const Factor& factor) const override {
    return padded(group_words(factor, 2)) * word_bytes;
  }

 private:
  void write(const Factor& factor, std::byte* packed) const override {
    integers_.pack_rows(factor.lines, factor.count, factor.depth, factor.group_size, in_bytes_,
                        {reinterpret_cast<Word*>(packed), line_bytes(factor) / word_bytes});
  }

  const IntegerPackingRoutines& integers_ = routines<IntegerPackingRoutines>();
  bool in_bytes_;
};

class IntegerPanelPacker final : public Packer {
 public:
  IntegerPanelPacker(Integers integers, std::int64_t width, std::int64_t line_unit)
      : Packer(line_unit), in_bytes_(integers == Integers::Int8), width_(width) {}

  std::int64_t line_bytes(const Factor& factor) const override {
    return (group_words(factor, in_bytes_ ? 4 : 2) + 1) * word_bytes;
  }

 private:
  void write(const Factor& factor, std::byte* packed) const override {
    integers_.pack_panels(
        factor.lines.transposed(), factor.groups->transposed(), factor.depth, factor.count,
        in_bytes_,
        {reinterpret_cast<Word*>(packed), width_, line_bytes(factor) / word_bytes * width_});
  }

  const IntegerPackingRoutines& integers_ = routines<IntegerPackingRoutines>();
  bool in_bytes_;
  std::int64_t width_;
};

}  // namespace

PackerHandle float_rows() { return std::make_shared<FloatRowPacker>(); }

PackerHandle float_panels(std::int64_t width) { return std::make_shared<FloatPanelPacker>(width); }

PackerHandle pair_rows(Granule granule) { return std::make_shared<PairPacker>(0, granule); }

PackerHandle pair_panels(std::int64_t width, Granule granule) {
  return std::make_shared<PairPacker>(width, granule);
}

PackerHandle integer_rows(Integers integers, std::int64_t line_unit) {
  return std::make_shared<IntegerRowPacker>(integers, line_unit);
}

PackerHandle integer_panels(Integers integers, std::int64_t width, std::int64_t line_unit) {
  return std::make_shared<IntegerPanelPacker>(integers, width, line_unit);
}

}  // namespace plait::cpu
