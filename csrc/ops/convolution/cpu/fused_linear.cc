// FusedLinear: the rows of `x` are the rows of the product.
#include "ops/convolution/cpu/blocks.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

Filters ColumnsOf(const FusedLinear& op) {
  const int64_t rows = op.w.shape[0], columns = op.w.shape[1];
  if (op.transposed) return {op.w, op.w_scale, 1, rows, columns, 1, columns, 1};
  return {op.w, op.w_scale, 1, columns, rows, 1, 1, columns};
}

class MatrixRows final : public Rows {
 public:
  explicit MatrixRows(const Tensor& x) : data_(x.as<float>()) {
    count = x.shape.Product(0, x.shape.size() - 1);
    inputs_per_row = x.shape[x.shape.size() - 1];
    segments = {{0, 0, inputs_per_row, 0}};
  }

  void Point(int64_t first, int64_t rows, int64_t, const float** table, float*) const override {
    for (int64_t row = 0; row < rows; ++row) table[row] = data_ + (first + row) * inputs_per_row;
  }

 private:
  const float* data_;
};

}  // namespace

void Prepare(FusedLinear& op) {
  if (op.w.data) op.prepared = PackedWeights::OfConstants(ColumnsOf(op));
}

void Run(const FusedLinear& op, Context& context) {
  if (op.y.size() == 0) return;
  const MatrixRows rows(op.x);
  MultiplyInBlocks(context, rows, *PackedWeights::ForRun(op.prepared, ColumnsOf(op)),
                   Results(op, rows.count));
}

}  // namespace ortops::convolution::ORTOPS_ISA
