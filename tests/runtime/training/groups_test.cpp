// Parameter groups.

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/reduce.h>

#include "runtime/training/settings.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Two variables, "body/w" and "head/w", each of which trains as that of `bowl` does.
SameDiff twoBowls(const TrainingConfig& config) {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {"batch", 2});
  for (const std::string name : {"body/w", "head/w"})
    sd.addLossVariable(mean(sum(square(sd.var(name, f64({0.5, -1})) - x), {1})));
  sd.setTrainingConfig(config);
  return sd;
}

Tensor afterSteps(SameDiff sd, const std::string& variable) {
  for (const double target : {3.0, -2.0, 0.25, 1.0}) sd.fitBatch({{"x", f64({1, 2}, {target, 2})}});
  return sd.getArrForVarName(variable);
}

}  // namespace

TEST_CASE("a group trains as a model with its settings does", "[training]") {
  const TrainingConfig common{
      .updater = AdamW{0.1}, .schedule = schedule::Exponential{0.7}, .warmUpSteps = 3, .l2 = 0.2, .weightDecay = 0.3};
  const std::vector<std::pair<ParameterGroup, TrainingSettings>> cases = {
      {{"head/*"}, {}},
      {{"head/*", AdamW{0.5}}, {{"updater.learningRate", "0.5"}}},
      {{"head/w", Nesterovs{}}, {{"updater", "nesterovs"}}},
      {{.pattern = "h*", .weightDecay = 0}, {{"weightDecay", "0"}, {"updater.weightDecay", "0"}}},
      {{.pattern = "h*", .l1 = 0.4, .l2 = 0}, {{"l1", "0.4"}, {"l2", "0"}}}};
  for (const auto& [group, settings] : cases) {
    CAPTURE(settings);
    TrainingConfig config = common;
    config.groups = {group};
    CHECK_THAT(afterSteps(twoBowls(config), "head/w"), CloseTo(afterSteps(bowl(withSettings(common, settings)), "w")));
    CHECK_THAT(afterSteps(twoBowls(config), "body/w"), CloseTo(afterSteps(bowl(common), "w")));
  }
}

TEST_CASE("a variable belongs to the first group that matches, and may still be unregularized", "[training]") {
  const TrainingConfig config{.unregularized = {"head/*"}, .groups = {{"head/*", Sgd{0.1}, 0.5}, {"*", Sgd{0.2}, 0.5}}};
  CHECK_THAT(afterSteps(twoBowls(config), "head/w"), CloseTo(afterSteps(bowl({Sgd{0.1}}), "w")));
  CHECK_THAT(afterSteps(twoBowls(config), "body/w"),
             CloseTo(afterSteps(bowl({.updater = Sgd{0.2}, .weightDecay = 0.5}), "w")));
}

TEST_CASE("a group's rate changes without a new step, and follows a rename", "[training]") {
  const TrainingConfig still{.groups = {{"head/w", Sgd{0}}}};
  const TrainingConfig moving{.groups = {{"head/w", Sgd{0.5}}}};
  CHECK(compileAlike(still, moving));
  CHECK_FALSE(compileAlike(still, {.groups = {{"head/w", Adam{0}}}}));
  CHECK(learningRateAt({.warmUpSteps = 4}, {}, moving.groups[0]) == 0.125);

  SameDiff sd = twoBowls(still);
  sd.fitBatch({{"x", f64({1, 2}, {3, 2})}});
  CHECK_THAT(sd.getArrForVarName("head/w"), CloseTo(f64({0.5, -1})));
  sd.setTrainingConfig(moving);
  sd.fitBatch({{"x", f64({1, 2}, {3, 2})}});
  CHECK_THAT(sd.getArrForVarName("head/w"), CloseTo(f64({3, 2})));
  sd.renameVariable("head/w", "top");
  sd.fitBatch({{"x", f64({1, 2}, {7, 8})}});
  CHECK_THAT(sd.getArrForVarName("top"), CloseTo(f64({7, 8})));
}

TEST_CASE_METHOD(ScratchFolder, "groups and their state go through a checkpoint", "[training]") {
  const TrainingConfig config{.groups = {{"hidden/[wx]", RmsProp{0.01}}, {.pattern = "*/b", .l2 = 0.5}}};
  SameDiff original = classifier(config);
  original.fit(examples(40));
  original.saveCheckpoint(path() / "run.ddg");
  SameDiff loaded = SameDiff::load(path() / "run.ddg");
  CHECK(toSettings(loaded.getTrainingConfig()) == toSettings(config));
  original.fit(examples(40));
  loaded.fit(examples(40));
  checkSame(weightsOf(loaded), weightsOf(original));
  CHECK_FAILS(classifier({}).fit(examples(40), {.resumeFrom = path() / "run.ddg"}),
              R"(the updater adam with rmsprop for "hidden/[wx]", not adam)");
}

TEST_CASE("a group goes with its last variable", "[training]") {
  SameDiff tied = twoBowls({.groups = {{"head/*"}, {"body/*"}}});
  tied.tieVariables({"body/w", "head/w"});
  SameDiff fixed = twoBowls({.groups = {{"head/*"}, {"body/*"}}});
  fixed.convertToConstants({"head/w"});
  for (SameDiff* sd : {&tied, &fixed}) {
    CHECK(sd->getTrainingConfig().groups.size() == 1);
    CHECK(sd->fitBatch({{"x", f64({1, 2}, {0.5, 0})}}) == 2);
  }
}

TEST_CASE("groups are read from text", "[training]") {
  const TrainingConfig config = withSettings(
      {Adam{.beta1 = 0.5}},
      {{"groups[A*].updater.learningRate", "2"}, {"Groups[a*].Updater", "sgd"}, {"groups[c].weightDecay", "3"}});
  REQUIRE(config.groups.size() == 3);
  CHECK(std::get<Adam>(config.groups[0].updater.value()).learningRate == 2);
  CHECK(std::get<Adam>(config.groups[0].updater.value()).beta1 == 0.5);
  CHECK(std::holds_alternative<Sgd>(config.groups[1].updater.value()));
  CHECK_FALSE(config.groups[2].updater);
  CHECK(withSettings(config, {{"groups", "c,A*"}}).groups.at(0).weightDecay == 3);
  CHECK(withSettings(config, {{"groups", ""}}).groups.empty());
  CHECK_FALSE(withSettings(config, {{"groups[a*].updater", "inherited"}}).groups[1].updater);
  CHECK_FAILS(withSettings(config, {{"groups[a*].updater.beta1", "0"}}), "groups[a*]: with the updater sgd, it has no");
  CHECK_FAILS(withSettings(config, {{"groups[a*]", "0"}}), "is not of the form groups[PATTERN].SETTING");
}

TEST_CASE("a wrong group is named", "[training]") {
  CHECK_FAILS(twoBowls({.groups = {{"haed/*"}}}), R"(no variable matches "haed/*"; did you mean "head/w"?)");
  CHECK_FAILS(twoBowls({.groups = {{"*"}, {"head/*"}}}), R"("head/*" is empty, since earlier ones such as "*")");
  CHECK_FAILS(twoBowls({.groups = {{"*"}, {"*"}}}), "two parameter groups have the pattern");
  CHECK_FAILS(twoBowls({.groups = {{""}}}), "needs a pattern");
  CHECK_FAILS(twoBowls({.groups = {{"*", Sgd{-1}}}}), "groups[*].updater.learningRate must be");
  CHECK_FAILS(twoBowls({.groups = {{.pattern = "*", .l2 = kNan}}}), "groups[*].l2 must be");

  SameDiff sd = twoBowls({.groups = {{"head/*"}}});
  sd.renameVariable("head/w", "top");
  CHECK_FAILS(sd.fitBatch({{"x", f64({1, 2}, {3, 2})}}), R"(no variable matches "head/*")");
}
