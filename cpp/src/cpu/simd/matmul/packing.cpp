// Widening the operands of a product into the order that it reads them in, and rounding its sums.
#include "cpu/matmul/routines.h"
#include "cpu/simd/matmul/memory.h"
#include "cpu/simd/matmul/quantized_codes.h"
#include "cpu/simd/vectors.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Copies `Rows` contiguous rows side by side, so that each panel is written in whole cache lines.
template <int Rows, class Element>
void copy_rows(const Element* origin, MatrixAxis axis, std::int64_t first_row, std::int64_t columns,
               Panels panels) {
  const Element* sources[Rows];
  for (int row = 0; row < Rows; ++row) sources[row] = origin + axis.offset(first_row + row);
  panels.data += first_row * panels.width;
  PanelCursor cursor(panels);
  std::int64_t column = 0;
  for (; column + lanes <= columns; column += lanes, cursor.advance()) {
    for (int row = 0; row < Rows; ++row) {
      store(cursor.position() + row * panels.width, load(sources[row] + column));
    }
  }
  if (column == columns) return;
  for (int row = 0; row < Rows; ++row) {
    store(cursor.position() + row * panels.width,
          load_first(sources[row] + column, columns - column));
  }
}

/// Transposes `lanes` contiguous columns, a square at a time.
template <class Element>
void transpose_columns(const Element* const (&sources)[lanes], std::int64_t rows,
                       float* destination, std::int64_t width) {
  std::int64_t row = 0;
  if constexpr (__is_same(Element, BFloat16)) {
    // Moving pairs of elements and widening them afterwards halves the shuffles.
    for (; row + 2 * lanes <= rows; row += 2 * lanes) {
      Floats square[lanes];
      for (int lane = 0; lane < lanes; ++lane)
        square[lane] = load_bits<Floats>(sources[lane] + row);
      transpose(square);
      for (const Floats pairs : square) {
        store_bits(destination, bit_cast<Words>(pairs) << 16);
        store_bits(destination + width, bit_cast<Words>(pairs) & 0xffff0000U);
        destination += 2 * width;
      }
    }
  }
  for (; row + lanes <= rows; row += lanes) {
    Floats square[lanes];
    for (int lane = 0; lane < lanes; ++lane) square[lane] = load(sources[lane] + row);
    transpose(square);
    for (const Floats values : square) {
      store(destination, values);
      destination += width;
    }
  }
  if (rows - row > 2) {
    Floats square[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      square[lane] = load_first(sources[lane] + row, rows - row);
    }
    transpose(square);
    return store_rows(square, rows - row, destination, width);
  }
  for (; row < rows; ++row, destination += width) {
    Floats values;
    for (int lane = 0; lane < lanes; ++lane) values[lane] = widen(sources[lane] + row);
    store(destination, values);
  }
}

template <class Element>
void gather_columns(const Element* const (&sources)[lanes], MatrixAxis axis, std::int64_t rows,
                    float* destination, std::int64_t width) {
  for (std::int64_t row = 0; row < rows; ++row, destination += width) {
    const std::int64_t offset = axis.offset(row);
    Floats values;
    for (int lane = 0; lane < lanes; ++lane) values[lane] = widen(sources[lane] + offset);
    store(destination, values);
  }
}

template <class Element>
void pack_as(Matrix source, std::int64_t rows, std::int64_t columns, Panels panels) {
  const auto* origin = reinterpret_cast<const Element*>(source.origin);
  if (source.columns.is_contiguous()) {
    std::int64_t row = 0;
    for (; row + 4 <= rows; row += 4) copy_rows<4>(origin, source.rows, row, columns, panels);
    for (; row < rows; ++row) copy_rows<1>(origin, source.rows, row, columns, panels);
    return;
  }
  PanelCursor cursor(panels);
  for (std::int64_t column = 0; column < columns; column += lanes, cursor.advance()) {
    const Element* sources[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      // Lanes past the edge repeat the last column.
      const std::int64_t index = column + lane < columns ? column + lane : columns - 1;
      sources[lane] = origin + source.columns.offset(index);
    }
    if (source.rows.is_contiguous()) {
      transpose_columns(sources, rows, cursor.position(), panels.width);
    } else {
      gather_columns(sources, source.rows, rows, cursor.position(), panels.width);
    }
  }
}

void pack(const Matrix& source, std::int64_t rows, std::int64_t columns, const Panels& panels) {
  switch (source.dtype) {
    case Dtype::BFloat16: return pack_as<BFloat16>(source, rows, columns, panels);
    case Dtype::Float16: return pack_as<Float16>(source, rows, columns, panels);
    default: return pack_as<float>(source, rows, columns, panels);
  }
}

void pack_scales(const Matrix& source, ScaleCode code, std::int64_t rows, std::int64_t columns,
                 const Panels& panels) {
  visit_scale(code, source.dtype,
              [&]<class Scale>() { pack_as<Scale>(source, rows, columns, panels); });
}

template <class Element>
void unpack_as(SumRows sums, std::int64_t rows, std::int64_t columns, ResultMatrix result) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const float* source = sums.data + row * sums.stride;
    Element* destination = reinterpret_cast<Element*>(result.origin) + result.rows.offset(row);
    std::int64_t column = 0;
    for (; column + lanes <= columns; column += lanes) {
      store(destination + column, load(source + column));
    }
    if (column < columns) {
      store_first(destination + column, load(source + column), columns - column);
    }
  }
}

void unpack(SumRows sums, std::int64_t rows, std::int64_t columns, const ResultMatrix& result) {
  switch (result.dtype) {
    case Dtype::BFloat16: return unpack_as<BFloat16>(sums, rows, columns, result);
    case Dtype::Float16: return unpack_as<Float16>(sums, rows, columns, result);
    default: return unpack_as<float>(sums, rows, columns, result);
  }
}

constexpr PackingRoutines table = {pack, pack_scales, unpack};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const PackingRoutines& routines_for<PackingRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
