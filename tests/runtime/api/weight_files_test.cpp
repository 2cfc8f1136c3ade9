// Loading weights from files of arrays, and saving them so.

#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/samediff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using KeyList = std::vector<std::string>;

/// As PyTorch exports a linear layer from 2 to 3 features, and a batch norm.
SameDiff linearAndNorm() {
  return imported(R"((float[n,2] x) => (float[n,3] y)
    <float[2,3] "onnx::MatMul_1" = {1, 2, 3, 4, 5, 6}, float[3] "net.bn.weight" = {1, 1, 1},
     float[3] "net.bn.bias" = {0, 0, 0}, float[3] "net.bn.running_mean" = {0, 0, 1},
     float[3] "net.bn.running_var" = {1, 1, 1}> {
      ["/net/fc/MatMul"] a = MatMul(x, "onnx::MatMul_1")
      ["/net/bn/BatchNormalization"] y = BatchNormalization<epsilon = 0.0>(a, "net.bn.weight", "net.bn.bias",
                                                                           "net.bn.running_mean", "net.bn.running_var")
    })");
}

Tensor firstRow(const SameDiff& model) { return model.outputSingle({{"x", f32({1, 2}, {1, 0})}}, "y").reshape({3}); }

WeightReport loadInto(SameDiff& model, const TensorMap& arrays, const LoadWeightsOptions& options = {}) {
  const ScratchFolder folder;
  saveArrays(arrays, folder / "w.safetensors");
  return model.loadWeights(folder / "w.safetensors", options);
}

TensorMap savedFrom(const SameDiff& model, const SaveWeightsOptions& options = {}) {
  const ScratchFolder folder;
  model.saveWeights(folder / "w.safetensors", options);
  return loadArrays(folder / "w.safetensors");
}

const Tensor kMatrix = f32({3, 2}, {10, 0, 20, 0, 30, 0});

}  // namespace

TEST_CASE("loadWeights casts, transposes, sets constants, and reports the rest") {
  SameDiff model = linearAndNorm();
  CHECK_THAT(firstRow(model), equalTo(f32({1, 2, 2})));
  const TensorMap arrays = {{"net.fc.weight", kMatrix.castTo(DType::bf16)},
                            {"net.bn.running_mean", f64({1, 2, 3})},
                            {"net.bn.num_batches_tracked", i64({7})},
                            {"pooler.weight", f32({1})}};
  CHECK_FAILS(loadInto(model, arrays, {.strict = true}), "1 unused: \"pooler.weight\"");
  const WeightReport report = loadInto(model, arrays);
  CHECK_THAT(firstRow(model), equalTo(f32({9, 18, 27})));
  CHECK(report.loaded == KeyList{"net.fc.weight", "net.bn.running_mean"});
  CHECK(report.missing == KeyList{"net.bn.weight", "net.bn.bias", "net.bn.running_var"});
  CHECK(report.unused == KeyList{"pooler.weight"});
  CHECK_THAT(report.toString(), ContainsSubstring("loaded 2 weights\n3 missing from the file: \"net.bn.weight\""));
}

TEST_CASE("an array that does not fit changes nothing") {
  SameDiff model = linearAndNorm();
  const auto with = [](const std::string& name, const Tensor& array) {
    return TensorMap{{"net.bn.bias", f32({1, 1, 1})}, {name, array}};
  };
  CHECK_FAILS(loadInto(model, with("net.fc.weight", f32({1, 2, 3}))),
              "takes f32[3,2]; nearest of that shape: \"net.bn");
  CHECK_FAILS(loadInto(model, with("net.fc.weight", kMatrix.reshape({2, 3}))), "its transpose");
  CHECK_FAILS(loadInto(model, with("net.bn.weight", i32({1, 2, 3}))), "is i32[3]");
  CHECK_FAILS(loadInto(model, with("net.bn.weight", f64({1, 2, 1e300}))), "too large for f32");
  CHECK_FAILS(loadInto(model, {{"net.fc.weight", kMatrix}, {"net.fc.bias", f32({0, 1, 0})}}), "has no bias beside");
  CHECK_THAT(firstRow(model), equalTo(f32({1, 2, 2})));
  CHECK(
      loadInto(model, with("net.fc.weight", f32({1})), {.skipMismatched = true}).mismatched.contains("net.fc.weight"));
  CHECK_THAT(firstRow(model), equalTo(f32({2, 3, 3})));
}

TEST_CASE("weights are renamed and chosen by patterns") {
  SameDiff model = linearAndNorm();
  const TensorMap arrays = {{"bert.fc.weight", kMatrix}, {"bert.bn.beta", f32({1, 1, 1})}};
  CHECK_FAILS(loadInto(model, arrays), "--rename 'bert.*=net.*'");
  CHECK_FAILS(loadInto(model, {{"other", kMatrix}}), "it has \"other\", and the model has \"net.fc.weight\"");
  const Renaming rename = renaming({{"bert.*", "net.*"}, {"*.beta", "*.bias"}});
  CHECK_FAILS(loadInto(model, arrays, {.rename = rename, .only = {"*.fd.*"}}), "no weight matches");
  const WeightReport report = loadInto(model, arrays, {.rename = rename, .only = {"*.bn.*"}, .exclude = {"*running*"}});
  CHECK(report.loaded == KeyList{"net.bn.bias"});
  CHECK(report.missing == KeyList{"net.bn.weight"});
  CHECK(report.unused.empty());
  CHECK_FAILS(loadInto(model, arrays, {.rename = renaming({{"*", "w"}})}), "are both renamed to \"w\"");
  CHECK_FAILS(renaming({{"a", "*"}}), "more stars");
  CHECK(renaming({{"*.attn.*.w", "*/a/*"}})("h.0.attn.q.w") == "h.0/a/q");
}

TEST_CASE("saveWeights writes the keys and the layout of the aliases") {
  const TensorMap arrays = savedFrom(linearAndNorm(), {.rename = renaming({{"net.*", "*"}}), .dtype = DType::f16});
  CHECK(arrays.size() == 5);
  CHECK_THAT(arrays.at("fc.weight"), equalTo(tensorOf(DType::f16, {3, 2}, {1, 4, 2, 5, 3, 6})));
  CHECK(arrays.contains("bn.running_var"));

  const ScratchFolder folder;
  SameDiff changed = linearAndNorm();
  loadInto(changed, {{"net.fc.weight", kMatrix}});
  changed.saveWeights(folder / "w.npz");
  SameDiff model = linearAndNorm();
  model.loadWeights(folder / "w.npz", {.strict = true});
  CHECK_THAT(firstRow(model), equalTo(f32({10, 20, 29})));
  CHECK_FAILS(model.saveWeights(folder / "w.pt"), ".safetensors");
  CHECK_FAILS(model.saveWeights(folder / "w.npz", {.rename = renaming({{"*", "w"}})}), "two weights");
}

TEST_CASE("a sharded checkpoint is read by its index or its folder") {
  const ScratchFolder folder;
  saveArrays({{"net.fc.weight", kMatrix}}, folder / "1.safetensors");
  saveArrays({{"net.bn.bias", f32({1, 1, 1})}}, folder / "2.safetensors");
  SameDiff model = linearAndNorm();
  CHECK_FAILS(model.loadWeights(folder.path()), "the folder has neither");
  CHECK_FAILS(model.loadWeights(folder.write("a.json", R"({"weight_map": {"b": "1.safetensors"}})")),
              "lacks the array");
  CHECK_FAILS(model.loadWeights(folder.write("a.json", R"({"weight_map": {"b": "../1.safetensors"}})")), "beside");
  CHECK_FAILS(model.loadWeights(folder.write("a.json", "{}")), "no \"weight_map\"");
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"net.fc.weight": "1.safetensors", "net.bn.bias": "2.safetensors"}})");
  model.loadWeights(folder.path());
  CHECK_THAT(firstRow(model), equalTo(f32({11, 21, 30})));
}

TEST_CASE("a folded convolution does not take the parameter that it was made from") {
  SameDiff model = imported(R"((float[n,1,4] x) => (float[n,1,4] y)
    <float[1,1,1] "conv.weight" = {2}, float[1] "conv.weight_bias" = {1}> {
      y = Conv(x, "conv.weight", "conv.weight_bias") })");
  CHECK_FAILS(loadInto(model, {{"conv.weight", f32({1, 1, 1}, {5})}}), "folds a batch norm");
  const TensorMap saved = savedFrom(model);
  CHECK(saved.contains("conv.weight:folded"));
  CHECK(loadInto(model, saved, {.strict = true}).loaded.size() == 2);
}

TEST_CASE("the gates of recurrent layers are reordered") {
  SameDiff model = imported(R"((float[t,n,1] x) => (float[t,1,n,1] y)
    <float[1,4,1] "onnx::LSTM_1" = {0, 0, 0, 0}, float[1,4,1] "onnx::LSTM_2" = {1, 0, 0, 0},
     float[1,8] "onnx::LSTM_3" = {0, 0, 0, 0, 0, 0, 0, 0}> {
      ["/rnn/LSTM"] y = LSTM<hidden_size = 1>(x, "onnx::LSTM_1", "onnx::LSTM_2", "onnx::LSTM_3") })");
  const TensorMap arrays = {{"rnn.weight_ih_l0", f32({4, 1}, {1, 2, 3, 4})},
                            {"rnn.bias_ih_l0", f32({1, 2, 3, 4})},
                            {"rnn.bias_hh_l0", f32({5, 6, 7, 8})}};
  loadInto(model, arrays);
  CHECK_THAT(model.getArrForVarName("onnx::LSTM_1"), equalTo(f32({1, 4, 1}, {1, 4, 2, 3})));
  CHECK_THAT(model.getArrForVarName("onnx::LSTM_3"), equalTo(f32({1, 8}, {1, 4, 2, 3, 5, 8, 6, 7})));
  const TensorMap saved = savedFrom(model);
  for (const auto& [name, array] : arrays) CHECK_THAT(saved.at(name), equalTo(array));
}

TEST_CASE("a head that was exported as a copy of the embedding follows it") {
  const auto withHead = [](const std::string& values) {
    return imported(R"((int64[n] i) => (float[n,2] y)
      <float[2,2] "embed.weight" = {1, 2, 3, 4}, float[2,2] "onnx::MatMul_1" = )" +
                    values + R"(> {
        ["/embed/Gather"] a = Gather("embed.weight", i)
        ["/head/MatMul"] y = MatMul(a, "onnx::MatMul_1") })");
  };
  const TensorMap arrays = {{"embed.weight", f32({2, 2}, {5, 6, 7, 8})}};
  SameDiff tied = withHead("{1, 3, 2, 4}");
  CHECK(loadInto(tied, arrays).missing.empty());
  CHECK_THAT(tied.getArrForVarName("onnx::MatMul_1"), equalTo(f32({2, 2}, {5, 7, 6, 8})));
  SameDiff apart = withHead("{1, 3, 2, 5}");
  CHECK(loadInto(apart, arrays).missing == KeyList{"head.weight"});
}

TEST_CASE("tied variables take either key, and refuse two values") {
  SameDiff model;
  (model.var("a", f32({1})) + model.var("b", f32({2}))).rename("y");
  model.tieVariables({"a", "b"});
  loadInto(model, {{"b", f32({3})}}, {.strict = true});
  CHECK_THAT(model.getArrForVarName("a"), equalTo(f32({3})));
  CHECK(savedFrom(model).size() == 2);
  CHECK_FAILS(loadInto(model, {{"a", f32({4})}, {"b", f32({5})}}), "untie");
}
