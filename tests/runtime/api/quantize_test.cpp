#include <dodiff/dodiff.h>

#include "graph/tensor/convert.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using enum Quantization;

namespace {

/// A convolution, an embedding, and a head that shares the embedding's table.
struct Classifier {
  Classifier() {
    const auto weights = [&](const std::string& name, const Sizes& sizes) {
      return sd.var(name, randomTensor(DType::f32, sizes, name.size(), {-0.5, 0.5}));
    };
    const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 8, 6, 6});
    const SDVariable ids = sd.placeHolder("ids", DType::i64, {"batch"});
    const SDVariable image = nn::relu(cnn::conv(x, weights("filters", {10, 8, 3, 3}), weights("b", {10})));
    const SDVariable table = weights("table", {200, 60});
    const SDVariable hidden = mmul(reshape(image, {-1, 160}), weights("projection", {160, 60})).rename("hidden");
    sd.setOutputs({mmul(hidden + gather(table, ids, 0), transpose(table)).rename("logits")});
  }

  Tensor logits(const SameDiff& model) const { return model.outputSingle(data, "logits"); }

  SameDiff sd;
  TensorMap data = {{"x", randomTensor(DType::f32, {12, 8, 6, 6}, 1)},
                    {"ids", randomTensor(DType::i64, {12}, 2, {0, 200})}};
};

double relativeChange(const Tensor& exact, const Tensor& rounded) {
  double change = 0;
  double norm = 0;
  for (size_t i = 0; const float x : exact.values<float>()) {
    change += std::pow(x - rounded.values<float>()[i++], 2);
    norm += x * x;
  }
  return std::sqrt(change / norm);
}

}  // namespace

TEST_CASE_METHOD(Classifier, "each scheme shrinks a model, and reports the change", "[api][quantize]") {
  const auto [scheme, share, largestChange, op] = GENERATE(table<Quantization, double, double, std::string>({
      {int8Weights, 0.45, 0.01, "MatMulNBits"},
      {int4Weights, 0.27, 0.12, "GatherBlockQuantized"},
      {dynamicInt8, 0.42, 0.02, "MatMulInteger"},
      {staticInt8, 0.42, 0.02, "QuantizeLinear"},
  }));
  CAPTURE(scheme);
  const Tensor exact = logits(sd);
  const QuantizeReport report = sd.quantize({.scheme = scheme, .data = data});
  CHECK(report.weights == std::vector<std::string>{"filters", "projection", "table"});
  CHECK(report.bytesAfter < share * report.bytesBefore);
  CHECK_FALSE(sd.hasVariable("table"));
  CHECK(sd.hasVariable("hidden"));
  CHECK(sd.trainableVariables().size() == 1);

  const Tensor rounded = logits(sd);
  const double change = relativeChange(exact, rounded);
  CHECK(change > 0);
  CHECK(change < largestChange);
  // Dynamic ranges differ between a batch and one example.
  CHECK(std::abs(report.changes.at("logits") / change - 1) < (scheme == dynamicInt8 ? 0.3 : 1e-3));

  const ScratchFolder folder;
  sd.save(folder / "small.ddg");
  CHECK(identical(logits(SameDiff::load(folder / "small.ddg")), rounded));
  CHECK_THAT(exportedOps(sd), ContainsSubstring(op));
  CHECK(relativeChange(rounded, logits(exportedAndImported(sd))) < 1e-5);
}

TEST_CASE_METHOD(Classifier, "patterns leave weights and nodes as they are", "[api][quantize]") {
  sd.freeze({"table", "filters"});
  CHECK(sd.quantize({.exclude = {"proj*", "logits"}}).weights == std::vector<std::string>{"filters", "table"});
  // The head still reads the table, which stays frozen.
  CHECK(sd.getVariable("table").dataType() == DType::f32);
  CHECK(sd.trainableVariables().size() == 2);
}

TEST_CASE_METHOD(Classifier, "a quantization that fails names the cause, and changes nothing", "[api][quantize]") {
  const auto checkRefusal = [&](const QuantizeOptions& options, const std::string& cause) {
    const std::string before = sd.summary();
    CHECK_THROWS_WITH(sd.quantize(options), ContainsSubstring(cause));
    CHECK(sd.summary() == before);
  };
  checkRefusal({.scheme = staticInt8}, "needs data");
  checkRefusal({.scheme = staticInt8, .data = DataSet{{"x", data["x"]}}}, "no array \"ids\"");
  checkRefusal({.scheme = staticInt8, .data = [](const BatchRequest&) { return std::optional<TensorMap>(); }},
               "no batch");
  checkRefusal({.exclude = {"tabel"}}, "matches \"tabel\"");
  checkRefusal({.exclude = {"*"}}, "all weights are excluded");
  checkRefusal({.blockSize = 24}, "power of two");
  checkRefusal({.scheme = dynamicInt8, .roundInputs = true}, "only int8 and int4 weights have blocks");
  data["x"].mutableValues<float>()[size_t{7} * 8 * 36] = std::numeric_limits<float>::quiet_NaN();
  for (const Quantization scheme : {staticInt8, int4Weights})
    checkRefusal({.scheme = scheme, .data = data}, "example 7 holds NaN in the array \"x\"");
  sd.setArrayForVariable("projection", Tensor::full(DType::f32, {160, 60}, INFINITY));
  checkRefusal({}, "\"projection\" is not finite");
}

TEST_CASE("weights of zeros, and of one sign, are quantized closely", "[api][quantize]") {
  SameDiff sd;
  std::vector<double> rows;
  for (int row = 0; row < 32; ++row) rows.insert(rows.end(), {0, 3, -6e-8});
  const SDVariable weights = sd.var("w", tensorOf(DType::f16, {32, 3}, rows));
  const SDVariable y = mmul(sd.placeHolder("x", DType::f16, {1, 32}), weights).rename("y");
  const TensorMap feeds = {{"x", Tensor::ones(DType::f16, {1, 32})}};
  const Tensor exact = sd.outputSingle(feeds, y);
  sd.quantize({.scheme = GENERATE(int8Weights, int4Weights, dynamicInt8, staticInt8), .data = feeds});
  CHECK(identical(sd.outputSingle(feeds, "y"), exact));
}

TEST_CASE("weights are found behind a cast, and those that would suffer or grow are left", "[api][quantize]") {
  SameDiff sd;
  const SDVariable ids = sd.placeHolder("ids", DType::i64, {"batch"});
  const SDVariable angles = sd.constant(randomTensor(DType::f32, {50, 32}, 1, {0, 6}));
  const TensorMap tables = sd.output({}, {(1.2 * cos(angles)).rename("c"), (1.2 * sin(angles)).rename("s")});
  const auto rows = [&](const std::string& name, const Tensor& table) { return gather(sd.var(name, table), ids, 0); };
  const SDVariable x = rows("words", randomTensor(DType::f32, {50, 32}, 2));
  const SDVariable turned = (x * rows("cosines", tables.at("c"))) + (x * rows("sines", tables.at("s")));
  const SDVariable halves = sd.var("halves", randomTensor(DType::f16, {8, 32}, 3));
  sd.setOutputs(
      {mmul(turned, transpose(castTo(halves, DType::f32))) + rows("bias", Tensor::ones(DType::f32, {50, 1}))});
  CHECK(sd.quantize({.scheme = GENERATE(int4Weights, dynamicInt8)}).weights ==
        std::vector<std::string>{"words", "halves"});
  CHECK_FALSE(sd.hasVariable("halves"));
}

TEST_CASE("static quantization does not round what other nodes read", "[api][quantize]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"nodes", 16});
  const SDVariable edges = sd.placeHolder("edges", DType::f32, {"nodes", "nodes"});
  const auto layer = [&](const std::string& name) {
    return mmul(x, sd.var(name, DType::f32, {16, 4}, init::xavier()));
  };
  sd.setOutputs({mmul(edges, layer("w")).rename("rounded"), layer("v").rename("excluded"), floor(x).rename("other")});
  // These are the inputs of one call, though their lengths are equal.
  const TensorMap data = {{"x", randomTensor(DType::f32, {9, 16}, 1, {-9, 9})},
                          {"edges", randomTensor(DType::f32, {9, 9}, 2)}};
  const QuantizeReport report = sd.quantize({.scheme = staticInt8, .exclude = {"v"}, .data = data});
  CHECK(report.changes.at("rounded") > 0);
  CHECK(report.changes.at("excluded") == 0);
  CHECK(report.changes.at("other") == 0);
}

TEST_CASE("a quantized sum is not too long for its integers", "[api][quantize]") {
  constexpr int64_t kDepth = 70'000;
  SameDiff sd;
  mmul(sd.placeHolder("x", DType::f32, {1, kDepth}), sd.var("w", Tensor::ones(DType::f32, {kDepth, 2}))).rename("y");
  const TensorMap data = {{"x", Tensor::ones(DType::f32, {1, kDepth})}};
  CHECK(sd.quantize({.scheme = GENERATE(dynamicInt8, staticInt8), .data = data}).changes.at("y") < 1e-3);
}

TEST_CASE("an integer convolution whose padding follows the size is exported as one", "[api][quantize]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {1, 3, "height", "width"});
  const SDVariable filters = sd.var("filters", DType::f32, {4, 3, 3, 3}, init::xavier());
  cnn::conv(x, filters, {}, {.strides = {2}, .padding = cnn::Padding::same}).rename("y");
  sd.quantize({.scheme = dynamicInt8});
  CHECK_THAT(exportedOps(sd), ContainsSubstring("ConvInteger"));
  const auto slope = [](const SameDiff& model) {
    return model.outputSingle({{"x", randomTensor(DType::f32, {1, 3, 8, 7}, 1)}},
                              grad(sum(square(model.getVariable("y"))), model.getVariable("x")));
  };
  const SameDiff again = exportedAndImported(sd);
  CHECK(relativeChange(slope(sd), slope(again)) < 1e-5);
}

TEST_CASE_METHOD(Classifier, "what is left of a quantized model trains", "[api][quantize]") {
  sd.quantize({.scheme = GENERATE(int4Weights, dynamicInt8, staticInt8), .data = data});
  sd.setLossVariables({mean(square(sd.getVariable("logits")))});
  sd.setTrainingConfig({.updater = Adam{.learningRate = 0.05}});
  const double first = sd.fitBatch(data);
  for (int step = 0; step < 30; ++step) sd.fitBatch(data);
  CHECK(sd.fitBatch(data) < 0.5 * first);
}
