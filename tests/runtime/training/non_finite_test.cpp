// A step that is not finite changes nothing.

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/norms.h>
#include <dodiff/reduce.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The variables, the updater's state and the progress.
std::string checkpointOf(const SameDiff& sd) {
  const ScratchFolder folder;
  sd.saveCheckpoint(folder.path() / "state.txtpb");
  return readFile(folder.path() / "state.txtpb");
}

void checkRefused(SameDiff& sd, const TensorMap& batch, const std::string& message) {
  const std::string before = checkpointOf(sd);
  CHECK_FAILS(sd.fitBatch(batch), message);
  CHECK(checkpointOf(sd) == before);
}

/// "first" has the gradient 1, and "w" that of the one example in "x".
SameDiff slope(const TrainingConfig& config, const Tensor& start = f32({1}, {0})) {
  SameDiff sd;
  const SDVariable first = sd.var("first", f32({}, {0}));
  const SDVariable w = castTo(sd.var("w", start), DType::f32);
  // The loss stays finite.
  sd.setLossVariables({first, (w - round(w)) * sd.placeHolder("x", DType::f32, {"batch"})});
  sd.setTrainingConfig(config);
  return sd;
}

TensorMap gradient(double value) { return {{"x", f32({1}, {value})}}; }

}  // namespace

TEST_CASE("a loss or gradient that is not finite changes nothing", "[training]") {
  for (const TrainingConfig& config : {TrainingConfig{Sgd{}},
                                       {Adam{}},
                                       {AdaMax{}},
                                       {AdaDelta{}},
                                       {.clipValue = 1},
                                       {.clipNorm = 1},
                                       {.clipGlobalNorm = 1}}) {
    SameDiff sd;
    const SDVariable w = sd.var("w", f32({1}, {1}));
    sd.setLossVariables({sqrt(w + sd.placeHolder("x", DType::f32, {"batch"}))});
    sd.setTrainingConfig(config);
    checkRefused(sd, gradient(-2), "step 1: the loss is NaN");
    sd.fit(gradient(3), 2);
    checkRefused(sd, gradient(-2), "step 3: the loss is NaN");
    checkRefused(sd, gradient(-w.getArr().item<double>()), R"(step 3: the gradient of "w" is not finite)");
  }
}

TEST_CASE("a finite gradient that makes a weight or the updater's state overflow changes nothing", "[training]") {
  const auto check = [](SameDiff sd, double harmless, double fatal) {
    for (int i = 0; i < 3; ++i) sd.fitBatch(gradient(harmless));
    checkRefused(sd, gradient(fatal), R"(step 4: the update of "w" is not finite)");
    sd.fitBatch(gradient(harmless));
  };
  check(slope({Sgd{1e10}}), 1, 1e30);
  check(slope({Adam{}}), 1e18, 1e21);
  check(slope({AdaGrad{}}), 0.9e19, 1e19);
  check(slope({Sgd{1}}, tensorOf(DType::f16, {1}, {65000})), -100, -300);
  check(slope({Sgd{1}}, f32({1}, {3e38})), -1e37, -2e37);
  check(slope({RmsProp{.decay = 0, .epsilon = 0}}), 1, 0);
}

TEST_CASE("a weight that is set between steps is checked anew", "[training]") {
  SameDiff sd = slope({Sgd{1}});
  for (int i = 0; i < 2; ++i) sd.fitBatch(gradient(1));
  sd.getVariable("w").setArray(f32({1}, {3.4e38}));
  checkRefused(sd, gradient(-1e37), R"(the update of "w")");
}

TEST_CASE("a running statistic that overflows changes nothing", "[training]") {
  SameDiff sd;
  const auto half = [&](const std::string& name, double value) {
    return sd.var(name, tensorOf(DType::f16, {1}, {value}));
  };
  const SDVariable x = sd.placeHolder("x", DType::f16, {"batch", 1});
  sd.setLossVariables({nn::batchNorm(x, half("scale", 1), half("bias", 0), half("mean", 0), half("variance", 1))});
  sd.fitBatch({{"x", f32({2, 1}, {1, 5})}});
  checkRefused(sd, {{"x", f32({2, 1}, {-9000, 9000})}}, R"(the new value of "variance" is not finite)");
}

TEST_CASE("once the data is mended, training ends as if the NaN had never been", "[training]") {
  for (const int64_t accumulation : {1, 2}) {
    const TrainingConfig config{.updater = Adam{0.01}, .batchSize = 4, .accumulation = accumulation};
    SameDiff unbroken = classifier(config, Layers::withNormAndDropout);
    unbroken.fit(examples(40));

    TensorMap data = examples(40);
    data.at("x").mutableValues<float>()[(4 * 17) + 2] = kNan;
    SameDiff sd = classifier(config, Layers::withNormAndDropout);
    CHECK_FAILS(sd.fit(data), R"(example 17 holds NaN in the array "x")");
    CHECK(sd.getTrainingProgress().steps > 0);
    sd.fit(examples(40));
    checkSame(weightsOf(sd), weightsOf(unbroken));
  }
}

TEST_CASE("the error names the example in a batch or a source too", "[training]") {
  SameDiff sd = bowl({.accumulation = 2}, DType::f32);
  CHECK_FAILS(sd.fitBatch({{"x", f32({2, 2}, {0, 0, 0, -kInf})}}), R"(example 1 holds -inf in the array "x")");
  CHECK_FAILS(sd.fitBatch({{"x", f64({1, 2}, {0, 1e300})}}), "example 0 holds 1e+300, which is too large for f32,");
  const BatchSource source = [](const BatchRequest& request) {
    return TensorMap{{"x", f32({2, 2}, {0, 0, request.index == 3 ? kNan : 0, 0})}};
  };
  CHECK_FAILS(sd.fit(source), "step 2: the loss is NaN, so the step has changed nothing; in batch 3, example 1 holds");
}

TEST_CASE("weights that stand for minus infinity, as in a mask, are no fault", "[training]") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    SameDiff sd;
    sd.setLossVariables({exp(sd.var("mask", tensorOf(dtype, {4}, {0, -3e38, -3e38, -kInf})))});
    sd.setTrainingConfig({Sgd{1}});
    sd.fit({});
    CHECK_THAT(sd.getVariable("mask").getArr(), CloseTo(tensorOf(dtype, {4}, {-1, -3e38, -3e38, -kInf})));
    CHECK_NOTHROW(sd.fit({}, 2));
  }
}
