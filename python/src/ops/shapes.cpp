// Bindings of the functions that rearrange, join and cut arrays.
#include "plait/ops/shapes.h"
#include "core/error.h"
#include "ops/op_binder.h"

namespace plait::python {
namespace {

using OptionalAxes = std::optional<Integers>;

/// Methods take `a.reshape(2, 3)` as well as `a.reshape((2, 3))`.
Integers spread_or_packed(const nb::args& arguments) {
  return arguments.size() == 1 ? to_integers(arguments[0]) : to_integers(arguments);
}

/// One width for all sides, one (before, after) pair for all axes, or a pair for each axis.
std::vector<PadWidth> to_pad_widths(nb::handle argument) {
  const auto pair_of = [](nb::handle object) -> PadWidth {
    const Shape widths = to_integers(object).values;
    if (widths.empty() || widths.size() > 2) {
      fail("pad", "a width is a number or a (before, after) pair, not ", to_string(widths));
    }
    return {widths.front(), widths.back()};
  };

  if (!is_list_or_tuple(argument)) return {pair_of(argument)};
  const nb::tuple items(argument);
  if (!items.empty() && !is_list_or_tuple(items[0])) return {pair_of(items)};
  std::vector<PadWidth> widths;
  for (const nb::handle item : items) widths.push_back(pair_of(item));
  return widths;
}

void bind_reshaping(OpBinder& ops) {
  constexpr const char* reshape_doc = "The same elements in another shape. One extent may be -1.";
  ops.function(
      "reshape", reshape_doc,
      [](const Array& a, Integers shape) { return reshape(a, std::move(shape.values)); }, "a"_a,
      "shape"_a);
  ops.method(
      "reshape", reshape_doc,
      [](const Array& a, const nb::args& shape) {
        return reshape(a, spread_or_packed(shape).values);
      },
      "shape"_a);
  ops.function_and_method("flatten", "Merges the axes from `start_axis` to `end_axis`, inclusive.",
                          flatten, "start_axis"_a = 0, "end_axis"_a = -1);
  ops.function(
      "unflatten", "Splits one axis into several. One extent may be -1.",
      [](const Array& a, int axis, const Integers& shape) {
        return unflatten(a, axis, shape.values);
      },
      "a"_a, "axis"_a, "shape"_a);
  ops.function(
      "expand_dims", "Adds axes of extent 1, at these positions of the result.",
      [](const Array& a, const Integers& axes) { return expand_dims(a, axes.axes()); }, "a"_a,
      "axis"_a);
  ops.function_and_method(
      "squeeze", "Removes axes of extent 1: by default, all of them.",
      [](const Array& a, const OptionalAxes& axes) { return squeeze(a, axes_of(axes)); },
      "axis"_a = nb::none());
}

void bind_least_ranks(OpBinder& ops) {
  static constexpr OpRow<Array(const Array&)> rows[] = {
      {"atleast_1d", atleast_1d, "The array, or a list of the arrays, with at least one axis."},
      {"atleast_2d", atleast_2d, "The array, or a list of the arrays, with at least two axes."},
      {"atleast_3d", atleast_3d, "The array, or a list of the arrays, with at least three axes."},
  };
  for (const auto& row : rows) {
    ops.function(
        row.name, row.doc,
        [&row](const nb::args& arguments) -> nb::typed<nb::object, nb::any> {
          Arrays arrays = to_arrays(row.name, arguments);
          for (Array& array : arrays) array = row.op(array);
          return arrays.size() == 1 ? nb::cast(arrays[0]) : nb::cast(arrays);
        },
        "arys"_a);
  }
}

void bind_reordering(OpBinder& ops) {
  constexpr const char* transpose_doc = "Puts the axes in this order: by default, in reverse.";
  ops.function(
      "transpose", transpose_doc,
      [](const Array& a, const OptionalAxes& axes) {
        return axes ? transpose(a, axes->axes()) : transpose(a);
      },
      "a"_a, "axes"_a = nb::none());
  ops.method(
      "transpose", transpose_doc,
      [](const Array& a, const nb::args& axes) {
        return axes.empty() ? transpose(a) : transpose(a, spread_or_packed(axes).axes());
      },
      "axes"_a);
  ops.alias("permute_dims", "transpose");
  ops.function("matrix_transpose", "Swaps the last two axes.", matrix_transpose, "a"_a);
  ops.function_and_method("swapaxes", "Exchanges two axes.", swapaxes, "axis1"_a, "axis2"_a);
  ops.function_and_method("moveaxis", "Moves one axis, and keeps the others in order.", moveaxis,
                          "source"_a, "destination"_a);
  ops.function(
      "flip", "Reverses the elements along the axes (by default, all).",
      [](const Array& a, const OptionalAxes& axes) { return flip(a, axes_of(axes)); }, "a"_a,
      "axis"_a = nb::none());
  ops.function(
      "roll", "Rotates the elements along the axes, or with none, along the flattened array.",
      [](const Array& a, const Integers& shifts, const OptionalAxes& axes) {
        return roll(a, shifts.values, axes_of(axes));
      },
      "a"_a, "shift"_a, "axis"_a = nb::none());
}

void bind_broadcasting(OpBinder& ops) {
  ops.function(
      "broadcast_to", "Repeats `a` to fill a shape, without copying.",
      [](OtherOperand a, const Integers& shape) {
        return broadcast_to(a.alone().to_array(), shape.values);
      },
      "a"_a, "shape"_a);
  ops.function(
      "broadcast_arrays", "The arrays, each broadcast to the shape that they have together.",
      [](const nb::args& arrays) {
        return to_tuple(broadcast_arrays(to_arrays("broadcast_arrays", arrays)));
      },
      "arrays"_a);
  ops.module().def(
      "broadcast_shapes",
      [](const nb::args& shapes) {
        if (shapes.empty()) fail("broadcast_shapes", "needs at least one shape");
        Shape common;
        for (const nb::handle shape : shapes) {
          common = broadcast_shapes(common, to_integers(shape).values);
        }
        return to_tuple(common);
      },
      "shapes"_a, "The shape that arrays of these shapes broadcast to.");
}

void bind_joining(OpBinder& ops) {
  ops.function("concatenate", "Joins arrays along an axis, or with None, the flattened arrays.",
               concatenate, "arrays"_a, "axis"_a = 0);
  ops.alias("concat", "concatenate");
  ops.function(
      "stack", "Joins arrays of one shape along a new axis.",
      [](const Arrays& arrays, std::optional<int> axis) { return stack(arrays, axis.value_or(0)); },
      "arrays"_a, "axis"_a = 0);
  ops.function(
      "unstack", "The entries along an axis: the reverse of `stack`.",
      [](const Array& x, int axis) { return to_tuple(unstack(x, axis)); }, "x"_a, nb::kw_only(),
      "axis"_a = 0);
  ops.function_and_method(
      "split", "Cuts an axis into a number of equal parts, or before each of a list of positions.",
      [](const Array& a, const Integers& cuts, int axis) {
        return cuts.is_single ? split(a, cuts.values[0], axis) : split_at(a, cuts.values, axis);
      },
      "indices_or_sections"_a, "axis"_a = 0);
}

void bind_growing(OpBinder& ops) {
  ops.function(
      "tile", "Repeats the whole array along each axis.",
      [](const Array& a, const Integers& repeats) { return tile(a, repeats.values); }, "a"_a,
      "reps"_a);
  ops.function("repeat", "Repeats each element along an axis, or with none, of the flat array.",
               repeat, "array"_a, "repeats"_a, "axis"_a = nb::none());
  ops.function(
      "pad",
      "Adds elements before and after each axis.\n\n"
      "`pad_width` is one number, one (before, after) pair, or a pair for each axis. `mode` is\n"
      "'constant', 'edge', 'reflect' or 'symmetric'.",
      [](const Array& a, nb::handle widths, const std::string& mode, OtherOperand value) {
        return pad(a, to_pad_widths(widths), mode, value.beside(a.dtype()));
      },
      "a"_a, "pad_width"_a, "mode"_a = "constant", "constant_values"_a = 0);
}

void bind_diagonals(OpBinder& ops) {
  ops.function_and_method("diagonal", "Replaces two axes by a last one that runs along a diagonal.",
                          diagonal, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1);
  ops.function("trace", "The sum along a diagonal.", trace, "a"_a, "offset"_a = 0, "axis1"_a = 0,
               "axis2"_a = 1, "dtype"_a = nb::none());
}

void bind_layouts(OpBinder& ops) {
  constexpr const char* view_doc =
      "The same bytes as another dtype. If the widths differ, the last axis changes.";
  ops.function(
      "view", view_doc, [](const Operand& a, Dtype dtype) { return view(a.to_array(), dtype); },
      "a"_a, "dtype"_a);
  ops.method("view", view_doc, view, "dtype"_a);
  ops.function(
      "as_strided",
      "Elements of the flattened array, from `offset` on and `strides` apart on each axis.\n\n"
      "`shape` defaults to that of `a`, and `strides` to those of a row-major `shape`. The result\n"
      "is a copy, and reaching outside `a` is an error.",
      [](const Array& a, const std::optional<Shape>& shape, const std::optional<Strides>& strides,
         std::int64_t offset) { return as_strided(a, shape.value_or(a.shape()), strides, offset); },
      "a"_a, "shape"_a = nb::none(), "strides"_a = nb::none(), "offset"_a = 0);
  ops.function(
      "contiguous", "The same values in row-major memory, which `allow_col_major` also allows.",
      [](const Array& a, bool /*allow_col_major*/) { return contiguous(a); }, "a"_a,
      "allow_col_major"_a = false);
}

}  // namespace

void bind_shapes(OpBinder& ops) {
  bind_reshaping(ops);
  bind_least_ranks(ops);
  bind_reordering(ops);
  bind_broadcasting(ops);
  bind_joining(ops);
  bind_growing(ops);
  bind_diagonals(ops);
  bind_layouts(ops);
}

}  // namespace plait::python
