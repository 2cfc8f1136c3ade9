#include <algorithm>

#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/merge_axes.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

template <class List>
List batchOf(const List& shape) {
  return {shape.begin(), shape.end() - 2};
}

Shapes mmulShape(const InferContext& c) {
  const auto refuse = [&](std::string_view reason) {
    fail("cannot multiply {} by {}: {}", c.type(0), c.type(1), reason);
  };
  const Shape& a = c.shape(0);
  const Shape& b = c.shape(1);
  if (a.size() < 2 || b.size() < 2) refuse("both must be matrices");
  const Dim& inner = b[b.size() - 2];
  if (!unify(a.back(), inner)) refuse(fmt::format("the inner sizes are {} and {}", a.back(), inner));
  std::optional<Shape> result = broadcastShapes(batchOf(a), batchOf(b));
  if (!result) {
    refuse("the batch axes do not broadcast");
  } else {
    result->insert(result->end(), {a[a.size() - 2], b.back()});
  }
  return {result};
}

/// One matrix with the rows of all.
SDVariable stackedRows(const SDVariable& x) { return mergeAxes(x, 0, x.rank() - 1); }

Variables mmulGradients(const GradContext& c) {
  const SDVariable& a = c.arg(0);
  const SDVariable& b = c.arg(1);
  // For weights that a batch shares, one product sums over the batch as well.
  const bool isShared = a.hasRank() && b.hasRank() && b.rank() == 2 && a.rank() > 2;
  return {mmul(c.grad(), matrixTranspose(b)),
          isShared ? mmul(matrixTranspose(stackedRows(a)), stackedRows(c.grad())) : mmul(matrixTranspose(a), c.grad())};
}

Variables batchMmul(const BatchContext& c) {
  // A shared matrix times a column of each example is one matmul, whose rows are those columns.
  if (!c.isBatched(0) && c.rank(0) == 2 && c.arg(1).getShape().back() == 1) {
    return {matrixTranspose(mmul(matrixTranspose(c.arg(1)), matrixTranspose(c.arg(0))))};
  }
  return batchByBroadcasting(c);
}

struct Extents {
  int64_t rows;
  int64_t inner;
  int64_t columns;
};

template <class T>
void multiply(const T* a, const T* b, T* out, const Extents& n) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  std::vector<Total> row(static_cast<size_t>(n.columns));
  for (int64_t i = 0; i < n.rows; ++i) {
    std::ranges::fill(row, 0);
    for (int64_t k = 0; k < n.inner; ++k) {
      const Total factor = a[(i * n.inner) + k];
      const T* other = b + (k * n.columns);
      Total* totals = row.data();
#pragma omp simd
      for (int64_t j = 0; j < n.columns; ++j) totals[j] += factor * other[j];
    }
    for (const Total total : row) *out++ = static_cast<T>(total);
  }
}

void evalMmul(const EvalContext& c) {
  const Sizes& sizes = c.output().shape();
  const Extents n{sizes[sizes.size() - 2], c.input().shape().back(), sizes.back()};
  const auto matrices = [&](const Tensor& t) {
    return Layout::rowMajor(batchOf(t.shape())).broadcastTo(batchOf(sizes));
  };
  dispatch<Kinds::numeric>(c.input().dataType(), [&]<class T>() {
    const T* a = c.input(0).values<T>().data();
    const T* b = c.input(1).values<T>().data();
    T* out = c.output().mutableValues<T>().data();
    forEachRow({matrices(c.input(0)), matrices(c.input(1)), matrices(c.output())}, [&](const Row& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        multiply(a + (row.at(0, i) * n.rows * n.inner), b + (row.at(1, i) * n.inner * n.columns),
                 out + (row.at(2, i) * n.rows * n.columns), n);
      }
    });
  });
}

/// The list {axis} if x turns out to be a vector, and else the empty one.
SDVariable axisIfVector(const SDVariable& x, int64_t axis) {
  const SDVariable count = castTo(shape(shape(x)) == 1, DType::i64);
  return stridedSlice(constantBeside(x, toTensor({axis})), {0}, count, {1});
}

SDVariable productOfAnyRanks(const SDVariable& a, const SDVariable& b) {
  const SDVariable rowAxis = axisIfVector(a, -2);
  const SDVariable columnAxis = axisIfVector(b, -1);
  return squeeze(applyOp(kMmul, {expandDims(a, rowAxis), expandDims(b, columnAxis)}), concat({rowAxis, columnAxis}, 0));
}

template <class List>
List withLastTwoSwapped(List list) {
  std::iter_swap(list.rbegin(), list.rbegin() + 1);
  return list;
}

/// Stands in for `permute` as long as the rank is not known.
const OpDef kMatrixTranspose{
    .name = "matrix_transpose",
    .traits = {.handlesHalves = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::any),
    .inferShapes =
        [](const InferContext& c) {
          if (c.rank() < 2) fail("needs two axes, but got {}", c.type());
          return Shapes{withLastTwoSwapped(c.shape())};
        },
    .doDiff = [](const GradContext& c) { return Variables{matrixTranspose(c.grad())}; },
    .forward = linearForward,
    .batch = batchLeadingAxes,
    .decompose = [](const BuildContext& c) { return Variables{matrixTranspose(c.arg())}; },
};

}  // namespace

const OpDef kMmul{
    .name = "mmul",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::numeric),
    .inferShapes = mmulShape,
    .doDiff = mmulGradients,
    .forward = multilinearForward,
    .batch = batchMmul,
    .eval = evalMmul,
};

SDVariable mmul(const SDVariable& a, const SDVariable& b) {
  if (!a.hasRank() || !b.hasRank()) return productOfAnyRanks(a, b);
  if (b.rank() == 1) return squeeze(mmul(a, expandDims(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(mmul(expandDims(a, {0}), b), {-2});
  return applyOp(kMmul, {a, b});
}

SDVariable matrixTranspose(const SDVariable& x) {
  if (!x.hasRank()) return applyOp(kMatrixTranspose, {x});
  if (x.rank() < 2) fail("matrixTranspose needs two axes, but {:?} is {}", x.name(), typeOf(x));
  return permute(x, withLastTwoSwapped(axisRange(0, x.rank())));
}

SDVariable nn::linear(const SDVariable& x, const SDVariable& weights, const SDVariable& bias) {
  return roundedOnce({x, weights, bias}, [](auto& x, auto& weights, auto& bias) {
    return bias ? mmul(x, weights) + bias : mmul(x, weights);
  });
}

void registerMatmul(OpRegistry& registry) { registry.add({&kMmul, &kMatrixTranspose}); }

}  // namespace dodiff
