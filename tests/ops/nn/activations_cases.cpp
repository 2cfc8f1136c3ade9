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

void kinkedRows(Table& t) {
  const Tensor x = f32({-2, 0, 3, kNan});
  t.add("leakyRelu", [](Var v) { return nn::leakyRelu(v, 0.25); }, {x})
      .gives(f32({-0.5, 0, 3, kNan}))
      .hasGradients({f32({0.25, 0.25, 1, 0.25})});
  t.add("prelu", nn::prelu, {f32({2, 2}, {-2, 3, -1, -4}), f32({2, 1}, {0.5, 2})})
      .gives(f32({2, 2}, {-1, 3, -2, -8}))
      .hasGradients({f32({2, 2}, {0.5, 1, 2, 2}), f32({2, 1}, {-2, -5})});
  t.add("thresholdedRelu", [](Var v) { return nn::thresholdedRelu(v, -2); }, {x})
      .gives(f32({0, 0, 3, kNan}))
      .hasGradients({f32({0, 1, 1, 1})});
  t.add("selu", [](Var v) { return nn::selu(v, 2, 3); }, {f32({-ln2, 0, 1000})})
      .gives(f32({-3, 0, 3000}))
      .hasGradients({f32({3, 6, 3})})
      .atKink();
  t.add("celu", [](Var v) { return nn::celu(v, 2); }, {f32({-2 * ln2, 1000})})
      .gives(f32({-1, 1000}))
      .hasGradients({f32({0.5, 1})});
  t.add("celu without a slope", [](Var v) { return nn::celu(v, 0); }, {x}).fails("alpha must not be 0");
  t.add("hardSigmoid", [](Var v) { return nn::hardSigmoid(v, 0.25); }, {f32({-kInf, -2, 1, 2, 5, kNan})})
      .gives(f32({0, 0, 0.75, 1, 1, kNan}))
      .hasGradients({f32({0, 0, 0.25, 0, 0, 0.25})});
  t.add("hardSwish", nn::hardSwish, {f32({-kInf, -3, 1.5, 3, kInf, kNan})})
      .gives(f32({0, 0, 1.125, 3, kInf, kNan}))
      .hasGradients({f32({0, 0, 1, 1, 1, kNan})});
}

void smoothRows(Table& t) {
  const auto swish = [](Var x) { return nn::swish(x); };
  t.add("softplus", nn::softplus, {f32({0, kLn3})}).gives(f32({ln2, 2 * ln2})).hasGradients({f32({0.5, 0.75})});
  t.add("logSigmoid", nn::logSigmoid, {f32({0, -kLn3, -1000, kInf})})
      .gives(f32({-ln2, -2 * ln2, -1000, 0}))
      .hasGradients({f32({0.5, 0.75, 1, 0})});
  t.add("softsign", nn::softsign, {f32({0, -3, kInf, kNan})})
      .gives(f32({0, -0.75, 1, kNan}))
      .hasGradients({f32({1, 0.0625, 0, kNan})});
  t.add("gelu", nn::gelu, {f32({0, 1})}).gives(f32({0, 0.8413447})).hasGradients({f32({0.5, 1.0833155})});
  t.add("tanhGelu", nn::tanhGelu, {f32({0, 1})}).gives(f32({0, 0.8411920})).hasGradients({f32({0.5, 1.0829641})});
  t.add("swish", [](Var x) { return nn::swish(x, kLn3); }, {f32({0, 1})})
      .gives(f32({0, 0.75}))
      .hasGradients({f32({0.5, 0.75 + (0.1875 * kLn3)})});
  t.add("mish", nn::mish, {f32({0, ln2})}).gives(f32({0, 0.8 * ln2})).hasGradients({f32({0.6, 0.8 + (0.24 * ln2)})});
  for (const Builder& op : std::vector<Builder>{nn::softplus, nn::gelu, nn::tanhGelu, swish, nn::mish}) {
    t.add("like relu far out", op, {f32({-1000, 1000, kNan})})
        .gives(f32({0, 1000, kNan}))
        .hasGradients({f32({0, 1, kNan})});
    t.add("like relu at the end of the range", op, {f32({-1e38, 1e38})})
        .gives(f32({0, 1e38}))
        .hasGradients({f32({0, 1})})
        .onlyInF32()
        .atKink();
    t.add("smooth", op, {random({"n"}, {-4, 4})});
  }
}

}  // namespace

void activationsCases(Table& t) {
  elementwiseRows(t);
  kinkedRows(t);
  smoothRows(t);
  softmaxRows(t);
}

}  // namespace dodiff::test
