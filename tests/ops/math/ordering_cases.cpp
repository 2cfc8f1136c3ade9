#include <dodiff/ordering.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

std::vector<SDVariable> both(const Sorted& sorted) { return {sorted.values, sorted.indices}; }

/// 0, 37, 74, 10, ...: each number below 101 once. The number v is at 71 * v mod 101.
Tensor shuffled() {
  Sizes values;
  for (int64_t i = 0; i < 101; ++i) values.push_back(i * 37 % 101);
  return i32(values);
}

void topRows(Table& t) {
  const auto top = [](int k, int64_t axis = -1, SortOrder order = SortOrder::descending) {
    return [=](Var x) { return both(topK(x, k, axis, order)); };
  };
  t.add("topK", top(2), {f32({1, 4, 2, 3})}).gives({f32({4, 3}), i64({1, 3})}).hasGradients({f32({0, 1, 0, 1})});
  t.add("the smallest of columns", top(2, 0, SortOrder::ascending), {f32({3, 2}, {5, 1, 3, 6, 4, 2})})
      .gives({f32({2, 2}, {3, 1, 4, 2}), i64({2, 2}, {1, 0, 2, 2})});
  t.add("ties keep their order", top(3), {i64({1, 2, 1, 2})}).gives({i64({2, 2, 1}), i64({1, 3, 0})});
  t.add("ties in a long line", top(2), {Tensor::ones(DType::u8, {100})})
      .gives({Tensor::ones(DType::u8, {2}), i64({0, 1})});
  t.add("a long line", top(3), {shuffled()}).gives({i32({100, 99, 98}), i64({30, 60, 90})});
  t.add("a long line", top(3, 0, SortOrder::ascending), {shuffled()}).gives({i32({0, 1, 2}), i64({0, 71, 41})});
  t.add("NaN is largest", top(3), {f32({kInf, kNan, 1, kNan})}).gives({f32({kNan, kNan, kInf}), i64({1, 3, 0})});
  t.add("the largest u64", top(1), {i64({1, -1}).castTo(DType::u64)}).gives({i64({-1}).castTo(DType::u64), i64({1})});
  t.add("none", top(0), {f32({1})}).gives({f32({0}, {}), i64({0}, {})});
  t.add("a fed k", [](Var x, Var k) { return topK(x, k).values; }, {f32({1, 3, 2}), i64({1}, {2})}).gives(f32({3, 2}));
  t.add("topK", top(2, 1), {random(DType::i32, {"n", "m", 2}, {0, 50})});
  t.add("more than there are", top(3), {f32({1, 2})}).fails("cannot take 3 of the 2 elements along axis -1 of f32[2]");
  t.add("a negative k", top(-1), {f32({1, 2})}).fails("cannot take -1");
  t.add("a float as k", [](Var x) { return topK(x, x).values; }, {f32({1})}).fails("must be one integer");

  t.add("sort", [](Var x) { return both(sort(x)); }, {f32({2, kNan, -kInf, 1})})
      .gives({f32({-kInf, 1, 2, kNan}), i64({2, 3, 0, 1})});
  t.add("sort", [](Var x) { return sort(x, 0, SortOrder::descending).values; }, {f32({1, 3, 2})})
      .gives(f32({3, 2, 1}))
      .hasGradients(f32({7, 8, 9}), {f32({9, 7, 8})});
}

void extremeRows(Table& t) {
  const auto all = [](Var x) {
    return std::vector{argmax(x, -1), argmax(x, -1, KeepDims::no, Tie::last), argmin(x, -1),
                       argmin(x, -1, KeepDims::no, Tie::last)};
  };
  t.add("ties", all, {f32({1, 3, 0, 3, 0})}).gives({i64({}, {1}), i64({}, {3}), i64({}, {2}), i64({}, {4})});
  t.add("NaNs", all, {f32({1, kNan, 5, kNan, 0})}).gives({i64({}, {1}), i64({}, {3}), i64({}, {1}), i64({}, {3})});
  t.add("infinities", all, {f32({-kInf, -kInf})}).gives({i64({}, {0}), i64({}, {1}), i64({}, {0}), i64({}, {1})});
  t.add("argmax of columns", [](Var x) { return argmax(x, 0, KeepDims::yes, Tie::last); },
        {i32({3, 2}, {1, 5, 2, 4, 2, 3})})
      .gives(i64({1, 2}, {2, 0}));
  t.add("NaNs in columns", [](Var x) { return argmin(x, 0); }, {f32({3, 3}, {kNan, 2, 1, 0, kNan, 1, kNan, kNan, 3})})
      .gives(i64({0, 1, 0}));
  t.add("argmax of a middle axis", [](Var x) { return argmax(x, 1); }, {random({2, "n", "m"})});
  t.add("extremes", all, {random({"n", "m"})});
  t.add("argmax of no rows", [](Var x) { return argmax(x, 1); }, {random({0, 2})}).gives(i64({0}, {}));
  t.add("argmin of nothing", [](Var x) { return argmin(x, 0); }, {random({0})})
      .fails("axis 0 of f32[0] has no element");
}

void cumulativeRows(Table& t) {
  const auto allWays = [](auto op, int64_t axis) {
    return [=](Var x) {
      return std::vector{op(x, axis, {}), op(x, axis, {.exclusive = true}), op(x, axis, {.reverse = true}),
                         op(x, axis, {true, true})};
    };
  };
  t.add("cumsum", allWays(cumsum, 0), {f32({1, 2, 3})})
      .gives({f32({1, 3, 6}), f32({0, 1, 3}), f32({6, 5, 3}), f32({5, 3, 0})});
  t.add("cumprod", allWays(cumprod, 0), {i32({2, 3, 4})})
      .gives({i32({2, 6, 24}), i32({1, 2, 6}), i32({24, 12, 4}), i32({12, 4, 1})});
  t.add("cumsum along a fed axis", [](Var x, Var axis) { return cumsum(x, axis); },
        {f32({2, 2}, {1, 2, 3, 4}), i32({}, {-2})})
      .gives(f32({2, 2}, {1, 2, 4, 6}))
      .hasGradients({f32({2, 2}, {2, 2, 1, 1})});
  t.add("cumsum keeps small terms", [](Var x) { return cumsum(x, 0); }, {f32({0x1p24, 1, -0x1p24})})
      .gives(f32({0x1p24, 0x1p24, 1}))
      .onlyInF32()
      .atKink();
  const auto products = [](Var x) { return cumprod(x, 0); };
  t.add("cumprod with a zero", products, {f32({2, 0, 3})}).gives(f32({2, 0, 0})).hasGradients({f32({1, 8, 0})});
  t.add("cumprod with zeros", products, {f32({2, 0, 3, 0, 5})}).hasGradients({f32({1, 8, 0, 0, 0})});
  t.add("cumprod with infinity", products, {f32({2, kInf})}).hasGradients({f32({kInf, 2})});
  t.add("cumsum", allWays(cumsum, 1), {random({"n", 3, "m"})});
  t.add("cumprod", allWays(cumprod, -1), {random({"n", 4})});
  t.add("cumprod of one row", allWays(cumprod, 0), {random({1, "n"})});
  t.add("cumsum of nothing", allWays(cumsum, 0), {random({0, 2})});
  t.add("cumsum along a missing axis", allWays(cumsum, 1), {f32({1})}).fails("axis 1 is out of range for rank 1");
  t.add("cumsum of bools", allWays(cumsum, 0), {bools({1})}).fails("needs numeric elements");
}

}  // namespace

void orderingCases(Table& t) {
  topRows(t);
  extremeRows(t);
  cumulativeRows(t);
}

}  // namespace dodiff::test
