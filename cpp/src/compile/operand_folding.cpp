// Each fold looks through the views in front of an operand, and makes them again over its source.
#include "compile/operand_folding.h"

#include <algorithm>
#include <utility>

#include "compile/simplify.h"
#include "core/backend.h"
#include "graph/view_search.h"

namespace plait {
namespace {

/// A value, as views of another.
struct Viewed {
  ValueId source;
  std::vector<Equation> views;  ///< From the source outwards.
};

/// Matrices that are the rows `rows` of `table`.
struct Gathered {
  ValueId table;
  ValueId rows;
};

Shape leading_axes(const Shape& shape) { return part_of(shape, 0, shape.size() - 2); }
Shape matrix_axes(const Shape& shape) { return part_of(shape, shape.size() - 2); }

class OperandFolder {
 public:
  explicit OperandFolder(Rewriter& graph) : graph_(graph) {}

  /// If the value is a view of a half-precision array cast to float32, the same view of that array.
  ValueId before_widening(ValueId value) {
    const Viewed viewed = look_through_views(value);
    const auto* cast = produced_by<Map>(viewed.source);
    if (cast == nullptr || cast->op != ElementOp::Cast || cast->dtype != Dtype::Float32) {
      return value;
    }
    ValueId narrow = operand_of(viewed.source);
    const Dtype dtype = graph_.type_of(narrow).dtype;
    if (!is_half(dtype)) return value;
    for (const Equation& view : viewed.views) {
      narrow = graph_.add_one(view.primitive, {narrow}, {shape_of(view.outputs[0]), dtype});
    }
    return narrow;
  }

  /// Makes operand `index`, of shape (R, M, K), a table and appends its rows, if it is gathered.
  bool fold_gather(ValueIds& inputs, std::size_t index) {
    const Shape shape = shape_of(inputs[index]);
    if (element_count(shape) == 0) return false;
    const ValueId source = before_reshaping(inputs[index]);
    const auto gathered = produced_by<Gather>(source) != nullptr      ? taken_rows(source, shape)
                          : produced_by<Broadcast>(source) != nullptr ? repeated_rows(source, shape)
                                                                      : std::nullopt;
    if (!gathered) return false;
    const std::int64_t count = size_of_value(gathered->table) / (shape[1] * shape[2]);
    inputs[index] = reshaped(gathered->table, {count, shape[1], shape[2]});
    inputs.push_back(reshaped(gathered->rows, {shape[0]}));
    return true;
  }

  /// The result of a Matmul or a GatherMM, if its weights are quantized and a kernel takes them so.
  std::optional<ValueId> quantized_product(const ValueIds& inputs, const ArrayType& result) {
    const Viewed weights = look_through_views(inputs[1]);
    const Equation* producer = graph_.producer_of(weights.source);
    const auto* dequantize =
        producer != nullptr ? composite_kernel<Dequantize>(producer->primitive) : nullptr;
    if (dequantize == nullptr || element_count(result.shape) == 0) return std::nullopt;
    const auto transposed = swaps_matrices(weights);
    if (!transposed) return std::nullopt;
    const QuantizedMM kernel{dequantize->format, *transposed};

    ValueIds parts = producer->inputs;
    ValueIds narrow = {parts[0]};
    for (const ValueId part : part_of(parts, 1)) narrow.push_back(before_widening(part));
    if (graph_.type_of(narrow[1]).dtype == graph_.type_of(narrow.back()).dtype) parts = narrow;
    ValueIds operands = {listed(inputs[0])};
    for (const ValueId part : parts) operands.push_back(listed(with_leading_views(part, weights)));
    operands = joined(operands, part_of(inputs, 2));

    std::vector<ArrayType> types;
    for (const ValueId operand : operands) types.push_back(graph_.type_of(operand));
    if (!backend_of(default_device()).supports(kernel, types)) return std::nullopt;
    const ArrayType type{
        joined({element_count(leading_axes(result.shape))}, matrix_axes(result.shape)),
        result.dtype};
    auto rules = std::make_shared<const CompositeRules>(
        CompositeRules{.name = "quantized_mm", .kernel = kernel});
    return reshaped(graph_.add_one(Composite{std::move(rules), {type}}, std::move(operands), type),
                    result.shape);
  }

 private:
  template <class Kind>
  const Kind* produced_by(ValueId value) const {
    const Equation* producer = graph_.producer_of(value);
    return producer != nullptr ? std::get_if<Kind>(&producer->primitive) : nullptr;
  }

  ValueId operand_of(ValueId value, std::size_t index = 0) const {
    return graph_.producer_of(value)->inputs[index];
  }

  Shape shape_of(ValueId value) const { return graph_.type_of(value).shape; }
  std::int64_t size_of_value(ValueId value) const {
    return element_count(graph_.type_of(value).shape);
  }

  ValueId reshaped(ValueId value, const Shape& shape) {
    if (graph_.type_of(value).shape == shape) return value;
    return graph_.add_one(Reshape{shape}, {value}, {shape, graph_.type_of(value).dtype});
  }

  /// The matrices, counted by a single axis.
  ValueId listed(ValueId matrices) {
    const Shape shape = shape_of(matrices);
    return reshaped(matrices, joined({element_count(leading_axes(shape))}, matrix_axes(shape)));
  }

  Viewed look_through_views(ValueId value) const {
    Viewed viewed{value, {}};
    for (int views = 0; views < most_views_searched; ++views) {
      const Equation* view = graph_.producer_of(viewed.source);
      if (view == nullptr || !is_view(view->primitive)) break;
      viewed.views.push_back(*view);
      viewed.source = view->inputs[0];
    }
    std::ranges::reverse(viewed.views);
    return viewed;
  }

  /// The earliest value that has the same elements in the same order.
  ValueId before_reshaping(ValueId value) const {
    for (int views = 0; views < most_views_searched; ++views) {
      if (produced_by<Reshape>(value) == nullptr && produced_by<Broadcast>(value) == nullptr) break;
      if (size_of_value(operand_of(value)) != size_of_value(value)) break;
      value = operand_of(value);
    }
    return value;
  }

  std::optional<Gathered> taken_rows(ValueId taken, const Shape& shape) const {
    const ValueId positions = operand_of(taken, 1);
    if (produced_by<Gather>(taken)->axis != 0 || shape_of(taken)[0] != shape[0] ||
        produced_by<Broadcast>(positions) == nullptr) {
      return std::nullopt;
    }
    const ValueId rows = operand_of(positions);
    const Shape column = joined({shape[0]}, Shape(shape_of(taken).size() - 1, 1));
    if (shape_of(rows) != column) return std::nullopt;
    return Gathered{operand_of(taken), rows};
  }

  /// Listing a broadcast of several matrices would copy each as often as it is repeated.
  std::optional<Gathered> repeated_rows(ValueId repeated, const Shape& shape) {
    const ValueId table = operand_of(repeated);
    const Shape from = shape_of(table);
    const Shape to = shape_of(repeated);
    if (from.size() < 3 || matrix_axes(from) != matrix_axes(shape) ||
        matrix_axes(to) != matrix_axes(shape)) {
      return std::nullopt;
    }
    const std::int64_t count = element_count(leading_axes(from));
    if (count == 1) return std::nullopt;
    const ValueId each =
        graph_.add_one(Iota{0, 1, count, Dtype::Int64}, {}, {{count}, Dtype::Int64});
    return Gathered{
        table, graph_.add_one(Broadcast{leading_axes(to)}, {reshaped(each, leading_axes(from))},
                              {leading_axes(to), Dtype::Int64})};
  }

  /// Whether the views transpose each matrix of their source. None if they do more to one.
  std::optional<bool> swaps_matrices(const Viewed& viewed) const {
    bool swaps = false;
    for (const Equation& view : viewed.views) {
      const Shape from = shape_of(view.inputs[0]);
      const Shape to = shape_of(view.outputs[0]);
      if (from.size() < 2 || to.size() < 2) return std::nullopt;
      if (const auto* transpose = std::get_if<Transpose>(&view.primitive)) {
        const Axes last = part_of(transpose->axes, to.size() - 2);
        if (std::cmp_less(std::ranges::min(last), to.size() - 2)) return std::nullopt;
        swaps ^= last[0] > last[1];
        continue;
      }
      const auto* slice = std::get_if<Slice>(&view.primitive);
      if (matrix_axes(from) != matrix_axes(to) ||
          (slice != nullptr && matrix_axes(slice->steps) != Shape{1, 1})) {
        return std::nullopt;
      }
    }
    return swaps;
  }

  /// Does to the leading axes of `matrices` what the views do to those of their source.
  ValueId with_leading_views(ValueId matrices, const Viewed& viewed) {
    const ArrayType type = graph_.type_of(matrices);
    for (const Equation& view : viewed.views) {
      const Shape shape = joined(leading_axes(shape_of(view.outputs[0])), matrix_axes(type.shape));
      Primitive primitive = view.primitive;
      if (auto* reshape = std::get_if<Reshape>(&primitive)) reshape->shape = shape;
      if (auto* broadcast = std::get_if<Broadcast>(&primitive)) broadcast->shape = shape;
      if (auto* slice = std::get_if<Slice>(&primitive)) slice->shape = shape;
      if (auto* transpose = std::get_if<Transpose>(&primitive)) {
        std::sort(transpose->axes.end() - 2, transpose->axes.end());
      }
      matrices = graph_.add_one(primitive, {matrices}, {shape, type.dtype});
    }
    return matrices;
  }

  Rewriter& graph_;
};

}  // namespace

std::optional<ValueId> fold_operands(Rewriter& graph, Primitive& primitive, ValueIds& inputs,
                                     const ArrayType& result) {
  OperandFolder folder(graph);
  if (composite_kernel<LogSumExp>(primitive) != nullptr) {
    inputs[0] = folder.before_widening(inputs[0]);
    return std::nullopt;
  }
  inputs[0] = folder.before_widening(inputs[0]);
  inputs[1] = folder.before_widening(inputs[1]);
  if (auto* segments = std::get_if<SegmentMM>(&primitive)) {
    segments->gathers_x = folder.fold_gather(inputs, 0);
    segments->gathers_y = folder.fold_gather(inputs, 1);
    return std::nullopt;
  }
  if (std::holds_alternative<GatherMM>(primitive)) folder.fold_gather(inputs, 0);
  // Reading a half-precision Dequantize as float32 must see it rounded, which no product does.
  if (graph.type_of(inputs[1]).dtype != result.dtype) return std::nullopt;
  return folder.quantized_product(inputs, result);
}

}  // namespace plait
