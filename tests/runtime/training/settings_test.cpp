// The training configuration: its schedules, its ranges, and its text.

#include "runtime/training/settings.h"

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Tensor factors(const RateSchedule& curve, const Sizes& steps) {
  std::vector<double> values;
  for (const int64_t step : steps) values.push_back(learningRateAt({Sgd{2}, curve}, {.steps = step, .epochs = 77}) / 2);
  return f64(values);
}

}  // namespace

TEST_CASE("each schedule follows its formula", "[training]") {
  using namespace schedule;
  CHECK_THAT(factors(Fixed{}, {0, 9}), CloseTo(f64({1, 1})));
  CHECK_THAT(factors(Exponential{0.5}, {0, 3}), CloseTo(f64({1, 0.125})));
  CHECK_THAT(factors(Inverse{0.5, 2}, {0, 6}), CloseTo(f64({1, 0.0625})));
  CHECK_THAT(factors(Step{3, 0.5}, {2, 3, 7}), CloseTo(f64({1, 0.5, 0.25})));
  CHECK_THAT(factors(Sigmoid{5, -1.0986122886681098}, {4, 5, 7}), CloseTo(f64({0.75, 0.5, 0.1})));
  CHECK_THAT(factors(Map{{{2, 0.5}, {5, 3}}}, {1, 2, 4, 5, INT64_MAX}), CloseTo(f64({1, 0.5, 0.5, 3, 3})));
  CHECK_THAT(factors(Cycle{6, 2, 0.2, 0.5}, {0, 1, 2, 3, 4, 5, 6, 8}),
             CloseTo(f64({0.2, 0.6, 1, 0.6, 0.2, 0.1, 0.2, 1})));
  CHECK_THAT(factors(Poly{4, 2}, {0, 2, 4, 9}), CloseTo(f64({1, 0.25, 0, 0})));
  CHECK_THAT(factors(SameDiffPoly{4, 2}, {0, 2, 4, 9}), CloseTo(f64({1, 2.25, 0, 0})));
  CHECK_THAT(factors(SameDiffCycle{7, 2, 0.2, 0.5}, {0, 1, 2, 3, 4, 5, 6, 7}),
             CloseTo(f64({0.2, 0.6, 1, 0.6, 0.4, 0.2, 0.1, 0.2})));
  CHECK_THAT(factors(Cosine{6, 0.2}, {0, 2, 3, 6, 9}), CloseTo(f64({1, 0.8, 0.6, 0.2, 0.2})));
  CHECK(learningRateAt({Sgd{1}, Exponential{0.5}, ScheduleUnit::epoch, 20}, {.steps = 9, .epochs = 2}) == 0.125);
}

TEST_CASE("settings out of range are refused by name", "[training]") {
  SameDiff sd;
  CHECK_FAILS(sd.setTrainingConfig({Sgd{-1}}), "updater.learningRate must be a finite number of at least 0, not -1");
  CHECK_FAILS(sd.setTrainingConfig({Adam{.beta2 = 1}}), "updater.beta2 must be at least 0 and below 1, not 1");
  CHECK_FAILS(sd.setTrainingConfig({.l2 = kNan}), "l2 must be");
  CHECK_FAILS(sd.setTrainingConfig({.batchSize = 0}), "batchSize must be at least 1");
  CHECK_FAILS(sd.setTrainingConfig({.schedule = schedule::Cosine{}}), "schedule.length must be at least 1");
  CHECK_FAILS(sd.setTrainingConfig({.schedule = schedule::Cycle{4, 3}}), "no room");
  CHECK_FAILS(sd.setTrainingConfig({.schedule = schedule::Map{{{1, -1}}}}), "schedule.factors");
  CHECK_FAILS(sd.setTrainingConfig({.unregularized = {"a,b"}}), "write ? for a comma");
}

TEST_CASE("settings are read from text", "[training]") {
  const TrainingConfig config = withSettings({Adam{0.5}}, {{"Updater", "ADAM"},
                                                           {"updater.beta1", "8e-1"},
                                                           {"schedule", "map"},
                                                           {"schedule.factors", "3:0.5,9:0"},
                                                           {"shuffle", "false"}});
  CHECK(std::get<Adam>(config.updater).learningRate == 0.5);
  CHECK(std::get<Adam>(config.updater).beta1 == 0.8);
  CHECK(std::get<schedule::Map>(config.schedule).factors == std::map<int64_t, double>{{3, 0.5}, {9, 0}});
  CHECK_FALSE(config.shuffle);
  CHECK(std::get<RmsProp>(withSettings(config, {{"updater", "RmsProp"}}).updater).learningRate == 0.1);

  CHECK_FAILS(withSettings({}, {{"updater", "adan"}}), R"(updater: "adan" is none of sgd, nesterovs)");
  CHECK_FAILS(withSettings({}, {{"updater.momentum", "0.9"}}), "the updater adam and the schedule fixed have no such");
  CHECK_FAILS(withSettings({}, {{"l2", "0,1"}}), R"(l2: "0,1" is not a number)");
  CHECK_FAILS(withSettings({}, {{"batchSize", "1.5"}}), "not a whole number");
}

TEST_CASE("the name of each kind of updater and schedule leads to its type", "[training]") {
  const auto kindOf = [](const TrainingConfig& config, const std::string& setting) {
    const TrainingSettings settings = toSettings(config);
    return std::map(settings.begin(), settings.end()).at(setting) + ' ';
  };
  std::string names;
  for (const Updater& updater : std::vector<Updater>{AdaBelief{}, AdaDelta{}, AdaGrad{}, Adam{}, AdaMax{}, AdamW{},
                                                     AMSGrad{}, Nadam{}, Nesterovs{}, NoOp{}, RmsProp{}, Sgd{}}) {
    names += kindOf({updater}, "updater");
  }
  using namespace schedule;
  for (const RateSchedule& curve :
       std::vector<RateSchedule>{Cosine{}, Cycle{}, Exponential{}, Fixed{}, Inverse{}, Map{}, Poly{}, SameDiffCycle{},
                                 SameDiffPoly{}, Sigmoid{}, Step{}}) {
    names += kindOf({.schedule = curve}, "schedule");
  }
  CHECK(names ==
        "adabelief adadelta adagrad adam adamax adamw amsgrad nadam nesterovs noop rmsprop sgd "
        "cosine cycle exponential fixed inverse map poly samediff-cycle samediff-poly sigmoid step ");
}

TEST_CASE_METHOD(ScratchFolder, "the configuration and what is frozen are saved with the graph", "[training]") {
  const TrainingConfig config{AdamW{1.0 / 3, 0.8, 0.7, 1e-5, 0.2},
                              schedule::Cycle{9, 2, 0.3, 0.4},
                              ScheduleUnit::epoch,
                              5,
                              7,
                              false,
                              true,
                              2,
                              9,
                              8,
                              7,
                              0.01,
                              0.02,
                              0.03,
                              false,
                              {"*/b", "é%"},
                              true};
  for (const std::string name : {"model.ddg", "model.txtpb", "model.json"}) {
    SameDiff original = classifier(config);
    original.freeze({"hidden/w"});
    original.save(path() / name);
    SameDiff loaded = SameDiff::load(path() / name);
    CHECK(std::get<AdamW>(loaded.getTrainingConfig().updater).learningRate == 1.0 / 3);
    CHECK(toSettings(loaded.getTrainingConfig()) == toSettings(config));
    original.fit(examples(30), 3);
    loaded.fit(examples(30), 3);
    checkSame(weightsOf(loaded), weightsOf(original));
  }
}

TEST_CASE("a new learning rate, schedule or batch size needs no new step", "[training]") {
  CHECK(compileAlike({}, {.updater = Adam{0.5}, .schedule = schedule::Cosine{9}, .warmUpSteps = 3, .batchSize = 5}));
  CHECK_FALSE(compileAlike({}, {Adam{.beta1 = 0.5}}));
  CHECK_FALSE(compileAlike({}, {.l2 = 1}));
}
