// Runs the C++ code of the README and the manual. CMake cuts it out of the pages, and numbers the pieces of each.

#include <array>
#include <iostream>
#include <numbers>
#include <sstream>

#include <dodiff/dodiff.h>

#include "ops/support/elementwise.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

/// A current folder with the files that the pages name, and a quiet std::cout.
class Desk : ScratchFolder {
 public:
  Desk() {
    fs::current_path(path());
    for (const char* name : {"train.npz", "test.npz", "digits.npz"}) saveArrays(examples, name);
  }
  ~Desk() {
    fs::current_path(earlier_);
    std::cout.rdbuf(console_);
  }

  TensorMap examples = {{"x", randomTensor(DType::f32, {96, 64}, 0)},
                        {"label", randomTensor(DType::i64, {96}, 1, {0, 10})}};
  std::ostringstream printed;

 private:
  fs::path earlier_ = fs::current_path();
  std::streambuf* console_ = std::cout.rdbuf(printed.rdbuf());
};

struct Classifier : Desk {
  SameDiff sd;
  SDVariable hidden =
      mmul(sd.placeHolder("x", DType::f32, {"batch", 64}), sd.var("layer4.w", DType::f32, {64, 8}, init::xavier()));
  SDVariable logits =
      mmul(hidden + sd.var("stem", DType::f32, {8}), sd.var("head/w", DType::f32, {8, 10})).rename("logits");
  SDVariable probabilities = nn::softmax(logits).rename("probabilities");
  SDVariable cost = loss::sparseSoftmaxCrossEntropy(logits, sd.placeHolder("label", DType::i64, {"batch"}));
};

/// Stands in for the downloaded encoder, with its inputs and its output. Each feature is the token's number, scaled.
struct WithEncoder : Desk {
  WithEncoder() {
    SameDiff sd;
    const auto input = [&](const char* name) { return sd.placeHolder(name, DType::i64, {"batch_size", "length"}); };
    const SDVariable tokens = (input("input_ids") * input("attention_mask")) + input("token_type_ids");
    const SDVariable scale = sd.var("scale", Tensor::full(DType::f32, {384}, 1.0 / 128));
    (expandDims(castTo(tokens, DType::f32), {2}) * scale).rename("last_hidden_state");
    fs::create_directories("minilm/onnx");
    sd.save("minilm/onnx/model.onnx");
  }
};

// These two are whole programs.
namespace readme {
#include <README-1.inc>
}
namespace serving {
#include <serving-1.inc>
}

#include <extending-1.inc>
#include <extending-2.inc>

}  // namespace

TEST_CASE("each piece of the manual's code is run here", "[manual]") {
  const std::string tests = readFile(sourceFolder() / "tests/manual_test.cpp");
  for (const fs::path& piece : fs::directory_iterator(buildFolder() / "tests/manual")) {
    INFO(piece.filename());
    CHECK(tests.find(fmt::format("#include <{}>", piece.filename().string())) != std::string::npos);
  }
}

TEST_CASE_METHOD(Desk, "the README's example", "[manual]") {
  fs::create_directory_symlink(sourceFolder() / "docs", "docs");
  CHECK(readme::main() == 0);
  CHECK(printed.str().find("slope: f32[1797,64]") != std::string::npos);
  CHECK(SameDiff::load("model.ddg").outputSingle(loadArrays("docs/examples/digits.npz"), "cost").item<float>() < 0.3);
}

TEST_CASE_METHOD(Desk, "the tutorial", "[manual]") {
#include <tutorial-1.inc>
#include <tutorial-2.inc>
#include <tutorial-3.inc>
#include <tutorial-4.inc>
#include <tutorial-5.inc>
  CHECK_FAILS(mmul(x, w2), "f32[32,1]");
  CHECK(std::abs(cosine - std::cos(0.5)) < 0.02);
  CHECK(std::abs(value[0] - std::sin(1)) < 0.01);
  CHECK(SameDiff::load("curve.onnx").outputs().size() == 2);
}

TEST_CASE_METHOD(Classifier, "the page on training", "[manual]") {
#include <training-1.inc>
  CHECK(history.epochLosses.back() < history.epochLosses.front());
  const std::vector<fs::path> files = {"train.npz", "test.npz"};
#include <training-4.inc>
  CHECK(sd.getTrainingProgress().steps == std::ssize(history.stepLosses) + 20);
#include <training-6.inc>
  CHECK(sd.trainableVariables().size() == 2);
  const TensorMap& test = examples;
#include <training-8.inc>
  CHECK(roc.auc() > 0.5);
}

TEST_CASE("the section on sequences", "[manual]") {
  SameDiff sd = tagger({});
  const std::vector<std::pair<Tensor, Tensor>> corpus = {{i64({2, 3}), i64({0, 1})}, {i64({4, 5, 2}), i64({2, 2, 0})}};
#include <training-5.inc>
  CHECK(sd.getTrainingProgress().steps == 3);
}

TEST_CASE_METHOD(Classifier, "the sections on parameter groups and the average", "[manual]") {
  sd.setLossVariables({cost});
#include <training-2.inc>
  CHECK(sd.getTrainingConfig().groups.size() == 2);
#include <training-3.inc>
  CHECK_THAT(SameDiff::load("averaged.ddg").getArrForVarName("head/w"), equalTo(sd.getArrForVarName("head/w")));
}

TEST_CASE_METHOD(Desk, "the section on several trainers", "[manual]") {
  SameDiff sd;
  const SDVariable gap = mean(sd.placeHolder("x", DType::f32, {"batch", 64})) - sd.var("generator/w", f32({1}));
  const SDVariable generatorLoss = gap * sd.var("critic/w", f32({0}));
  const SDVariable criticLoss = -generatorLoss;
  const TensorMap batch = {{"x", examples.at("x")}};
#include <training-9.inc>
  CHECK(SameDiff::load("gan.ddg").trainers().at(0).getTrainingProgress().steps == 100);
  CHECK(sd.getArrForVarName("generator/w").item<float>() < 1);
}

TEST_CASE("the section on shared weights", "[manual]") {
  SameDiff sd;
  const auto weights = [&](const std::string& name) { return sd.var(name, DType::f32, {2}); };
  const SDVariable scale = weights("norm.weight");
  sd.setOutputs({(weights("embedding") * scale) + (weights("head") / scale)});
#include <training-7.inc>
  CHECK(sd.hasVariable("norm.weight_1"));
  CHECK(sd.trainableVariables().size() == 3);
}

TEST_CASE_METHOD(Classifier, "the pages on files and on embedding", "[manual]") {
#include <file-format-1.inc>
  const Executable executable = sd.compile({logits});
  const TensorMap& feeds = examples;
#include <embedding-1.inc>
  CHECK_THAT(loadArray("logits.npy"), equalTo(results.at("logits")));
}

TEST_CASE_METHOD(Classifier, "the page on memory", "[manual]") {
  const Tensor expected = sd.outputSingle(examples, logits);
#include <memory-1.inc>
  CHECK_THAT(sd.outputSingle(examples, logits), equalTo(expected));
}

TEST_CASE_METHOD(Classifier, "the page on quantizing", "[manual]") {
  sd.getVariable("head/w").setArray(randomTensor(DType::f32, {8, 10}, 2));
  sd.setOutputs({logits});
#include <quantization-1.inc>
  CHECK(report.bytesAfter < report.bytesBefore / 2);
  CHECK(report.changes.at("logits") > 0);
  CHECK(report.changes.at("logits") < 0.05);
}

TEST_CASE_METHOD(WithEncoder, "the page on serving", "[manual]") {
  CHECK(serving::main() == 0);
  CHECK(std::abs(std::stod(printed.str()) - (101.0 / 128)) < 1e-5);
}

TEST_CASE_METHOD(Desk, "the page on weights", "[manual]") {
  imported(R"((float[1,4] x) => (float[1,4] y) <float[1] "net.w" = {1}> { y = Mul(x, "net.w") })").save("model.onnx");
  saveArrays({{"w", f32({3})}}, "tuned.safetensors");
#include <weights-1.inc>
  CHECK(model.getVariable("y").getShape() == Shape{"batch", 4});
  CHECK(loadArrays("half.safetensors").at("net.w").item<float>() == 3);
}

TEST_CASE("the page on sessions", "[manual]") {
  SameDiff model;
  const SDVariable keys = concat(
      {model.placeHolder("past_key_values.key", DType::f32, {"past"}), model.placeHolder("x", DType::f32, {"new"})}, 0);
  model.setOutputs({keys.rename("present.key"), sum(keys).rename("logits")});
  const TensorMap prompt = {{"x", f32({1, 2})}};
  const TensorMap nextToken = {{"x", f32({4})}};
#include <serving-2.inc>
  CHECK(logits.item<float>() == 3);
  CHECK(other.run(nextToken).at("logits").item<float>() == 7);
  CHECK(session.length() == 0);
}

TEST_CASE_METHOD(Desk, "the page on ONNX", "[manual]") {
  imported("(int64[2] input_ids, int64[2] attention_mask) => (int64[2] y) { y = Mul(input_ids, attention_mask) }")
      .save("model.onnx");
  const Tensor ids = i64({7, 8});
  const Tensor mask = i64({1, 0});
#include <onnx-1.inc>
  CHECK_THAT(results.at("y"), equalTo(i64({7, 0})));
}

TEST_CASE_METHOD(Classifier, "the sections on metadata and the opset", "[manual]") {
#include <onnx-2.inc>
#include <onnx-export-1.inc>
  const SameDiff again = SameDiff::load("model.onnx");
  CHECK(again.getMetadata().properties.at("labels") == "cat,dog");
  CHECK(again.summary().find("Opset       13") != std::string::npos);
}

TEST_CASE("the page on gradients", "[manual]") {
  SameDiff sd;
#include <gradients-1.inc>
#include <gradients-2.inc>
#include <gradients-3.inc>
  const TensorMap batch = {{"points", f64({1, 2}, {1, 2})}};
  CHECK_THAT(sd.outputSingle(batch, perExample), CloseTo(f64({1, 2}, {6, 12})));
  CHECK_THAT(sd.outputSingle(batch, curvatures), CloseTo(f64({1, 2, 2}, {2, 2, 2, 2})));
  const TensorMap feeds = {{"x", f64({0.25, 2})}};
  CHECK_THAT(sd.outputSingle(feeds, curve), CloseTo(f64({1.5, 12})));
  CHECK_THAT(sd.outputSingle(feeds, grad(rounded, x)), equalTo(f64({1, 1})));
  const SDVariable w = sd.var("w", f64({3, 4}));
  const SDVariable y = slope * w;
#include <gradients-4.inc>
  CHECK(check.mismatches.empty());
}

TEST_CASE("the page on branches and loops", "[manual]") {
  SameDiff sd;
  const SDVariable a = sd.var("a", f64({4, 9}));
  const SDVariable first = sd.constant(f64({0}));
  const SDVariable x = sd.constant(f64({2, 1}, {10, 20}));
#include <control-flow-1.inc>
  CHECK_THAT(sd.outputSingle({}, root), CloseTo(f64({2, 3}), {.absolute = 1e-9}));
  CHECK_THAT(sd.outputSingle({}, averages), CloseTo(f64({2, 1}, {1, 2.9})));
}

TEST_CASE("the page on solvers", "[manual]") {
  SameDiff sd;
  {
#include <solvers-1.inc>
    CHECK(best);
    CHECK_THAT(p.getArr(), CloseTo(f64({1, 1}), {1e-8}));
  }
  const TensorMap data = {{"t", f64({0, 1, 2})}, {"measured", f64({3, 3 * std::exp(-0.5), 3 * std::exp(-1)})}};
#include <solvers-2.inc>
  CHECK(fit);
  CHECK_THAT(rate.getArr(), CloseTo(f64({}, {0.5}), {1e-8}));

  const SDVariable meanAnomaly = sd.constant(f64({}, {1 - (0.5 * std::sin(1))}));
  const SDVariable eccentricity = sd.constant(f64({}, {0.5}));
#include <solvers-3.inc>
  CHECK(status == SolverStatus::converged);
  CHECK_THAT(sd.outputSingle({}, sensitivity), CloseTo(f64({}, {std::sin(1) / (1 - (0.5 * std::cos(1)))})));
#include <solvers-4.inc>
  CHECK_THAT(sd.outputSingle(data, slope), CloseTo(f64({}, {-6 * std::exp(-1)}), {1e-6}));
}

TEST_CASE_METHOD(Desk, "the page on derivatives for a solver", "[manual]") {
  const Tensor weights = randomTensor(DType::f64, {3, 8}, 0);
  const Tensor solution = f64({0.9, 0.2, 0.6});
  SameDiff net;
  tanh(mmul(net.placeHolder("x", DType::f64, {3}), net.var("w", weights))).rename("y");
  net.save("surrogate.onnx");
  saveArray(net.outputSingle({{"x", solution}}, "y"), "measured.npy");
  const Tensor slopesAtZero = net.outputSingle({}, transpose(net.getVariable("w")));

#include <solver-derivatives-1.inc>
  const std::array<double, 3> origin = {};
  std::array<double, 8> values = {};
  std::array<double, 24> matrix = {};
  evaluate(origin.data(), values.data(), matrix.data());
  CHECK(values[0] == -loadArray("measured.npy").values<double>()[0]);
  CHECK_THAT(Tensor::from<double>({8, 3}, matrix), CloseTo(slopesAtZero));
#include <solver-derivatives-2.inc>
  CHECK_THAT(sd.outputSingle({{"points", f64({1, 3}, {0, 0, 0})}}, jacobians),
             CloseTo(slopesAtZero.reshape({1, 8, 3})));
#include <solver-derivatives-3.inc>
  CHECK(fit);
  CHECK_THAT(unknown.getArr(), CloseTo(solution, {1e-8}));
}

TEST_CASE_METHOD(Desk, "the page on editing", "[manual]") {
  SameDiff small;
  const SDVariable w1 = small.var("w1", DType::f32, {64, 8}, init::xavier());
  tanh(mmul(small.placeHolder("x", DType::f32, {"n", 64}), w1).rename("hidden")).rename("y");
  small.save("encoder.onnx");
#include <editing-1.inc>
#include <editing-2.inc>
  CHECK(printed.str() == "encoder/w1 is read by mmul\nencoder/w1 is read by mmul\n");
#include <editing-3.inc>
  CHECK(sd.inputs().size() == 1);
  CHECK(sd.trainableVariables().size() == 2);
  CHECK(sd.fitBatch({{"left", examples.at("x")}}) > 0);
}

TEST_CASE_METHOD(WithEncoder, "the page on fine-tuning", "[manual]") {
  const TensorMap feeds = {{"input_ids", i64({2, 1}, {-1, 1})},
                           {"attention_mask", i64({2, 1}, {1, 1})},
                           {"token_type_ids", i64({2, 1}, {0, 0})}};
  TensorMap data = feeds;
  data["label"] = i64({0, 1});
  saveArrays(data, "train.npz");
#include <fine-tuning-1.inc>
  const Tensor scores = SameDiff::load("classifier.onnx").outputSingle(feeds, "logits");
  CHECK(scores.values<float>()[0] > scores.values<float>()[1]);
  CHECK(scores.values<float>()[2] < scores.values<float>()[3]);
}

TEST_CASE_METHOD(Classifier, "the section on LoRA", "[manual]") {
  sd.setArrayForVariable("head/w", randomTensor(DType::f32, {8, 10}, 0));
  sd.renameVariable("layer4.w", "layer.query.weight");
  sd.renameVariable("head/w", "layer.value.weight");
  sd.setLossVariables({cost});
  sd.save("base.ddg");
  const TensorMap data = examples;
#include <fine-tuning-2.inc>
  CHECK_THAT(served.outputSingle(data, "logits"), CloseTo(sd.outputSingle(data, "logits")));
  CHECK_THAT(served.outputSingle(data, "logits"), !CloseTo(SameDiff::load("base.ddg").outputSingle(data, "logits")));
}

TEST_CASE("the page on extending", "[manual]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {2});
  const SDVariable y = exp2(nn::relu(nn::relu(x)));
  const TensorMap feeds = {{"x", f64({-3, 3})}};
  CHECK_THAT(sd.outputSingle(feeds, y), CloseTo(f64({1, 8})));
  CHECK(checkGradients(y, {x}, feeds).mismatches.empty());
  sd.setOutputs({y});
  Graph graph = Graph::of(y);
  simplifyRelu(graph);
  CHECK(graph.nodes().size() == 3);
}
