#include <dodiff/listeners.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Every kind of state matters for it.
SameDiff model(int64_t accumulation = 1) {
  return classifier(
      {.updater = Adam{0.3}, .schedule = schedule::Cosine{40}, .batchSize = 4, .accumulation = accumulation},
      Layers::withNormAndDropout);
}

std::optional<TensorMap> drawn(const BatchRequest& request) {
  return request.index < 3 ? std::optional(examples(4, request.seed + request.index)) : std::nullopt;
}

struct Crash {};

/// Throws in the call of that number to any of its hooks.
Listener crashAt(int event) {
  const auto left = std::make_shared<int>(event);
  const Listener::Hook hook = [left](FitState&) {
    if ((*left)-- == 0) throw Crash();
  };
  return {hook, hook, hook, hook};
}

}  // namespace

TEST_CASE("a run that breaks off at any point resumes to the same bits", "[training]") {
  const auto check = [](const DataSet& data, int64_t accumulation, const std::string& name) {
    const ScratchFolder folder;
    FitOptions options{.epochs = 20, .validation = examples(6, 5), .resumeFrom = folder / name};
    options.listeners = {listeners::checkpoints(folder / name, {.everySteps = 1}),
                         listeners::earlyStopping({.patience = 1})};
    SameDiff unbroken = model(accumulation);
    const History expected = unbroken.fit(data, options);
    REQUIRE(expected.epochLosses.size() < 20);

    for (size_t event = 0; event < expected.stepLosses.size() + expected.epochLosses.size() + 2; ++event) {
      CAPTURE(accumulation, name, event);
      std::filesystem::remove(folder / name);
      FitOptions crashing = options;
      crashing.listeners.push_back(crashAt(static_cast<int>(event)));
      CHECK_THROWS_AS(model(accumulation).fit(data, crashing), Crash);
      SameDiff resumed = model(accumulation);
      const History history = resumed.fit(data, options);
      checkSame(weightsOf(resumed), weightsOf(unbroken));
      CHECK(history.stepLosses == expected.stepLosses);
      CHECK(history.epochLosses == expected.epochLosses);
      CHECK(history.validationLosses == expected.validationLosses);
    }
  };
  check(examples(10), 1, "run.ddg");
  check(drawn, 2, "run.json");
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint loads as a model that trains on, and a plain save has no state",
                 "[training]") {
  SameDiff original = model();
  original.fit(examples(10), {.steps = 4});
  original.saveCheckpoint(path() / "checkpoint.txtpb");
  original.save(path() / "plain.ddg");
  SameDiff loaded = SameDiff::load(path() / "checkpoint.txtpb");
  CHECK(loaded.fit(examples(10), 2).epochLosses == original.fit(examples(10), 2).epochLosses);
  checkSame(weightsOf(loaded), weightsOf(original));
  CHECK(SameDiff::load(path() / "plain.ddg").getTrainingProgress().steps == 0);
}

TEST_CASE_METHOD(ScratchFolder, "the checkpoint of another run is refused", "[training]") {
  const FitOptions options{.resumeFrom = path() / "run.ddg"};
  model().save(options.resumeFrom);
  CHECK_FAILS(model().fit(examples(10), options), "run.ddg: it is a model, but not a checkpoint");

  SameDiff twice = model();
  twice.fit(examples(10));
  twice.saveCheckpoint(options.resumeFrom);
  CHECK_FAILS(classifier({}).fit(examples(10), options), "another model, which also has the variable");
  CHECK_FAILS(bowl({}).fit(examples(10), options), R"(it has no variable "w" of type f64[2])");
  CHECK_FAILS(classifier({Sgd{}}).fit(examples(10), options), "the updater adam, not sgd");
  CHECK_FAILS(twice.fit(examples(10), options), "began after step 0, but this one begins after step 3");

  twice.fit(examples(10));
  twice.saveCheckpoint(options.resumeFrom);
  CHECK_FAILS(model().fit(examples(10), options), "began after step 3, but this one begins after step 0");
}

TEST_CASE_METHOD(ScratchFolder, "the last good checkpoint stays when the loss turns NaN", "[training]") {
  SameDiff sd = bowl({.batchSize = 1, .shuffle = false});
  const FitOptions options{.listeners = {listeners::checkpoints(path() / "run.ddg", {.everySteps = 1})}};
  CHECK_FAILS(sd.fit({{"x", f64({3, 2}, {1, 2, 3, 4, kNan, kNan})}}, options), "step 3: the loss is NaN");
  CHECK(fileNames() == std::vector<std::string>{"run.ddg"});

  const TensorMap mended = {{"x", f64({3, 2}, {1, 2, 3, 4, 5, 6})}};
  CHECK(sd.fit(mended, {.resumeFrom = path() / "run.ddg"}).stepLosses.size() == 3);
  SameDiff unbroken = bowl({.batchSize = 1, .shuffle = false});
  unbroken.fit(mended);
  checkSame(weightsOf(sd), weightsOf(unbroken));

  const FitOptions nowhere{.listeners = {listeners::checkpoints(path() / "absent/run.ddg")}};
  CHECK_FAILS(sd.fit({{"x", f64({1, 2}, {1, 2})}}, nowhere), "cannot write the file");
  CHECK(sd.getTrainingProgress().steps == 3);
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint of format version 1 goes on as it says, and a wrong one is named",
                 "[training]") {
  const std::string text = R"(format_version: 1
    training_settings { name: "updater" value: "nesterovs" }
    training_settings { name: "updater.momentum" value: "0.5" }
    training_settings { name: "schedule" value: "map" }
    training_settings { name: "schedule.factors" value: "7:10" }
    frozen: "f"
    training_state {
      steps: 7 history { step_losses: 1 epoch_losses: 1 epoch_ends: 1 }
      updaters { variable: "w" updates: 7 tensors { name: "velocity" tensor { type: "f32[]" reals: -4 } } }
    }
    graph {
      nodes { op: "variable" outputs: "w" tensor { type: "f32[]" reals: 10 } }
      nodes { op: "variable" outputs: "f" tensor { type: "f32[]" reals: 2 } }
      nodes { op: "mul" inputs: ["w", "f"] outputs: "loss" }
    })";
  const auto trained = [&](const std::string& from, const std::string& to) {
    SameDiff sd = SameDiff::load(write("run.txtpb", std::string(text).replace(text.find(from), from.size(), to)));
    sd.fit({});
    return weightsOf(sd);
  };
  checkSame(trained("", ""), {{"w", f32({}, {6})}, {"f", f32({}, {2})}});
  CHECK_FAILS(trained("steps: 7", "steps: -7"), "training_state: -7 is not a count");
  CHECK_FAILS(trained("epoch_ends: 1", "epoch_ends: 2"), "do not fit together");
  CHECK_FAILS(trained(R"(frozen: "f")", R"(frozen: "loss")"), R"(frozen: there is no variable named "loss")");
  CHECK_FAILS(trained(R"("f32[]" reals: -4)", R"("f32[1]" reals: -4)"), R"("velocity" for "w" is f32[1])");
  CHECK_FAILS(trained("0.5", "2"), "the model's training settings: updater.momentum must be");
}
