#include <dodiff/cnn.h>
#include <dodiff/norms.h>

#include "graph/build.h"
#include "ops/nn/batch_norm.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

std::vector<SDVariable> withStatistics(Var x, Var scale, Var bias) {
  const auto [output, mean, variance] = nn::batchNormTraining(x, scale, bias, {.epsilon = 7});
  return {output, mean, variance};
}

SDVariable givenStatistics(Var x, Var scale, Var bias, Var mean, Var variance) {
  return nn::batchNorm(x, scale, bias, mean, variance, {.epsilon = 1});
}

void knownRows(Table& t) {
  t.add("layerNorm", [](Var x, Var s, Var b) { return nn::layerNorm(x, s, b, {-1}, 7); },
        {f32({2, 2}, {1, 7, 5, 5}), f32({4, 8}), f32({0, 1})})
      .gives(f32({2, 2}, {-3, 7, 0, 1}));
  t.add("a large mean", [](Var x) { return nn::layerNorm(x, {}, {}, Axes::all(), 0); }, {f32({100001, 100003})})
      .gives(f32({-1, 1}))
      .atKink()
      .onlyInF32();
  t.add("halves whose squares overflow", [](Var x) { return nn::layerNorm(x, {}, {}); },
        {tensorOf(DType::f16, {2}, {-1000, 1000})})
      .gives(tensorOf(DType::f16, {2}, {-1, 1}));
  t.add("no rows", [](Var x) { return nn::layerNorm(x, {}, {}); }, {random({0, 3})}).gives(f32({0, 3}, {}));
  t.add("rmsNorm", [](Var x, Var s) { return nn::rmsNorm(x, s, {-1}, 0); }, {f32({1, -7}), f32({5, 10})})
      .gives(f32({1, -14}));
  t.add("groupNorm", [](Var x, Var s, Var b) { return nn::groupNorm(x, s, b, 2, 7); },
        {f32({1, 4}, {0, 6, 7, 1}), f32({4, 8, 12, 16}), f32({0, 0, 0, 1})})
      .gives(f32({1, 4}, {-3, 6, 9, -11}));
  t.add("instanceNorm", [](Var x, Var s, Var b) { return nn::instanceNorm(x, s, b, 7); },
        {f32({1, 2, 2}, {0, 6, 7, 1}), f32({4, 8}), f32({0, 1})})
      .gives(f32({1, 2, 2}, {-3, 3, 7, -5}));
  t.add("lpNormalize", [](Var x) { return nn::lpNormalize(x); }, {f32({2, 2}, {3, -4, 0, 0})})
      .gives(f32({2, 2}, {0.6, -0.8, 0, 0}))
      .hasGradients({f32({2, 2}, {0.224, 0.168, 0, 0})})
      .atKink();
  t.add("whose squares overflow or vanish", [](Var x) { return nn::lpNormalize(x); },
        {f32({2, 2}, {3e30, -4e30, 3e-30, 4e-30})})
      .gives(f32({2, 2}, {0.6, -0.8, 0.6, 0.8}))
      .atKink()
      .onlyInF32();
  t.add("by the 1-norm", [](Var x) { return nn::lpNormalize(x, 1); }, {f32({1, -3})}).gives(f32({0.25, -0.75}));
  t.add("batchNorm", givenStatistics, {f32({2, 1, 1}, {3, 7}), f32({4}), f32({10}), f32({1}), f32({3})})
      .gives(f32({2, 1, 1}, {14, 22}))
      .hasGradients({f32({2, 1, 1}, {2, 2}), f32({4}), f32({2}), f32({-4}), f32({-2})});
  t.add("batchNormTraining", withStatistics, {f32({2, 1}, {1, 7}), f32({4}), f32({10})})
      .gives({f32({2, 1}, {7, 13}), f32({4}), f32({9})});
}

void randomRows(Table& t) {
  const Input channels = random({"c"});
  const Input variances = random({"c"}, {0.5, 2});
  t.add("layerNorm", [](Var x, Var s, Var b) { return nn::layerNorm(x, s, b, {-1}, 0.1); },
        {random({2, "n", "c"}), channels, channels});
  t.add("layerNorm along outer axes", [](Var x) { return nn::layerNorm(x, {}, {}, {0, 2}, 0.1); },
        {random({"n", "c", 2})});
  t.add("rmsNorm", [](Var x, Var s) { return nn::rmsNorm(x, s, {-1}, 0.1); }, {random({"n", "c"}), channels});
  t.add("groupNorm", [](Var x, Var s, Var b) { return nn::groupNorm(x, s, b, 2, 0.1); },
        {random({2, 6, "h", "w"}), random({6}), random({6})});
  t.add("instanceNorm", [](Var x, Var s, Var b) { return nn::instanceNorm(x, s, b, 0.1); },
        {random({2, "c", "h", 2}), channels, channels});
  t.add("by the 3-norm", [](Var x) { return nn::lpNormalize(x, 3, {0}); }, {random({"n", "c"}, {0.5, 2})});
  t.add("batchNorm", givenStatistics, {random({2, "c", "h", 2}), channels, channels, channels, variances});
  t.add("batchNorm of the last axis",
        [](Var x, Var s, Var b, Var m, Var v) { return nn::batchNorm(x, s, b, m, v, {.axis = -1}); },
        {random({2, "n", "c"}), channels, channels, channels, variances});
  t.add("batchNorm behind a convolution",
        [](Var x, Var w, Var s, Var b, Var v) { return nn::batchNorm(cnn::conv(x, w, b), s, b, s, v); },
        {random({2, 3, "h", 2}), random({"c", 3, 2, 2}), channels, channels, variances});
  t.add("batchNormTraining", withStatistics, {random({2, "c", "n"}), channels, channels});
}

void trainingModeRows(Table& t) {
  const auto layer = [](int64_t axis, bool unbiased) {
    return Builder(Builder::OnList([=](const Variables& operands) {
      return applyAll(kTrainingBatchNorm, operands,
                      {{"epsilon", 7.0}, {"momentum", 0.75}, {"axis", axis}, {"unbiased", unbiased}});
    }));
  };
  const std::vector<Input> known = {f32({2, 1}, {1, 7}), f32({4}), f32({1}), f32({8}), f32({1})};
  t.add("in training mode", layer(1, false), known).gives({f32({2, 1}, {-2, 4}), f32({7}), f32({3})});
  t.add("toward the unbiased variance", layer(1, true), known).gives({f32({2, 1}, {-2, 4}), f32({7}), f32({5.25})});
  const Input channels = random({"c"});
  t.add("in training mode along the last axis", layer(-1, true),
        {random({2, "n", "c"}), channels, channels, channels, channels});
}

void errorRows(Table& t) {
  const Input two = random({2});
  t.add("an axis out of range", [](Var x) { return nn::layerNorm(x, {}, {}, {1}); }, {two}).fails("axis 1");
  t.add("integers", [](Var x) { return nn::layerNorm(x, {}, {}); }, {i32({1, 2})}).fails("needs floating-point");
  t.add("an infinite p", [](Var x) { return nn::lpNormalize(x, kInf); }, {two}).fails("positive and finite");
  t.add("uneven groups", [](Var x) { return nn::groupNorm(x, {}, {}, 2); }, {random({1, 3, 2})})
      .fails("cannot form 2 groups");
  t.add("no channels axis", [](Var x) { return nn::instanceNorm(x, {}, {}); }, {two})
      .fails("needs axes for the batch and the channels");
  t.add("a mean of another size", givenStatistics, {random({1, 2}), two, two, random({3}), two})
      .fails("operand 3 is f32[3], but needs an element for each of the 2 channels");
}

}  // namespace

void normsCases(Table& t) {
  knownRows(t);
  randomRows(t);
  trainingModeRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
