#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/samediff.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The largest scores are of the classes 0, 1, 1, 2 and 0.
const Tensor kScores = f32({5, 3}, {0.7, 0.2, 0.1, 0.3, 0.6, 0.1, 0.1, 0.8, 0.1, 0.2, 0.2, 0.6, 0.5, 0.4, 0.1});
const Tensor kLabels = i64({0, 0, 1, 2, 2});
const Tensor kConfusion = i64({3, 3}, {1, 1, 0, 0, 1, 0, 1, 0, 1});

}  // namespace

TEST_CASE("a classification is scored from class numbers, one-hot labels or predicted classes", "[training]") {
  Evaluation scores;
  CHECK(std::isnan(scores.accuracy()));
  scores.add(kLabels, kScores);
  CHECK_THAT(scores.confusionMatrix(), equalTo(kConfusion));
  CHECK_THAT(f64({scores.accuracy(), scores.precision(1), scores.recall(1), scores.f1(0), scores.f1()}),
             CloseTo(f64({0.6, 0.5, 1, 0.5, 11.0 / 18})));
  CHECK(scores.toString() ==
        "accuracy 0.6000, F1 0.6111, on 5 examples\nlabel: how often each class was predicted\n"
        "    0: 1 1 0\n    1: 0 1 0\n    2: 1 0 1\n");
  scores.add(f32({5, 3}, {1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1}), kScores);
  scores.add(kLabels.reshape({5, 1}), i32({0, 1, 1, 2, 0}));
  CHECK_THAT(scores.confusionMatrix(), equalTo(i64({3, 3}, {3, 3, 0, 0, 3, 0, 3, 0, 3})));
}

TEST_CASE("one score for each example is compared with the threshold", "[training]") {
  Evaluation scores(0);
  scores.add(bools({0, 1, 1}), f32({3, 1}, {-1, 0.25, -2}));
  CHECK_THAT(scores.confusionMatrix(), equalTo(i64({2, 2}, {1, 0, 1, 1})));
}

TEST_CASE("labels that do not fit are refused, and not counted", "[training]") {
  Evaluation scores;
  CHECK_FAILS(scores.add(i64({0, 0, 1, 2, 3}), kScores), "the label 3 is not a class number below 3");
  CHECK_FAILS(scores.add(f32({0, 0, 1, 2, kNan}), kScores), "is not a class number");
  CHECK_FAILS(scores.add(i64({0, 1}), kScores), "the labels i64[2] do not fit the predictions f32[5,3]");
  CHECK_FAILS(scores.add(i64({0, 1}), f32({0, kNan})), "a prediction is NaN");
  CHECK(scores.exampleCount() == 0);
}

TEST_CASE("ignored labels are skipped, also for each token, whatever is predicted there", "[training]") {
  const Tensor scores = f32({2, 3, 2}, {0.9, 0.1, 0.4, 0.6, kNan, 0, 0.3, 0.7, 0, 1, 0.8, 0.2});
  const auto check = [&](const Tensor& labels, IgnoreIndex ignored) {
    Evaluation classes(ignored);
    Roc roc(ignored);
    classes.add(labels, scores);
    roc.add(labels, scores);
    CHECK_THAT(classes.confusionMatrix(), equalTo(i64({2, 2}, {1, 1, 1, 1})));
    CHECK(roc.auc() == 0.75);
  };
  check(i64({2, 3}, {0, 0, -100, 1, -100, 1}), {});
  check(i64({2, 3}, {0, 0, 255, 1, 255, 1}), {255});
  check(f32({2, 3, 2}, {1, 0, 1, 0, 0, 0, 0, 1, -100, -100, 0, 1}), {});
  CHECK_FAILS(Evaluation(IgnoreIndex{255}).add(i64({-100}), f32({1, 2}, {0, 1})), "the label -100 is not a class");
  CHECK_FAILS(Evaluation().add(i64({1, 2}, {1, -100}), f32({1, 2}, {0, 1})), "give the scores a last axis of 1");

  RegressionEvaluation errors(IgnoreIndex{});
  errors.add(f32({3, 2}, {1, -100, 3, -100, -100, -100}), f32({3, 2}, {2, kNan, 3, 0, 0, 0}));
  CHECK(errors.meanSquaredError() == 0.5);
  CHECK(errors.rSquared() == 0.5);
}

TEST_CASE("the area under the ROC curve counts the pairs in order, and ties as a half", "[training]") {
  Roc binary;
  binary.add(i64({0, 0, 1}), f32({0.1, 0.4, 0.35}));
  binary.add(i64({1, 1}), f32({0.8, 0.4}));
  CHECK(binary.auc() == 0.75);
  CHECK_FAILS(binary.add(kLabels, kScores), "3 columns, but earlier ones had 1");

  Roc several;
  several.add(kLabels, kScores);
  CHECK_THAT(f64({several.auc(0), several.auc(1), several.auc(2), several.auc()}),
             CloseTo(f64({5.0 / 6, 1, 0.75, 31.0 / 36})));
  CHECK(std::isnan(several.auc(3)));
}

TEST_CASE("regression errors hold up under a large mean", "[training]") {
  RegressionEvaluation errors;
  errors.add(f64({2, 2}, {1e9 + 1, 0, 1e9 + 2, 2}), f64({2, 2}, {1e9 + 2, 0, 1e9 + 2, 2}));
  errors.add(f64({1, 2}, {1e9 + 3, 4}), f64({1, 2}, {1e9 + 3, 2}));
  CHECK_THAT(
      f64({errors.meanSquaredError(), errors.rootMeanSquaredError(), errors.meanAbsoluteError(), errors.rSquared()}),
      CloseTo(f64({5.0 / 6, std::sqrt(5.0 / 6), 0.5, 0.5})));
  CHECK_FAILS(errors.add(f64({1, 2}), f64({2, 2}, {1, 2, 3, 4})), "do not fit");
}

TEST_CASE("a batch without examples counts for nothing, however many columns it has", "[training]") {
  const Tensor none = Tensor::zeros(DType::f32, {0, int64_t{1} << 35});
  RegressionEvaluation errors;
  errors.add(none, none);
  CHECK(std::isnan(errors.meanSquaredError()));
  Roc roc;
  roc.add(none, none);
  CHECK(std::isnan(roc.auc()));
}

TEST_CASE("evaluate counts each example once, also if the model takes only full batches", "[training]") {
  for (const Dim& batch : {Dim("batch"), Dim(3)}) {
    SameDiff sd;
    const SDVariable scores = sd.placeHolder("x", DType::f64, {batch, 3}) * 2;
    sd.setTrainingConfig({.batchSize = 2});
    Evaluation classes;
    Roc roc;
    sd.evaluate({{"x", kScores}, {"y", kLabels}}, scores, "y", {classes, roc});
    CHECK_THAT(classes.confusionMatrix(), equalTo(kConfusion));
    CHECK(roc.auc(2) == 0.75);
    CHECK_FAILS(sd.evaluate({{"x", kScores}}, scores, "y", {classes}), R"(no array "y")");
  }
}
