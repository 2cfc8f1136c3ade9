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
  data["x"].mutableValues<float>()[7 * 8 * 36] = std::numeric_limits<float>::quiet_NaN();
  for (const Quantization scheme : {staticInt8, int4Weights})
    checkRefusal({.scheme = scheme, .data = data}, "example 7 holds NaN in the array \"x\"");
  sd.setArrayForVariable("projection", Tensor::full(DType::f32, {160, 60}, INFINITY));
  checkRefusal({}, "\"projection\" is not finite");
}

TEST_CASE("weights of zeros, and of one sign, are quantized closely", "[api][quantize]") {
  SameDiff sd;
  const Tensor weights = tensorOf(DType::f16, {2, 3}, {0, 3, -6e-8, 0, 3, -6e-8});
  const SDVariable y = mmul(sd.placeHolder("x", DType::f16, {1, 2}), sd.var("w", weights)).rename("y");
  const TensorMap feeds = {{"x", tensorOf(DType::f16, {1, 2}, {1, 1})}};
  const Tensor exact = sd.outputSingle(feeds, y);
  sd.quantize({.scheme = GENERATE(int8Weights, int4Weights, dynamicInt8, staticInt8), .data = feeds});
  CHECK(identical(sd.outputSingle(feeds, "y"), exact));
}

TEST_CASE_METHOD(Classifier, "what is left of a quantized model trains", "[api][quantize]") {
  sd.quantize({.scheme = GENERATE(int4Weights, dynamicInt8, staticInt8), .data = data});
  sd.setLossVariables({mean(square(sd.getVariable("logits")))});
  sd.setTrainingConfig({.updater = Adam{.learningRate = 0.05}});
  const double first = sd.fitBatch(data);
  for (int step = 0; step < 30; ++step) sd.fitBatch(data);
  CHECK(sd.fitBatch(data) < 0.5 * first);
}
