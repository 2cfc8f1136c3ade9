#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>

#include "graph/build.h"
#include "ops/linalg/matrices.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using namespace linalg;
using Results = std::vector<SDVariable>;

Tensor square2(double a, double b, double c, double d) { return f32({2, 2}, {a, b, c, d}); }

/// Two matrices that are far from singular, and that need their rows swapped.
Tensor twoMatrices() {
  return f32({2, 3, 3}, {0.5, 3, 1, 2, -1, 0.25, -1, 0.5, 4, 1, 0.5, -2, 0.25, 1.5, 1, 3, 1, 0.5});
}

void diagonalRows(Table& t) {
  const Tensor wide = f32({2, 3}, {1, 2, 3, 4, 5, 6});
  t.add("diag", diag, {f32({1, kInf})}).gives(square2(1, 0, 0, kInf));
  t.add("diagPart", diagPart, {wide}).gives(f32({1, 5})).hasGradients({f32({2, 3}, {1, 0, 0, 0, 1, 0})});
  t.add("diagPart of a tall matrix", diagPart, {wide.reshape({3, 2})}).gives(f32({1, 4}));
  t.add("setDiag", setDiag, {wide, f32({7, 8})}).gives(f32({2, 3}, {7, 2, 3, 4, 8, 6}));
  t.add("a diagonal too long", setDiag, {wide, f32({7, 8, 9})}).fails("do not fit");
  t.add("trace", trace, {i32({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8})}).gives(i32({5, 13}));
  t.add("a band", [](Var x) { return matrixBandPart(x, 0, 1); }, {wide}).gives(f32({2, 3}, {1, 2, 0, 0, 5, 6}));
  t.add("a triangle", [](Var x) { return matrixBandPart(x, -1, 0); }, {wide}).gives(f32({2, 3}, {1, 0, 0, 4, 5, 0}));
  t.add("tri", [](Var rows) { return tri(rows, 3, DType::i32, 1); }, {i64({}, {2})})
      .gives(i32({2, 3}, {1, 1, 0, 1, 1, 1}));
  t.add("cross", cross, {wide, f32({0, 0, 1})}).gives(f32({2, 3}, {2, -1, 0, 5, -4, 0}));
  t.add("cross of four", cross, {random({4}), random({4})}).fails("do not fit");
}

void determinantRows(Table& t) {
  t.add("determinant", matrixDeterminant, {square2(1, 2, 3, 4)})
      .gives(f32({}, {-2}))
      .hasGradients({square2(4, -3, -2, 1)});
  t.add("one rank short", matrixDeterminant, {f32({3, 3}, {1, 2, 3, 2, 4, 6, 0, 1, 1})})
      .gives(f32({}, {0}))
      .hasGradients({f32({3, 3}, {-2, -2, 2, 1, 1, -1, 0, 0, 0})});
  t.add("two ranks short", matrixDeterminant, {f32({3, 3}, {0, 0, 0, 0, 0, 5, 0, 0, 0})})
      .hasGradients({Tensor::zeros(DType::f32, {3, 3})});
  t.add("a NaN in one row", matrixDeterminant, {square2(kNan, 2, 3, 4)})
      .hasGradients({square2(kNan, kNan, kNan, kNan)});
  t.add("a single zero", matrixDeterminant, {f32({1, 1}, {0})}).hasGradients({f32({1, 1}, {1})});
  t.add("no rows", matrixDeterminant, {random({2, 0, 0})}).gives(f32({1, 1}));
  t.add("a batch", matrixDeterminant, {random({"n", 4, 4})});
  t.add("not square", matrixDeterminant, {random({2, 3})}).fails("f32[2,3] is not square");
  t.add("a vector", matrixDeterminant, {random({2})}).fails("f32[2] is no matrix");
  t.add("logdet", logdet, {square2(1, 2, 3, 4)})
      .gives(f32({}, {std::log(2)}))
      .hasGradients({square2(-2, 1.5, 1, -0.5)});
  t.add("logdet beyond the range", logdet, {f64({2, 2}, {1e200, 0, 0, 1e200})})
      .gives(f64({}, {400 * std::log(10)}))
      .atKink();
}

void solveRows(Table& t) {
  const Tensor allNan = square2(kNan, kNan, kNan, kNan);
  t.add("inverse", matrixInverse, {square2(0, 2, 1, 1)}).gives(square2(-0.5, 1, 0.5, 0));
  t.add("no inverse", matrixInverse, {square2(1, 2, 2, 4)}).gives(allNan);
  t.add("solve", solve, {square2(0, 2, 1, 1), f32({2, 1}, {4, 5})}).gives(f32({2, 1}, {3, 2}));
  t.add("one singular matrix of two", solve, {f32({2, 2, 2}, {1, 2, 2, 4, 2, 0, 0, 1}), f32({2, 1}, {4, 5})})
      .gives(f32({2, 2, 1}, {kNan, kNan, 2, 5}));
  t.add("logdet of a singular matrix", logdet, {square2(1, 2, 2, 4)}).gives(f32({}, {-kInf}));
  t.add("batches that broadcast", solve, {twoMatrices(), random({2, 1, 3, "k"})});
  t.add("too many rows", solve, {square2(1, 0, 0, 1), random({3, 1})}).fails("cannot solve f32[2,2] for f32[3,1]");
  const auto triangular = [](Triangle triangle) {
    return [=](Var a, Var b) { return triangularSolve(a, b, triangle); };
  };
  t.add("lower", triangular(Triangle::lower), {square2(2, 9, 1, 1), f32({2, 1}, {4, 5})}).gives(f32({2, 1}, {2, 3}));
  t.add("upper", triangular(Triangle::upper), {square2(2, 1, 9, 1), f32({2, 1}, {4, 2})}).gives(f32({2, 1}, {1, 2}));
  t.add("a zero on the diagonal", triangular(Triangle::lower), {square2(1, 0, 1, 0), f32({2, 1}, {4, 5})})
      .gives(f32({2, 1}, {kNan, kNan}));

  t.add("pinv of a column", pinv, {f32({2, 1}, {1, 2})}).gives(f32({1, 2}, {0.2, 0.4}));
  t.add("pinv of rank 1", pinv, {square2(1, 1, 1, 1)}).gives(square2(0.25, 0.25, 0.25, 0.25)).atKink();
  const auto fit = [](double l2) { return [=](Var a, Var b) { return lstsq(a, b, l2); }; };
  t.add("a line through three points", fit(0), {f32({3, 2}, {1, -1, 1, 0, 1, 1}), f32({3, 1}, {0, 2, 1})})
      .gives(f32({2, 1}, {1, 0.5}));
  t.add("the shortest solution", fit(0), {f32({1, 2}, {1, 1}), f32({1, 1}, {2})}).gives(f32({2, 1}, {1, 1}));
  t.add("a penalty", fit(2), {f32({2, 1}, {1, 1}), f32({2, 1}, {1, 3})}).gives(f32({1, 1}, {1}));
  t.add("a negative penalty", fit(-1), {random({2, 1}), random({2, 1})}).fails("must not be negative");
}

void factorRows(Table& t) {
  t.add("cholesky", cholesky, {square2(4, 2, 2, 10)}).gives(square2(2, 0, 1, 3));
  t.add("cholesky of a product", [](Var x) { return cholesky(mmul(x, matrixTranspose(x))); }, {twoMatrices()});
  t.add("not positive definite", cholesky, {square2(1, 2, 2, 1)}).gives(square2(kNan, kNan, kNan, kNan));
  t.add("only semidefinite", cholesky, {square2(1, 1, 1, 1)}).gives(square2(kNan, kNan, kNan, kNan));
  t.add("cholesky's gradient", cholesky, {square2(4, 2, 2, 10)})
      .hasGradients(square2(0, 7, 0, 6), {square2(0.25, -0.5, -0.5, 1)});
  t.add("that gradient as an op", [](Var lower, Var g) { return applyOp(kCholeskyBackward, {lower, g}); },
        {random({3, 3}, {1, 2}), random({"n", 3, 3})});

  const auto luParts = [](Var x) {
    const auto [lower, upper, rows] = lu(x);
    return Results{lower, upper, rows};
  };
  t.add("lu", luParts, {square2(1, 3, 2, 4)}).gives({square2(1, 0, 0.5, 1), square2(2, 4, 0, 1), i64({1, 0})});
  t.add("rows in a cycle", [](Var x) { return lu(x).rows; }, {f32({3, 3}, {0, 1, 0, 0, 0, 1, 1, 0, 0})})
      .gives(i64({2, 0, 1}));
  t.add("lu of a singular matrix", luParts, {square2(1, 2, 2, 4)})
      .gives({square2(1, 0, 0.5, 1), square2(2, 4, 0, 0), i64({1, 0})})
      .atKink();
  t.add("lu of a batch", luParts, {twoMatrices()});

  const auto qrParts = [](Var x) {
    const auto [q, r] = qr(x);
    return Results{q, r};
  };
  const Tensor tall = f32({4, 3}, {3, 1, 0.5, -1, 2, 0.25, 0.5, 0, -1, 1, 0.5, 0.25});
  t.add("qr", qrParts, {square2(3, -1, 4, 7)}).gives({square2(0.6, -0.8, 0.8, 0.6), square2(5, 5, 0, 5)});
  t.add("a tall qr", qrParts, {tall});
  t.add("a wide qr", qrParts, {tall.reshape({3, 4})});
  t.add("r alone", [](Var x) { return qr(x).r; }, {twoMatrices()});

  const auto svdParts = [](Var x) {
    const auto [u, s, v] = svd(x);
    return Results{u, s, v};
  };
  t.add("svd", svdParts, {square2(0, -2, 3, 0)}).gives({square2(0, 1, 1, 0), f32({3, 2}), square2(1, 0, 0, -1)});
  t.add("a tall svd", svdParts, {tall});
  t.add("a wide svd", svdParts, {tall.reshape({3, 4})});
  t.add("equal singular values", [](Var x) { return svd(x).s; }, {square2(2, 0, 0, 2)})
      .hasGradients({square2(1, 0, 0, 1)})
      .atKink();
  const auto nearestRotation = [](Var x) {
    const Svd parts = svd(x);
    return mmul(parts.u, matrixTranspose(parts.v));
  };
  t.add("the polar factor for equal singular values", nearestRotation, {square2(2, 0, 0, 2)})
      .hasGradients(square2(0, 4, 0, 0), {square2(0, 1, -1, 0)})
      .atKink();
  t.add("svd of an infinity", [](Var x) { return svd(x).s; }, {square2(kInf, 0, 0, 1)}).gives(f32({kNan, kNan}));
}

void eigenRows(Table& t) {
  const auto parts = [](Var x) {
    const auto [values, vectors] = eig(x);
    return Results{values, vectors};
  };
  const auto valuesOf = [](Var x) { return eig(x).values; };
  t.add("real eigenvalues", parts, {square2(1, 4, 0, 4)})
      .gives({square2(4, 0, 1, 0), f32({2, 2, 2}, {0.8, 0, 1, 0, 0.6, 0, 0, 0})});
  t.add("a complex pair", parts, {square2(1, -4, 2.25, 1)})
      .gives({square2(1, 3, 1, -3), f32({2, 2, 2}, {0.8, 0, 0.8, 0, 0, -0.6, 0, 0.6})});
  t.add("the eigenvalues sum to the trace", valuesOf, {square2(1, -4, 2.25, 1)}).hasGradients({square2(1, 0, 0, 1)});
  t.add("eig of a batch", parts,
        {f32({2, 3, 3}, {1, -3, 0.5, 1, 0.5, 0.25, 0.5, 1, -2, 3, 1, 0, 0.5, 1, 0.25, 0, 0.5, -1})});
  t.add("eig of NaN", valuesOf, {f32({1, 1}, {kNan})}).gives(f32({1, 2}, {kNan, kNan}));
}

void symmetricEigenRows(Table& t) {
  const auto parts = [](Var x) {
    const auto [values, vectors] = eigh(x);
    return Results{values, vectors};
  };
  const auto valuesOf = [](Var x) { return eigh(x).values; };
  t.add("eigh", parts, {square2(9, 12, 12, 16)}).gives({f32({0, 25}), square2(0.8, 0.6, -0.6, 0.8)});
  t.add("eigh of the symmetric part", valuesOf, {square2(1, 4, 0, 1)}).gives(f32({-1, 3}));
  t.add("eigh of a batch", parts, {twoMatrices()});
  t.add("eigenvalues that repeat", [](Var x) { return square(eigh(x).values); }, {square2(2, 0, 0, 2)})
      .hasGradients({square2(4, 0, 0, 4)})
      .atKink();
  t.add("eigh of an infinity", valuesOf, {f32({2, 2, 2}, {kInf, 0, 0, 1, 3, 0, 0, 1})})
      .gives(f32({2, 2}, {kNan, kNan, 1, 3}));
  t.add("eigh of no rows", valuesOf, {random({2, 0, 0})}).gives(f32({2, 0}, {}));
  t.add("eigh of a wide matrix", valuesOf, {random({2, 3})}).fails("f32[2,3] is not square");
}

void exponentialRows(Table& t) {
  t.add("expm of zeros", expm, {square2(0, 0, 0, 0)}).gives(square2(1, 0, 0, 1)).hasGradients({square2(1, 1, 1, 1)});
  t.add("a rotation", expm, {square2(0, -2, 2, 0)}).gives(square2(std::cos(2), -std::sin(2), std::sin(2), std::cos(2)));
  t.add("a nilpotent matrix", expm, {square2(0, 6, 0, 0)})
      .gives(square2(1, 6, 0, 1))
      .hasGradients(square2(0, 1, 0, 0), {square2(3, 1, 6, 3)});
  t.add("a stiff matrix", expm, {square2(-1024, 0, 0, 1)}).gives(square2(0, 0, 0, std::exp(1))).atKink();
  t.add("expm of a batch", expm, {random({"n", 3, 3})});
  t.add("expm of an infinity", expm, {f32({2, 1, 1}, {-kInf, 0})}).gives(f32({2, 1, 1}, {kNan, 1}));
  t.add("expm of a tall matrix", expm, {random({3, 2})}).fails("f32[3,2] is not square");
  const auto derivative = [](Var a, Var direction) { return applyOp(kExpmFrechet, {a, direction}); };
  t.add("expm's derivative", derivative, {random({2, 1, 2, 2}), random({3, 2, 2})});
  t.add("a direction of another size", derivative, {random({2, 2}), random({2, 3})}).fails("do not fit");
}

}  // namespace

void linalgCases(Table& t) {
  diagonalRows(t);
  determinantRows(t);
  solveRows(t);
  factorRows(t);
  eigenRows(t);
  symmetricEigenRows(t);
  exponentialRows(t);
}

}  // namespace dodiff::test
