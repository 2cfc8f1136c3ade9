#include <numbers>

#include <dodiff/indexing.h>
#include <dodiff/norms.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>
#include <dodiff/statistics.h>

#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff {
namespace {

/// The type of a share of x's elements.
DType shareType(const SDVariable& x) { return isFloat(x.dataType()) ? x.dataType() : DType::f32; }

SDVariable asReal(const SDVariable& x) { return widened(castTo(x, shareType(x))); }

/// An operand with an axis to search along.
struct Line {
  Line(const SDVariable& x, std::optional<int64_t> given) : values(given ? x : flattened(x)), axis(given.value_or(0)) {}

  SDVariable values;
  int64_t axis;
};

/// Each element but the last, and its successor.
std::pair<SDVariable, SDVariable> neighbours(const SDVariable& x) {
  const SDVariable all = flattened(x);
  return {stridedSlice(all, {0}, {-1}, {1}), stridedSlice(all, {1}, {INT64_MAX}, {1})};
}

SDVariable merged(std::string_view name, const Variables& values, SDVariable (*pair)(const Operand&, const Operand&)) {
  if (values.empty()) fail("{} needs at least one value", name);
  SDVariable result = widened(values[0]);
  for (const SDVariable& value : std::span(values).subspan(1)) {
    if (value.dataType() != values[0].dataType()) {
      fail("{} needs one element type, but got {} and {}", name, typeOf(values[0]), typeOf(value));
    }
    result = pair(result, widened(value));
  }
  return result;
}

}  // namespace

SDVariable countNonZero(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return sum(castTo(castTo(x, DType::boolean), DType::i64), axes, keep);
}

SDVariable countZero(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return countNonZero(~castTo(x, DType::boolean), axes, keep);
}

SDVariable zeroFraction(const SDVariable& x) { return mean(castTo(~castTo(x, DType::boolean), shareType(x))); }

SDVariable confusionMatrix(const SDVariable& labels, const SDVariable& predictions,
                           const std::optional<Operand>& classes, const SDVariable& weights) {
  expectShape("confusionMatrix: the labels", labels, {Dim::unknown()}, "a vector");
  if (labels.hasRank()) expectShape("confusionMatrix: the predictions", predictions, labels.getShape(), "as long");
  const SDVariable pairs = stack({asIndices("the labels", labels), asIndices("the predictions", predictions)}, 1);
  const SDVariable count = classes ? integerBeside(labels, *classes) : countUpTo(pairs);
  const SDVariable places =
      require(pairs, (pairs >= 0) & (pairs < count), "confusionMatrix: each label and prediction must be a class");
  const SDVariable amounts = broadcastTo(weights ? weights : scalarLike(pairs, 1), shape(labels));
  return scatterNd(broadcastTo(scalarLike(amounts, 0), joinSizes({count, count})), places, amounts, ScatterMode::add);
}

SDVariable matchCondition(const SDVariable& x, const Condition& condition) {
  if (!condition) fail("the condition on {:?} is empty", x.name());
  SDVariable matches = condition(x);
  if (matches.dataType() != DType::boolean) fail("a condition must give bool, but gave {}", typeOf(matches));
  return matches;
}

SDVariable matchConditionCount(const SDVariable& x, const Condition& condition, const Axes& axes, KeepDims keep) {
  return countNonZero(matchCondition(x, condition), axes, keep);
}

SDVariable replaceWhere(const SDVariable& x, const Operand& replacement, const Condition& condition) {
  return where(matchCondition(x, condition), replacement, x);
}

SDVariable firstIndex(const SDVariable& x, const Condition& condition, std::optional<int64_t> axis) {
  const auto [matches, along] = Line(matchCondition(x, condition), axis);
  const SDVariable length = sizeAt(matches, along);
  const SDVariable first = min(where(matches, positionsAlong(matches, along), length), {along});
  return where(first < length, first, -1);
}

SDVariable lastIndex(const SDVariable& x, const Condition& condition, std::optional<int64_t> axis) {
  const auto [matches, along] = Line(matchCondition(x, condition), axis);
  return maximum(max(where(matches, positionsAlong(matches, along), -1), {along}), -1);
}

SDVariable iamax(const SDVariable& x, std::optional<int64_t> axis) {
  const auto [values, along] = Line(abs(x), axis);
  return argmax(values, along);
}

SDVariable iamin(const SDVariable& x, std::optional<int64_t> axis) {
  const auto [values, along] = Line(abs(x), axis);
  return argmin(values, along);
}

SDVariable isMax(const SDVariable& x, std::optional<int64_t> axis) {
  const auto [values, along] = Line(x, axis);
  return reshape(positionsAlong(values, along) == argmax(values, along, KeepDims::yes), shape(x));
}

SDVariable isNonDecreasing(const SDVariable& x) {
  const auto [earlier, later] = neighbours(x);
  return all(earlier <= later);
}

SDVariable isStrictlyIncreasing(const SDVariable& x) {
  const auto [earlier, later] = neighbours(x);
  return all(earlier < later);
}

Moments moments(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return {mean(x, axes, keep), variance(x, axes, keep)};
}

Moments normalizeMoments(const Operand& count, const SDVariable& sums, const SDVariable& squares, double shift) {
  if (!isFloat(sums.dataType())) fail("normalizeMoments needs floating-point sums, but got {}", typeOf(sums));
  const SDVariable wide = widened(sums);
  const SDVariable divisor = castTo(scalarLike(wide, count), wide.dataType());
  const SDVariable shifted = wide / divisor;
  return {castTo(shifted + shift, sums.dataType()),
          castTo(widened(squares) / divisor - square(shifted), sums.dataType())};
}

SDVariable standardize(const SDVariable& x, const Axes& axes) {
  // Measured from an element, equal elements are exactly 0, however their mean would round.
  const SDVariable offsets = widened(x) - max(widened(x), axes, KeepDims::yes);
  const SDVariable spread = standardDeviation(offsets, axes, KeepDims::yes);
  return castTo(where(spread == 0, 0, (offsets - mean(offsets, axes, KeepDims::yes)) / spread), x.dataType());
}

SDVariable clipByAvgNorm(const SDVariable& x, const Operand& limit, const Axes& axes) {
  const SDVariable wide = widened(x);
  const SDVariable count = sum(onesLike(wide), axes, KeepDims::yes);
  return castTo(clipByNorm(wide, widened(scalarLike(wide, limit)) * count, axes), x.dataType());
}

SDVariable entropy(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return roundedOnce({x}, [&](auto& x) { return sum(where(x == 0, 0, -x * log(x)), axes, keep); });
}

SDVariable shannonEntropy(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return roundedOnce({x}, [&](auto& x) { return entropy(x, axes, keep) * std::numbers::log2e; });
}

SDVariable logEntropy(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return roundedOnce({x}, [&](auto& x) { return log(entropy(x, axes, keep)); });
}

SDVariable dot(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  return roundedOnce({a, b}, [&](auto& a, auto& b) { return sum(a * b, axes, keep); });
}

SDVariable cosineSimilarity(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  // The product checks the operands. Each is broadcast first, so that the axes mean the same in both.
  const SDVariable sizes = shape(a * b);
  const auto direction = [&](const SDVariable& operand) {
    const SDVariable x = broadcastTo(widened(operand), sizes);
    return x / norm2(x, axes, KeepDims::yes);
  };
  return castTo(dot(direction(a), direction(b), axes, keep), a.dataType());
}

SDVariable cosineDistance(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  return roundedOnce({a, b}, [&](auto& a, auto& b) { return 1 - cosineSimilarity(a, b, axes, keep); });
}

SDVariable euclideanDistance(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  return roundedOnce({a, b}, [&](auto& a, auto& b) { return norm2(a - b, axes, keep); });
}

SDVariable manhattanDistance(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  return roundedOnce({a, b}, [&](auto& a, auto& b) {
    // Unsigned differences would wrap.
    return sum(isFloat(a.dataType()) ? abs(a - b) : maximum(a, b) - minimum(a, b), axes, keep);
  });
}

SDVariable hammingDistance(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  return mean(castTo(a != b, shareType(a)), axes, keep);
}

SDVariable jaccardDistance(const SDVariable& a, const SDVariable& b, const Axes& axes, KeepDims keep) {
  const SDVariable shared = sum(asReal(minimum(a, b)), axes, keep);
  const SDVariable either = sum(asReal(maximum(a, b)), axes, keep);
  return castTo(where((either == 0) & (shared == 0), 0, 1 - shared / either), shareType(a));
}

SDVariable mergeAdd(const Variables& values) {
  const SDVariable total = merged("mergeAdd", values, add);
  return castTo(total, values[0].dataType());
}

SDVariable mergeAvg(const Variables& values) {
  const SDVariable total = merged("mergeAvg", values, add);
  return castTo(total / values.size(), values[0].dataType());
}

SDVariable mergeMax(const Variables& values) {
  const SDVariable largest = merged("mergeMax", values, maximum);
  return castTo(largest, values[0].dataType());
}

SDVariable mergeMaxIndex(const Variables& values) {
  const SDVariable largest = merged("mergeMaxIndex", values, maximum);
  SDVariable index = zerosLike(castTo(largest, DType::i64));
  for (size_t i = values.size(); i-- > 0;) index = where((widened(values[i]) == largest) | isNaN(values[i]), i, index);
  return index;
}

}  // namespace dodiff
