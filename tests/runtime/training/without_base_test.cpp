#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/listeners.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr int64_t kWidth = 128;
constexpr size_t kMatrixBytes = kWidth * kWidth * sizeof(float);
constexpr CheckpointContents kWithoutBase{.withoutBase = true};

/// A trained "gain" behind four matrices: "w", which is frozen and large enough to be held packed; "codes", of
/// integers; the constant "table"; and a constant without a name, which `seed` changes. "shift" is a small constant.
SameDiff adapted(uint64_t seed = 0) {
  SameDiff sd;
  const auto matrix = [](uint64_t number) { return randomTensor(DType::f32, {kWidth, kWidth}, number, {-0.1, 0.1}); };
  SDVariable x = mmul(sd.placeHolder("x", DType::f32, {"batch", kWidth}), sd.var("w", matrix(1)));
  x = mmul(x, castTo(sd.var("codes", randomTensor(DType::i32, {kWidth, kWidth}, 2, {-1, 2})), DType::f32));
  x = mmul(x, sd.constant("table", matrix(3)));
  x = mmul(x, sd.constant(matrix(4 + seed))) + sd.constant("shift", f32({}, {1}));
  sd.setLossVariables({mean(square((x * sd.var("gain", Tensor::ones(DType::f32, {kWidth}))) - 2)).rename("loss")});
  sd.freeze({"w"});
  sd.setTrainingConfig({.updater = Adam{0.01}, .batchSize = 4});
  return sd;
}

const TensorMap& rows() {
  static const TensorMap data = {{"x", randomTensor(DType::f32, {8, kWidth}, 0)}};
  return data;
}

class WithoutBase : public ScratchFolder {
 public:
  /// Saves a checkpoint, and returns how many of the large matrices it holds.
  size_t matricesSaved(const SameDiff& sd) const {
    sd.saveCheckpoint(file, kWithoutBase);
    return std::filesystem::file_size(file) / kMatrixBytes;
  }

  std::filesystem::path file = path() / "run.ddg";
};

}  // namespace

TEST_CASE_METHOD(WithoutBase, "a checkpoint without the base is small, and resumes to the same bits", "[training]") {
  SameDiff unbroken = adapted();
  const History expected = unbroken.fit(rows(), 3);
  for (const char* name : {"run.ddg", "run.txtpb", "run.json"}) {
    CAPTURE(name);
    const Listener saver = listeners::checkpoints(path() / name, {.withoutBase = true});
    for (const size_t steps : {1, 3}) {
      adapted().fit(rows(), {.epochs = 3, .listeners = {stopAfter(steps), saver}, .resumeFrom = path() / name});
      CHECK(std::filesystem::file_size(path() / name) < kMatrixBytes / 2);
    }
    SameDiff resumed = adapted();
    CHECK(resumed.fit(rows(), {.epochs = 3, .listeners = {saver}, .resumeFrom = path() / name}).stepLosses ==
          expected.stepLosses);
    checkSame(weightsOf(resumed), weightsOf(unbroken));

    SameDiff restored = adapted();
    restored.restoreCheckpoint(path() / name);
    checkSame(weightsOf(restored), weightsOf(unbroken));
    CHECK(restored.fitBatch(rows()) == unbroken.dup().fitBatch(rows()));
    CHECK_FAILS(SameDiff::load(path() / name), "it is a checkpoint without its base; set up the model");
  }
}

TEST_CASE_METHOD(WithoutBase, "another base is refused by name, and nothing changes", "[training]") {
  SameDiff trained = adapted();
  trained.fit(rows());
  CHECK(matricesSaved(trained) == 0);
  for (const std::string name : {"w", "codes", "table", "shift"}) {
    SameDiff other = adapted();
    Tensor value = other.getArrForVarName(name);
    value.mutableBytes().front() ^= std::byte{1};
    other.setArrayForVariable(name, value);
    const TensorMap before = weightsOf(other);
    const std::string fault =
        '"' + name + "\": the checkpoint is of another base, in which this weight has other values";
    CHECK_FAILS(other.restoreCheckpoint(file), fault);
    CHECK_FAILS(other.fit(rows(), {.resumeFrom = file}), fault);
    checkSame(weightsOf(other), before);
    CHECK(other.getTrainingProgress().steps == 0);
  }
  CHECK_FAILS(adapted(1).restoreCheckpoint(file), "the model has no f32[128,128] constant with these values");
  CHECK_FAILS(bowl({}).restoreCheckpoint(file), "in which this weight is f32[128,128], not f64[2]");
  CHECK_FAILS(classifier({}).restoreCheckpoint(file),
              R"("w": the checkpoint is of another base: the model has no such)");
}

TEST_CASE_METHOD(WithoutBase, "what has changed since training began is not left out", "[training]") {
  SameDiff sd = adapted();
  SameDiff restored = adapted();
  SECTION("a variable that was trained, and frozen later") {
    sd.unfreeze({"w"});
    sd.fit(rows());
    sd.freeze({"w"});
    sd.resetTraining();
    sd = sd.dup();
  }
  SECTION("one that has become a constant") {
    sd.unfreeze({"w"});
    sd.fit(rows());
    for (SameDiff* model : {&sd, &restored}) model->convertToConstants({"w"});
  }
  SECTION("one that was minimized") { sd.minimize("loss", {"w"}, rows(), {.maxIterations = 2}); }
  SECTION("weights that were set") {
    sd.fit(rows());
    sd.setArrayForVariable("table", sd.getArrForVarName("w"));
    sd.setArrayForVariable("shift", f32({}, {3}));
  }
  CHECK(matricesSaved(sd) == 1);
  restored.restoreCheckpoint(file);
  CHECK_THAT(restored.outputSingle(rows(), "loss"), equalTo(sd.outputSingle(rows(), "loss")));
  // Nor by the next checkpoint of the model that was restored.
  CHECK(matricesSaved(restored) == 1);
}

TEST_CASE_METHOD(WithoutBase, "running statistics that have moved are not left out once they are frozen",
                 "[training]") {
  SameDiff sd = classifier({}, Layers::withNormAndDropout);
  sd.freeze({"hidden/*"});
  sd.fit(examples(10));
  sd.freeze({"norm/*"});
  sd.saveCheckpoint(file, kWithoutBase);
  SameDiff restored = classifier({}, Layers::withNormAndDropout);
  restored.restoreCheckpoint(file);
  checkSame(weightsOf(restored), weightsOf(sd));
}

TEST_CASE_METHOD(WithoutBase, "the base stays what it is through edits and whole checkpoints", "[training]") {
  SameDiff sd = adapted();
  CHECK(matricesSaved(sd) == 0);
  sd.fit(rows());
  sd.saveCheckpoint(path() / "whole.ddg");
  sd.restoreCheckpoint(path() / "whole.ddg");
  sd.untieVariable("gain");
  CHECK(matricesSaved(sd) == 0);

  const SameDiff loaded = SameDiff::load(path() / "whole.ddg");
  CHECK(matricesSaved(loaded) == 0);
  CHECK_FAILS(loaded.saveCheckpoint(path() / "." / "whole.ddg", kWithoutBase), "the base was loaded from this file");
}

TEST_CASE_METHOD(WithoutBase, "an adapter is saved alone, with its average, until it is merged", "[training]") {
  const auto withAdapter = [] {
    SameDiff sd = adapted();
    sd.addLora({"w"}, {.rank = 2});
    sd.setTrainingConfig({.updater = Adam{0.01}, .emaDecay = 0.5});
    return sd;
  };
  SameDiff sd = withAdapter();
  sd.fit(rows(), 2);
  CHECK(matricesSaved(sd) == 0);
  SameDiff restored = withAdapter();
  restored.restoreCheckpoint(file);
  for (SameDiff* model : {&sd, &restored}) model->fit(rows());
  checkSame(weightsOf(restored.averaged()), weightsOf(sd.averaged()));
  sd.mergeLora();
  CHECK(matricesSaved(sd) == 1);
}

TEST_CASE_METHOD(WithoutBase, "what no trainer has chosen is base, also when it is quantized", "[training]") {
  const auto quantized = [] {
    SameDiff sd = adapted();
    sd.setOutputs({"loss"});
    sd.setLossVariables({});
    sd.unfreeze({"w"});
    CHECK_FALSE(sd.quantize({.exclude = {"w"}}).weights.empty());
    return sd;
  };
  SameDiff sd = quantized();
  const Trainer trainer = sd.trainer("loss", {"gain"});
  trainer.fit(rows());
  sd.saveCheckpoint(file, kWithoutBase);
  CHECK(std::filesystem::file_size(file) < kWidth * kWidth);
  SameDiff restored = quantized();
  restored.restoreCheckpoint(file);
  CHECK(restored.trainers().at(0).fitBatch(rows()) == trainer.fitBatch(rows()));
}
