// The moving average of the weights, against a weighted mean of the weights after each step.

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/reduce.h>

#include "graph/tensor/convert.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

class WeightedMean {
 public:
  /// Makes a step, and adds its result.
  void step(SameDiff& sd, const TensorMap& batch) {
    sd.fitBatch(batch);
    const double decay = sd.getTrainingConfig().emaDecay;
    if (decay == 0) return;
    total_ = (decay * total_) + (1 - decay);
    for (const auto& [name, weights] : weightsOf(sd)) {
      std::vector<double>& sums = sums_[name];
      sums.resize(weights.size());
      for (size_t i = 0; const double w : toVector<double>(weights)) {
        sums[i] = (decay * sums[i]) + ((1 - decay) * w);
        ++i;
      }
    }
  }

  void check(const SameDiff& sd, Tolerance tolerance = {1e-5, 1e-6}) const {
    TensorMap expected = weightsOf(sd);
    for (auto& [name, weights] : expected) {
      std::vector<double> means = sums_.at(name);
      for (double& mean : means) mean /= total_;
      weights = tensorOf(weights.dataType(), weights.shape(), means);
    }
    checkSame(weightsOf(sd.averaged()), expected, tolerance);
  }

 private:
  double total_ = 0;
  std::map<std::string, std::vector<double>> sums_;
};

}  // namespace

TEST_CASE("the average covers statistics, frozen variables and changes of the configuration", "[training]") {
  SameDiff sd = classifier({.updater = Adam{0.05}, .emaDecay = 0.8}, Layers::withNormAndDropout);
  CHECK_FAILS(sd.averaged(), "there is no average of the weights");
  WeightedMean mean;
  const auto trainAndCheck = [&] {
    for (uint64_t seed = 0; seed < 2; ++seed) {
      mean.step(sd, examples(8, seed));
      mean.check(sd);
    }
  };
  // Each stage comes back, so that its compiled step is used again.
  for (int round = 0; round < 3; ++round) {
    sd.unfreeze({"*"});
    sd.freeze({"hidden/*"});
    trainAndCheck();
    sd.unfreeze({"*"});
    sd.freeze({"head/*"});
    trainAndCheck();
  }
  for (const double decay : {0.5, 0.0, 0.99}) {
    sd.setTrainingConfig({.updater = Nesterovs{}, .emaDecay = decay});
    trainAndCheck();
  }
}

TEST_CASE("the average of 16-bit weights moves by less than they can hold", "[training]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    SameDiff sd = bowl({.updater = Sgd{0.5}, .emaDecay = 0.999}, dtype);
    WeightedMean mean;
    for (int step = 0; step < 400; ++step) mean.step(sd, {{"x", f64({1, 2}, {step < 200 ? 1.0 : 1.25, 2})}});
    mean.check(sd, {});
  }
}

TEST_CASE("the average follows the rows of a table that a step has not used, and keeps infinities", "[training]") {
  SameDiff sd;
  const SDVariable table = sd.var("table", f32({3, 1}, {1, 2, -kInf}));
  sd.setLossVariables({sum(square(gather(table, sd.placeHolder("a", DType::i64, {1}))))});
  sd.setTrainingConfig({.updater = Adam{0.1}, .emaDecay = 0.7, .lazyEmbeddings = true});
  WeightedMean mean;
  for (const int64_t row : {0, 0, 1, 1, 1}) mean.step(sd, {{"a", i64({row})}});
  mean.check(sd);
}

TEST_CASE_METHOD(ScratchFolder, "the average is saved, and nothing but a step moves it", "[training]") {
  const TrainingConfig config{.updater = Adam{0.05}, .batchSize = 8, .emaDecay = 0.9};
  SameDiff undisturbed = classifier(config, Layers::withNormAndDropout);
  undisturbed.fit(examples(24), 2);

  SameDiff first = classifier(config, Layers::withNormAndDropout);
  first.fit(examples(24));
  first.averaged().fit(examples(24));
  first.profileTraining(examples(8), 1);
  TensorMap bad = examples(8);
  bad["x"].mutableValues<float>()[0] = kNan;
  CHECK_FAILS(first.fitBatch(bad), "the step has changed nothing");
  first.saveCheckpoint(path() / "run.ddg");
  SameDiff second = SameDiff::load(path() / "run.ddg");
  second.fit(examples(24));
  checkSame(weightsOf(second), weightsOf(undisturbed));
  checkSame(weightsOf(second.averaged()), weightsOf(undisturbed.averaged()));
  second.resetTraining();
  CHECK_FAILS(second.adoptAverage(), "there is no average");
}

TEST_CASE("training goes on from an adopted average", "[training]") {
  SameDiff sd = bowl({.updater = Sgd{0.25}, .emaDecay = 0.5});
  WeightedMean mean;
  for (const double target : {3.0, -2.0}) mean.step(sd, {{"x", f64({1, 2}, {target, 1})}});
  sd.adoptAverage();
  CHECK_THAT(sd.getArrForVarName("w"), CloseTo(f64({0.5, 1.0 / 3})));
  mean.step(sd, {{"x", f64({1, 2}, {1.5, 1})}});
  CHECK_THAT(sd.getArrForVarName("w"), CloseTo(f64({1, 2.0 / 3})));
  mean.check(sd);
}

TEST_CASE("each trainer averages its own variables", "[training]") {
  SameDiff sd = classifier({});
  const Trainer head = sd.trainer("loss", {"head/*"}, {.updater = Sgd{0.1}, .emaDecay = 0.5});
  const Trainer hidden = sd.trainer("loss", {"hidden/*"}, {Sgd{0.1}});
  head.fitBatch(examples(8));
  TensorMap expected = weightsOf(sd);
  hidden.fitBatch(examples(8));
  head.setTrainingConfig({Sgd{0.1}});
  head.fitBatch(examples(8));
  for (const char* name : {"hidden/w", "hidden/b"}) expected[name] = sd.getArrForVarName(name);
  checkSame(weightsOf(sd.averaged()), expected);
}
