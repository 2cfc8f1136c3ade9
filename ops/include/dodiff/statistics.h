#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <dodiff/reduce.h>
#include <dodiff/sdvariable.h>

// Counts, moments, entropies and distances: formulas over the reductions. Counts and indices are i64.

namespace dodiff {

DODIFF_API SDVariable countNonZero(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
DODIFF_API SDVariable countZero(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The share of all elements that are 0. It has x's type if that is floating-point, and else f32.
DODIFF_API SDVariable zeroFraction(const SDVariable& x);

/// How often each label (the row) meets each prediction (the column), for two integer vectors. With `weights`, the sum
/// of those. Without `classes`, the largest number is the last class. Running throws for one that is no class.
DODIFF_API SDVariable confusionMatrix(const SDVariable& labels, const SDVariable& predictions,
                                      const std::optional<Operand>& classes = {}, const SDVariable& weights = {});

/// Gives a bool for each element: `[](const SDVariable& x) { return x > 0; }`, or a function such as `isNaN`.
using Condition = std::function<SDVariable(const SDVariable&)>;

DODIFF_API SDVariable matchCondition(const SDVariable& x, const Condition& condition);
DODIFF_API SDVariable matchConditionCount(const SDVariable& x, const Condition& condition,
                                          const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// `replacement` where the condition holds, else x.
DODIFF_API SDVariable replaceWhere(const SDVariable& x, const Operand& replacement, const Condition& condition);

// Without an axis, these take x as a vector of its elements in row-major order.
/// Where the condition first holds, or -1.
DODIFF_API SDVariable firstIndex(const SDVariable& x, const Condition& condition, std::optional<int64_t> axis = {});
DODIFF_API SDVariable lastIndex(const SDVariable& x, const Condition& condition, std::optional<int64_t> axis = {});
/// `argmax` and `argmin` of the absolute values.
DODIFF_API SDVariable iamax(const SDVariable& x, std::optional<int64_t> axis = {});
DODIFF_API SDVariable iamin(const SDVariable& x, std::optional<int64_t> axis = {});
/// Bools of x's shape that are true at the `argmax` alone.
DODIFF_API SDVariable isMax(const SDVariable& x, std::optional<int64_t> axis = {});

// One bool about all elements in row-major order.
DODIFF_API SDVariable isNonDecreasing(const SDVariable& x);
DODIFF_API SDVariable isStrictlyIncreasing(const SDVariable& x);

struct Moments {
  SDVariable mean;
  /// The mean square of the deviations.
  SDVariable variance;
};

DODIFF_API Moments moments(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The moments of `count` values, from the sums of `value - shift` and of its square.
DODIFF_API Moments normalizeMoments(const Operand& count, const SDVariable& sums, const SDVariable& squares,
                                    double shift = 0);
/// (x - mean) / standardDeviation for each slice along `axes`; 0 where the deviation is.
DODIFF_API SDVariable standardize(const SDVariable& x, const Axes& axes = Axes::all());
/// `clipByNorm`, with a limit on the norm divided by the number of elements.
DODIFF_API SDVariable clipByAvgNorm(const SDVariable& x, const Operand& limit, const Axes& axes = Axes::all());

/// -sum(x log x). An element of 0 adds nothing, and has a gradient of 0.
DODIFF_API SDVariable entropy(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The same in bits.
DODIFF_API SDVariable shannonEntropy(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
DODIFF_API SDVariable logEntropy(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);

// These compare the slices along `axes` of two operands, which broadcast.
DODIFF_API SDVariable dot(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                          KeepDims keep = KeepDims::no);
/// NaN for a slice of zeros.
DODIFF_API SDVariable cosineSimilarity(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                       KeepDims keep = KeepDims::no);
/// 1 - cosineSimilarity.
DODIFF_API SDVariable cosineDistance(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                     KeepDims keep = KeepDims::no);
DODIFF_API SDVariable euclideanDistance(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                        KeepDims keep = KeepDims::no);
DODIFF_API SDVariable manhattanDistance(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                        KeepDims keep = KeepDims::no);
/// The share of the elements that differ, with the type of `zeroFraction`.
DODIFF_API SDVariable hammingDistance(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                      KeepDims keep = KeepDims::no);
/// 1 - sum(minimum(a, b)) / sum(maximum(a, b)), with the same type; 0 for two slices of zeros.
DODIFF_API SDVariable jaccardDistance(const SDVariable& a, const SDVariable& b, const Axes& axes = Axes::all(),
                                      KeepDims keep = KeepDims::no);

// These reduce across a list of values, which broadcast, element by element. They throw if it is empty.
DODIFF_API SDVariable mergeAdd(const std::vector<SDVariable>& values);
DODIFF_API SDVariable mergeAvg(const std::vector<SDVariable>& values);
DODIFF_API SDVariable mergeMax(const std::vector<SDVariable>& values);
/// The first place in the list that has the maximum.
DODIFF_API SDVariable mergeMaxIndex(const std::vector<SDVariable>& values);

}  // namespace dodiff
