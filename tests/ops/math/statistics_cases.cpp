// The edges and refusals of <dodiff/statistics.h>. The usual results are in samediff/cases.cpp.

#include <numbers>

#include <dodiff/logic.h>
#include <dodiff/statistics.h>

#include "tests/ops/case.h"

namespace dodiff::test {

void statisticsCases(Table& t) {
  const auto confusion = [](Var labels, Var guesses, Var weights) {
    return confusionMatrix(labels, guesses, 2, weights);
  };
  t.add("weighted confusion", confusion, {i32({0, 1, 1}), i64({1, 1, 1}), f32({1, 2, 3})})
      .gives(f32({2, 2}, {0, 1, 0, 5}));
  t.add("no such class", confusion, {i32({0}), i32({-1}), f32({1})}).failsToRun("must be a class, but got -1");
  t.add("a label too few", confusion, {i32({0}), i32({0, 1}), f32({1})}).fails("the predictions must be as long");

  const auto nans = [](Var x) { return std::vector{firstIndex(x, isNaN, -1), lastIndex(x, isNaN, 1)}; };
  t.add("a row without a match", nans, {f32({2, 3}, {0, kNan, kNan, 1, 2, 3})}).gives({i64({1, -1}), i64({2, -1})});
  t.add("nothing to match", nans, {random({1, 0})}).gives({i64({-1}), i64({-1})});
  t.add("a condition of numbers", [](Var x) { return matchCondition(x, [](Var y) { return y; }); }, {f32({1})})
      .fails("must give bool");
  t.add("the first of equal maxima", [](Var x) { return isMax(x); }, {i32({2, 2}, {1, 3, 3, 0})})
      .gives(bools({2, 2}, {0, 1, 0, 0}));
  const auto orders = [](Var x) { return std::vector{isNonDecreasing(x), isStrictlyIncreasing(x)}; };
  t.add("rising rows", orders, {i32({2, 2}, {1, 2, 3, 4})}).gives({bools({}, {1}), bools({}, {1})});
  t.add("a fall between rows", orders, {i32({2, 2}, {1, 3, 2, 4})}).gives({bools({}, {0}), bools({}, {0})});
  t.add("one element", orders, {f32({}, {1})}).gives({bools({}, {1}), bools({}, {1})});
  t.add("NaN is not zero", [](Var x) { return countNonZero(x); }, {f32({kNan, 0, -0.0})}).gives(i64({}, {1}));

  t.add("no deviation", [](Var x) { return standardize(x); }, {f32({0.1, 0.1, 0.1})})
      .gives(f32({0, 0, 0}))
      .hasGradients({f32({0, 0, 0})})
      .atKink();
  t.add("standardize", [](Var x) { return standardize(x, {0}); }, {random({8, "n"})});
  t.add("entropy with a zero", [](Var p) { return shannonEntropy(p); }, {f32({0.5, 0, 0.5})})
      .gives(f32({}, {1}))
      .hasGradients({f32({1 - std::numbers::log2e, 0, 1 - std::numbers::log2e})})
      .atKink();
  t.add("each row against one", [](Var a, Var b) { return cosineSimilarity(a, b, {1}); },
        {f32({3, 2}, {3, 4, 0, -2, 0, 0}), f32({0, 2})})
      .gives(f32({0.8, -1, kNan}));
  t.add("a cosine whose products overflow", [](Var a, Var b) { return cosineSimilarity(a, b); },
        {f32({3e30, 4e30}), f32({0, 2e30})})
      .gives(f32({}, {0.8}))
      .atKink()
      .onlyInF32();
  t.add("a distance of bytes", [](Var a, Var b) { return manhattanDistance(a, b); },
        {tensorOf(DType::u8, {2}, {1, 5}), tensorOf(DType::u8, {2}, {3, 4})})
      .gives(tensorOf(DType::u8, {}, {3}));
  t.add("two empty sets", [](Var x) { return jaccardDistance(x, x); }, {i32({0, 0})}).gives(f32({}, {0}));

  t.add("ties and NaN", [](Var a, Var b) { return mergeMaxIndex({a, b}); }, {f32({1, 1, 1}), f32({1, kNan, 2})})
      .gives(i64({0, 1, 1}));
  t.add("nothing to merge", [](Var /*x*/) { return mergeAdd({}); }, {f32({1})}).fails("at least one value");
  t.add("two types", [](Var a, Var b) { return mergeAvg({a, b}); }, {f32({1}), i32({1})}).fails("one element type");
}

}  // namespace dodiff::test
