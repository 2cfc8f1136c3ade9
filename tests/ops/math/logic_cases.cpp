#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

void comparisonRows(Table& t) {
  const auto all = [](Var a, Var b) { return std::vector{a == b, a != b, (a < b), a <= b, (a > b), a >= b}; };
  const std::vector<Tensor> lessEqualGreater = {bools({0, 1, 0}), bools({1, 0, 1}), bools({1, 0, 0}),
                                                bools({1, 1, 0}), bools({0, 0, 1}), bools({0, 1, 1})};
  t.add("comparisons", all, {f32({-kInf, -0.0, 1}), f32({}, {0})}).gives(lessEqualGreater);
  t.add("comparisons with NaN", all, {f32({kNan, 1}), f32({1, kNan})})
      .gives({bools({0, 0}), bools({1, 1}), bools({0, 0}), bools({0, 0}), bools({0, 0}), bools({0, 0})});
  t.add("comparisons", all, {random({"n", "m"}), random({"m"})});
  for (const DType dtype : kIntegerTypes) {
    t.add("comparisons", all, {tensorOf(dtype, {3}, {0, 1, kInf}), tensorOf(dtype, {1}, {1})}).gives(lessEqualGreater);
  }
  t.add("comparisons beyond 53 bits", all, {i64({INT64_MAX - 2, INT64_MAX - 1, INT64_MAX}), i64({INT64_MAX - 1})})
      .gives(lessEqualGreater);
  t.add("NaN is not itself", [](Var x) { return neq(x, x); }, {f32({kNan, 1})}).gives(bools({1, 0}));
  t.add("not less is not at least", [](Var x) { return ~(x < 0); }, {f32({kNan, -1})}).gives(bools({1, 0}));
  t.add("eq of bools", eq, {bools({0, 0, 1}), bools({0, 1, 1})}).gives(bools({1, 0, 1}));
  t.add("lt of bools", lt, {bools({1}), bools({1})}).fails("needs numeric elements, but got bool[1]");
  t.add("eq of two types", eq, {f32({1}), i32({1})}).fails("cannot mix f32[1] and i32[1]");
}

void booleanRows(Table& t) {
  const auto all = [](Var a, Var b) { return std::vector{a & b, a | b, a ^ b, ~a}; };
  t.add("truth tables", all, {bools({0, 0, 1, 1}), bools({0, 1, 0, 1})})
      .gives({bools({0, 0, 0, 1}), bools({0, 1, 1, 1}), bools({0, 1, 1, 0}), bools({1, 1, 0, 0})});
  t.add("truth tables", all, {random(DType::boolean, {"n", 1}), random(DType::boolean, {"m"})});
  t.add("with a literal", [](Var a) { return a ^ true; }, {bools({0, 1})}).gives(bools({1, 0}));
  t.add("and of integers", logicalAnd, {i32({1}), i32({1})}).fails("needs bool elements, but got i32[1]");
}

void whereRows(Table& t) {
  t.add("where", where, {bools({1, 0, 1}), f32({1, 2, 3}), f32({}, {9})})
      .gives(f32({1, 9, 3}))
      .hasGradients(f32({1, 2, 4}), {f32({1, 0, 4}), f32({}, {2})});
  t.add("where", where, {random(DType::boolean, {"n", 1}), random({"m"}), random({"n", "m"})});
  t.add("the condition alone broadcasts", where, {bools({1, 0, 1}), f32({}, {1}), f32({}, {2})})
      .gives(f32({1, 2, 1}))
      .hasGradients({f32({}, {2}), f32({}, {1})});
  t.add("where of integers", where, {bools({1, 0}), i64({INT64_MAX, 2}), i64({3, 4})}).gives(i64({INT64_MAX, 4}));
  t.add("where of bools", where, {bools({1, 0}), bools({1, 1}), bools({0, 0})}).gives(bools({1, 0}));
  t.add("NaN in the other branch", where, {bools({1, 0}), f32({1, kNan}), f32({kInf, 2})}).gives(f32({1, 2}));
  t.add("a branch that is not taken", [](Var x) { return where(x > 0, sqrt(x) * log(x), -x); }, {f32({-4, 1})})
      .gives(f32({4, 0}))
      .hasGradients({f32({-1, 1})});
  t.add("a branch that is taken", [](Var x) { return where(x < 0, sqrt(x), x); }, {f32({-4, 1})})
      .gives(f32({kNan, 1}))
      .hasGradients({f32({kNan, 1})});
  t.add("a numeric condition", where, {f32({1}), f32({1}), f32({1})})
      .fails("the condition must be bool, but is f32[1]");
  t.add("branches of two types", where, {bools({1}), f32({1}), i32({1})}).fails("cannot mix f32[1] and i32[1]");
  t.add("unequal sizes", where, {bools({1, 0}), random({3}), random({})})
      .fails("cannot broadcast bool[2], f32[3] and f32[]");
  t.add("two numbers", [](Var c) { return where(c, 1, 0); }, {bools({1})}).fails("must be an SDVariable");
}

void castRows(Table& t) {
  const auto to = [](DType dtype) { return [=](Var x) { return castTo(x, dtype); }; };
  t.add("floats truncate and saturate", to(DType::i32), {f32({1.9, -1.9, 3e9, -kInf, kNan})})
      .gives(i32({1, -1, INT32_MAX, INT32_MIN, 0}));
  t.add("to unsigned", to(DType::u8), {f32({-1, 200.5, 300})}).gives(tensorOf(DType::u8, {3}, {0, 200, 255}));
  t.add("integers wrap", to(DType::i8), {i32({127, 128, -129})}).gives(tensorOf(DType::i8, {3}, {127, -128, 127}));
  t.add("to bool", to(DType::boolean), {f32({0, -0.0, 0.25, kNan})}).gives(bools({0, 0, 1, 1}));
  t.add("to bool", to(DType::boolean), {i32({0, 256})}).gives(bools({0, 1}));
  t.add("from bool", to(DType::f32), {bools({0, 1})}).gives(f32({0, 1}));
  t.add("between floats", to(DType::f32), {f64({0.5, -3})})
      .gives(f32({0.5, -3}))
      .hasGradients(f32({2, 3}), {f64({2, 3})});
  t.add("a round trip rounds", [](Var x) { return castTo(castTo(x, DType::f16), x.dataType()); },
        {f32({2049, 2051, 1e5})})
      .gives(f32({2048, 2052, kInf}))
      .onlyInF32();
  t.add("no gradient through integers", [](Var x) { return castTo(castTo(x, DType::i32), x.dataType()) * x; },
        {f32({2.5})})
      .gives(f32({5}))
      .hasGradients({f32({2})});
  for (const DType dtype : {DType::f64, DType::f16, DType::bf16})
    t.add("from f32", to(dtype), {random({"n"})}).onlyInF32();
  for (const DType dtype : kIntegerTypes) {
    t.add("to integers", to(dtype), {random({37}, {-300, 300})});
    t.add("from integers", to(DType::f32), {random(dtype, {37}, {-1e10, 1e10})});
  }
}

void classRows(Table& t) {
  const auto classes = [](Var x) { return std::vector{isNaN(x), isInf(x), isFinite(x)}; };
  t.add("classes of floats", classes, {f32({kNan, kInf, -kInf, 0})})
      .gives({bools({1, 0, 0, 0}), bools({0, 1, 1, 0}), bools({0, 0, 0, 1})});
  t.add("classes of integers", classes, {i32({7})}).gives({bools({0}), bools({0}), bools({1})});
}

}  // namespace

void logicCases(Table& t) {
  comparisonRows(t);
  classRows(t);
  booleanRows(t);
  whereRows(t);
  castRows(t);
}

}  // namespace dodiff::test
