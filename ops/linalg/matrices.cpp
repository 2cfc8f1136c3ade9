#include "ops/linalg/matrices.h"

#include <algorithm>

#include <dodiff/generators.h>

#include "graph/tensor/convert.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

/// The f64 copy of an operand or a result, whose first `batchRank` axes are the batch.
struct MatrixStack {
  Layout batch() const { return Layout::rowMajor({values.shape().begin(), values.shape().begin() + batchRank}); }
  dense::Matrix at(int64_t item) {
    const int64_t rows = values.rank() > batchRank ? values.shape()[batchRank] : 1;
    const int64_t columns =
        values.rank() > batchRank ? elementCount(std::span(values.shape()).subspan(batchRank + 1)) : 1;
    return {values.mutableValues<double>().data() + (item * rows * columns), rows, columns};
  }

  Tensor values;
  int64_t batchRank;
};

}  // namespace

MatrixShape MatrixShape::of(const InferContext& c, size_t operand) {
  const Shape& shape = c.shape(operand);
  if (shape.size() < 2) fail("{} is no matrix", c.type(operand));
  return {{shape.begin(), shape.end() - 2}, shape[shape.size() - 2], shape.back()};
}

MatrixShape MatrixShape::ofSquare(const InferContext& c) {
  MatrixShape shape = of(c);
  const std::optional<Dim> side = unify(shape.rows, shape.columns);
  if (!side) fail("{} is not square", c.type());
  shape.rows = shape.columns = *side;
  return shape;
}

Shape MatrixShape::with(const Shape& sizes) const {
  Shape shape = batch;
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  return shape;
}

Shapes squareShape(const InferContext& c) {
  const MatrixShape x = MatrixShape::ofSquare(c);
  return {x.with({x.rows, x.columns})};
}

void forEachMatrix(const EvalContext& c, const std::function<void(std::span<const dense::Matrix>)>& kernel) {
  std::vector<MatrixStack> stacks;
  int64_t batchRank = 0;
  for (const Tensor& input : c.inputs()) {
    stacks.push_back({input.castTo(DType::f64), input.rank() - 2});
    batchRank = std::max(batchRank, input.rank() - 2);
  }
  for (const Tensor& output : c.outputs())
    stacks.push_back({Tensor::uninitialized(DType::f64, output.shape()), batchRank});

  std::vector<Layout> batches;
  for (const MatrixStack& stack : stacks) batches.push_back(stack.batch().broadcastTo(stacks.back().batch().sizes));
  std::vector<dense::Matrix> matrices(stacks.size());
  forEachRow(batches, [&](const Row& row) {
    for (int64_t item = 0; item < row.length; ++item) {
      for (size_t i = 0; i < stacks.size(); ++i) matrices[i] = stacks[i].at(row.at(i, item));
      kernel(matrices);
    }
  });
  for (size_t i = 0; i < c.outputs().size(); ++i) convertInto(stacks[c.inputCount() + i].values, c.output(i));
}

SDVariable reciprocalOrZero(const SDVariable& x) { return where(x == 0, 0, 1 / x); }

SDVariable identityLike(const SDVariable& x) { return eye(sizeAt(x, -2), sizeAt(x, -1), x.dataType()); }

}  // namespace dodiff
