// Matmul as a list of equal products.
#include "cpu/matmul/batched.h"

#include <utility>

#include "cpu/matmul/batch.h"
#include "cpu/matmul/dot_batch.h"
#include "cpu/matmul/layouts.h"
#include "cpu/matmul/scheduler.h"

namespace plait::cpu {
namespace {

/// The products of a batch, which differ only in their origins.
struct MatmulForm {
  Batch batch;
  Product product;
  bool swaps_factors = false;
};

/// Matrices that share their right factor become one taller matrix, so it is read only once.
void fold_batch_into_rows(MatmulForm& form) {
  const BatchAxis axis = form.batch.innermost();
  Product& product = form.product;
  if (axis.extent == 1 || axis.right_stride != 0) return;
  if (product.rows == 1) product.left.rows.stride = axis.left_stride;
  if (axis.left_stride != product.rows * product.left.rows.stride) return;
  product.rows *= form.batch.take_innermost().extent;
}

/// A matrix times a column lies in memory as its transpose does, and that has a single row.
void turn_column_into_row(MatmulForm& form) {
  Product& product = form.product;
  if (product.columns != 1) return;
  std::swap(product.rows, product.columns);
  product.left = std::exchange(product.right, product.left.transposed()).transposed();
  product.result.rows.stride = product.columns;
  form.swaps_factors = true;
}

MatmulForm form_of(const KernelLayouts& layouts) {
  const Layout& left = layouts.inputs[0];
  const Layout& right = layouts.inputs[1];
  const Extents extents = {left.shape.end()[-2], right.shape.back(), left.shape.back()};
  const auto result = strided_matrix<ResultMatrix>(layouts.outputs[0], extents.columns, 1);
  MatmulForm form = {Batch(left, right),
                     {extents, last_two_axes(left), last_two_axes(right), result}};
  fold_batch_into_rows(form);
  turn_column_into_row(form);
  return form;
}

class BatchProducts final : public ProductList {
 public:
  BatchProducts(const MatmulForm& form, const KernelArguments& arguments)
      : form_(form), arguments_(arguments) {}

  std::int64_t size() const override { return form_.batch.size(); }
  std::int64_t cost_before(std::int64_t index) const override { return index; }

  Product at(std::int64_t index) const override {
    const Batch::Offsets offsets = form_.batch.offsets(index);
    Product product = form_.product;
    Matrix& first = form_.swaps_factors ? product.right : product.left;
    Matrix& second = form_.swaps_factors ? product.left : product.right;
    first = first.placed_at(arguments_.inputs[0], offsets.left);
    second = second.placed_at(arguments_.inputs[1], offsets.right);
    product.result =
        product.result.placed_at(arguments_.outputs[0], index * product.rows * product.columns);
    return product;
  }

 private:
  const MatmulForm& form_;
  const KernelArguments& arguments_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_batched(const KernelLayouts& layouts) {
  MatmulForm form = form_of(layouts);
  const Product& product = form.product;
  if (product.rows == 1 && product.columns == 1 && product.depth > 0 &&
      sums_in_float(product.result.dtype)) {
    return prepare_dot_batch(layouts);
  }
  Scheduler scheduler(product, product, form.batch.size(), form.batch.size() == 1);
  return std::make_unique<ScheduledKernel<MatmulForm, BatchProducts>>(std::move(form),
                                                                      std::move(scheduler));
}

}  // namespace plait::cpu
