#include <nlohmann/json.hpp>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/runtime/training/models.h"
#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Words = std::vector<std::string>;

namespace {

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Also holds the classifier as net.ddg, with its layers that train differently as noisy.ddg, and its data.
struct Training : Workbench {
  Training() {
    classifier({.batchSize = 8}).save(path() / "net.ddg");
    classifier({.batchSize = 8}, Layers::withNormAndDropout).save(path() / "noisy.ddg");
    saveArrays(examples(100), path() / "train.npz");
    saveArrays(examples(50, 2), path() / "test.npz");
  }

  nlohmann::json report(const Words& flags) const {
    return nlohmann::json::parse(output(Words{"graph-train", "--json"} + flags));
  }
  TensorMap weightsIn(const std::string& name) const { return weightsOf(SameDiff::load(path() / name)); }

  /// Runs a command in the background, and the shell's `action` as soon as `file` exists. The command is $!.
  Outcome disturbed(const Words& command, const std::string& file, const std::string& action) const {
    const std::string script =
        R"("$@" & until [ -e "$0" ] || ! kill -0 $!; do sleep 0.01; done; )" + action + "; wait $!";
    return runProgram(Words{"sh", "-c", script, file} + command, path());
  }

  /// The words that start two ranks on this machine. Skips the test if there is no MPI.
  static Words twoRanks() {
    const std::string cache = readFile(buildFolder() / "CMakeCache.txt");
    const std::string key = "MPIEXEC_EXECUTABLE:FILEPATH=";
    if (!std::filesystem::exists(buildFolder() / "lib/libdodiff_mpi.so")) SKIP("dodiff was built without MPI");
    const size_t start = cache.find(key) + key.size();
    return {cache.substr(start, cache.find('\n', start) - start),
            "--allow-run-as-root",
            "--oversubscribe",
            "--mca",
            "pml",
            "ob1",
            "--mca",
            "btl",
            "self,sm",
            "-n",
            "2"};
  }

  const std::string tool = buildFolder() / "bin/graph-train";
  const Words quadratic = {"model.txtpb", "--data", "batch.npz", "--updater", "SGD", "--lr", "0.0625"};
  /// Long enough to be disturbed.
  const Words longRun = {"--data", "train.npz", "--steps", "20000", "--threads", "1", "--save", "out.ddg"};
};

}  // namespace

TEST_CASE_METHOD(Training, "graph-train reports each step's loss and saves the weights", "[tools]") {
  const nlohmann::json one = report(quadratic + Words{"--loss", "loss", "--steps", "2", "--no-shuffle"});
  CHECK(one["losses"] == nlohmann::json{5, 1.65625});
  CHECK(one["compile_ms"] > 0);

  CHECK(output(Words{"graph-train", "--wrt", "b", "--save", "out.ddg"} + quadratic) ==
        "epoch 1: loss 5\nloss 5 in step 1, 5 in step 1\n");
  CHECK_THAT(weightsIn("out.ddg").at("b"), equalTo(f32({9.875, 19.75})));
  CHECK_THAT(weightsIn("out.ddg").at("w"), equalTo(f32({2, 2}, {1, 2, 3, 4})));
}

TEST_CASE_METHOD(Training, "what the flags leave out comes from the model", "[tools]") {
  report({"net.ddg", "--data", "train.npz", "--updater", "adamw", "--set", "updater.beta1=0.5", "--schedule", "cosine",
          "--epochs", "2", "--freeze", "hidden/*", "--save", "out.ddg"});
  SameDiff expected = SameDiff::load(path() / "out.ddg");
  const TrainingConfig config = expected.getTrainingConfig();
  CHECK(std::get<AdamW>(config.updater).beta1 == 0.5);
  CHECK(std::get<schedule::Cosine>(config.schedule).length == 26);
  CHECK(config.batchSize == 8);
  CHECK(expected.trainableVariables().size() == 2);
  CHECK_THAT(f32(report({"out.ddg", "--data", "train.npz"})["losses"].get<std::vector<double>>()),
             CloseTo(f32(expected.fit(examples(100)).stepLosses)));
}

TEST_CASE_METHOD(Training, "graph-train attaches a loss, validates and plots", "[tools]") {
  const Words common = {"net.ddg", "--data",       "train.npz", "--lr",     "0.05",  "--epochs",
                        "8",       "--validation", "test.npz",  "--output", "logits"};
  const nlohmann::json attached = report(common + Words{"--attach-loss", "cross-entropy", "--plot", "loss.svg"});
  CHECK(attached["losses"] == report(common)["losses"]);
  CHECK(attached["validation_losses"].size() == 8);
  CHECK(attached["accuracy"] > 0.8);
  CHECK(attached["auc"] > 0.9);
  CHECK_THAT(readFile(path() / "loss.svg"), StartsWith("<svg") && ContainsSubstring(">validation<"));

  // y is [[14, 26], [16, 28]].
  saveArrays({{"x", f32({2, 2}, {1, 1, 0, 2})}, {"t", f64({2, 2}, {0, 1, 1, 0})}}, path() / "t.npz");
  const auto firstLoss = [&](const std::string& kind) {
    return f32({}, {report({"model.txtpb", "--data", "t.npz", "--output", "y", "--labels", "t", "--attach-loss",
                            kind})["losses"][0]
                        .get<double>()});
  };
  CHECK_THAT(firstLoss("mean-squared-error"), CloseTo(f32({}, {457.5})));
  CHECK_THAT(firstLoss("mean-absolute-error"), CloseTo(f32({}, {20.5})));
  CHECK_THAT(firstLoss("binary-cross-entropy"), CloseTo(f32({}, {10.5})));
  CHECK_THAT(firstLoss("cross-entropy"), CloseTo(f32({}, {6.0000061})));
}

TEST_CASE_METHOD(Training, "an attached cross-entropy takes the logits behind a softmax or sigmoid", "[tools]") {
  using Ending = std::function<SDVariable(const SDVariable&)>;
  const auto losses = [&](const std::string& kind, int64_t classes, const Tensor& labels, const Ending& ending) {
    SameDiff sd;
    const SDVariable w = sd.var("w", randomTensor(DType::f32, {4, classes}, 1, {-40, 40}));
    sd.setOutputs({ending(mmul(sd.placeHolder("x", DType::f32, {"batch", 4}), w))});
    sd.save(path() / "ending.ddg");
    saveArrays({{"x", examples(6).at("x")}, {"label", labels}}, path() / "six.npz");
    return f32(report({"ending.ddg", "--data", "six.npz", "--validation", "six.npz", "--steps", "3", "--lr", "1",
                       "--attach-loss", kind})["losses"]
                   .get<std::vector<double>>());
  };
  const Tensor classes = i64({0, 1, 2, 2, 1, 0});
  const Tensor expected = losses("cross-entropy", 3, classes, identity);
  for (const Ending& ending :
       std::vector<Ending>{[](const SDVariable& z) { return nn::softmax(z); },
                           [](const SDVariable& z) { return identity(castTo(nn::logSoftmax(z), DType::f16)); },
                           [](const SDVariable& z) { return reshape(nn::softmax(expandDims(z, {2}), 1), {-1, 3}); },
                           [](const SDVariable& z) { return expandDims(nn::softmax(z), {2, 3}); }, nn::sigmoid}) {
    CHECK_THAT(losses("cross-entropy", 3, classes, ending), CloseTo(expected));
  }

  for (const Ending& ending :
       std::vector<Ending>{[](const SDVariable& z) { return exp(nn::logSoftmax(z)); },
                           [](const SDVariable& z) { return log(clipByValue(nn::softmax(z), 1e-7, 1)); },
                           [](const SDVariable& z) { return nn::dropout(nn::softmax(z), {.rate = 0}); },
                           [](const SDVariable& z) {
                             const SDVariable powers = exp(z - max(z, {1}, KeepDims::yes));
                             return powers / sum(powers, {1}, KeepDims::yes);
                           }}) {
    CHECK_THAT(losses("cross-entropy", 3, classes, ending), CloseTo(expected));
  }

  const Tensor truths = i64({0, 1, 1, 0, 1, 0});
  const Tensor binary = losses("binary-cross-entropy", 1, truths, identity);
  for (const std::string kind : {"binary-cross-entropy", "cross-entropy"})
    CHECK_THAT(losses(kind, 1, truths, [](const SDVariable& z) { return squeeze(nn::sigmoid(z), {1}); }),
               CloseTo(binary));
  const auto secondOfTwo = [](const SDVariable& z) {
    return stridedSlice(nn::softmax(concat({z * 0, z}, 1)), {0, 1}, {INT64_MAX, 2}, {1, 1});
  };
  CHECK_THAT(losses("binary-cross-entropy", 1, truths, secondOfTwo), CloseTo(binary));
}

TEST_CASE_METHOD(Training, "graph-train pads sequences, and its losses and scores skip the padding", "[tools]") {
  tagger({.batchSize = 4}).save(path() / "tagger.ddg");
  const TensorMap data = collate(sentences(11));
  saveArrays(data, path() / "words.npz");
  const Words common = {"tagger.ddg", "--data", "words.npz", "--validation", "words.npz", "--output", "logits"};
  const auto lossesOf = [](const nlohmann::json& run) { return f32(run["losses"].get<std::vector<double>>()); };
  SameDiff expected = tagger({.batchSize = 4});
  const Tensor losses = f32(expected.fit(data).stepLosses);
  Evaluation classes;
  expected.evaluate(data, "logits", "label", {classes});
  for (const Words& flags : {Words{"--pad", "ids=5", "--pad", "label=-100"}, Words{"--attach-loss", "cross-entropy"}}) {
    const nlohmann::json run = report(common + flags);
    CHECK_THAT(lossesOf(run), CloseTo(losses));
    CHECK(run["accuracy"] == classes.accuracy());
  }
  report(common + Words{"--schedule", "cosine", "--save", "out.ddg", "--epochs", "1", "--bench", "0.001"});
  CHECK(std::get<schedule::Cosine>(SameDiff::load(path() / "out.ddg").getTrainingConfig().schedule).length == 3);
  CHECK_THAT(complaint(Words{"graph-train", "--pad", "idz=0"} + common),
             ContainsSubstring(R"(no array "idz.lengths")"));
  CHECK_THAT(complaint(Words{"graph-train", "--pad", "ids=x"} + common, 2), ContainsSubstring("NAME=NUMBER"));
}

TEST_CASE_METHOD(Training, "each attached loss is the mean over the labels that count", "[tools]") {
  const auto run = [&](const std::string& kind, int64_t width, const Tensor& labels, const Words& flags = {}) {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 4, 1});
    sd.setOutputs({mmul(x, sd.var("w", Tensor::zeros(DType::f32, {1, width})))});
    sd.save(path() / "zero.ddg");
    saveArrays(
        {{"x", f32({3, 1}, {1, 2, 3})}, {"x.lengths", i64({1, 2})}, {"label", labels}, {"label.lengths", i64({1, 2})}},
        path() / "two.npz");
    const Words command = {"zero.ddg", "--data",        "two.npz", "--validation", "two.npz", "--lr",
                           "0",        "--attach-loss", kind};
    const nlohmann::json found = report(command + flags);
    return f32({found["losses"][0].get<double>(), found["validation_losses"][0].get<double>(),
                found[found.contains("mse") ? "mse" : "accuracy"].get<double>()});
  };
  CHECK_THAT(run("mean-squared-error", 1, f32({1, 2, 4})), CloseTo(f32({7, 7, 7})));
  CHECK_THAT(run("mean-absolute-error", 1, f32({1, 9, 3}), {"--ignore-label", "9"}), CloseTo(f32({2, 2, 5})));
  const double two = std::log(2);
  CHECK_THAT(run("binary-cross-entropy", 1, i64({0, -100, 1})), CloseTo(f32({two, two, 0.5})));
  CHECK_THAT(run("cross-entropy", 2, i64({0, -100, 1})), CloseTo(f32({two, two, 0.5})));
  CHECK_THAT(run("cross-entropy", 2, i64({0, 7, 0}), {"--ignore-label", "7"}), CloseTo(f32({two, two, 1})));
  CHECK_THAT(run("cross-entropy", 2, f32({3, 2}, {1, 0, 0, 1, 1, 0})), CloseTo(f32({two, two, 2.0 / 3})));
}

TEST_CASE_METHOD(Training, "labels of the wrong range or kind are refused before training", "[tools]") {
  const auto commandFor = [&](const std::string& kind, int64_t width, const Tensor& labels) {
    SameDiff sd;
    mmul(sd.placeHolder("x", DType::f32, {"batch", 4}), sd.var("w", Tensor::zeros(DType::f32, {4, width})));
    sd.save(path() / "linear.ddg");
    saveArrays({{"x", examples(3).at("x")}, {"label", labels}}, path() / "three.npz");
    return Words{"graph-train", "linear.ddg", "--data", "three.npz", "--attach-loss", kind};
  };
  const auto checkRefused = [&](const Words& command, const std::string& label, const std::string& range) {
    CHECK_THAT(complaint(command),
               ContainsSubstring(R"(example 1, where the array "label" holds )" + label) && ContainsSubstring(range));
  };
  checkRefused(commandFor("binary-cross-entropy", 1, i64({1, -1, 1})), "-1", "binary labels, 0 to 1");
  checkRefused(commandFor("cross-entropy", 1, i64({-100, 2, 1})), "2", "binary labels, 0 to 1");
  checkRefused(commandFor("cross-entropy", 2, i64({-100, 2, 1})), "2", "2 classes, 0 to 1");
  checkRefused(commandFor("cross-entropy", 2, f32({3, 2}, {1, 0, 0, 255, 0, 1})), "255", "one-hot");

  const Words command = commandFor("binary-cross-entropy", 1, f32({0.25, -1, 1})) + Words{"--ignore-label", "-1"};
  output(command);
  CHECK_THAT(complaint(command + Words{"--validation", "test.npz"}), ContainsSubstring("validation: example"));
  CHECK_THAT(complaint(command + Words{"--validation", sourceFolder() / "tests/graph/io/data/mixed.npz"}),
             ContainsSubstring(R"(array "label": the array holds pickled Python objects)"));
}

TEST_CASE_METHOD(Training, "a loss is attached to no loss, and to no labels of another rank", "[tools]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 4});
  const SDVariable scores = mmul(x, sd.var("w", randomTensor(DType::f32, {4, 3}, 1))).rename("scores");
  sd.setLossVariables({mean(scores * sd.placeHolder("label", DType::f32, {"batch", 3}))});
  sd.save(path() / "own.ddg");
  const Words command = {"graph-train", "own.ddg", "--data", "train.npz", "--attach-loss", "cross-entropy"};
  CHECK_THAT(complaint(command), ContainsSubstring("is its loss; choose the predictions with --output"));
  CHECK_THAT(complaint(command + Words{"--output", "scores"}), ContainsSubstring("give the labels another name"));
}

TEST_CASE_METHOD(Training, "graph-train checks its output paths before the first step", "[tools]") {
  // `complaint` also checks that no epoch's loss is printed.
  const Words net = {"graph-train", "net.ddg", "--data", "train.npz"};
  for (const Words& flags : std::vector<Words>{{"--save", "absent/out.ddg"},
                                               {"--save", "out.xyz"},
                                               {"--checkpoint", "out.onnx"},
                                               {"--plot", "absent/loss.svg"},
                                               {"--plot", "loss.png"},
                                               {"--trace", "absent/trace.json"},
                                               {"--trace", "out.json", "--save", "./out.json"}}) {
    CHECK_THAT(complaint(net + flags), ContainsSubstring(flags[1]));
  }
  for (const std::string flag : {"--save", "--checkpoint", "--plot"})
    CHECK_THAT(complaint(net + Words{flag, ""}, 2), ContainsSubstring(flag + ": the path is empty"));
}

TEST_CASE_METHOD(Training, "graph-train saves what it has when a run fails", "[tools]") {
  const Words command = {"graph-train", "net.ddg", "--json", "--no-shuffle", "--save", "out.ddg"};
  SECTION("at a NaN in the data") {
    TensorMap data = examples(100);
    data.at("x").mutableValues<float>()[size_t{4} * 42] = kNan;
    saveArrays(data, path() / "bad.npz");
    CHECK_THAT(complaint(command + Words{"--data", "bad.npz"}),
               ContainsSubstring("example 42 holds NaN") && ContainsSubstring("after step 5 is in out.ddg"));
    const TensorMap rescued = weightsIn("out.ddg");
    output(command + Words{"--data", "train.npz", "--steps", "5"});
    checkSame(rescued, weightsIn("out.ddg"));

    output(command + Words{"--data", "train.npz", "--resume"});
    const TensorMap resumed = weightsIn("out.ddg");
    output(command + Words{"--data", "train.npz"});
    checkSame(resumed, weightsIn("out.ddg"));
    // A finished model is not replaced by an unfinished one.
    complaint(command + Words{"--data", "bad.npz"});
    checkSame(resumed, weightsIn("out.ddg"));
  }
  SECTION("after it has diverged, which spoils no earlier checkpoint") {
    output(command + Words{"--data", "train.npz", "--checkpoint", "out.checkpoint.ddg"});
    const std::string earlier = readFile(path() / "out.checkpoint.ddg");
    const Words steep = {"--data", "train.npz", "--updater", "sgd", "--weight-decay", "1e9", "--lr", "1"};
    CHECK_THAT(complaint(command + steep), ContainsSubstring("a checkpoint is in out.checkpoint.failed.ddg"));
    CHECK(readFile(path() / "out.checkpoint.ddg") == earlier);
    CHECK(SameDiff::load(path() / "out.checkpoint.failed.ddg").getTrainingProgress().steps > 0);
  }
  SECTION("at the timeout") {
    CHECK_THAT(complaint(command + Words{"--data", "train.npz", "--steps", "2000000000", "--timeout", "2"}),
               ContainsSubstring("--resume goes on from out.checkpoint.ddg"));
    checkSame(weightsIn("out.ddg"), weightsIn("out.checkpoint.ddg"));
  }
  SECTION("since its folder is gone") {
    std::filesystem::create_directory(path() / "runs");
    const Words saving = {"env",       "TMPDIR=.", tool,         "net.ddg",      "--data",
                          "train.npz", "--epochs", "2000000000", "--checkpoint", "runs/run.ddg"};
    const Outcome outcome = disturbed(saving, "runs/run.ddg", "mv runs moved");
    CHECK(outcome.status == 1);
    const size_t name = outcome.err.rfind("graph-train-");
    REQUIRE(name != std::string::npos);
    CHECK(SameDiff::load(path() / linesOf(outcome.err.substr(name))[0]).getTrainingProgress().steps > 13);
  }
}

TEST_CASE_METHOD(Training, "graph-train leaves the base out of its checkpoints on request", "[tools]") {
  TensorMap data = examples(100);
  data.at("x").mutableValues<float>()[size_t{4} * 42] = kNan;
  saveArrays(data, path() / "bad.npz");
  saveArrays(examples(100), path() / "good.npz");
  const Words flags = {"--freeze", "hidden/*", "--no-shuffle", "--batch-size", "8", "--without-base"};
  const Words command = Words{"graph-train", "net.ddg", "--save", "out.ddg"} + flags;
  CHECK_THAT(complaint(command + Words{"--data", "bad.npz"}), ContainsSubstring("goes on from out.checkpoint.ddg"));
  CHECK_THAT(complaint({"graph-dump", "out.checkpoint.ddg"}), ContainsSubstring("a checkpoint without its base"));
  output(command + Words{"--data", "good.npz", "--resume"});
  const TensorMap resumed = weightsIn("out.ddg");
  output(command + Words{"--data", "good.npz", "--checkpoint", "run.ddg"});
  checkSame(resumed, weightsIn("out.ddg"));

  classifier({}, Layers::plain, 7).save(path() / "other.ddg");
  CHECK_THAT(
      complaint(Words{"graph-train", "other.ddg", "--data", "good.npz", "--checkpoint", "run.ddg", "--resume"} + flags),
      ContainsSubstring(R"("hidden/w": the checkpoint is of another base)"));
  CHECK_THAT(complaint(command + Words{"--checkpoint", "net.ddg"}), ContainsSubstring("would replace the base"));
}

TEST_CASE_METHOD(Training, "graph-train times and profiles a step", "[tools]") {
  const nlohmann::json timed = report(quadratic + Words{"--bench", "0.01"});
  CHECK(timed["median_ms"] > 0);
  CHECK(timed["losses"] == nlohmann::json::array({5}));
  CHECK_THAT(output(Words{"graph-train", "--profile"} + quadratic), ContainsSubstring("GFLOP/s"));
}

TEST_CASE_METHOD(Training, "graph-train names what is wrong", "[tools]") {
  const Words net = {"graph-train", "net.ddg", "--data", "train.npz"};
  CHECK_THAT(complaint({"graph-train", "net.ddg", "--data", "batch.npz"}), ContainsSubstring(R"(no array "label")"));
  CHECK_THAT(complaint(net + Words{"--updater", "adan"}), ContainsSubstring(R"("adan" is none of)"));
  CHECK_THAT(complaint(net + Words{"--wrt", "x"}), ContainsSubstring(R"("x" is neither)"));
  CHECK_THAT(complaint(net + Words{"--updater", "sgd", "--lr", "1e39"}), ContainsSubstring("step 1: "));
  complaint(net + Words{"--steps", "1", "--epochs", "1"}, 2);
  complaint(net + Words{"--lr", "fast"}, 2);
  complaint(net + Words{"--set", "l2"}, 2);
}

TEST_CASE_METHOD(Training, "a run that is interrupted or killed resumes to the same bits", "[tools]") {
  const Words command = Words{tool, "noisy.ddg", "--resume"} + longRun;
  REQUIRE(runProgram(command, path()).status == 0);
  const std::string expected = readFile(path() / "out.ddg");
  std::filesystem::remove(path() / "out.ddg");

  SECTION("by Ctrl-C, which saves a checkpoint") {
    // The first line of the log shows that training has begun.
    const Words logged = Words{"sh", "-c", R"(exec "$@" >log)", "sh"} + command;
    const Outcome outcome = disturbed(logged, "log", "until [ -s log ]; do sleep 0.01; done; kill -INT $!");
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, ContainsSubstring("--resume goes on from out.checkpoint.ddg"));
  }
  SECTION("by SIGKILL") {
    const Words saving = {"--checkpoint", "out.checkpoint.ddg", "--checkpoint-every", "1"};
    CHECK(disturbed(command + saving, "out.checkpoint.ddg", "kill -KILL $!").status == 128 + 9);
  }
  CHECK(SameDiff::load(path() / "out.checkpoint.ddg").getTrainingProgress().steps > 0);
  CHECK_FALSE(std::filesystem::exists(path() / "out.ddg"));
  CHECK(runProgram(command, path()).status == 0);
  CHECK(readFile(path() / "out.ddg") == expected);
}

TEST_CASE_METHOD(Training, "two MPI ranks match one process", "[tools][mpi]") {
  const Words flags = {"net.ddg", "--data", "train.npz", "--batch-size", "9", "--epochs", "2"};
  const Outcome shared =
      runProgram(twoRanks() + Words{tool, "--distributed", "--json", "--save", "two.ddg"} + flags, path());
  CAPTURE(shared.err);
  REQUIRE(shared.status == 0);
  const auto lossesOf = [](const nlohmann::json& json) { return f32(json["losses"].get<std::vector<double>>()); };
  CHECK_THAT(lossesOf(nlohmann::json::parse(shared.out)),
             CloseTo(lossesOf(report(flags + Words{"--save", "one.ddg"}))));
  checkSame(weightsIn("two.ddg"), weightsIn("one.ddg"), {1e-4, 1e-5});
}

TEST_CASE_METHOD(Training, "no rank of a failed run exits before the run is saved", "[tools][mpi]") {
  TensorMap data = examples(100);
  data.at("x").mutableValues<float>()[size_t{4} * 42] = kNan;
  saveArrays(data, path() / "bad.npz");
  // Rank 1 lists the files when it ends, and rank 0 waits for that list.
  const std::string script = R"("$@"; [ $OMPI_COMM_WORLD_RANK = 0 ] || { ls >list; mv list files; }
                                until [ -e files ]; do sleep 0.01; done; exit 1)";
  const Words lister = {"sh", "-c", script, "sh"};
  const Words command = {tool, "net.ddg", "--data", "bad.npz", "--no-shuffle", "--distributed", "--save", "out.ddg"};
  const Outcome outcome = runProgram(twoRanks() + lister + command, path());
  CHECK(outcome.status != 0);
  CHECK_THAT(readFile(path() / "files"), ContainsSubstring("out.ddg") && ContainsSubstring("out.checkpoint.ddg"));
}

TEST_CASE_METHOD(Training, "an MPI job that loses a rank fails, and resumes to the same bits", "[tools][mpi]") {
  // Each rank leaves its process id in a file.
  const Words command = twoRanks() + Words{"sh", "-c", R"(echo $$ >"rank$OMPI_COMM_WORLD_RANK"; exec "$@")", "sh"} +
                        Words{tool, "noisy.ddg", "--distributed", "--resume"} + longRun;
  REQUIRE(runProgram(command, path()).status == 0);
  const std::string expected = readFile(path() / "out.ddg");
  std::filesystem::remove(path() / "out.ddg");
  const Words saving = {"--checkpoint", "out.checkpoint.ddg"};
  CHECK(disturbed(command + saving, "out.checkpoint.ddg", "kill -KILL $(cat rank1)").status != 0);
  CHECK_FALSE(std::filesystem::exists(path() / "out.ddg"));
  CHECK(runProgram(command, path()).status == 0);
  CHECK(readFile(path() / "out.ddg") == expected);
}

TEST_CASE_METHOD(Workbench, "variables that a flag ties are trained as one", "[tools][ties]") {
  SameDiff model;
  const SDVariable a = model.var("a", f32({10}));
  model.setLossVariables({a + model.var("b", f32({20})) * 2});
  model.save(path() / "two.ddg");
  output(
      {"graph-train", "two.ddg", "--tie", "a,b", "--updater", "sgd", "--lr", "1", "--steps", "1", "--save", "one.ddg"});
  CHECK(output({"graph-run", "one.ddg", "--output", "b"}) == "\"b\": f32[1] 7\n");
}

TEST_CASE_METHOD(Training, "graph-train takes parameter groups, and keeps an average", "[tools]") {
  SameDiff expected = classifier(
      {.updater = Sgd{0.1}, .batchSize = 8, .groups = {{"*/b", AdaGrad{0.2}}, {"head/*", Sgd{0.5}}}, .emaDecay = 0.9});
  expected.fit(examples(100));
  const Words start = {"net.ddg", "--data", "train.npz"};
  report(start + Words{"--group-lr", "*/b=0.2", "--group-lr", "head/*=0.5", "--updater", "sgd", "--lr", "0.1"} +
         Words{"--set", "groups[*/b].updater=adagrad", "--ema", "0.9", "--checkpoint", "run.ddg"} +
         Words{"--save", "last.ddg", "--save-ema", "mean.ddg"});
  checkSame(weightsIn("last.ddg"), weightsOf(expected));
  checkSame(weightsIn("mean.ddg"), weightsOf(expected.averaged()));

  report({"run.ddg", "--adopt-ema", "--steps", "0", "--save", "adopted.ddg"});
  checkSame(weightsIn("adopted.ddg"), weightsIn("mean.ddg"));
  const Words command = Words{"graph-train"} + start;
  CHECK_THAT(complaint(command + Words{"--group-lr", "haed/*=1"}),
             ContainsSubstring(R"(no variable matches "haed/*")"));
  CHECK_THAT(complaint(command + Words{"--save-ema", "none.ddg"}), ContainsSubstring("--save-ema needs --ema"));
  CHECK_THAT(complaint(command + Words{"--adopt-ema"}), ContainsSubstring("there is no average"));
}
