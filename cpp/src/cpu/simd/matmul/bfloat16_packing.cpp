// Packing an operand as pairs of bfloat16 values, for the instructions that take two steps at once.
#include "cpu/simd/matmul/memory.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// The upper half of each lane is that term of `x`. After an infinity the later terms are NaN.
[[gnu::always_inline]] inline Words term_of(Floats x, int term, int terms) {
  const auto truncated = [](Floats value) {
    return value != value ? round_to_bfloat16(value) : bit_cast<Words>(value) & 0xffff0000U;
  };
  if (terms == 1) return round_to_bfloat16(x);
#pragma GCC unroll 1
  for (int earlier = 0; earlier < term; ++earlier) x -= bit_cast<Floats>(truncated(x));
  return term + 1 < terms ? truncated(x) : round_to_bfloat16(x);
}

/// What the two ways of reading share. Each reads a vector of pairs at a time, along one axis.
/// The first `plain_length` words of the first `plain_strips` strips are contiguous and in bounds.
template <class Element>
struct Reader {
  static constexpr bool is_exact = __is_same(Element, BFloat16);

  /// Zeros come after `count` elements.
  [[gnu::always_inline]] static Floats read(const Element* first, std::int64_t count,
                                            std::int64_t stride) {
    if (stride != 1) return load_first(first, count, stride);
    return count >= lanes ? load(first) : count > 0 ? load_first(first, count) : Floats{};
  }

  [[gnu::always_inline]] static Floats pair(Floats even, Floats odd, int term, int terms) {
    if constexpr (is_exact)
      return bit_cast<Floats>(bit_cast<Words>(even) >> 16 | bit_cast<Words>(odd));
    return bit_cast<Floats>(term_of(even, term, terms) >> 16 |
                            (term_of(odd, term, terms) & 0xffff0000U));
  }

  const Element* origin() const { return reinterpret_cast<const Element*>(source.matrix.origin); }

  BFloat16Source source;
};

/// A vector has consecutive pairs of one line.
template <class Element>
struct AlongDepth : Reader<Element> {
  using Strip = const Element*;

  Strip at(std::int64_t line) const {
    return this->origin() + this->source.matrix.rows.offset(line);
  }

  std::int64_t plain_strips() const {
    return this->source.matrix.columns.stride == 1 ? this->source.count : 0;
  }
  std::int64_t plain_length() const { return this->source.depth / 2; }

  /// A line is long enough for the hardware to prefetch.
  static void prefetch(Strip /*line*/, std::int64_t /*word*/) {}

  [[gnu::always_inline]] Floats read_plainly(Strip line, std::int64_t word) const {
    if constexpr (Reader<Element>::is_exact) return load_bits<Floats>(line + 2 * word);
    return pair_neighbours(load(line + 2 * word), load(line + 2 * word + lanes));
  }

  /// Whether a plain strip ends in whole words that need no converting.
  bool has_plain_end() const { return Reader<Element>::is_exact && this->source.depth % 2 == 0; }

  /// Zeros come after the strip's last word.
  [[gnu::always_inline]] Floats read_plain_end(Strip line, std::int64_t word) const {
    return bit_cast<Floats>(load_first_bytes(line + 2 * word, 4 * (plain_length() - word)));
  }

  [[gnu::always_inline]] Floats read_pairs(Strip line, std::int64_t word) const {
    const std::int64_t stride = this->source.matrix.columns.stride;
    const std::int64_t count = this->source.depth - 2 * word;
    return pair_neighbours(this->read(line + 2 * word * stride, count, stride),
                           this->read(line + (2 * word + lanes) * stride, count - lanes, stride));
  }

  [[gnu::always_inline]] Floats pair_neighbours(Floats low, Floats high) const {
    return this->pair(shuffle<EveryOther<0>>(low, high), shuffle<EveryOther<1>>(low, high),
                      this->source.term, this->source.terms);
  }
};

/// A vector has one pair of consecutive lines.
template <class Element>
struct AcrossDepth : Reader<Element> {
  /// Each is null after the last step.
  struct Strip {
    const Element* even;
    const Element* odd;
  };

  Strip at(std::int64_t word) const { return {at_step(2 * word), at_step(2 * word + 1)}; }

  const Element* at_step(std::int64_t step) const {
    const BFloat16Source& source = this->source;
    return step < source.depth ? this->origin() + source.matrix.columns.offset(step) : nullptr;
  }

  std::int64_t plain_strips() const {
    return this->source.matrix.rows.stride == 1 ? this->source.depth / 2 : 0;
  }
  std::int64_t plain_length() const { return this->source.count; }

  /// A block's steps are short and evenly spaced, so they compete for a few sets of the L2 cache.
  /// Many have left it again since the microkernel prefetched them.
  [[gnu::always_inline]] static void prefetch(const Strip& strip, std::int64_t line) {
    __builtin_prefetch(strip.even + line);
    __builtin_prefetch(strip.odd + line);
  }

  [[gnu::always_inline]] Floats read_plainly(const Strip& strip, std::int64_t line) const {
    return this->pair(load(strip.even + line), load(strip.odd + line), this->source.term,
                      this->source.terms);
  }

  bool has_plain_end() const { return true; }

  [[gnu::always_inline]] Floats read_plain_end(const Strip& strip, std::int64_t line) const {
    const std::int64_t count = plain_length() - line;
    return this->pair(load_first(strip.even + line, count), load_first(strip.odd + line, count),
                      this->source.term, this->source.terms);
  }

  [[gnu::always_inline]] Floats read_pairs(const Strip& strip, std::int64_t line) const {
    const BFloat16Source& source = this->source;
    const std::int64_t stride = source.matrix.rows.stride;
    const auto read = [&](const Element* step) {
      return step != nullptr ? this->read(step + line * stride, source.count - line, stride)
                             : Floats{};
    };
    return this->pair(read(strip.even), read(strip.odd), source.term, source.terms);
  }
};

constexpr std::int64_t strips_ahead = 16;

/// Each strip becomes a row of the panels.
template <class Strips>
[[gnu::noinline]] void copy_strips(Strips strips, std::int64_t count, std::int64_t length,
                                   WordPanels panels) {
  const std::int64_t plain_strips = strips.plain_strips();
  const std::int64_t plain_length = strips.plain_length() / lanes * lanes;
  for (std::int64_t index = 0; index < count; ++index) {
    const auto strip = strips.at(index);
    PanelCursor cursor = PanelCursor(panels).below(index);
    std::int64_t start = 0;
    if (index < plain_strips) {
      const auto later = strips.at(smaller(index + strips_ahead, plain_strips - 1));
      for (; start < plain_length; start += lanes, cursor.advance()) {
        strips.prefetch(later, start);
        store_bits(cursor.position(), strips.read_plainly(strip, start));
      }
    }
    for (; start < length; start += lanes, cursor.advance()) {
      store_bits(cursor.position(), strips.read_pairs(strip, start));
    }
  }
}

/// Each strip becomes a column of the panels.
template <class Strips>
void transpose_strips(Strips strips, std::int64_t count, std::int64_t length,
                      const WordPanels& panels) {
  const std::int64_t width = panels.width;
  PanelCursor cursor(panels);
  for (std::int64_t first = 0; first < count; first += lanes, cursor.advance()) {
    typename Strips::Strip sources[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      sources[lane] = strips.at(smaller(first + lane, count - 1));
    }
    const bool are_plain = smaller(first + lanes, count) <= strips.plain_strips();
    for (std::int64_t start = 0; start < length; start += lanes) {
      Floats square[lanes];
      if (are_plain && start + lanes <= strips.plain_length()) {
#pragma GCC unroll 16
        for (int lane = 0; lane < lanes; ++lane)
          square[lane] = strips.read_plainly(sources[lane], start);
      } else if (are_plain && start < strips.plain_length() && strips.has_plain_end()) {
#pragma GCC unroll 16
        for (int lane = 0; lane < lanes; ++lane)
          square[lane] = strips.read_plain_end(sources[lane], start);
      } else {
        Floats edge[lanes];
#pragma GCC unroll 1
        for (int lane = 0; lane < lanes; ++lane)
          edge[lane] = strips.read_pairs(sources[lane], start);
        for (int lane = 0; lane < lanes; ++lane) square[lane] = edge[lane];
      }
      transpose(square);
      store_rows(square, length - start, cursor.position() + start * width, width);
    }
  }
}

template <class Element>
void pack_as(const BFloat16Source& source, const WordPanels& panels, bool as_rows) {
  const Matrix& lines = source.matrix;
  if (lines.columns.is_contiguous() ||
      (lines.columns.offsets == nullptr && !lines.rows.is_contiguous())) {
    const AlongDepth<Element> strips{{source}};
    return as_rows ? copy_strips(strips, source.count, source.words, panels)
                   : transpose_strips(strips, source.count, source.words, panels);
  }
  const AcrossDepth<Element> strips{{source}};
  return as_rows ? transpose_strips(strips, source.words, source.count, panels)
                 : copy_strips(strips, source.words, source.count, panels);
}

void pack(const BFloat16Source& source, const WordPanels& panels, bool as_rows) {
  switch (source.matrix.dtype) {
    case Dtype::BFloat16: return pack_as<BFloat16>(source, panels, as_rows);
    case Dtype::Float16: return pack_as<Float16>(source, panels, as_rows);
    default: return pack_as<float>(source, panels, as_rows);
  }
}

constexpr BFloat16PackingRoutines table = {
    [](const BFloat16Source& source, Rows<Word> rows) {
      pack(source, {rows.data, rows.stride, 0}, true);
    },
    [](const BFloat16Source& source, const WordPanels& panels) { pack(source, panels, false); }};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const BFloat16PackingRoutines&
routines_for<BFloat16PackingRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
