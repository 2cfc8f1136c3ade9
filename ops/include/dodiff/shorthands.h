#pragma once

#include <vector>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/bitwise.h>
#include <dodiff/functions.h>
#include <dodiff/image.h>
#include <dodiff/indexing.h>
#include <dodiff/linalg.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

// SameDiff's second names for an op, and those for a line or two of other ops.

namespace dodiff {

using linalg::cross;
using linalg::diag;
using linalg::diagPart;
using linalg::matrixDeterminant;
using linalg::matrixInverse;
using linalg::setDiag;
using linalg::trace;

/// a / b, rounded down.
DODIFF_API SDVariable floorDiv(const Operand& a, const Operand& b);
inline SDVariable mod(const Operand& a, const Operand& b) { return floorMod(a, b); }
inline SDVariable squaredDifference(const Operand& a, const Operand& b) { return square(a - b); }
/// 1 where x is above the cutoff, else 0.
inline SDVariable step(const SDVariable& x, const Operand& cutoff = 0) { return castTo(x > cutoff, x.dataType()); }
inline SDVariable isInfinite(const SDVariable& x) { return isInf(x); }
inline SDVariable whereNumpy(const Operand& a, const Operand& b, const SDVariable& condition) {
  return where(castTo(condition, DType::boolean), a, b);
}
inline SDVariable rectifiedTanh(const SDVariable& x) { return nn::relu(tanh(x)); }
/// A rational function close to 1.7159 tanh(2x / 3).
DODIFF_API SDVariable rationalTanh(const SDVariable& x);

/// `values`, in the element type of x and broadcast to its shape. x itself does not change.
DODIFF_API SDVariable assign(const SDVariable& x, const Operand& values);
inline SDVariable scalarSet(const SDVariable& x, const Operand& value) { return assign(x, value); }
inline SDVariable scalarMax(const SDVariable& x, const Operand& value) { return maximum(x, value); }
inline SDVariable scalarMin(const SDVariable& x, const Operand& value) { return minimum(x, value); }
inline SDVariable scalarFloorMod(const SDVariable& x, const Operand& value) { return floorMod(x, value); }

/// The number of axes, as an i64 scalar.
inline SDVariable rank(const SDVariable& x) { return size(shape(x)); }
/// One vector of the elements of all parts, each in row-major order.
DODIFF_API SDVariable flatten(const std::vector<SDVariable>& parts);
/// The `mmul` of each pair. Throws unless the lists are equally long.
DODIFF_API std::vector<SDVariable> batchMmul(const std::vector<SDVariable>& a, const std::vector<SDVariable>& b);

inline SDVariable reduceMax(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return max(x, axes, keep);
}
inline SDVariable reduceMin(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return min(x, axes, keep);
}

// These reduce the absolute values.
inline SDVariable asum(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return norm1(x, axes, keep);
}
inline SDVariable normmax(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return normMax(x, axes, keep);
}
inline SDVariable reduceAMax(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return normMax(x, axes, keep);
}
inline SDVariable reduceAmin(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return min(abs(x), axes, keep);
}
inline SDVariable reduceAmean(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return mean(abs(x), axes, keep);
}

inline SDVariable embeddingLookup(const SDVariable& table, const SDVariable& ids) { return gather(table, ids); }

// `scatter` along axis 0.
inline SDVariable scatterUpdate(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatter(x, indices, updates);
}
inline SDVariable scatterAdd(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatter(x, indices, updates, 0, ScatterMode::add);
}
inline SDVariable scatterSub(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatterAdd(x, indices, -updates);
}
inline SDVariable scatterMul(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatter(x, indices, updates, 0, ScatterMode::mul);
}
inline SDVariable scatterDiv(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return x / scatterMul(onesLike(x), indices, updates);
}
inline SDVariable scatterMax(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatter(x, indices, updates, 0, ScatterMode::max);
}
inline SDVariable scatterMin(const SDVariable& x, const SDVariable& indices, const SDVariable& updates) {
  return scatter(x, indices, updates, 0, ScatterMode::min);
}

namespace bitwise {

inline SDVariable bitShift(const Operand& x, const Operand& count) { return leftShift(x, count); }
inline SDVariable bitShiftRight(const Operand& x, const Operand& count) { return rightShift(x, count); }
inline SDVariable bitRotl(const SDVariable& x, const Operand& count) { return leftShiftCyclic(x, count); }
inline SDVariable bitRotr(const SDVariable& x, const Operand& count) { return rightShiftCyclic(x, count); }

}  // namespace bitwise

using bitwise::bitShift;
using bitwise::bitShiftRight;
inline SDVariable bitShiftRotl(const SDVariable& x, const Operand& count) { return bitwise::bitRotl(x, count); }
inline SDVariable bitShiftRotr(const SDVariable& x, const Operand& count) { return bitwise::bitRotr(x, count); }

namespace nn {

using dodiff::tanh;
using dodiff::topK;

inline SDVariable preciseGelu(const SDVariable& x) { return tanhGelu(x); }
inline SDVariable relu6(const SDVariable& x) { return clipByValue(x, 0, 6); }
inline SDVariable hardTanh(const SDVariable& x) { return clipByValue(x, -1, 1); }
/// relu(x), and then relu(-x), along the last axis.
inline SDVariable cReLU(const SDVariable& x) { return concat({relu(x), relu(-x)}, -1); }
inline SDVariable reluLayer(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {}) {
  return relu(linear(x, weights, bias));
}
/// Adds a vector that has the size of x's `axis`: 1 for images with the channels first.
DODIFF_API SDVariable biasAdd(const SDVariable& x, const SDVariable& bias, int64_t axis = -1);

// What `grad` gives for these activations, for a gradient `incoming` at their result, or one of 1.
inline SDVariable hardTanhDerivative(const SDVariable& x) { return castTo(abs(x) <= 1, x.dataType()); }
inline SDVariable leakyReluDerivative(const SDVariable& x, double slope = 0.01) {
  return where(x > 0, onesLike(x), slope);
}
inline SDVariable softsignDerivative(const SDVariable& x) { return square(reciprocal(abs(x) + 1)); }
inline SDVariable sigmoidDerivative(const SDVariable& x, const SDVariable& incoming) {
  return incoming * sigmoid(x) * sigmoid(-x);
}
DODIFF_API SDVariable softmaxDerivative(const SDVariable& x, const SDVariable& incoming, int64_t axis = -1);

}  // namespace nn

namespace cnn {

using image::extractImagePatches;

}  // namespace cnn

namespace linalg {

using dodiff::mmul;
inline SDVariable matmul(const SDVariable& a, const SDVariable& b) { return mmul(a, b); }

}  // namespace linalg
}  // namespace dodiff
