// Bindings of the convolutions.
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "ops/op_binder.h"
#include "plait/ops/convolution.h"

namespace plait::python {
namespace {

/// One integer for all axes, or one for each of `rank`.
template <std::size_t rank>
using PerAxis = std::variant<std::int64_t, std::array<std::int64_t, rank>>;
using AnyPerAxis = std::variant<std::int64_t, Shape>;

template <class List>
Shape listed(const std::variant<std::int64_t, List>& setting) {
  const List* list = std::get_if<List>(&setting);
  return list != nullptr ? Shape(list->begin(), list->end()) : Shape{std::get<0>(setting)};
}

template <std::size_t rank>
void bind_rank(OpBinder& ops, const char* name, const char* transposed_name) {
  using Setting = const PerAxis<rank>&;
  // With a setting for each axis, `conv_general` refuses an input of another rank.
  static constexpr auto for_all = [](Setting setting) {
    const Shape values = listed(setting);
    return values.size() == rank ? values : Shape(rank, values[0]);
  };
  ops.function(
      name,
      "Slides `weight` (output channels, taps..., channels / groups) over `input` (batch,\n"
      "positions..., channels), without reversing it.\n\n"
      "`padding` zeros go on both ends of an axis, and the taps lie `dilation` apart. Each of the\n"
      "`groups` of output channels sees only its own group of input channels.",
      [](const Array& input, const Array& weight, Setting stride, Setting padding, Setting dilation,
         std::int64_t groups) {
        return conv_general(
            input, weight,
            {for_all(stride), listed(padding), listed(padding), listed(dilation), {}, groups});
      },
      "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1);
  ops.function(
      transposed_name,
      "The transposed convolution: each element of `input` (batch, positions..., channels) adds\n"
      "its multiple of `weight` (output channels, taps..., channels / groups) to the result.\n\n"
      "The copies lie `stride` apart. `padding` is cut from both ends of an axis, and\n"
      "`output_padding` is given back at the far end.",
      [](const Array& input, const Array& weight, Setting stride, Setting padding, Setting dilation,
         Setting output_padding, std::int64_t groups) {
        return conv_transpose(
            input, weight,
            {for_all(stride), listed(padding), listed(dilation), listed(output_padding), groups});
      },
      "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "output_padding"_a = 0, "groups"_a = 1);
}

}  // namespace

void bind_convolutions(OpBinder& ops) {
  bind_rank<1>(ops, "conv1d", "conv_transpose1d");
  bind_rank<2>(ops, "conv2d", "conv_transpose2d");
  bind_rank<3>(ops, "conv3d", "conv_transpose3d");
  using Ends = std::pair<AnyPerAxis, AnyPerAxis>;
  ops.function(
      "conv_general",
      "A convolution over 1 to 3 axes, with every setting. The layouts are those of `conv2d`.\n\n"
      "`padding` may be a pair of lists, for before and after each axis, and crops if negative.\n"
      "`input_dilation` sets the input's elements that far apart, with zeros between them.\n"
      "`flip` reverses the taps.",
      [](const Array& input, const Array& weight, const AnyPerAxis& stride,
         const std::variant<AnyPerAxis, Ends>& padding, const AnyPerAxis& kernel_dilation,
         const AnyPerAxis& input_dilation, std::int64_t groups, bool flip) {
        const auto* both = std::get_if<AnyPerAxis>(&padding);
        const auto [before, after] = both != nullptr ? Ends(*both, *both) : std::get<Ends>(padding);
        return conv_general(input, weight,
                            {listed(stride), listed(before), listed(after), listed(kernel_dilation),
                             listed(input_dilation), groups, flip});
      },
      "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "kernel_dilation"_a = 1,
      "input_dilation"_a = 1, "groups"_a = 1, "flip"_a = false);
  ops.function(
      "convolve",
      "The convolution of two vectors: wherever they overlap ('full'), only where they overlap\n"
      "entirely ('valid'), or the middle part that is as long as the longer ('same').",
      [](const Array& a, const Array& v, const std::string& mode) { return convolve(a, v, mode); },
      "a"_a, "v"_a, "mode"_a = "full");
}

}  // namespace plait::python
