// Determinants, and the matrix exponential.

#include <numbers>

#include <dodiff/control_flow.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>

#include "ops/formats/onnx/export/rows.h"
#include "ops/linalg/dense/exponential.h"
#include "ops/linalg/matrices.h"

namespace dodiff::onnx_export {
namespace {

/// For each matrix, 0 if it is finite and NaN if not.
SDVariable zeroOrNan(const SDVariable& x) { return sum(x * 0, {-2, -1}, KeepDims::yes); }

/// The cofactor of an element is the determinant of the matrix whose row has only a 1, at that element.
SDVariable cofactors(N n) {
  const SDVariable size = sizeAt(n[0], -1);
  const SDVariable isReplacedRow = expandDims(eye(size, size, DType::boolean), {1, 3});
  const SDVariable units = expandDims(eye(size, size, n.dtype()), {1});
  // A matrix that is not finite has only NaN, also where the replaced row would hide it.
  return linalg::matrixDeterminant(where(isReplacedRow, units, expandDims(n[0], {-4, -3}))) + zeroOrNan(n[0]);
}

/// How often each matrix has to be halved for the Taylor series. It is 0 for one that is not finite.
SDVariable halvingsOf(const SDVariable& a) {
  constexpr int kShift = 40;
  const SDVariable sums = sum(abs(a) * (1 / (dense::kMostScaledNorm * (int64_t{1} << kShift))), {-1}, KeepDims::yes);
  const SDVariable halvings = ceil(log(max(sums, {-2}, KeepDims::yes)) / std::numbers::ln2) + kShift;
  return where(halvings + zeroOrNan(a) > 0, halvings, 0);
}

/// The steps of ops/linalg/dense/exponential.cpp, on x with the halvings of `a`. The matrices that are finished wait
/// for the others.
SDVariable exponential(const SDVariable& x, const SDVariable& a) {
  const SDVariable halvings = halvingsOf(a);
  const SDVariable scaled = x * pow(0.5, halvings);
  const int terms =
      x.dataType() == DType::f64 ? dense::kTaylorCoefficients<double>.size() : dense::kTaylorCoefficients<float>.size();
  SDVariable series = scaled / terms;
  for (int k = terms - 1; k > 0; --k) series = (scaled + mmul(scaled, series)) / k;

  const SDVariable isDiagonal = diagonalNumbers(x) == 0;
  const auto squareOnce = [&](const Variables& state) {
    const SDVariable& left = state[2];
    const SDVariable diagonal = sum(where(isDiagonal, state[0], 0), {-1}, KeepDims::yes);
    const SDVariable joining = where(abs(state[1] + diagonal) < 0.5, state[1], 0);
    const SDVariable f = state[0] + where(isDiagonal, joining, 0);
    const SDVariable d = state[1] - joining;
    return Variables{where(left > 0, mmul(f, f) + ((d + matrixTranspose(d)) * f), f), d, left - 1};
  };
  const auto isUnfinished = [](const Variables& state) { return sum(maximum(state[2], 0)) > 0; };
  const Variables last = whileLoop({series, onesLike(sum(x, {-1}, KeepDims::yes)), halvings}, isUnfinished, squareOnce);
  return last[0] + where(isDiagonal, last[1], 0) + zeroOrNan(a);
}

SDVariable frechetDerivative(N n) {
  const SDVariable direction = n[1] + zerosLike(n[0]);
  return topRightBlock(exponential(blockTriangular(n[0], direction), n[0]), direction);
}

}  // namespace

void addLinalg(Rows& rows) {
  rows.add("determinant", kWideFloats, "Det");
  rows.add("cofactors", kWideFloats, cofactors);
  rows.add("expm", kWideFloats, [](N n) { return exponential(n[0], n[0]); });
  rows.add("expm_frechet", kWideFloats, frechetDerivative);
}

}  // namespace dodiff::onnx_export
