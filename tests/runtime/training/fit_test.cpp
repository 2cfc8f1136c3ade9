#include <algorithm>
#include <sstream>

#include <dodiff/arithmetic.h>
#include <dodiff/indexing.h>
#include <dodiff/limits.h>
#include <dodiff/listeners.h>
#include <dodiff/reduce.h>

#include "runtime/training/data/batches.h"
#include "tests/runtime/training/models.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// A model that never changes, whose loss is the mean of the batch.
SameDiff meanOfBatch(TrainingConfig config, const Dim& batch = "batch") {
  SameDiff sd;
  sd.setLossVariables({mean(sd.placeHolder("x", DType::f64, {batch})) * sd.var("w", f64({}, {1}))});
  config.updater = Sgd{0};
  sd.setTrainingConfig(config);
  return sd;
}

const TensorMap kFive = {{"x", f64({1, 3, 5, 7, 14})}};

/// The five numbers in batches of two.
std::optional<TensorMap> inPairs(const BatchRequest& request) {
  if (request.index >= 3) return std::nullopt;
  const std::vector<std::vector<size_t>> rows = {{0, 1}, {2, 3}, {4}};
  return examplesOf(kFive, rows[request.index]);
}

using Losses = std::vector<double>;

}  // namespace

TEST_CASE("an epoch ends with a short batch, and steps run on across epochs and calls", "[training]") {
  for (const DataSet& data : {DataSet(kFive), DataSet(inPairs)}) {
    SameDiff sd = meanOfBatch({.batchSize = 2, .shuffle = false});
    const History first = sd.fit(data, {.steps = 4});
    CHECK(first.stepLosses == Losses{2, 6, 14, 2});
    CHECK(first.epochLosses == Losses{6});
    CHECK(first.epochEnds == Sizes{3});
    CHECK(sd.fit(data, {.steps = 2}).stepLosses == Losses{6, 14});
    CHECK(sd.fit(data).stepLosses == Losses{2, 6, 14});
    CHECK(sd.fit(data, 0).stepLosses.empty());
    CHECK(sd.getTrainingProgress().steps == 9);
    CHECK(sd.getTrainingProgress().epochs == 3);
  }
}

TEST_CASE("shuffling takes each example once, in an order that follows from the seed and the epoch", "[training]") {
  const auto orders = [](uint64_t seed) {
    SameDiff sd = meanOfBatch({.batchSize = 1});
    sd.setSeed(seed);
    return sd.fit(kFive, 2).stepLosses;
  };
  const Losses both = orders(1);
  CHECK(both == orders(1));
  CHECK(both != orders(2));
  CHECK_FALSE(std::equal(both.begin(), both.begin() + 5, both.begin() + 5));
  CHECK(std::ranges::is_permutation(std::span(both).first(5), kFive.at("x").values<double>()));
  CHECK(std::ranges::is_permutation(std::span(both).last(5), kFive.at("x").values<double>()));
}

TEST_CASE("a model of one batch size needs the short batch left out", "[training]") {
  CHECK_FAILS(meanOfBatch({.batchSize = 2}, 2).fit(kFive), "a batch of 1 does not fit, but skipShortBatch");
  SameDiff sd = meanOfBatch({.batchSize = 2, .shuffle = false, .skipShortBatch = true}, 2);
  CHECK(sd.fit(kFive, 2).stepLosses == Losses{2, 6, 2, 6});
  CHECK_FAILS(sd.fit({{"x", f64({1}, {1})}}), "no full batch of 2");
}

TEST_CASE("accumulated batches equal one large batch", "[training]") {
  SameDiff whole = classifier({.updater = Adam{0.01}, .batchSize = 12, .clipGlobalNorm = 0.1});
  SameDiff parts = classifier({.updater = Adam{0.01}, .batchSize = 4, .accumulation = 3, .clipGlobalNorm = 0.1});
  const History expected = whole.fit(examples(29), 2);
  CHECK_THAT(f32(parts.fit(examples(29), 2).stepLosses), CloseTo(f32(expected.stepLosses)));
  checkSame(weightsOf(parts), weightsOf(whole), {1e-4, 1e-5});
  CHECK(meanOfBatch({.accumulation = 2}).fit(inPairs, 2).stepLosses == Losses{4, 14, 4, 14});
}

TEST_CASE("NumPy's default types feed narrower placeholders", "[training]") {
  TensorMap wide = examples(20);
  wide = {
      {"x", wide.at("x").castTo(DType::f64)}, {"label", wide.at("label").castTo(DType::i64)}, {"note", f32({1, 2})}};
  CHECK(classifier({.batchSize = 8}).fit(wide).stepLosses == classifier({.batchSize = 8}).fit(examples(20)).stepLosses);
}

TEST_CASE("wrong data is named before any weight changes", "[training]") {
  SameDiff sd = classifier({.batchSize = 2, .shuffle = false});
  const TensorMap before = weightsOf(sd);
  const Tensor x = examples(5).at("x");
  CHECK_FAILS(sd.fit({{"x", x}, {"labels", x}}), R"(no array "label"; its arrays are ["labels", "x"])");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", i32({0, 1})}}), R"(the array "label" has 2 examples, but "x" has 5)");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", i32({0, 1, 2, 0, 3})}}), R"(example 4, where the array "label" holds 3)");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", i32({0, 1, 2, -1, 0})}}), R"(example 3, where the array "label" holds -1)");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", i64({0, 1, 2, 0, int64_t{1} << 32})}}), "holds 4294967296 at position 4");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", f32({0, 1, 2, 0, 0.5})}}), "holds 0.5 at position 4");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", x.castTo(DType::i32)}}), "but it needs i32[batch]");
  CHECK_FAILS(sd.fit({{"x", examples(2).at("x")}, {"label", i32({0, 3})}}),
              R"(step 1: example 1, where the array "label" holds 3)");
  CHECK_FAILS(sd.fit({{"x", x}, {"label", i32({1, 2, 3, 1, 2})}}), "out of range for 3 classes, 0 to 2");
  CHECK_FAILS(sd.fit(examples(0)), "no examples");
  CHECK_FAILS(sd.fit([](const BatchRequest&) { return std::optional<TensorMap>(); }), "no examples");
  CHECK_FAILS(sd.fit(examples(5), -1), "-1 epochs");
  CHECK_FAILS(sd.fit(examples(5), {.validation = TensorMap{{"x", x}, {"label", i32({0, 7, 0, 0, 0})}}}),
              "validation: example 1");
  checkSame(weightsOf(sd), before);
}

TEST_CASE("an index beyond an embedding table is found before training too", "[training]") {
  SameDiff sd;
  sd.setLossVariables({gather(sd.var("table", f32({1, 2, 3})), sd.placeHolder("ids", DType::i64, {"batch", 2}))});
  sd.setTrainingConfig({.batchSize = 1, .shuffle = false});
  CHECK_FAILS(sd.fit({{"ids", i64({3, 2}, {0, 1, 2, 2, 1, 5})}}), R"(example 2, where the array "ids" holds 5)");
  CHECK(sd.getTrainingProgress().steps == 0);
}

TEST_CASE("inference sees the trained weights, and a caller's tensors stay as they were", "[training]") {
  SameDiff sd = classifier({Adam{0.05}});
  const Executable early = sd.compile({"loss"});
  const TensorMap initial = weightsOf(sd);
  const auto before = early.run(examples(200, 2)).at("loss").item<double>();
  const History history = sd.fit(examples(200), {.epochs = 10, .validation = examples(200, 2)});
  const Tensor after = early.run(examples(200, 2)).at("loss");
  CHECK(after.item<double>() < before / 4);
  CHECK_THAT(f32({}, {history.validationLosses.at(9)}), CloseTo(after));
  checkSame(initial, weightsOf(classifier({})));
}

TEST_CASE("frozen variables stay, and cost no gradient", "[training]") {
  SameDiff sd = classifier({.weightDecay = 0.1});
  const auto matmuls = [&] {
    return std::ranges::count_if(sd.profileTraining(examples(8), 1),
                                 [](const KernelProfile& k) { return k.flops > 0; });
  };
  CHECK(matmuls() == 5);
  checkSame(weightsOf(sd), weightsOf(classifier({})));

  sd.freeze({"*"});
  CHECK_FAILS(sd.fit(examples(8)), "no variable that is not frozen");
  sd.unfreeze({"head/*"});
  CHECK(sd.trainableVariables().size() == 2);
  CHECK(matmuls() == 3);
  const TensorMap before = weightsOf(sd);
  sd.fit(examples(8));
  CHECK_THAT(weightsOf(sd).at("hidden/w"), equalTo(before.at("hidden/w")));
  CHECK_THAT(weightsOf(sd).at("head/w"), !equalTo(before.at("head/w")));

  CHECK_FAILS(sd.freeze({"hiden/*"}), R"(no variable matches "hiden/*")");
  CHECK_FAILS(sd.freeze({"x"}), R"("x" is not a variable)");
}

TEST_CASE("a profile that is cancelled leaves the variables as they were", "[training]") {
  SameDiff sd = classifier({Sgd{0.1}});
  const TensorMap batch = examples(8);
  sd.fitBatch(batch);
  const TensorMap before = weightsOf(sd);
  {
    const CancelScope scope(std::chrono::milliseconds(20));
    CHECK_THROWS_AS(sd.profileTraining(batch, INT32_MAX), Cancelled);
  }
  checkSame(weightsOf(sd), before);
}

TEST_CASE("a source of nothing but empty batches can be cancelled", "[training]") {
  const std::stop_source stop;
  const auto source = [&](const BatchRequest&) {
    stop.request_stop();
    return std::optional(examples(0));
  };
  const CancelScope scope(stop.get_token());
  CHECK_THROWS_AS(classifier({}).fit(source), Cancelled);
}

TEST_CASE("more examples than can be listed are refused", "[training]") {
  constexpr int64_t kMany = int64_t{1} << 30;
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {kMany, 0});
  sd.setLossVariables({sum(x) + sd.var("w", f32({}, {1}))});
  const ScopedLimits little({.memoryBytes = 1 << 20});
  CHECK_FAILS(sd.fit({{"x", Tensor::zeros(DType::f32, {kMany, 0})}}), "the list of examples would take");
  Evaluation scores;
  const TensorMap one = {{"x", Tensor::zeros(DType::f32, {1, 0})}};
  CHECK_FAILS(sd.evaluate(one, x, "x", {scores}), "the list of examples would take");
}

TEST_CASE("a constant can become a variable", "[training]") {
  SameDiff sd;
  const SDVariable scale = sd.constant("scale", f32({}, {3}));
  const SDVariable cost = square(scale).rename("cost");
  CHECK_THAT(sd.outputSingle({}, cost), equalTo(f32({}, {9})));
  sd.convertToVariables({scale});
  sd.setTrainingConfig({Sgd{0.25}});
  sd.fit({});
  CHECK_THAT(sd.outputSingle({}, cost), equalTo(f32({}, {2.25})));
  CHECK_FAILS(sd.convertToVariables({cost}), "neither a variable nor a constant");
}

TEST_CASE("a new configuration keeps the updater's state, unless the kind changes or training is reset", "[training]") {
  const TensorMap batch = {{"x", f64({1, 2}, {3, 3})}};
  SameDiff scheduled = bowl({Adam{0.5}, schedule::Map{{{1, 0.25}}}});
  SameDiff changed = bowl({Adam{0.5}});
  scheduled.fit(batch, 3);
  const auto lower = [](FitState& fit) { fit.model.setTrainingConfig({Adam{0.125}}); };
  changed.fit(batch, {.epochs = 3, .listeners = {{.stepDone = lower}}});
  checkSame(weightsOf(changed), weightsOf(scheduled));

  changed.setTrainingConfig({AdaMax{}});
  scheduled.resetTraining();
  scheduled.setTrainingConfig({AdaMax{}});
  CHECK(changed.fit(batch, 2).stepLosses == scheduled.fit(batch, 2).stepLosses);
  CHECK(scheduled.getTrainingProgress().steps == 2);
}

TEST_CASE("listeners hear each event in order, and can stop the call", "[training]") {
  std::string events;
  const auto note = [&](char letter) { return [&, letter](FitState&) { events += letter; }; };
  const Listener scribe{note('('), note('s'), note('e'), note(')')};
  std::vector<std::optional<int64_t>> plans;
  const Listener planner{.fitStarted = [&](FitState& fit) { plans.push_back(fit.plannedSteps); }};
  SameDiff sd = meanOfBatch({.batchSize = 2});
  sd.fit(kFive, {.epochs = 9, .listeners = {stopAfter(4), scribe, planner}});
  sd.fit(kFive, {.epochs = 2, .listeners = {scribe, planner}});
  sd.fit(inPairs, {.listeners = {scribe, planner}});
  CHECK(events == "(ssses)(ssessse)(ssse)");
  CHECK(plans == decltype(plans){27, 5, std::nullopt});
  CHECK_FAILS(sd.fit(kFive, {.listeners = {{.stepDone = [](FitState& fit) { fit.model.fit(kFive); }}}}),
              "cannot call fit");
}

TEST_CASE("early stopping ends with the weights of the best epoch", "[training]") {
  // Each epoch halves the way to [4.5, 3]. The second one ends on the validation point.
  const TensorMap data = {{"x", f64({1, 2}, {4.5, 3})}};
  FitOptions options{.epochs = 50, .validation = TensorMap{{"x", f64({1, 2}, {3.5, 2})}}};
  options.listeners = {listeners::earlyStopping({.patience = 2})};
  SameDiff sd = bowl({Sgd{0.25}});
  CHECK(sd.fit(data, options).validationLosses == Losses{2, 0, 0.5, 1.125});
  CHECK_THAT(sd.getVariable("w").getArr(), equalTo(f64({3.5, 2})));

  options.listeners = {listeners::earlyStopping({.patience = 2, .minImprovement = 3, .restoreBest = false})};
  sd = bowl({Sgd{0.25}});
  CHECK(sd.fit(data, options).validationLosses.size() == 3);
  CHECK_THAT(sd.getVariable("w").getArr(), equalTo(f64({4, 2.5})));
}

TEST_CASE("progress is reported epoch by epoch", "[training]") {
  std::ostringstream log;
  meanOfBatch({.batchSize = 2})
      .fit(kFive, {.epochs = 2, .validation = TensorMap{{"x", f64({1, 2})}}, .listeners = {listeners::progress(log)}});
  CHECK_THAT(log.str(), ContainsSubstring("epoch 1: loss 6, validation loss 1.5\n") && ContainsSubstring("epoch 2: "));
  CHECK_THAT(log.str(), !ContainsSubstring("\r"));
}

TEST_CASE("the loss curve has a point for each loss, and stays small for long runs", "[training]") {
  const std::string svg = lossCurveSvg({{6, 3, 0, 0, 0, 0}, {1.5}, {kNan}, {6}});
  CHECK_THAT(svg, ContainsSubstring(R"(points=" 173.3,40.0 276.7,195.0 380.0,350.0)") &&
                      ContainsSubstring(R"(<circle cx="690.0" cy="272.5")"));
  CHECK(lossCurveSvg({Losses(1000000, 1)}).size() < 20000);
  for (const std::string& text : {svg, lossCurveSvg({}), lossCurveSvg({{-2, -2}}), lossCurveSvg({{-1e308, 1e308}})})
    CHECK_THAT(text, !ContainsSubstring("nan"));
}
