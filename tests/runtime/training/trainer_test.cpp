#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/listeners.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Two players, "a/" and "b/", one behind the other. "b/" minimizes "up", and "a/" minimizes "down".
SameDiff game(Layers layers = Layers::plain) {
  SameDiff sd;
  const auto player = [&](const std::string& name, const SDVariable& x) {
    const NameScope scope = sd.withNameScope(name);
    const SDVariable y = tanh(mmul(x, sd.var("w", DType::f64, {4, 4}, init::xavier())));
    if (layers == Layers::plain) return y;
    const auto filled = [&](const char* part, double value) {
      return sd.var(part, Tensor::full(DType::f64, {4}, value));
    };
    const std::vector<SDVariable> v = {filled("scale", 1), filled("bias", 0), filled("mean", 0), filled("variance", 1)};
    return nn::dropout(nn::batchNorm(y, v[0], v[1], v[2], v[3]), {.rate = 0.2});
  };
  const SDVariable score = player("b", player("a", sd.placeHolder("x", DType::f64, {"batch", 4})));
  mean(square(score - 1)).rename("up");
  mean(square(score + 1)).rename("down");
  return sd;
}

const TensorMap& positions() {
  static const TensorMap data = {{"x", randomTensor(DType::f64, {8, 4}, 1)}};
  return data;
}

const TrainingConfig kFirst{.updater = Adam{0.1}, .schedule = schedule::Cosine{20}, .batchSize = 4};
const TrainingConfig kSecond{.updater = RmsProp{0.01}, .batchSize = 4};

struct Players {
  explicit Players(SameDiff& sd) : a(sd.trainer("down", {"a/*"}, kFirst)), b(sd.trainer("up", {"b/*"}, kSecond)) {}

  void play(int rounds) const {
    for (int round = 0; round < rounds; ++round) {
      a.fitBatch(positions());
      b.fitBatch(positions());
      b.fitBatch(positions());
    }
  }

  Trainer a;
  Trainer b;
};

/// A turn as it is made without trainers.
void turn(SameDiff& sd, const std::string& loss, const std::string& pattern, const TrainingConfig& config) {
  sd.setLossVariables({loss});
  sd.freeze({"*"});
  sd.unfreeze({pattern});
  sd.setTrainingConfig(config);
  sd.fitBatch(positions());
}

/// While it lives, no graph can be built, and so nothing can be compiled.
ScopedLimits withoutCompiling() { return ScopedLimits({.nodes = 1}); }

}  // namespace

TEST_CASE("each trainer has its own loss, variables, schedule and updater state", "[training]") {
  SameDiff sd = game();
  const Players players(sd);
  players.play(3);
  CHECK(players.a.getTrainingProgress().steps == 3);
  CHECK(players.b.getTrainingProgress().steps == 6);
  CHECK(sd.getTrainingProgress().steps == 0);
  CHECK(toSettings(players.b.getTrainingConfig()) == toSettings(kSecond));
  CHECK(players.b.loss().name() == "up");
  CHECK(players.b.trainableVariables().at(0).name() == "b/w");

  // Two models that hand each other their weights.
  SameDiff a = game();
  SameDiff b = game();
  for (int round = 0; round < 3; ++round) {
    turn(a, "down", "a/*", kFirst);
    b.setArrayForVariable("a/w", a.getArrForVarName("a/w"));
    turn(b, "up", "b/*", kSecond);
    turn(b, "up", "b/*", kSecond);
    a.setArrayForVariable("b/w", b.getArrForVarName("b/w"));
  }
  checkSame(weightsOf(sd), weightsOf(a), {1e-12, 1e-12});
}

TEST_CASE("trainers of one variable each keep a state for it", "[training]") {
  SameDiff sd;
  const SDVariable w = sd.var("w", f64({}, {0}));
  const TrainingConfig config{.updater = Nesterovs{.learningRate = 1, .momentum = 0.5}};
  const Trainer first = sd.trainer(w * 2, {w}, config);
  const Trainer second = sd.trainer(first.loss(), {w}, config);
  for (const auto& [trainer, expected] : {std::pair(first, -3.0), {second, -6.0}, {first, -9.5}, {second, -13.0}}) {
    trainer.fitBatch({});
    CHECK(w.getArr().item<double>() == expected);
  }
  first.resetTraining();
  CHECK(first.getTrainingProgress().steps == 0);
  CHECK(second.getTrainingProgress().steps == 2);
  sd.resetTraining();
  CHECK(second.getTrainingProgress().steps == 0);
}

TEST_CASE("alternating between trainers compiles nothing, even as the graph grows", "[training]") {
  SameDiff sd = game(Layers::withNormAndDropout);
  const Players players(sd);
  players.play(1);
  square(sd.getVariable("up"));
  players.a.setTrainingConfig({.updater = Adam{0.05}});
  const ScopedLimits limits = withoutCompiling();
  CHECK_NOTHROW(players.play(2));
  sd.freeze({"a/scale"});
  CHECK_THROWS(players.play(1));
}

TEST_CASE("alternating by losses and freezing keeps the steps that recur", "[training]") {
  // In the second case both steps update one variable with one state.
  for (const std::string pattern : {"b/*", "*"}) {
    CAPTURE(pattern);
    const auto round = [&](SameDiff& sd, bool forgets) {
      turn(sd, "down", "a/*", {Adam{0.1}});
      if (forgets) sd.setCompileOptions({});
      turn(sd, "up", pattern, {Adam{.learningRate = 0.1, .beta1 = 0.5}});
    };
    SameDiff sd = game();
    SameDiff expected = game();
    for (int i = 0; i < 4; ++i) round(expected, true);
    for (int i = 0; i < 2; ++i) round(sd, false);
    const ScopedLimits limits = withoutCompiling();
    for (int i = 0; i < 2; ++i) round(sd, false);
    checkSame(weightsOf(sd), weightsOf(expected));
  }
}

TEST_CASE("a kept step does not return to an updater state that another has replaced", "[training]") {
  SameDiff sd = game();
  SameDiff expected = game();
  for (int i = 0; i < 6; ++i) {
    const TrainingConfig& config = i % 2 == 0 ? kFirst : kSecond;
    turn(sd, "up", "*", config);
    expected.setCompileOptions({});
    turn(expected, "up", "*", config);
  }
  checkSame(weightsOf(sd), weightsOf(expected));
}

TEST_CASE("a batch norm uses the batch for all trainers, and only its own moves the statistics", "[training]") {
  SameDiff sd = game(Layers::withNormAndDropout);
  const Trainer trainer = sd.trainer("up", {"b/w", "b/scale"});
  const TensorMap before = weightsOf(sd);
  SameDiff shifted = sd.dup();
  shifted.setArrayForVariable("a/mean", Tensor::full(DType::f64, {4}, 5));
  SameDiff frozen = shifted.dup();
  frozen.freeze({"a/*"});

  const double loss = trainer.fitBatch(positions());
  CHECK(shifted.trainers().at(0).fitBatch(positions()) == loss);
  CHECK(frozen.trainers().at(0).fitBatch(positions()) != loss);
  const std::set<std::string> moved = {"b/w", "b/scale", "b/mean", "b/variance"};
  for (const auto& [name, value] : weightsOf(sd)) {
    CAPTURE(name);
    CHECK(std::ranges::equal(value.bytes(), before.at(name).bytes()) != moved.contains(name));
  }
}

TEST_CASE("trainers draw their own random numbers and orders", "[training]") {
  const auto lossesOf = [](Layers layers, bool otherRunsFirst) {
    SameDiff sd = game(layers);
    const TrainingConfig still{.updater = Sgd{0}, .batchSize = 2};
    const Trainer first = sd.trainer("up", {"b/w"}, still);
    const Trainer second = sd.trainer("up", {"b/w"}, still);
    const std::vector<double> other = otherRunsFirst ? first.fit(positions()).stepLosses : std::vector<double>();
    return std::pair(other, second.fit(positions()).stepLosses);
  };
  for (const Layers layers : {Layers::plain, Layers::withNormAndDropout}) {
    const auto [first, second] = lossesOf(layers, true);
    CHECK(first != second);
    CHECK(lossesOf(layers, false).second == second);
  }
  SameDiff sd = game(Layers::withNormAndDropout);
  const double loss = sd.trainer("up", {"b/w"}, {Sgd{0}}).fitBatch(positions());
  CHECK(sd.trainer("up", {"b/w"}, {Sgd{0}}).fitBatch(positions()) != loss);
}

TEST_CASE("a trainer's fit accumulates, validates and reports its own progress", "[training]") {
  const auto trained = [](int64_t accumulation) {
    SameDiff sd = game();
    const Players players(sd);
    players.a.setTrainingConfig({.batchSize = 8 / accumulation, .accumulation = accumulation});
    const Listener::Hook reply = [&](FitState& fit) {
      CHECK(fit.progress.steps == players.b.getTrainingProgress().steps + 1);
      players.b.fitBatch(positions());
      CHECK_FAILS(players.b.fit(positions()), "a listener cannot call fit");
      CHECK_FAILS(fit.model.removeTrainer(players.a), "a listener cannot call removeTrainer");
    };
    const History history =
        players.a.fit(positions(), {.epochs = 3, .validation = positions(), .listeners = {{.stepDone = reply}}});
    CHECK_THAT(sd.outputSingle(positions(), "down"),
               CloseTo(f64({}, {history.validationLosses.at(2)}), {1e-12, 1e-12}));
    return weightsOf(sd);
  };
  checkSame(trained(2), trained(1), {1e-9, 1e-9});
}

TEST_CASE("trainers go on through moves, edits and copies", "[training]") {
  SameDiff expected = game();
  Players(expected).play(4);

  SameDiff original = game();
  const Players players(original);
  players.play(1);
  SameDiff sd = std::move(original);
  players.play(1);
  // These give the variables and the losses other ids.
  sd.replace("up", sd.getVariable("up") * 1);
  sd.setOutputs({"down"});
  sd.removeUnused();
  players.play(1);
  SameDiff copy = sd.dup();
  players.play(1);
  Players(copy).play(1);
  checkSame(weightsOf(sd), weightsOf(expected));
  checkSame(weightsOf(copy), weightsOf(expected));
}

TEST_CASE("a trainer follows its variables when they are tied, untied, frozen or fixed", "[training]") {
  SameDiff sd;
  const SDVariable u = sd.var("u", f64({}, {1}));
  const SDVariable v = sd.var("v", f64({}, {1}));
  const SDVariable doubled = u * 2;
  const SDVariable w = sd.var("w", f64({}, {1}));
  const Trainer trainer = sd.trainer(doubled + (v * 3) + (w * 4), {v, w}, {Sgd{1}});
  trainer.fitBatch({});
  sd.tieVariables({w, u});
  trainer.fitBatch({});
  checkSame(weightsOf(sd), {{"v", f64({}, {-5})}, {"w", f64({}, {-9})}});
  sd.untieVariable("u");
  sd.freeze({v});
  trainer.fitBatch({});
  checkSame(weightsOf(sd), {{"u", f64({}, {-11})}, {"v", f64({}, {-5})}, {"w", f64({}, {-13})}});
  sd.convertToConstants({"u", "w"});
  CHECK_FAILS(trainer.fitBatch({}), "depends on no variable of the trainer that is not frozen");
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint resumes all trainers to the same bits", "[training]") {
  for (const char* name : {"run.ddg", "run.txtpb", "run.json"}) {
    SameDiff unbroken = game(Layers::withNormAndDropout);
    unbroken.removeTrainer(unbroken.trainer("up", {"*"}));
    const Players players(unbroken);
    players.play(2);
    unbroken.saveCheckpoint(path() / name);
    players.play(2);

    SameDiff loaded = SameDiff::load(path() / name);
    Players(loaded).play(2);
    CHECK(loaded.trainers().size() == 2);
    checkSame(weightsOf(loaded), weightsOf(unbroken));

    SameDiff rebuilt = game(Layers::withNormAndDropout);
    rebuilt.restoreCheckpoint(path() / name);
    const Players again(rebuilt);
    again.play(1);
    rebuilt.restoreCheckpoint(path() / name);
    again.play(2);
    checkSame(weightsOf(rebuilt), weightsOf(unbroken));
  }

  SameDiff other = game(Layers::withNormAndDropout);
  other.trainer("up", {"*"});
  other.trainer("up", {"b/*"});
  CHECK_FAILS(other.restoreCheckpoint(path() / "run.ddg"), R"(its trainer 2, for the loss "down", has another loss)");

  SameDiff::load(path() / "run.ddg").save(path() / "plain.ddg");
  SameDiff plain = SameDiff::load(path() / "plain.ddg");
  CHECK(plain.trainers().at(1).getTrainingProgress().steps == 0);
  CHECK(toSettings(plain.trainers().at(1).getTrainingConfig()) == toSettings(kSecond));
}

TEST_CASE_METHOD(ScratchFolder, "a trainer's fit resumes, with the trainer that its listener runs", "[training]") {
  const auto run = [&](const std::string& name, size_t steps) {
    SameDiff sd = game(Layers::withNormAndDropout);
    const Players players(sd);
    const Listener reply{.stepDone = [&](FitState&) { players.b.fitBatch(positions()); }};
    players.a.fit(positions(), {.epochs = 3,
                                .listeners = {reply, stopAfter(steps), listeners::checkpoints(path() / name)},
                                .resumeFrom = path() / name});
    return weightsOf(sd);
  };
  run("broken.ddg", 3);
  checkSame(run("broken.ddg", 0), run("whole.ddg", 0));
}

TEST_CASE("a trainer that cannot work says why", "[training]") {
  SameDiff sd = game();
  CHECK_FAILS(sd.trainer("up", {"b/v*"}), R"(no variable matches "b/v*")");
  CHECK_FAILS(sd.trainer(sd.getVariable("up") > 0, {"b/*"}), "must be floating-point");
  CHECK_FAILS(sd.trainer(sum(sd.getVariable("a/w")), {"b/*"}), "depends on no variable of the trainer");
  CHECK_FAILS(sd.trainer("up", {"b/*"}, {.batchSize = 0}), "batchSize");
  CHECK(sd.trainers().empty());
  CHECK_FAILS(Trainer().fitBatch({}), "the Trainer is empty");

  const Players players(sd);
  CHECK_FAILS(game().removeTrainer(players.a), "belongs to another SameDiff");
  sd.removeTrainer(players.a);
  CHECK_FAILS(players.a.fitBatch(positions()), "has been removed");
  CHECK_NOTHROW(players.b.fitBatch(positions()));
  sd = game();
  CHECK_FAILS(players.b.fitBatch(positions()), "SameDiff has been destroyed");
}
