#include <numbers>

#include <dodiff/arithmetic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "ops/support/known_ops.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using Reduction = SDVariable (*)(const SDVariable&, const Axes&, KeepDims);

Builder over(Reduction op, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no) {
  return [=](Var x) { return op(x, axes, keep); };
}

Tensor matrix() { return f32({2, 3}, {1, 2, 3, 4, 5, 6}); }

void sumRows(Table& t) {
  t.add("sum", over(sum), {matrix()}).gives(f32({}, {21}));
  t.add("sum of rows", over(sum, {1}), {matrix()})
      .gives(f32({6, 15}))
      .hasGradients(f32({1, 2}), {f32({2, 3}, {1, 1, 1, 2, 2, 2})});
  t.add("sum of columns", over(sum, {-2}, KeepDims::yes), {matrix()}).gives(f32({1, 3}, {5, 7, 9}));
  t.add("sum that keeps all axes", over(sum, Axes::all(), KeepDims::yes), {matrix()}).gives(f32({1, 1}, {21}));
  t.add("sum over no axes", over(sum, {}), {matrix()}).gives(matrix());
  t.add("sum of a scalar", over(sum), {f32({}, {3})}).gives(f32({}, {3}));
  t.add("sum over fed axes", [](Var x, Var axes) { return sum(x, axes); }, {matrix(), i64({0})}).gives(f32({5, 7, 9}));
  t.add("sum of special values", over(sum, {1}), {f32({3, 2}, {kInf, 1, kInf, -kInf, kNan, 1})})
      .gives(f32({kInf, kNan, kNan}));
  t.add("sum of many halves", over(sum), {Tensor::ones(DType::bf16, {1024})}).gives(tensorOf(DType::bf16, {}, {1024}));

  t.add("mean", over(mean, {1}), {matrix()})
      .gives(f32({2, 5}))
      .hasGradients(f32({3, 6}), {f32({2, 3}, {1, 1, 1, 2, 2, 2})});
  t.add("mean of integers", over(mean, {1}), {tensorOf(DType::i8, {2, 2}, {100, 101, -1, -2})})
      .gives(tensorOf(DType::i8, {2}, {100, -1}));
  constexpr int64_t kLarge = INT64_MAX - 7;
  t.add("mean of integers whose sum overflows", over(mean, {1}),
        {i64({4, 3}, {kLarge, kLarge + 1, kLarge + 4, -kLarge, -kLarge, 1 - kLarge, 6, 0, -1, -6, 0, 1})})
      .gives(i64({kLarge + 1, 1 - kLarge, 1, -1}));
  t.add("mean of special values", over(mean, {1}), {f32({4, 2}, {kInf, 1, -kInf, -kInf, kInf, -kInf, kNan, kNan})})
      .gives(f32({kInf, -kInf, kNan, kNan}));
  t.add("mean of large halves", over(mean), {Tensor::full(DType::f16, {4}, 60000)})
      .gives(tensorOf(DType::f16, {}, {60000}));

  const auto sumLike = [](Var x, Var like) { return sumTo(x, shape(like)); };
  t.add("sumTo", sumLike, {matrix(), random({2, 1})}).gives(f32({2, 1}, {6, 15}));
  t.add("sumTo", sumLike, {random({"n", "m", "k"}), random({"m", 1})});
  t.add("sumTo another shape", sumLike, {matrix(), random({2})}).fails("f32[2,3] is not a broadcast of the shape [2]");
}

void prodRows(Table& t) {
  t.add("prod", over(prod, {1}), {matrix()}).gives(f32({6, 120})).hasGradients({f32({2, 3}, {6, 3, 2, 30, 24, 20})});
  t.add("prod with zeros", over(prod, {1}), {f32({3, 3}, {2, 0, 3, 0, 0, 5, 0, 0, 0})})
      .gives(f32({0, 0, 0}))
      .hasGradients({f32({3, 3}, {0, 6, 0, 0, 0, 0, 0, 0, 0})});
  t.add("prod that overflows", over(prod), {f32({0x1p80, 0x1p90})})
      .gives(f32({}, {kInf}))
      .hasGradients({f32({0x1p90, 0x1p80})})
      .onlyInF32();
  t.add("prod", over(prod, {0}), {random({3, "n"}, {0.5, 1.5})});
  t.add("prod", over(prod, {-1}, KeepDims::yes), {random({"n", 4})});
}

void extremeRows(Table& t) {
  t.add("max", over(max, {0}), {matrix()}).gives(f32({4, 5, 6})).hasGradients({f32({2, 3}, {0, 0, 0, 1, 1, 1})});
  t.add("min", over(min), {matrix()}).gives(f32({}, {1})).hasGradients({f32({2, 3}, {1, 0, 0, 0, 0, 0})});
  t.add("max at ties", over(max, {1}), {f32({2, 3}, {7, 1, 7, -2, -2, -2})})
      .gives(f32({7, -2}))
      .hasGradients(f32({1, 3}), {f32({2, 3}, {0.5, 0, 0.5, 1, 1, 1})})
      .atKink();
  t.add("min at ties", over(min), {f32({1, 1, 2})}).hasGradients({f32({0.5, 0.5, 0})}).atKink();
  const Tensor special = f32({4, 2}, {kNan, 1, 1, kNan, -kInf, -kInf, kInf, kInf});
  t.add("max of special values", over(max, {1}), {special}).gives(f32({kNan, kNan, -kInf, kInf}));
  t.add("min of special values", over(min, {1}), {special}).gives(f32({kNan, kNan, -kInf, kInf}));
  t.add("max of bools", over(max, {1}), {bools({2, 2}, {0, 0, 0, 1})}).gives(bools({0, 1}));
  t.add("min of bools", over(min, {1}), {bools({2, 2}, {1, 1, 0, 1})}).gives(bools({1, 0}));
}

void normRows(Table& t) {
  t.add("norm2", over(norm2), {f32({3, -4})}).gives(f32({}, {5})).hasGradients({f32({0.6, -0.8})});
  t.add("norm2 at the origin", over(norm2, {1}), {f32({2, 2}, {0, 0, 0, 2})})
      .gives(f32({0, 2}))
      .hasGradients({f32({2, 2}, {0, 0, 0, 1})})
      .atKink();
  const auto timesScale = [](Var x, Var scale) { return norm2(x, {1}) * scale; };
  t.add("norm2 whose squares overflow or vanish", timesScale,
        {f32({2, 2}, {3e30, 4e30, 3e-30, -4e-30}), constant(f32({1e-30, 1e30}))})
      .gives(f32({5, 5}))
      .atKink()
      .onlyInF32();
  t.add("the same in f64", timesScale, {f64({2, 2}, {3e200, 4e200, 3e-200, -4e-200}), constant(f64({1e-200, 1e200}))})
      .gives(f64({5, 5}))
      .atKink();
  t.add("norm2 of special values", over(norm2, {1}), {f32({2, 2}, {-kInf, 1, kNan, 1})}).gives(f32({kInf, kNan}));
  t.add("norm2 of large halves", over(norm2), {tensorOf(DType::f16, {2}, {3000, 4000})})
      .gives(tensorOf(DType::f16, {}, {5000}));

  const auto clip = [](double limit, const Axes& axes) { return [=](Var x) { return clipByNorm(x, limit, axes); }; };
  t.add("clipByNorm has cross terms", clip(1, Axes::all()), {f32({3, 4})})
      .gives(f32({0.6, 0.8}))
      .hasGradients(f32({1, 0}), {f32({0.128, -0.096})});
  t.add("clipByNorm of rows", clip(2.5, {1}), {f32({3, 2}, {3, 4, 1, 2, 0, 0})})
      .gives(f32({3, 2}, {1.5, 2, 1, 2, 0, 0}))
      .hasGradients(f32({3, 2}, {0, 1, 2, 3, 4, 5}), {f32({3, 2}, {-0.24, 0.18, 2, 3, 4, 5})});
  t.add("clipByNorm at the limit", clip(5, {0}), {f32({3, 4})})
      .gives(f32({3, 4}))
      .hasGradients(f32({1, 2}), {f32({1, 2})})
      .atKink();
  t.add("clipByNorm past the range of the norm", clip(1, {0}), {f32({2.4e38, 3.2e38})})
      .gives(f32({0.6, 0.8}))
      .onlyInF32();
  t.add("clipByNorm of NaN", clip(1, {0}), {f32({kNan, 4})}).gives(f32({kNan, kNan}));
  t.add("clipByNorm", clip(1, {0, 2}), {random({"n", "m", "k"})});
  t.add("clipByNorm to a fed limit", [](Var x, Var limit) { return clipByNorm(x, limit, {-1}); },
        {random({"n", "m"}), random({}, {0.2, 0.3})});
}

void commonRows(Table& t) {
  for (const Reduction op : {sum, mean, max, min, norm2}) {
    t.add("over all axes", over(op), {random({"n", "m"})});
    t.add("over the first axis", over(op, {0}), {random({"n", "m"})});
    t.add("over the last axis", over(op, {-1}, KeepDims::yes), {random({"n", "m"})});
  }
  t.add("sum over the middle", over(sum, {1}), {random({"n", "m", "k"})});
  t.add("max over both ends", over(max, {2, 0}), {random({"n", "m", "k"})});

  const auto columns = [](Var x) { return std::vector{sum(x, {0}), prod(x, {0}), max(x, {0}), min(x, {0})}; };
  t.add("no elements", columns, {random({0, 1})}).gives({f32({0}), f32({1}), f32({-kInf}), f32({kInf})});
  t.add("no integers", columns, {random(DType::i32, {0, 1})})
      .gives({i32({0}), i32({1}), i32({INT32_MIN}), i32({INT32_MAX})});
  t.add("no results", columns, {random({2, 0})}).gives(std::vector(4, f32({0}, {})));
  t.add("mean of no elements", over(mean, {0}), {random({0, 1})}).gives(f32({kNan}));
  t.add("mean with no results", over(mean, {0}), {random(DType::i32, {2, 0})}).gives(i32({0}, {}));
  t.add("norm2 of no elements", over(norm2), {random({0})}).gives(f32({}, {0}));
  for (const DType dtype : kIntegerTypes) {
    const auto one = [=](double value) { return tensorOf(dtype, {1}, {value}); };
    t.add("integers", columns, {tensorOf(dtype, {3, 1}, {3, 7, 2})}).gives({one(12), one(42), one(7), one(2)});
  }
  const auto i16 = [](double value) { return tensorOf(DType::i16, {1}, {value}); };
  t.add("no integers", columns, {random(DType::i16, {0, 1})}).gives({i16(0), i16(1), i16(-32768), i16(32767)});
}

void errorRows(Table& t) {
  t.add("a missing axis", over(sum, {2}), {matrix()})
      .fails("sum \"sum\": axis 2 is out of range for rank 2; it was given f32[2,3]");
  t.add("a repeated axis", over(max, {1, -1}), {matrix()}).fails("axis 1 is repeated in [1,-1]");
  t.add("a missing fed axis", [](Var x, Var axes) { return sum(x, axes); }, {matrix(), i64({5})})
      .failsToRun("axis 5 is out of range");
  t.add("real axes", [](Var x, Var axes) { return sum(x, axes); }, {matrix(), f32({0})})
      .fails("must hold integers, but is f32[1]");
  t.add("sum of bools", over(sum), {bools({1})}).fails("needs numeric elements, but got bool[1]");
  t.add("norm2 of integers", over(norm2), {i32({1})}).fails("needs floating-point elements");
  t.add("mean of no integers", over(mean), {random(DType::i32, {0})}).failsToRun("division by zero");
}

void statisticRows(Table& t) {
  const Tensor x = f32({2, 2}, {1, -3, 0, 2});
  t.add("norm1", over(norm1, {1}), {x}).gives(f32({4, 2})).hasGradients({f32({2, 2}, {1, -1, 0, 1})}).atKink();
  t.add("squaredNorm", over(squaredNorm, {0}), {x}).gives(f32({1, 13}));
  t.add("normMax", over(normMax), {x}).gives(f32({}, {3})).hasGradients({f32({2, 2}, {0, -1, 0, 0})});
  t.add("normMax of nothing", over(normMax), {random({0})}).gives(f32({}, {0}));
  t.add("any", over(any, {1}), {bools({2, 2}, {0, 1, 0, 0})}).gives(bools({1, 0}));
  t.add("all", over(all, {1}), {x}).gives(bools({1, 0}));
  t.add("any and all of nothing", [](Var v) { return std::vector{any(v), all(v)}; }, {random({0})})
      .gives({bools({}, {0}), bools({}, {1})});

  const auto ofRows = [](auto op, double correction) {
    return [=](Var v) { return op(v, {1}, KeepDims::no, correction); };
  };
  t.add("variance", ofRows(variance, 0), {x}).gives(f32({4, 1})).hasGradients({f32({2, 2}, {2, -2, -1, 1})});
  t.add("variance of a sample", ofRows(variance, 1), {x}).gives(f32({8, 2}));
  t.add("variance of a sample of one", ofRows(variance, 1), {f32({1, 1}, {3})}).gives(f32({kNan}));
  t.add("variance far from zero", ofRows(variance, 0), {f32({1, 2}, {1e6, 1e6 + 2})})
      .gives(f32({1}))
      .onlyInF32()
      .atKink();
  t.add("standardDeviation", ofRows(standardDeviation, 0), {f32({2, 2}, {1, -3, 5, 5})})
      .gives(f32({2, 0}))
      .hasGradients({f32({2, 2}, {0.5, -0.5, 0, 0})})
      .atKink();
  t.add("standardDeviation", ofRows(standardDeviation, 1), {random({"n", 5})});
  t.add("variance of integers", ofRows(variance, 0), {i32({1, 1}, {3})}).fails("needs floating-point elements");
}

void logSumExpRows(Table& t) {
  using std::numbers::ln2;
  t.add("logSumExp", over(logSumExp, {1}), {f32({2, 3}, {0, 0, ln2, 1000, 1000, -1000})})
      .gives(f32({2 * ln2, 1000 + ln2}))
      .hasGradients({f32({2, 3}, {0.25, 0.25, 0.5, 0.5, 0.5, 0})});
  t.add("logSumExp at the edges", over(logSumExp, {1}), {f32({4, 2}, {-kInf, -kInf, -kInf, 1, kInf, 1, kNan, 1})})
      .gives(f32({-kInf, 1, kInf, kNan}))
      .hasGradients({f32({4, 2}, {0.5, 0.5, 0, 1, 1, 0, kNan, kNan})});
  t.add("logSumExp of nothing", over(logSumExp, {0}), {random({0, 2})}).gives(f32({-kInf, -kInf}));
  t.add("logSumExp", over(logSumExp, {0, 2}, KeepDims::yes), {random({"n", "m", "k"}, {-3, 3})});
}

}  // namespace

void reduceCases(Table& t) {
  sumRows(t);
  prodRows(t);
  extremeRows(t);
  normRows(t);
  statisticRows(t);
  logSumExpRows(t);
  commonRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
