// Layers that act differently in a training step.

#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/logic.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>

#include "tests/ops/onnx/text_model.h"
#include "tests/runtime/training/models.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Its mean is 3 and its variance 4.
const TensorMap kBatch = {{"x", f32({2, 1}, {1, 5})}};

/// The sum of the squares of a batch norm, whose statistics start as 1 and 16.
struct Norm {
  Norm() {
    sd.setLossVariables({sum(square(applied(x))).rename("loss")});
    sd.setTrainingConfig({.updater = Sgd{0},
                          .shuffle = false,
                          .weightDecay = 0.5,
                          .decayFollowsRate = false,
                          .unregularized = {"scale"}});
  }
  SDVariable applied(const SDVariable& input) const {
    return nn::batchNorm(input, scale, bias, mean, variance, {.epsilon = 0, .momentum = 0.75});
  }
  Tensor statistics() const { return f32({mean.getArr().item<double>(), variance.getArr().item<double>()}); }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 1});
  SDVariable scale = sd.var("scale", f32({1}, {1}));
  SDVariable bias = sd.var("bias", f32({1}, {0}));
  SDVariable mean = sd.var("mean", f32({1}, {1}));
  SDVariable variance = sd.var("variance", f32({1}, {16}));
};

}  // namespace

TEST_CASE_METHOD(Norm, "a batch norm trains on the batch's statistics, and infers with the running ones",
                 "[training]") {
  CHECK_THAT(sd.outputSingle(kBatch, "loss"), CloseTo(f32({}, {1})));
  const History history = sd.fit(kBatch, {.validation = kBatch});
  CHECK_THAT(f32(history.stepLosses), CloseTo(f32({1}, {2})));
  CHECK_THAT(statistics(), CloseTo(f32({1.5, 13})));
  CHECK_THAT(f32(history.validationLosses), CloseTo(f32({1}, {12.5 / 13})));
  CHECK(sd.trainableVariables().size() == 2);
}

TEST_CASE_METHOD(Norm, "a batch norm with frozen statistics keeps using them", "[training]") {
  sd.freeze({mean, variance});
  CHECK_THAT(f32({}, {sd.fitBatch(kBatch)}), CloseTo(f32({}, {1})));
  CHECK_THAT(statistics(), equalTo(f32({1, 16})));
}

TEST_CASE_METHOD(Norm, "the statistics of a batch norm in a branch are not trained as weights", "[training]") {
  const SDVariable own = sd.var("own", f32({1}, {2}));
  const auto normalized = [&] { return nn::batchNorm(x, scale, bias, own, own); };
  sd.setLossVariables({sum(ifCond(sum(x) > 0, normalized, [&] { return x; }))});
  sd.fitBatch(kBatch);
  CHECK(sd.trainableVariables().size() == 2);
  CHECK_THAT(own.getArr(), equalTo(f32({1}, {2})));
}

TEST_CASE_METHOD(Norm, "a batch norm that is applied twice moves its statistics twice", "[training]") {
  sd.setLossVariables({"loss", applied(x * 2)});
  sd.fitBatch(kBatch);
  CHECK_THAT(statistics(), CloseTo(f32({(1.5 * 0.75) + 1.5, (13 * 0.75) + 4})));

  sd.setLossVariables({"loss", variance * 2});
  CHECK_FAILS(sd.fitBatch(kBatch), "something else reads it too");
}

TEST_CASE_METHOD(Norm, "accumulated batches move the statistics once, toward their mean", "[training]") {
  sd.setTrainingConfig({.batchSize = 2, .shuffle = false, .accumulation = 2});
  sd.fit({{"x", f32({4, 1}, {1, 5, 3, 11})}});
  CHECK_THAT(statistics(), CloseTo(f32({0.75 + (5.0 / 4), 12 + (10.0 / 4)})));
}

TEST_CASE("dropout draws anew in each step, and its gradient has the same mask", "[training]") {
  SameDiff sd;
  const SDVariable w = sd.var("w", Tensor::ones(DType::f32, {1000}));
  const SDVariable total = sum(nn::dropout(w, {.rate = 0.5}));
  sd.setLossVariables({total});
  sd.setTrainingConfig({Sgd{0.5}});
  // A weight that is kept counts twice, and drops to 0. About half are kept each time.
  const double first = sd.fitBatch({});
  CHECK(std::abs(first - 1000) < 150);
  CHECK(sd.outputSingle({}, total).item<double>() == 1000 - (first / 2));
  CHECK(std::abs(sd.fitBatch({}) - 500) < 150);
}

TEST_CASE("imported layers keep the mode of their file until they are switched", "[training]") {
  SameDiff sd = imported(R"((float[n,1] x) => (float loss)
      <float[1] scale = {1}, float[1] bias = {0}, float[1] mean = {1}, float[1] variance = {16}> {
    y = BatchNormalization<epsilon = 0.0, momentum = 0.75>(x, scale, bias, mean, variance)
    loss = ReduceSumSquare<keepdims = 0>(y)
  })");
  sd.setTrainingConfig({Sgd{0}});
  CHECK_THAT(f32({}, {sd.fitBatch(kBatch)}), CloseTo(f32({}, {1})));
  CHECK(sd.getVariable("mean").getArr().item<double>() == 1);
  sd.setTrainingConfig({.updater = Sgd{0}, .trainImportedLayers = true});
  CHECK_THAT(f32({}, {sd.fitBatch(kBatch)}), CloseTo(f32({}, {2})));
  CHECK(sd.getVariable("mean").getArr().item<double>() == 1.5);
}
