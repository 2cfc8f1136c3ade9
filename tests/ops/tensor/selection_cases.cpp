#include <dodiff/arithmetic.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

void maskRows(Table& t) {
  t.add("nonzero", nonzero, {f32({2, 3}, {0, 2, -0.0, kNan, 0, 0.5})}).gives(i64({3, 2}, {0, 1, 1, 0, 1, 2}));
  t.add("nonzero of zeros", nonzero, {bools({0, 0})}).gives(i64({0, 1}, {}));
  t.add("nonzero of a scalar", nonzero, {i32({}, {256})}).gives(i64({1, 0}, {}));

  const Tensor matrix = f32({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto columns = [](Var x, Var keep) { return compress(x, keep, -1); };
  t.add("compress", columns, {matrix, bools({1, 0, 1})})
      .gives(f32({2, 2}, {1, 3, 4, 6}))
      .hasGradients({f32({2, 3}, {1, 0, 1, 1, 0, 1})});
  t.add("compress by a short vector", columns, {matrix, bools({0, 1})}).gives(f32({2, 1}, {2, 5}));
  t.add("compress to nothing", columns, {matrix, bools({0, 0, 0})}).gives(f32({2, 0}, {}));
  t.add("compress by a long vector", columns, {matrix, bools({0, 0, 0, 1})}).failsToRun("index 3 is out of range");
  t.add("compress by numbers", columns, {matrix, i64({1})}).fails("compress needs a bool mask");

  t.add("a mask of the data", [](Var x) { return square(booleanMask(x, x > 4.5)); }, {matrix})
      .gives(f32({25, 36}))
      .hasGradients({f32({2, 3}, {0, 0, 0, 0, 10, 12})});
  t.add("a mask of rows", booleanMask, {random({"n", "m"}), random(DType::boolean, {"n"})});
  t.add("a mask of another shape", booleanMask, {matrix, bools({1})}).fails("cannot reshape bool[2] to [1]");
}

void uniqueRows(Table& t) {
  const auto with = [](const UniqueOptions& options) {
    return [=](Var x) {
      const Unique found = unique(x, options);
      return std::vector{found.values, found.indices, found.inverse, found.counts};
    };
  };
  t.add("unique", with({}), {i32({2, 2}, {5, 1, 5, 3})})
      .gives({i32({1, 3, 5}), i64({1, 3, 0}), i64({2, 0, 2, 1}), i64({1, 1, 2})});
  t.add("unique as they come", with({.sorted = false}), {f32({5, 1, 5, 3})})
      .gives({f32({5, 1, 3}), i64({0, 1, 3}), i64({0, 1, 0, 2}), i64({2, 1, 1})})
      .hasGradients({f32({1, 1, 0, 1})})
      .atKink();
  t.add("unique columns", with({.axis = -1}), {i64({2, 3}, {1, 1, 1, 4, 2, 4})})
      .gives({i64({2, 2}, {1, 1, 2, 4}), i64({1, 0}), i64({1, 0, 1}), i64({1, 2})});
  t.add("unique NaNs", with({}), {f32({kNan, 1, kNan})})
      .gives({f32({1, kNan}), i64({1, 0}), i64({1, 0, 1}), i64({1, 2})});
  t.add("unique of nothing", with({}), {random({0})}).gives({f32({0}, {}), i64({0}, {}), i64({0}, {}), i64({0}, {})});
  t.add("unique along a missing axis", with({.axis = 1}), {f32({1})}).fails("axis 1 is out of range");
}

}  // namespace

void selectionCases(Table& t) {
  maskRows(t);
  uniqueRows(t);
}

}  // namespace dodiff::test
