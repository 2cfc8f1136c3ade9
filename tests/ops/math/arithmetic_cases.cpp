#include <dodiff/arithmetic.h>

#include "ops/math/mul_no_nan.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

constexpr Domain kPositive{0.5, 2};

void basicRows(Table& t) {
  t.add("a strong zero", mulNoNan, {f32({0, 0, 2, 2}), f32({kInf, kNan, kInf, 3})}).gives(f32({0, 0, kInf, 6}));
  t.add("mulNoNan", mulNoNan, {random({"n", "m"}), random({"m"})});
  t.add("add", add, {f32({1, 2}), f32({10, 20})}).gives(f32({11, 22})).hasGradients({f32({1, 1}), f32({1, 1})});
  t.add("sub", sub, {f32({1, 2}), f32({10, 20})}).gives(f32({-9, -18})).hasGradients({f32({1, 1}), f32({-1, -1})});
  t.add("rsub", rsub, {f32({1, 2}), f32({10, 20})}).gives(f32({9, 18})).hasGradients({f32({-1, -1}), f32({1, 1})});
  t.add("mul", mul, {f32({1, 2}), f32({10, 20})}).gives(f32({10, 40})).hasGradients({f32({10, 20}), f32({1, 2})});
  t.add("div", div, {f32({1, 6}), f32({2, 4})})
      .gives(f32({0.5, 1.5}))
      .hasGradients({f32({0.5, 0.25}), f32({-0.25, -0.375})});
  t.add("rdiv of a scalar", rdiv, {f32({1, 2, 4}), f32({}, {8})})
      .gives(f32({8, 4, 2}))
      .hasGradients(f32({1, 2, 3}), {f32({-8, -4, -1.5}), f32({}, {2.75})});
  t.add("numbers on either side", [](Var x) { return (1 - x) * 2.5 + 8 / x - rdiv(x, 4); }, {f32({2, 4})})
      .gives(f32({-0.5, -6.5}))
      .hasGradients({f32({-3.5, -2.75})});
  t.add("compound assignments", [](SDVariable x, Var y) { return (((x += y) *= y) -= 1) /= 2; }, {f32({1}), f32({3})})
      .gives(f32({5.5}))
      .hasGradients({f32({1.5}), f32({3.5})});
  t.add("one value as both operands", [](Var x) { return x * x + (x - x) + x / x; }, {f32({3, -2})})
      .gives(f32({10, 5}))
      .hasGradients({f32({6, -4})});

  t.add("neg", neg, {f32({1, -2})}).gives(f32({-1, 2})).hasGradients({f32({-1, -1})});
  t.add("square", square, {f32({3, -2})}).gives(f32({9, 4})).hasGradients({f32({6, -4})});
  t.add("cube", cube, {f32({3, -2})}).gives(f32({27, -8})).hasGradients({f32({27, 12})});
  t.add("abs", abs, {f32({3, -2, 0})}).gives(f32({3, 2, 0})).hasGradients({f32({1, -1, 0})}).atKink();
  t.add("sign", sign, {f32({3, -2, 0, kNan, -kInf})})
      .gives(f32({1, -1, 0, kNan, -1}))
      .hasGradients({f32({0, 0, 0, 0, 0})});
  for (const auto op : {neg, abs, sign, square, cube}) t.add("unary", op, {random({"n"})});
}

void broadcastRows(Table& t) {
  t.add("a column and a row", mul, {f32({2, 1}, {1, 2}), f32({3, 4, 5})})
      .gives(f32({2, 3}, {3, 4, 5, 6, 8, 10}))
      .hasGradients({f32({2, 1}, {12, 12}), f32({3, 3, 3})});
  t.add("a size of 1", add, {f32({5}), f32({1, 2, 3})}).gives(f32({6, 7, 8})).hasGradients({f32({3}), f32({1, 1, 1})});
  t.add("no elements", mul, {random({0, 2}), f32({1, 2})})
      .gives(f32({0, 2}, {}))
      .hasGradients({f32({0, 2}, {}), f32({0, 0})});
  t.add("add", add, {random({"n", "m"}), random({"m"})});
  t.add("sub", sub, {random({"n", 1}), random({"n", "m"})});
  t.add("mul", mul, {random({"n", 1, "k"}), random({"m", 1})});
  t.add("div", div, {random({"n", "m", "k"}), random({"m", 1}, kPositive)});
  t.add("rdiv", rdiv, {random({"n"}, kPositive), random({})});
  t.add("pow", pow, {random({"n", "m"}, kPositive), random({"m"}, {-2, 2})});
  t.add("maximum", maximum, {random({"n", "m"}), random({1, "m"})});
  t.add("minimum", minimum, {random({"n"}), random({"n"})});
}

void specialValueRows(Table& t) {
  t.add("add", add, {f32({kInf, kInf, kNan}), f32({1, -kInf, 1})}).gives(f32({kInf, kNan, kNan}));
  t.add("div by zero", div, {f32({1, -1, 0, 1}), f32({0, 0, 0, -0.0})}).gives(f32({kInf, -kInf, kNan, -kInf}));
  t.add("times 0", [](Var x) { return x * 0; }, {f32({kNan, kInf, 1})}).gives(f32({kNan, kNan, 0}));
  t.add("less itself", [](Var x) { return sub(x, x); }, {f32({kNan, kInf, 1})}).gives(f32({kNan, kNan, 0}));
  t.add("the signs of zero", [](Var x) { return std::vector{1 / -x, 1 / abs(x), 1 / (x + 0)}; }, {f32({0, -0.0})})
      .gives({f32({-kInf, kInf}), f32({kInf, kInf}), f32({kInf, kInf})});
  t.add("maximum of NaN", maximum, {f32({kNan, 1, -kInf}), f32({1, kNan, 2})}).gives(f32({kNan, kNan, 2}));
  t.add("minimum of NaN", minimum, {f32({kNan, 1, kInf}), f32({1, kNan, 2})}).gives(f32({kNan, kNan, 2}));
  t.add("maximum at a tie", maximum, {f32({1, 2, 3}), f32({2, 2, 2})})
      .gives(f32({2, 2, 3}))
      .hasGradients({f32({0, 0.5, 1}), f32({1, 0.5, 0})})
      .atKink();
  t.add("minimum at a tie", minimum, {f32({1, 2, 3}), f32({2, 2, 2})})
      .gives(f32({1, 2, 2}))
      .hasGradients({f32({1, 0.5, 0}), f32({0, 0.5, 1})})
      .atKink();
}

void powRows(Table& t) {
  t.add("pow", pow, {f32({2, 4}), f32({3, -0.5})})
      .gives(f32({8, 0.5}))
      .hasGradients({f32({12, -0.0625}), f32({5.5451774, 0.6931472})});
  t.add("pow of zero", pow, {f32({0, 0, 0, 0}), f32({0, 0.5, 1, 2})})
      .gives(f32({1, 0, 0, 0}))
      .hasGradients({f32({0, kInf, 1, 0}), f32({0, 0, 0, 0})})
      .atKink();
  t.add("pow to zero", pow, {f32({2, 0.5}), f32({0, 0})})
      .gives(f32({1, 1}))
      .hasGradients({f32({0, 0}), f32({0.6931472, -0.6931472})});
  t.add("pow of a negative base", pow, {f32({-2, -2, -2}), constant(f32({2, 3, 0}))})
      .gives(f32({4, -8, 1}))
      .hasGradients({f32({-4, 12, 0})});
  t.add("pow of special values", pow, {f32({-2, kNan, 1, 0, -kInf}), f32({0.5, 0, kNan, -1, 0.5})})
      .gives(f32({kNan, 1, 1, kInf, kInf}));
  t.add("pow to a half is not sqrt", [](Var x) { return pow(x, 0.5); }, {f32({-kInf, 4})}).gives(f32({kInf, 2}));
  t.add("pow of a number", [](Var x) { return pow(2, x); }, {f32({3})})
      .gives(f32({8}))
      .hasGradients({f32({5.5451774})});
  for (const double exponent : {0.0, 1.0, 2.0, 3.0}) {
    t.add("a whole power around zero", [=](Var x) { return pow(x, exponent); }, {f32({-1.5, 0, 2})});
  }
  for (const double exponent : {-2.0, -1.0, -0.5, 0.5, 1.5}) {
    t.add("pow to a number", [=](Var x) { return pow(x, exponent); }, {random({"n"}, kPositive)});
  }
}

void integerRows(Table& t) {
  const auto all = [](Var a, Var b) {
    return std::vector{a + b,         a - b, a * b,  a / b,   pow(a, b), maximum(a, b),
                       minimum(a, b), -a,    abs(a), sign(a), square(a), cube(a)};
  };
  for (const DType dtype : kIntegerTypes) {
    t.add("integers", [](Var a, Var b) { return (a + b) * (a - b) / b + pow(b, 2); },
          {tensorOf(dtype, {2}, {7, 9}), tensorOf(dtype, {}, {3})})
        .gives(tensorOf(dtype, {2}, {22, 33}));
    t.add("integers", all, {random(dtype, {37}, {-100, 200}), random(dtype, {37}, {1, 9})});
  }
  t.add("integers", all, {random(DType::i32, {"n"}, {-1e9, 1e9}), random(DType::i32, {"n"}, {1, 9})});
  t.add("add wraps", add, {i32({INT32_MAX}), i32({1})}).gives(i32({INT32_MIN}));
  t.add("mul wraps", square, {tensorOf(DType::u16, {1}, {65535})}).gives(tensorOf(DType::u16, {1}, {1}));
  t.add("beyond 53 bits", [](Var x) { return x + (INT64_MAX - 2); }, {i64({1})}).gives(i64({INT64_MAX - 1}));
  t.add("div truncates", div, {i64({7, -7, 7, INT64_MIN}), i64({2, 2, -2, -1})}).gives(i64({3, -3, -3, INT64_MIN}));
  t.add("negative powers", pow, {i32({2, 1, -1, -1, 0}), i32({-1, -5, -3, -2, 0})}).gives(i32({0, 1, -1, 1, 1}));
  t.add("abs and sign", [](Var x) { return std::vector{abs(x), sign(x)}; }, {i32({-3, 0, INT32_MIN})})
      .gives({i32({3, 0, INT32_MIN}), i32({-1, 0, -1})});
}

void errorRows(Table& t) {
  t.add("unequal sizes", add, {random({2}), random({3})}).fails("add \"add\": cannot broadcast f32[2] and f32[3]");
  t.add("unequal types", mul, {f32({1}), f64({1})}).fails("mul \"mul\": cannot mix f32[1] and f64[1]");
  t.add("rdiv of bools", rdiv, {bools({1}), bools({1})}).fails("needs numeric elements, but got bool[1]");
  t.add("a fraction for integers", [](Var x) { return x * 0.5; }, {i32({1})})
      .fails("0.5 does not fit the element type i32");
  t.add("a sign for unsigned", [](Var x) { return x + -1; }, {random(DType::u64, {1})})
      .fails("-1 does not fit the element type u64");
  t.add("division by zero", div, {i32({1, 2}), i32({1, 0})}).failsToRun("div \"div\": integer division by zero");
  t.add("zero to a negative power", pow, {i32({0}), i32({-1})}).failsToRun("division by zero");
}

void roundingRows(Table& t) {
  const Tensor x = f32({-2.5, -0.25, 0.5, 1.5, 1.75, kInf, kNan});
  t.add("floor", floor, {x}).gives(f32({-3, -1, 0, 1, 1, kInf, kNan})).hasGradients({f32({0, 0, 0, 0, 0, 0, 0})});
  t.add("ceil", ceil, {x}).gives(f32({-2, 0, 1, 2, 2, kInf, kNan}));
  t.add("round", round, {x}).gives(f32({-2, 0, 0, 2, 2, kInf, kNan}));
  t.add("round of integers", round, {i32({-3, 4})}).gives(i32({-3, 4}));
  t.add("floor of bools", floor, {bools({1})}).fails("needs floating-point elements");
  t.add("reciprocal", reciprocal, {f32({2, -0.5})}).gives(f32({0.5, -2})).hasGradients({f32({-0.25, -4})});
}

void remainderRows(Table& t) {
  const Tensor a = f32({7, -7, 7, -7});
  const Tensor b = f32({3, 3, -3, -3});
  const Tensor ones = f32({1, 1, 1, 1});
  t.add("fmod", fmod, {a, b}).gives(f32({1, -1, 1, -1})).hasGradients({ones, f32({-2, 2, 2, -2})});
  t.add("floorMod", floorMod, {a, b}).gives(f32({1, 2, -2, -1})).hasGradients({ones, f32({-2, 3, 3, -2})});
  t.add("fmod at the edges", fmod, {f32({kInf, 1, 1}), f32({2, 0, kInf})}).gives(f32({kNan, kNan, 1}));
  t.add("fmod of integers", fmod, {i64({-7, 7, INT64_MIN}), i64({3, -3, -1})}).gives(i64({-1, 1, 0}));
  t.add("floorMod of integers", floorMod, {i32({-7, 7, 6}), i32({3, -3, -3})}).gives(i32({2, -2, 0}));
  t.add("a remainder by zero", floorMod, {i32({1}), i32({0})}).failsToRun("integer division by zero");
}

void clipRows(Table& t) {
  const auto clip = [](Var x, Var low, Var high) { return clipByValue(x, low, high); };
  t.add("clip", clip, {f32({-2, -1, 0, 2, 3, 4}), f32({}, {-1}), f32({}, {2})})
      .gives(f32({-1, -1, 0, 2, 2, 2}))
      .hasGradients({f32({0, 1, 1, 1, 0, 0}), f32({}, {1}), f32({}, {2})})
      .atKink();
  t.add("clip with crossed bounds", clip, {f32({0, 2, 4}), f32({}, {3}), f32({}, {1})})
      .gives(f32({1, 1, 1}))
      .hasGradients({f32({0, 0, 0}), f32({}, {0}), f32({}, {3})});
  const auto toSix = [](Var x) { return clipByValue(x, 0, 6); };
  t.add("clip keeps NaN", toSix, {f32({kNan, kInf, -kInf})}).gives(f32({kNan, 6, 0}));
  t.add("clip of integers", toSix, {i32({-1, 3, 7})}).gives(i32({0, 3, 6}));
  t.add("clip", clip, {random({"n", "m"}), random({"m"}, {-1, 0}), random({"n", 1}, {0, 1})});
}

}  // namespace

void arithmeticCases(Table& t) {
  basicRows(t);
  broadcastRows(t);
  specialValueRows(t);
  powRows(t);
  integerRows(t);
  roundingRows(t);
  remainderRows(t);
  clipRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
