#include <numbers>

#include <dodiff/activations.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using std::numbers::ln2;

constexpr double kLn3 = 1.0986122886681098;

void elementwiseRows(Table& t) {
  t.add("relu", nn::relu, {f32({-1, 0, 2})}).gives(f32({0, 0, 2})).hasGradients({f32({0, 0, 1})}).atKink();
  t.add("relu keeps NaN", nn::relu, {f32({kNan, kInf, -kInf})}).gives(f32({kNan, kInf, 0}));
  t.add("relu of integers", nn::relu, {i32({-1, 2})}).gives(i32({0, 2}));
  t.add("relu", nn::relu, {random({"n"})});

  const auto elu = [](double alpha) { return [=](Var x) { return nn::elu(x, alpha); }; };
  t.add("elu", elu(3), {f32({-ln2, 0, 2})}).gives(f32({-1.5, 0, 2})).hasGradients({f32({1.5, 1, 1})}).atKink();
  t.add("elu with a negative alpha", elu(-2), {f32({-ln2, 1})}).gives(f32({1, 1})).hasGradients({f32({-1, 1})});
  t.add("elu far out", elu(1), {f32({-1000, 1000})}).gives(f32({-1, 1000})).hasGradients({f32({0, 1})});
  t.add("elu at the edges", elu(1), {f32({kNan, kInf, -kInf})}).gives(f32({kNan, kInf, -1}));
  t.add("elu", elu(0.7), {random({"n"}, {-3, 3})});
  t.add("elu of integers", elu(1), {i32({1})}).fails("needs floating-point elements, but got i32[1]");

  t.add("sigmoid", nn::sigmoid, {f32({0, kLn3, -kLn3})})
      .gives(f32({0.5, 0.75, 0.25}))
      .hasGradients({f32({0.25, 0.1875, 0.1875})});
  t.add("sigmoid far out", nn::sigmoid, {f32({-1000, 1000, -kInf, kInf, kNan})})
      .gives(f32({0, 1, 0, 1, kNan}))
      .hasGradients({f32({0, 0, 0, 0, kNan})});
  t.add("sigmoid", nn::sigmoid, {random({"n"}, {-6, 6})});
}

void softmaxRows(Table& t) {
  const auto softmax = [](int64_t axis) { return [=](Var x) { return nn::softmax(x, axis); }; };
  const auto logSoftmax = [](int64_t axis) { return [=](Var x) { return nn::logSoftmax(x, axis); }; };
  t.add("softmax", softmax(-1), {f32({0, kLn3})})
      .gives(f32({0.25, 0.75}))
      .hasGradients(f32({1, 0}), {f32({0.1875, -0.1875})});
  t.add("softmax down columns", softmax(0), {f32({2, 2}, {0, 5, kLn3, 5})}).gives(f32({2, 2}, {0.25, 0.5, 0.75, 0.5}));
  t.add("softmax of large values", softmax(0), {f32({1000, 1000, -1000})}).gives(f32({0.5, 0.5, 0}));
  t.add("softmax of masked values", softmax(1), {f32({3, 2}, {-kInf, 1, -kInf, -kInf, kNan, 1})})
      .gives(f32({3, 2}, {0, 1, kNan, kNan, kNan, kNan}));
  t.add("a masked value gets no gradient", softmax(0), {f32({-kInf, 1, 1})})
      .hasGradients(f32({5, 1, 0}), {f32({0, 0.25, -0.25})});
  t.add("logSoftmax", logSoftmax(-1), {f32({0, kLn3})})
      .gives(f32({-2 * ln2, kLn3 - (2 * ln2)}))
      .hasGradients(f32({1, 0}), {f32({0.75, -0.75})});
  t.add("logSoftmax of large values", logSoftmax(0), {f32({1000, 0, -kInf})}).gives(f32({0, -1000, -kInf}));
  for (const int64_t axis : {0, 1, -1}) {
    t.add("softmax", softmax(axis), {random({"n", "m", "k"}, {-3, 3})});
    t.add("logSoftmax", logSoftmax(axis), {random({"n", "m", "k"}, {-3, 3})});
  }
  t.add("softmax of nothing", softmax(1), {random({2, 0})}).gives(f32({2, 0}, {}));
  t.add("a missing axis", softmax(2), {random({2, 3})})
      .fails("axis 2 is out of range for rank 2; it was given f32[2,3]");
  t.add("softmax of integers", softmax(0), {i64({1})}).fails("needs floating-point elements, but got i64[1]");
}

}  // namespace

void activationsCases(Table& t) {
  elementwiseRows(t);
  softmaxRows(t);
}

}  // namespace dodiff::test
