#include <algorithm>
#include <numeric>

#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/family.h"
#include "ops/known_ops.h"
#include "ops/registry.h"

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
SDVariable stackedRows(const SDVariable& x) {
  SDVariable rows = sizesOf(x, 0, 1);
  for (int64_t axis = 1; axis + 1 < x.rank(); ++axis) rows *= sizesOf(x, axis, axis + 1);
  return reshape(x, concat({rows, sizesOf(x, -1)}, 0));
}

Variables mmulGradients(const GradContext& c) {
  const SDVariable& a = c.arg(0);
  const SDVariable& b = c.arg(1);
  // For weights that a batch shares, one product sums over the batch as well.
  const bool isShared = b.rank() == 2 && a.rank() > 2;
  return {mmul(c.grad(), matrixTranspose(b)),
          isShared ? mmul(matrixTranspose(stackedRows(a)), stackedRows(c.grad())) : mmul(matrixTranspose(a), c.grad())};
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

bool isVector(const SDVariable& x) { return x.hasRank() && x.rank() == 1; }

}  // namespace

const OpDef kMmul{
    .name = "mmul",
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::numeric),
    .inferShapes = mmulShape,
    .doDiff = mmulGradients,
    .eval = evalMmul,
};

SDVariable mmul(const SDVariable& a, const SDVariable& b) {
  if (isVector(b)) return squeeze(mmul(a, expandDims(b, {1})), {-1});
  if (isVector(a)) return squeeze(mmul(expandDims(a, {0}), b), {-2});
  return applyOp(kMmul, {a, b});
}

SDVariable matrixTranspose(const SDVariable& x) {
  if (x.rank() < 2) fail("matrixTranspose needs two axes, but {:?} is {}", x.name(), typeOf(x));
  Sizes axes(x.getShape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::iter_swap(axes.rbegin(), axes.rbegin() + 1);
  return permute(x, axes);
}

void registerMatmul(OpRegistry& registry) { registry.add({&kMmul}); }

}  // namespace dodiff
