#include "ops/linalg/matrices.h"

#include <algorithm>
#include <array>

#include <dodiff/generators.h>
#include <dodiff/matmul.h>

#include "graph/support/scoped_value.h"
#include "graph/threads/parallel.h"
#include "ops/linalg/dense/blas.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

/// The first `batchRank` axes of the tensor are its batch.
dense::Stack<void> stackOf(const Tensor& tensor, const std::byte* data, int64_t batchRank) {
  const std::span<const int64_t> sizes = tensor.shape();
  const std::span<const int64_t> item = sizes.subspan(batchRank);
  return {const_cast<std::byte*>(data), elementCount(sizes.first(batchRank)), item.empty() ? 1 : item[0],
          item.empty() ? 1 : elementCount(item.subspan(1))};
}

/// Which of the operand's matrices each item of the batch is.
std::vector<int64_t> broadcastItems(const Tensor& operand, std::span<const int64_t> batch) {
  const Layout stored = Layout::rowMajor({operand.shape().begin(), operand.shape().end() - 2});
  std::vector<int64_t> items;
  items.reserve(elementCount(batch));
  forEachRow({stored.broadcastTo({batch.begin(), batch.end()})}, [&](const Row& row) {
    for (int64_t i = 0; i < row.length; ++i) items.push_back(row.at(0, i));
  });
  return items;
}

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

Shapes shapeOfTwoSquares(const InferContext& c) {
  const MatrixShape a = MatrixShape::ofSquare(c);
  const MatrixShape b = MatrixShape::of(c, 1);
  const std::optional<Shape> batch = broadcastShapes(a.batch, b.batch);
  if (!batch || !unify(a.rows, b.rows) || !unify(a.rows, b.columns)) fail("{} and {} do not fit", c.type(0), c.type(1));
  return {MatrixShape{*batch}.with({a.rows, a.rows})};
}

void forEachRangeOfBatch(const EvalContext& c, absl::FunctionRef<void(const BatchRange&)> action) {
  int64_t batchRank = 0;
  for (const Tensor& input : c.inputs()) batchRank = std::max(batchRank, input.rank() - 2);
  const std::span<const int64_t> batch = std::span(c.output().shape()).first(batchRank);
  const int64_t count = elementCount(batch);

  constexpr size_t kMostStacks = 4;
  std::array<dense::Stack<void>, kMostStacks> stacks{};
  std::array<std::vector<int64_t>, kMostStacks> items;
  size_t used = 0;
  for (const Tensor& input : c.inputs()) {
    stacks[used] = stackOf(input, input.bytes().data(), input.rank() - 2);
    if (stacks[used].count != count) stacks[used].items = (items[used] = broadcastItems(input, batch)).data();
    ++used;
  }
  for (Tensor& output : c.outputs()) stacks[used++] = stackOf(output, output.mutableBytes().data(), batchRank);

  // Roughly in multiply-adds.
  constexpr double kLeastWorkOfThread = 3e4;
  constexpr double kWorkOfLargeMatrix = 1e7;
  const dense::Stack<void>& last = stacks[c.inputCount() - 1];
  const double work = static_cast<double>(last.rows * last.columns) * (std::min(stacks[0].rows, stacks[0].columns) + 4);
  const int threads = dense::chunksFor(work * count, kLeastWorkOfThread);
  const int ranges =
      count < threads && work > kWorkOfLargeMatrix ? 1 : static_cast<int>(std::min<int64_t>(count, threads));
  const ScopedValue limit(threadLimit(), ranges == 1 ? threads : 1);
  parallelFor(ranges,
              [&](int range) { action({&c, stacks.data(), count * range / ranges, count * (range + 1) / ranges}); });
}

SDVariable symmetricPart(const SDVariable& x) { return (x + matrixTranspose(x)) * 0.5; }

SDVariable reciprocalOrZero(const SDVariable& x) { return where(x == 0, 0, 1 / x); }

SDVariable identityLike(const SDVariable& x) { return eye(sizeAt(x, -2), sizeAt(x, -1), x.dataType()); }

}  // namespace dodiff
