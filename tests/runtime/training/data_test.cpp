// Sequences of unequal length, and batches whose arrays differ in length.

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/listeners.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/segments.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/support/lists.h"
#include "ops/support/known_ops.h"
#include "runtime/training/data/examples.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr Tolerance kRounding = {1e-4, 1e-5};

/// The sentences as dense arrays of that length.
TensorMap paddedByHand(int64_t count, int64_t length) {
  TensorMap arrays;
  for (const auto& [name, filler] : Padding{{"ids", 0}, {"mask", 0}, {"label", -100}}) {
    Tensor& array = arrays[name] = Tensor::full(DType::f64, {count, length}, filler);
    for (int64_t i = 0; const TensorMap& sentence : sentences(count)) {
      const Tensor values = sentence.at(name).castTo(DType::f64);
      std::ranges::copy(values.values<double>(), array.mutableValues<double>().begin() + (length * i++));
    }
  }
  return arrays;
}

/// The losses of two epochs, the validation losses, and the weights.
TensorMap outcomeOf(SameDiff sd, const DataSet& data) {
  const History history = sd.fit(data, {.epochs = 2, .validation = data});
  TensorMap outcome = weightsOf(sd);
  outcome["losses"] = f32(history.stepLosses);
  outcome["validation"] = f32(history.validationLosses);
  return outcome;
}

BatchSource sourceOf(std::vector<TensorMap> batches) {
  return [batches = std::move(batches)](const BatchRequest& request) {
    return request.index < std::ssize(batches) ? std::optional(batches[request.index]) : std::nullopt;
  };
}

/// Predicts "y", which is "x" (f64[batch,length,1]) times 2. `lossOf` gets the errors against "target".
SameDiff doubler(int64_t batchSize, const std::function<SDVariable(SameDiff&, const SDVariable&)>& lossOf) {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {"batch", "length", 1});
  const SDVariable y = squeeze(mmul(x, sd.var("w", f64({1, 1}, {2}))), {2}).rename("y");
  sd.setLossVariables({lossOf(sd, square(y - sd.placeHolder("target", DType::f64, {"batch", "length"})))});
  sd.setTrainingConfig({.updater = Sgd{0}, .batchSize = batchSize, .shuffle = false});
  return sd;
}

/// Its errors are 1, and 2, 0 and 1.
const std::vector<TensorMap> kSignals = {
    {{"x", f64({1, 1}, {1})}, {"target", f64({1}, {3})}, {"mask", f64({1}, {1})}},
    {{"x", f64({3, 1}, {1, 2, 3})}, {"target", f64({4, 4, 5})}, {"mask", f64({1, 1, 1})}}};

}  // namespace

TEST_CASE("collating stacks what has one shape, and gives the rest lengths", "[training]") {
  const std::vector<TensorMap> two = {{{"a", i64({1, 2})}, {"b", f32({1, 2})}, {"c", f32({}, {5})}},
                                      {{"a", i64({3, 4, 5})}, {"b", f32({3, 4})}, {"c", f32({}, {6})}}};
  const TensorMap expected = {
      {"a", i64({1, 2, 3, 4, 5})}, {"a.lengths", i64({2, 3})}, {"b", f32({2, 2}, {1, 2, 3, 4})}, {"c", f32({5, 6})}};
  CHECK(collate(two).size() == 4);
  checkSame(collate(two), expected);
  CHECK_THAT(collate(two, {{"b", -1}}).at("b.lengths"), equalTo(i64({2, 2})));
  CHECK(collate(two, {{"b", -1}}).at("b.padding").item<double>() == -1);

  CHECK_FAILS(collate({}), "no examples");
  CHECK_FAILS(collate(two, {{"d", 0}}), R"(no array "d" to pad)");
  CHECK_FAILS(collate(two, {{"c", 0}}), "has no axis to pad");
  CHECK_FAILS(collate({two[0], expected}), "example 1 has the arrays");
  CHECK_FAILS(collate({TensorMap{{"a", f32({1, 1}, {0})}}, TensorMap{{"a", f32({1, 2}, {0, 0})}}}),
              "is f32[1,2] in example 1, but f32[1,1] in example 0");
}

TEST_CASE("sequences train like arrays that were padded by hand", "[training]") {
  const TensorMap data = collate(sentences(11));
  const TensorMap expected = outcomeOf(tagger({.updater = Sgd{0.5}, .batchSize = 6}), paddedByHand(11, 7));
  checkSame(outcomeOf(tagger({.updater = Sgd{0.5}, .batchSize = 6}), data), expected, kRounding);
  checkSame(outcomeOf(tagger({.updater = Sgd{0.5}, .batchSize = 6}, 9), data), expected, kRounding);
  checkSame(outcomeOf(tagger({.updater = Sgd{0.5}, .batchSize = 2, .accumulation = 3}, Dim::unknown()), data), expected,
            kRounding);

  TensorMap withDenseMask = data;
  withDenseMask.erase("mask.lengths");
  withDenseMask["mask"] = paddedByHand(11, 8).at("mask");
  checkSame(outcomeOf(tagger({.updater = Sgd{0.5}, .batchSize = 6}), withDenseMask), expected, kRounding);
}

TEST_CASE("a source and fitBatch pad sequences too", "[training]") {
  const TrainingConfig config{.updater = Sgd{0.5}, .batchSize = 3, .shuffle = false};
  const TensorMap expected = outcomeOf(tagger(config), paddedByHand(5, 7));
  const std::vector<TensorMap> batches = {collate(sentences(5), {}), collate(partOf(sentences(5), 0, 3)),
                                          collate(partOf(sentences(5), 3))};
  checkSame(outcomeOf(tagger(config), sourceOf(partOf(batches, 1))), expected, kRounding);
  CHECK(tagger(config).fitBatch(batches[0]) == tagger(config).fitBatch(paddedByHand(5, 7)));
}

TEST_CASE("a batch is as long as its longest sequence, and grouping makes that shorter", "[training]") {
  const auto lengthsOf = [](TrainingConfig config) {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("mask", DType::f64, {"batch", "length"});
    sd.setLossVariables({castTo(sizeAt(x, 1), DType::f64) * sd.var("w", f64({}, {1})) + (0 * sum(x))});
    config.updater = Sgd{0};
    sd.setTrainingConfig(config);
    return sd.fit(collate(sentences(14))).stepLosses;
  };
  CHECK(lengthsOf({.batchSize = 2, .shuffle = false}) == std::vector<double>{4, 7, 6, 5, 7, 6, 5});
  const std::vector<double> grouped = lengthsOf({.batchSize = 2, .groupByLength = true});
  CHECK(std::ranges::is_permutation(grouped, std::vector{1, 2, 3, 4, 5, 6, 7}));
  CHECK_FALSE(std::ranges::is_sorted(grouped));
}

TEST_CASE("further lengths compile nothing", "[training]") {
  int compilations = 0;
  OpDef counter = kIdentity;
  counter.view = nullptr;
  counter.traits = {};
  counter.decompose = [&](const BuildContext& c) { return ++compilations, c.args(); };
  for (const int64_t accumulation : {1, 2}) {
    SameDiff sd = tagger({.batchSize = 2, .accumulation = accumulation});
    const SDVariable logits = applyOp(counter, {sd.getVariable("logits")});
    sd.setLossVariables(
        {loss::sparseSoftmaxCrossEntropy(logits, sd.getVariable("label"), LossReduce::mean, {.ignoreIndex = -100})});
    sd.fit(collate(sentences(4)));
    const int earlier = std::exchange(compilations, 0);
    sd.fit(collate(sentences(20)), 2);
    CHECK(earlier > 0);
    CHECK(compilations == 0);
  }
}

TEST_CASE("a run on grouped sequences resumes to the same bits", "[training]") {
  const TrainingConfig config{.updater = Adam{0.1}, .batchSize = 2, .accumulation = 2, .groupByLength = true};
  const TensorMap data = collate(sentences(19));
  SameDiff whole = tagger(config);
  const History expected = whole.fit(data, 2);
  const ScratchFolder folder;
  tagger(config).fit(data, {.epochs = 2, .listeners = {stopAfter(7), listeners::checkpoints(folder / "run.ddg")}});
  SameDiff resumed = tagger(config);
  CHECK(resumed.fit(data, {.epochs = 2, .resumeFrom = folder / "run.ddg"}).stepLosses == expected.stepLosses);
  checkSame(weightsOf(resumed), weightsOf(whole));
}

TEST_CASE("padding becomes no target unless its value is chosen", "[training]") {
  const auto plain = [](SameDiff&, const SDVariable& errors) { return mean(errors); };
  const auto masked = [](SameDiff& sd, const SDVariable& errors) {
    return loss::weighted(errors, sd.placeHolder("mask", DType::f64, {"batch", "length"}));
  };
  const std::string refusal = R"(the loss reads the array "target" and ignores none of its values)";
  CHECK_FAILS(doubler(2, plain).fit(collate(kSignals)), refusal);
  CHECK_FAILS(doubler(2, plain).fitBatch(collate(kSignals)), refusal);
  CHECK(doubler(1, plain).fit(collate(kSignals)).stepLosses == std::vector{1.0, 5.0 / 3});
  CHECK(doubler(2, masked).fit(collate(kSignals, {{"target", 9}})).stepLosses == std::vector{1.5});

  const auto reconstruction = [](SameDiff& sd, const SDVariable&) {
    return mean(square(sd.getVariable("y") - squeeze(sd.getVariable("x"), {2})));
  };
  CHECK_FAILS(doubler(2, reconstruction).fit(collate(kSignals)), R"(the loss reads the array "x")");

  SameDiff sd = tagger({.batchSize = 2});
  const auto ignoring = [&](std::optional<int64_t> label) {
    const SDVariable labels = reshape(castTo(sd.getVariable("label"), DType::i32), {-1});
    const SDVariable logits = reshape(sd.getVariable("logits"), {-1, 3});
    sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, labels, LossReduce::mean, {.ignoreIndex = label})});
  };
  ignoring(std::nullopt);
  CHECK_FAILS(sd.fit(collate(sentences(5))), R"(the loss reads the array "label")");
  ignoring(255);
  CHECK_FAILS(sd.fit(collate(sentences(5), {{"label", -100}})), "a batch with padding");
  CHECK(sd.getTrainingProgress().steps == 0);
  CHECK_THAT(f32({}, {sd.fitBatch(collate(sentences(5)))}),
             CloseTo(f32({}, {tagger({}).fitBatch(paddedByHand(5, 7))})));
}

TEST_CASE("wrong sequences are named before any weight changes", "[training]") {
  SameDiff sd = tagger({.batchSize = 2, .shuffle = false});
  const auto with = [](const std::string& name, const Tensor& array) {
    TensorMap data = collate(sentences(3));
    data[name] = array;
    return data;
  };
  CHECK_FAILS(sd.fit(with("ids.lengths", i64({1, 4, 8}))), R"("ids.lengths" adds up to 13, but "ids" is u8[12])");
  CHECK_FAILS(sd.fit(with("ids.lengths", i64({14, -2, 0}))), "adds up to 12");
  CHECK_FAILS(sd.fit(with("ids.lengths", i64({-2, 14, 0}))), "holds -2 for example 0");
  CHECK_FAILS(sd.fit(with("ids.lengths", f32({1, 4, 7}))), "needs an integer for each example");
  CHECK_FAILS(sd.fit(with("ids.lengths", i64({5, 7}))), R"("mask" has 3 examples, but "ids" has 2)");
  CHECK_FAILS(sd.fit(with("ids.padding", f32({}, {0.5}))), R"("ids.padding" holds 0.5)");
  CHECK_FAILS(sd.fit(with("ids.padding", i64({0, 0}))), "needs to be one number");
  CHECK_FAILS(sd.fit(with("ids", Tensor::zeros(DType::i64, {12, 2}))), "its batches have 3 axes");
  CHECK_FAILS(sd.fit(with("label", i64({-100, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0}))),
              R"(example 2, where the array "ids" holds 1 and the array "label" holds -1)");
  CHECK(sd.getTrainingProgress().steps == 0);
  CHECK_FAILS(tagger({}, 6).fit(collate(sentences(3))), R"(example 2 has the length 7 in the array "ids")");
  CHECK_FAILS(sd.fit(with("mask", f32({1, 1, 1, 1, 1, 1, 1, kNan, 1, 1, 1, 1}))), "example 2 holds NaN");
}

TEST_CASE("lengths can feed a placeholder, beside sequences or an array that is padded already", "[training]") {
  const auto overLengths = [](SameDiff& sd, const SDVariable& errors) {
    return sum(errors) / sum(sd.placeHolder("x.lengths", DType::f64, {"batch"}));
  };
  CHECK(doubler(2, overLengths).fit(collate(kSignals, {{"target", 0}})).stepLosses == std::vector{1.5});
  const TensorMap padded = {{"x", f64({2, 3, 1}, {1, 0, 0, 1, 2, 3})},
                            {"x.lengths", i64({1, 3})},
                            {"target", f64({2, 3}, {3, 0, 0, 4, 4, 5})}};
  CHECK(doubler(2, overLengths).fit(padded).stepLosses == std::vector{1.5});
}

TEST_CASE("metrics never see the padding of sequences", "[training]") {
  Evaluation expected;
  tagger({}).evaluate(paddedByHand(11, 7), "logits", "label", {expected});
  CHECK(expected.exampleCount() == collate(sentences(11)).at("label").size());
  for (const Dim& length : {Dim("length"), Dim(9)}) {
    Evaluation classes;
    tagger({.batchSize = 5}, length).evaluate(collate(sentences(11), {{"label", 0}}), "logits", "label", {classes});
    CHECK_THAT(classes.confusionMatrix(), equalTo(expected.confusionMatrix()));
  }
  RegressionEvaluation errors;
  doubler(2, [](SameDiff&, const SDVariable& terms) {
    return terms;
  }).evaluate(collate(kSignals), "y", "target", {errors});
  CHECK(errors.meanSquaredError() == 1.5);
}

TEST_CASE("a large array is checked chunk by chunk", "[training]") {
  SameDiff sd;
  sd.setLossVariables({gather(sd.var("table", f32({1, 2, 3})), sd.placeHolder("ids", DType::i32, {"batch", 10}))});
  Tensor ids = Tensor::zeros(DType::f64, {5000, 10});
  ids.mutableValues<double>()[31234] = 3;
  CHECK_FAILS(sd.fit({{"ids", ids}}), R"(example 3123, where the array "ids" holds 3)");
  ids.mutableValues<double>()[45678] = 0.5;
  CHECK_FAILS(sd.fit({{"ids", ids}}), "holds 0.5 at position 45678");
}

TEST_CASE("batches of graphs count by their graphs, and accumulate to one batch", "[training]") {
  const auto model = [](const TrainingConfig& config) {
    SameDiff sd;
    const SDVariable edges = sd.placeHolder("edges", DType::i64, {2, "edges"});
    const SDVariable x = sd.placeHolder("x", DType::f64, {"nodes", 2});
    const SDVariable owner = sd.placeHolder("owner", DType::i64, {"nodes"});
    const SDVariable label = sd.placeHolder("label", DType::f64, {"graphs"});
    const SDVariable h = tanh(mmul(x, sd.var("w", f64({2, 2}, {1, -1, 0.5, 2}))));
    const auto end = [&](int64_t i) { return gather(edges, sd.constant(Tensor::scalar(i))); };
    const SDVariable energies = sum(h + unsortedSegmentSum(gather(h, end(0)), end(1), sizeAt(x, 0)), {1});
    const SDVariable y = unsortedSegmentSum(energies, owner, sizeAt(label, 0)).rename("y");
    sd.setLossVariables({mean(square(y - label)) + (sum(square(y)) / 2)});
    sd.setTrainingConfig(config);
    return sd;
  };
  const Tensor x = randomTensor(DType::f64, {8, 2}, 1);
  const TensorMap first = {{"x", rowsOf(x, 0, 5)},
                           {"edges", i64({2, 4}, {0, 1, 2, 3, 1, 2, 3, 4})},
                           {"owner", i64({0, 0, 0, 0, 0})},
                           {"label", f64({1}, {1})}};
  const TensorMap second = {{"x", rowsOf(x, 5, 3)},
                            {"edges", Tensor::zeros(DType::i64, {2, 0})},
                            {"owner", i64({0, 1, 2})},
                            {"label", f64({2, 3, 4})}};
  const TensorMap both = {
      {"x", x}, {"edges", first.at("edges")}, {"owner", i64({0, 0, 0, 0, 0, 1, 2, 3})}, {"label", f64({1, 2, 3, 4})}};

  const History history = model({Sgd{0}}).fit(sourceOf({first, second}));
  CHECK(history.epochLosses == std::vector{(history.stepLosses.at(0) + (3 * history.stepLosses.at(1))) / 4});
  const TensorMap whole = outcomeOf(model({Sgd{0.01}}), sourceOf({both}));
  checkSame(outcomeOf(model({.updater = Sgd{0.01}, .accumulation = 2}), sourceOf({first, second})), whole, kRounding);
  CHECK_THAT(rowsOf(whole.at("losses"), 0, 1), CloseTo(f32({1}, {model({}).fitBatch(both)})));

  RegressionEvaluation errors;
  model({}).evaluate(sourceOf({first, second}), "y", "label", {errors});
  const SameDiff sd = model({});
  RegressionEvaluation expected;
  expected.add(both.at("label"), sd.outputSingle(both, "y"));
  CHECK_THAT(f64({}, {errors.meanSquaredError()}), CloseTo(f64({}, {expected.meanSquaredError()})));
}

TEST_CASE("images count though they have no boxes, if the loss divides by their number", "[training]") {
  SameDiff sd;
  const SDVariable boxes = sd.placeHolder("boxes", DType::f64, {"boxes"});
  const SDVariable images = sd.placeHolder("images", DType::f64, {"batch"}) * sd.var("w", f64({}, {1}));
  sd.setLossVariables({(sum(boxes) + sum(images)) / castTo(sizeAt(images, 0), DType::f64)});
  sd.setTrainingConfig({Sgd{0}});
  const Tensor none = Tensor::zeros(DType::f64, {0});
  const BatchSource source = sourceOf({{{"images", f64({1, 2, 3})}, {"boxes", none}},
                                       {{"images", none}, {"boxes", none}},
                                       {{"images", f64({1}, {4})}, {"boxes", f64({1, 5})}}});
  const History history = sd.fit(source, {.validation = source});
  CHECK(history.stepLosses == std::vector{2.0, 10.0});
  CHECK(history.epochLosses == std::vector{4.0});
  CHECK(history.validationLosses == std::vector{4.0});
}
