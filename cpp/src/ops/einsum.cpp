// Carrying out an Einstein summation by diagonals, sums and matrix products.
#include "ops/einsum_equation.h"
#include "ops/extents.h"
#include "ops/promotion.h"
#include "plait/ops.h"

namespace plait {
namespace {

/// An array with a label for each axis.
struct Labelled {
  Array array;
  Labels labels;

  int axis_of(Label label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }

  /// The array with its axes in the order of `order`, which has all of its labels.
  Array arranged(const Labels& order) const {
    Axes axes;
    for (const Label label : order) axes.push_back(axis_of(label));
    return transpose(array, axes);
  }
};

/// Those of `labels` that `others` has too.
Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](Label label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](Label label) { return has(others, label); });
  return labels;
}

/// The term with each label once, and without the axes of extent 1. Those either broadcast, which
/// is the same as lacking the label, or come back with the output's shape.
Labelled simplified(const Array& operand, const Labels& labels) {
  Labelled term{squeeze(operand), {}};
  for (int axis = 0; axis < operand.ndim(); ++axis) {
    if (operand.shape(axis) == 1) continue;
    const Label label = labels[axis];
    if (has(term.labels, label)) {
      const int first = term.axis_of(label);
      const int second = static_cast<int>(term.labels.size());
      term.array = moveaxis(diagonal(term.array, 0, first, second), -1, first);
    } else {
      term.labels.push_back(label);
    }
  }
  return term;
}

Labelled summed_down_to(const Labelled& term, const Labels& needed) {
  Axes axes;
  for (const Label label : without(term.labels, needed)) axes.push_back(term.axis_of(label));
  if (axes.empty()) return term;
  return {astype(sum(term.array, axes), term.array.dtype()), among(term.labels, needed)};
}

Labelled contract(const EinsumEquation& equation, const Labelled& first, const Labelled& second,
                  const Labels& kept) {
  const Labelled left = summed_down_to(first, joined(kept, second.labels));
  const Labelled right = summed_down_to(second, joined(kept, first.labels));
  // Following the larger operand's order spares it a copy.
  const Labels shared = left.array.size() >= right.array.size() ? among(left.labels, right.labels)
                                                                : among(right.labels, left.labels);
  const Labels batch = among(shared, kept);
  const Labels summed = without(shared, kept);
  const Labels rows = without(left.labels, shared);
  const Labels columns = without(right.labels, shared);

  const auto as_matrices = [&](const Labelled& term, const Labels& down, const Labels& across) {
    const Shape matrix{element_count(equation.shape_of(down)),
                       element_count(equation.shape_of(across))};
    return reshape(term.arranged(joined(joined(batch, down), across)),
                   joined(equation.shape_of(batch), matrix));
  };
  const Array a = as_matrices(left, rows, summed);
  const Array b = as_matrices(right, summed, columns);
  const Labels labels = joined(joined(batch, rows), columns);
  return {reshape(summed.empty() ? a * b : matmul(a, b), equation.shape_of(labels)), labels};
}

}  // namespace

Array einsum(std::string_view subscripts, const Arrays& operands) {
  const EinsumEquation equation = parse_equation(subscripts, operands);
  const Dtype dtype = common_dtype(operands);
  const Dtype computed = operands.size() > 1 ? unrounded_dtype(dtype) : dtype;
  std::vector<Labelled> terms;
  for (const Array& operand : operands) {
    terms.push_back(simplified(astype(operand, computed), equation.inputs[terms.size()]));
  }
  for (const Contraction& step : order_contractions(equation)) {
    replace_pair(terms, step, contract(equation, terms[step.left], terms[step.right], step.kept));
  }
  Labelled result = summed_down_to(terms.front(), equation.output);
  result.array = astype(result.array, dtype);
  return reshape(result.arranged(among(equation.output, result.labels)),
                 equation.shape_of(equation.output));
}

}  // namespace plait
