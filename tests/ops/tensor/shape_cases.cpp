#include <dodiff/arithmetic.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

Tensor sixAs(const Sizes& shape) { return f32(shape, {1, 2, 3, 4, 5, 6}); }

void reshapeRows(Table& t) {
  const auto to = [](const Sizes& sizes) { return [=](Var x) { return reshape(x, sizes); }; };
  t.add("identity", identity, {sixAs({2, 3})}).gives(sixAs({2, 3}));
  t.add("reshape", to({3, 2}), {sixAs({2, 3})}).gives(sixAs({3, 2})).hasGradients(sixAs({3, 2}), {sixAs({2, 3})});
  t.add("reshape with -1", to({1, -1, 2}), {sixAs({2, 3})}).gives(sixAs({1, 3, 2}));
  t.add("reshape to a scalar", to({}), {i64({1, 1}, {7})}).gives(i64({}, {7}));
  t.add("reshape of nothing", to({3, 0}), {random({0, 2})}).gives(f32({3, 0}, {}));
  t.add("reshape of nothing with -1", to({-1, 4}), {random({0, 2})}).gives(f32({0, 4}, {}));
  t.add("reshape to fed sizes", reshape, {sixAs({6}), i32({-1, 3})}).gives(sixAs({2, 3}));
  t.add("reshape by its own sizes", [](Var x) { return reshape(x, {x.getShape()[1] * x.getShape()[0], -1}); },
        {random({"n", "m", 2})});
  t.add("reshape of a transpose", [](Var x) { return reshape(transpose(x), {-1}); }, {sixAs({2, 3})})
      .gives(f32({1, 4, 2, 5, 3, 6}));
  t.add("another count", to({4}), {sixAs({2, 3})}).fails("cannot reshape f32[2,3] to [4]: its 6 elements do not fit");
  t.add("a remainder", to({4, -1}), {sixAs({2, 3})}).fails("cannot reshape f32[2,3] to [4,-1]");
  t.add("-1 twice", to({-1, -1}), {sixAs({6})}).fails("only one size can be -1");
  t.add("-1 beside 0", to({-1, 0}), {random({0})}).fails("-1 could be any size");
  t.add("a negative size", to({-2, -3}), {sixAs({6})}).fails("a size is negative");
  t.add("bad fed sizes", reshape, {sixAs({6}), i64({4, 2})}).failsToRun("cannot reshape f32[6] to [4,2]");
}

void unitAxisRows(Table& t) {
  t.add("expandDims", [](Var x) { return expandDims(x, {0, -1}); }, {sixAs({2, 3})}).gives(sixAs({1, 2, 3, 1}));
  t.add("expandDims at fed axes", expandDims, {sixAs({2, 3}), i64({1})}).gives(sixAs({2, 1, 3}));
  t.add("expandDims past the end", [](Var x) { return expandDims(x, {2}); }, {sixAs({6})})
      .fails("axis 2 is out of range for rank 2; it was given f32[6] and i64[1]");
  t.add("squeeze", [](Var x) { return squeeze(x); }, {sixAs({1, 2, 1, 3})}).gives(sixAs({2, 3}));
  t.add("squeeze one axis", [](Var x) { return squeeze(x, {-2}); }, {sixAs({1, 2, 1, 3})}).gives(sixAs({1, 2, 3}));
  t.add("squeeze no axis", [](Var x) { return squeeze(x, {}); }, {sixAs({1, 6})}).gives(sixAs({1, 6}));
  t.add("squeeze a long axis", [](Var x) { return squeeze(x, {0}); }, {sixAs({2, 3})})
      .fails("cannot remove axis 0 of f32[2,3]");
  t.add("squeeze a missing axis", [](Var x) { return squeeze(x, {2}); }, {sixAs({1, 6})})
      .fails("axis 2 is out of range for rank 2; it was given f32[1,6]");
}

void permuteRows(Table& t) {
  const auto by = [](const Sizes& axes) { return [=](Var x) { return permute(x, axes); }; };
  t.add("permute", by({2, 0, 1}), {sixAs({2, 1, 3})})
      .gives(f32({3, 2, 1}, {1, 4, 2, 5, 3, 6}))
      .hasGradients(sixAs({3, 2, 1}), {f32({2, 1, 3}, {1, 3, 5, 2, 4, 6})});
  t.add("permute", by({1, -1, 0}), {random({"n", "m", "k"})});
  t.add("transpose", transpose, {bools({2, 2}, {1, 1, 0, 0})}).gives(bools({2, 2}, {1, 0, 1, 0}));
  t.add("transpose", transpose, {random(DType::i16, {"n", "m"}, {-100, 100})});
  t.add("transpose of a scalar", transpose, {f32({}, {2})}).gives(f32({}, {2}));
  t.add("a transpose as an operand", [](Var a, Var b) { return transpose(a) * b; },
        {random({"n", "m"}), random({"m", "n"})});
  t.add("too few axes", by({0}), {sixAs({2, 3})}).fails("cannot permute f32[2,3] by [0]");
  t.add("a repeated axis", by({1, 1}), {sixAs({2, 3})}).fails("axis 1 is repeated in [1,1]; it was given f32[2,3]");
}

void broadcastRows(Table& t) {
  const auto to = [](const Sizes& sizes) { return [=](Var x) { return broadcastTo(x, sizes); }; };
  t.add("broadcastTo", to({2, 3}), {f32({2, 1}, {1, 2})})
      .gives(f32({2, 3}, {1, 1, 1, 2, 2, 2}))
      .hasGradients(sixAs({2, 3}), {f32({2, 1}, {6, 15})});
  t.add("broadcastTo goes both ways", to({2, 1}), {i32({1, 2})}).gives(i32({2, 2}, {1, 2, 1, 2}));
  t.add("broadcastTo nothing", to({0}), {f32({5})}).gives(f32({0}, {})).hasGradients({f32({0})});
  t.add("broadcastTo another's shape", [](Var x, Var like) { return broadcastTo(x, shape(like)); },
        {random({"m", 1}), random({"n", "m", "k"})});
  t.add("zerosLike and onesLike", [](Var x) { return std::vector{zerosLike(x), onesLike(x)}; }, {f32({kNan, kInf})})
      .gives({f32({0, 0}), f32({1, 1})})
      .hasGradients({f32({0, 0})});
  t.add("onesLike of bools", onesLike, {bools({0, 1})}).gives(bools({1, 1}));
  t.add("unequal sizes", to({4}), {sixAs({2, 3})}).fails("cannot broadcast f32[2,3] to [4]");
  t.add("a negative size", to({-1}), {f32({1})}).fails("negative size");
}

}  // namespace

void shapeCases(Table& t) {
  reshapeRows(t);
  unitAxisRows(t);
  permuteRows(t);
  broadcastRows(t);
}

}  // namespace dodiff::test
