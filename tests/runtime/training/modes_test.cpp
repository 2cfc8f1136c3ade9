// Layers that act differently in a training step.

#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/logic.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>

#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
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

TEST_CASE_METHOD(Norm, "a batch norm in a branch trains only if the branch is taken", "[training]") {
  sd.setLossVariables({sum(square(ifCond(sum(x) > 0, [&] { return applied(x); }, [&] { return x; })))});
  CHECK_THAT(f32({}, {sd.fitBatch({{"x", f32({2, 1}, {-1, -5})}})}), CloseTo(f32({}, {26})));
  CHECK_THAT(statistics(), equalTo(f32({1, 16})));
  CHECK_THAT(f32({}, {sd.fitBatch(kBatch)}), CloseTo(f32({}, {2})));
  CHECK_THAT(statistics(), CloseTo(f32({1.5, 13})));
  CHECK(sd.trainableVariables().size() == 2);
}

TEST_CASE_METHOD(Norm, "a batch norm in a loop trains as it does when the loop is unrolled", "[training]") {
  using Values = std::vector<SDVariable>;
  const int64_t count = GENERATE(0, 3);
  const SDVariable steps = sd.placeHolder("steps", DType::i64, {});
  const auto step = [&](const SDVariable& state) { return square(applied(state) + 2) + state; };
  const auto skipsSecond = [&](const SDVariable& number, const SDVariable& state) {
    return Values{number + 1, ifCond(number == 1, [&] { return state; }, [&] { return step(state); })};
  };
  const Values first = {sd.constant(i64({}, {0})), step(x)};
  SDVariable unrolled = first[1];
  for (int64_t number = 0; number < count; ++number) unrolled = number == 1 ? unrolled : step(unrolled);
  const ScanBody body = [&](const Values& s, const Values&) { return ScanResult{skipsSecond(s[0], s[1])}; };
  const SDVariable scanned = scan(first, {}, body, {.steps = steps}).states[1];
  const SDVariable looped = whileLoop(
      first, [&](const Values& s) { return s[0] < steps; },
      [&](const Values& s) { return skipsSecond(s[0], s[1]); })[1];

  const auto trained = [&](const SDVariable& last) {
    const std::string loss = sum(square(step(last))).name();
    SameDiff copy = sd.dup();
    copy.setLossVariables({loss});
    copy.setTrainingConfig({Sgd{0.001}});
    std::vector<double> results = {copy.fitBatch({{"x", kBatch.at("x")}, {"steps", i64({}, {count})}})};
    for (const char* name : {"scale", "bias", "mean", "variance"})
      results.push_back(copy.getArrForVarName(name).item<double>());
    return f32(results);
  };
  const Tensor expected = trained(unrolled);
  CHECK_THAT(trained(scanned), CloseTo(expected));
  CHECK_THAT(trained(looped), CloseTo(expected));
}

TEST_CASE_METHOD(Norm, "a scan over stacked layers moves each layer's statistics", "[training]") {
  const SDVariable means = sd.var("means", f32({2, 1}, {1, 8}));
  const SDVariable variances = sd.var("variances", f32({2, 1}, {16, 5}));
  const ScanBody layer = [&](const auto& states, const auto& own) {
    return ScanResult{{nn::batchNorm(states[0], scale, bias, own[0], own[1], {.epsilon = 0, .momentum = 0.75})}};
  };
  sd.setLossVariables({scan({x}, {means, variances}, layer).states[0]});
  sd.fitBatch(kBatch);
  CHECK_THAT(means.getArr(), CloseTo(f32({2, 1}, {1.5, 6})));
  CHECK_THAT(variances.getArr(), CloseTo(f32({2, 1}, {13, 4})));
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

TEST_CASE("an imported batch norm in training mode moves its statistics, and is exported with them", "[training]") {
  const auto [opset, layer] = GENERATE(std::pair(22, "y, m, v = BatchNormalization<training_mode = 1,"),
                                       std::pair(9, "y, m, v, savedMean, savedVariance = BatchNormalization<"));
  SameDiff sd = imported(std::string(R"((float[n,1] x) => (float[n,1] y)
      <float[1] scale = {1}, float[1] bias = {0}, float[1] mean = {1}, float[1] variance = {16}> {)") +
                             layer + "epsilon = 0.0, momentum = 0.75>(x, scale, bias, mean, variance) }",
                         opset);
  for (const Tensor& expected : {f32({1.5, 13}), f32({1.875, 10.75})}) {
    sd.setTrainingConfig({Sgd{0}});
    sd.fitBatch(kBatch);
    sd = exportedAndImported(sd);
    CHECK_THAT(f32({sd.getArrForVarName("mean").item<double>(), sd.getArrForVarName("variance").item<double>()}),
               CloseTo(expected));
    CHECK_THAT(sd.outputSingle(kBatch, "y"), CloseTo(f32({2, 1}, {-1, 1})));
    CHECK(sd.trainableVariables().size() == 2);
  }
}

TEST_CASE("an imported batch norm may take over the statistics that another gives", "[training]") {
  SameDiff sd = imported(R"((float[n,1] x) => (float[n,1] y)
      <float[1] scale = {1}, float[1] bias = {0}, float[1] mean = {1}, float[1] variance = {16}> {
    h, m, v = BatchNormalization<training_mode = 1, epsilon = 0.0, momentum = 0.75>(x, scale, bias, mean, variance)
    y, m2, v2 = BatchNormalization<training_mode = 1, epsilon = 0.0, momentum = 0.75>(h, scale, bias, m, v)
  })");
  sd.fitBatch(kBatch);
  CHECK_THAT(sd.getArrForVarName("mean"), CloseTo(f32({1.125})));
  CHECK_THAT(sd.getArrForVarName("variance"), CloseTo(f32({10})));
}

TEST_CASE("TensorFlow's batch norm in training mode moves toward the unbiased variance", "[training]") {
  std::string text = R"(node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
    attr { key: 'shape' value { shape { dim [{ size: 2 }, { size: 1 }, { size: 1 }, { size: 1 }] } } } })";
  for (const std::string name : {"scale", "bias", "mean", "variance"}) {
    text += "node { name: '" + name + R"(' op: 'Const' attr { key: 'value' value {
      tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1 } } float_val: 4 } } } })";
  }
  text += R"(node { name: 'y' op: 'FusedBatchNormV3' input: ['x', 'scale', 'bias', 'mean', 'variance']
    attr { key: 'exponential_avg_factor' value { f: 0.25 } } })";
  SameDiff sd = SameDiff::load(ScratchFolder().write("frozen.pbtxt", text));
  sd.fitBatch({{"x", f32({2, 1, 1, 1}, {1, 5})}});
  CHECK_THAT(sd.getArrForVarName("mean"), CloseTo(f32({3.75})));
  CHECK_THAT(sd.getArrForVarName("variance"), CloseTo(f32({5})));
}

TEST_CASE("dropout in the bodies of loops and branches drops only in training, and anew in each step", "[training]") {
  using Values = std::vector<SDVariable>;
  SameDiff sd;
  const SDVariable w = sd.var("w", Tensor::ones(DType::f32, {1000}));
  const auto dropped = [&](const SDVariable& state) {
    return ifCond(sum(state) > 0, [&] { return nn::dropout(state, {.rate = 0.5}); }, [&] { return state; });
  };
  const ScanBody body = [&](const Values& s, const Values&) { return ScanResult{{dropped(s[0])}}; };
  const auto round = [&](const Values& s) {
    return Values{s[0] + 1, scan({s[1]}, {}, body, {.steps = sd.constant(i64({}, {2}))}).states[0]};
  };
  const SDVariable total =
      sum(whileLoop({sd.constant(i64({}, {0})), w}, [](const Values& s) { return s[0] < 2; }, round)[1]);
  CHECK(sd.outputSingle({}, total).item<double>() == 1000);
  sd.setLossVariables({total});
  sd.setTrainingConfig({Sgd{1.0 / 16}});
  // One weight in 16 survives four draws. It counts 16 times, and drops to 0.
  const double survivors = sd.fitBatch({}) / 16;
  CHECK(std::abs(survivors - 62.5) < 30);
  CHECK(sd.outputSingle({}, total).item<double>() == 1000 - survivors);
}
