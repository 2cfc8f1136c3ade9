// Low-rank adapters: adding, training, merging, and PEFT's folder.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using Names = std::vector<std::string>;

/// An embedding, a convolution, a linear layer that is applied twice, and a head that is tied to the embedding.
SameDiff network(DType dtype = DType::f32) {
  SameDiff sd;
  const auto weight = [&](const std::string& module, const Sizes& sizes) {
    return sd.var("net." + module + ".weight", dtype, sizes, init::normal(0, 0.15));
  };
  const SDVariable table = weight("embed", {10, 32});
  const SDVariable rows = gather(table, sd.placeHolder("ids", DType::i64, {"batch", 6}));
  const SDVariable filtered = cnn::conv(permute(rows, {0, 2, 1}), weight("filter", {32, 32, 3}), {}, {.strides = {2}});
  const SDVariable mixer = weight("layers.0.q_proj", {32, 32});
  const SDVariable hidden = mmul(tanh(mmul(permute(filtered, {0, 2, 1}), transpose(mixer))), transpose(mixer));
  sd.setOutputs({mmul(hidden, transpose(identity(table).rename("net.head.weight"))).rename("logits")});
  return sd;
}

const TensorMap kFeeds = {{"ids", randomTensor(DType::i64, {3, 6}, 0, {0, 10})}};

Tensor logitsOf(const SameDiff& sd) { return sd.outputSingle(kFeeds, "logits"); }

/// Returns the last loss over the first.
double train(SameDiff& sd) {
  sd.setLossVariables({mean(square(castTo(sd.getVariable("logits"), DType::f32) - 1))});
  sd.setTrainingConfig({Adam{0.01}});
  const double first = sd.fitBatch(kFeeds);
  for (int step = 0; step < 10; ++step) sd.fitBatch(kFeeds);
  return sd.fitBatch(kFeeds) / first;
}

/// y = x W^T for W = [[1, 0], [0, 1], [1, 1]], and a folder with an adapter for it.
struct SmallAdapter : ScratchFolder {
  SmallAdapter() {
    const SDVariable w = sd.var("model.fc.weight", f32({3, 2}, {1, 0, 0, 1, 1, 1}));
    mmul(sd.constant(f32({1, 2}, {1, 2})), transpose(w)).rename("y");
  }

  void load(const std::string& settings = R"("r": 4, "lora_alpha": 8)") {
    write("adapter_config.json", fmt::format(R"({{"peft_type": "LORA", "use_dora": false, {}}})", settings));
    saveArrays(arrays, path() / "adapter_model.safetensors");
    sd.loadLora(path());
  }

  SameDiff sd;
  /// B A x = [3, 0, 0].
  TensorMap arrays = {{"base_model.model.fc.lora_A.weight", Tensor::ones(DType::bf16, {4, 2})},
                      {"base_model.model.fc.lora_B.weight", f32({3, 4}, {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})}};
};

}  // namespace

TEST_CASE("an adapter starts as no change, trains alone, and merges", "[lora]") {
  const auto [pattern, module] = GENERATE(table<std::string, std::string>({{"q_proj", "net.layers.0.q_proj"},
                                                                           {"*filter*", "net.filter"},
                                                                           {"net.embed", "net.embed"},
                                                                           {"*head.weight", "net.head"}}));
  CAPTURE(pattern);
  SameDiff sd = network();
  const Tensor before = logitsOf(sd);
  CHECK(sd.addLora({pattern}, {.rank = 2, .alpha = 6}) == Names{module});
  CHECK_THAT(logitsOf(sd), CloseTo(before));
  CHECK(sd.trainableVariables().size() == 2);
  CHECK(train(sd) < 0.95);
  CHECK_THAT(sd.getArrForVarName("net.embed.weight"), equalTo(network().getArrForVarName("net.embed.weight")));

  const Tensor tuned = logitsOf(sd);
  const ScratchFolder folder;
  sd.saveLora(folder / "new/adapter");
  SameDiff fresh = network();
  fresh.loadLora(folder / "new/adapter");
  CHECK_THAT(logitsOf(fresh), equalTo(tuned));

  for (const char* file : {"tuned.ddg", "tuned.onnx"}) {
    CAPTURE(file);
    sd.save(folder / file);
    SameDiff merged = SameDiff::load(folder / file);
    merged.mergeLora();
    CHECK_THAT(logitsOf(merged), CloseTo(tuned));
    CHECK_FAILS(merged.find("*lora_*"), "no value matches");
  }
}

TEST_CASE("adapters work on 16-bit and quantized weights", "[lora]") {
  struct Base {
    DType dtype;
    std::optional<Quantization> scheme;
    /// Of the logits, when the adapters are merged: the rounding of 16-bit weights or of activations.
    double change;
  };
  const Base base =
      GENERATE(Base{DType::f16, {}, 0.01}, Base{DType::bf16, {}, 0.08}, Base{DType::f64, {}, 1e-12},
               Base{DType::f32, Quantization::int4Weights, 1e-4}, Base{DType::f32, Quantization::int8Weights, 1e-4},
               Base{DType::f32, Quantization::dynamicInt8, 0.08});
  const bool quantizesFirst = GENERATE(true, false);
  CAPTURE(toString(base.dtype), base.scheme.value_or(Quantization::staticInt8), quantizesFirst);
  SameDiff sd = network(base.dtype);
  if (base.scheme && quantizesFirst) sd.quantize({*base.scheme});
  CHECK(sd.addLora({"q_proj", "filter"}).size() == 2);
  if (base.scheme && !quantizesFirst) sd.quantize({*base.scheme});
  CHECK(sd.getVariable("net.filter.lora_A.weight").dataType() == (base.dtype == DType::f64 ? DType::f64 : DType::f32));
  CHECK(train(sd) < 0.8);
  const Tensor tuned = logitsOf(sd);
  sd.mergeLora();
  CHECK_THAT(logitsOf(sd), CloseTo(tuned, {.absolute = base.change}));
  CHECK_FAILS(sd.find("*q_proj*quantized"), "no value matches");
}

TEST_CASE("an adapter's dropout acts only in training, and is saved", "[lora]") {
  SameDiff sd = network();
  sd.addLora({"q_proj"}, {.dropout = 0.25});
  train(sd);
  const auto inference = sd.outputSingle(kFeeds, sd.getLossVariables()[0]).item<double>();
  CHECK(std::abs(sd.dup().fitBatch(kFeeds) - inference) > 1e-4);
  const ScratchFolder folder;
  sd.saveLora(folder.path(), {.baseModel = "org/base", .stripPrefix = "net."});
  const std::string config = readFile(folder / "adapter_config.json");
  CHECK_THAT(config, ContainsSubstring(R"("lora_dropout": 0.25)") && ContainsSubstring(R"("lora_alpha": 8,)") &&
                         ContainsSubstring(R"("layers.0.q_proj")") && ContainsSubstring("org/base"));
  CHECK(loadArrays(folder / "adapter_model.safetensors").at("base_model.model.layers.0.q_proj.lora_A.weight").shape() ==
        Sizes{8, 32});
}

TEST_CASE("the folder holds adapters of several ranks, and what was trained beside them", "[lora]") {
  SameDiff sd = network();
  sd.addLora({"q_proj"}, {.rank = 2, .alpha = 3});
  sd.addLora({"head"}, {.rank = 4, .alpha = 1});
  sd.unfreeze({"*filter*"});
  CHECK(sd.trainableVariables().size() == 5);
  train(sd);
  const ScratchFolder folder;
  sd.saveLora(folder.path());

  SameDiff other = network();
  other.addLora({"embed"});
  train(other);
  other.loadLora(folder.path());
  CHECK_THAT(logitsOf(other), equalTo(logitsOf(sd)));
  CHECK(other.trainableVariables().size() == 5);
}

TEST_CASE_METHOD(SmallAdapter, "PEFT's settings give the scale", "[lora]") {
  const auto [settings, scale] = GENERATE(table<std::string, double>(
      {{R"("r": 4, "lora_alpha": 8, "lora_dropout": null, "rank_pattern": {})", 2},
       {R"("r": 4, "lora_alpha": 8, "use_rslora": true)", 4},
       {R"("r": 1, "lora_alpha": 8, "rank_pattern": {"f.": 4}, "alpha_pattern": {"c": 9, "^fc": 2, ".*": 9})", 0.5}}));
  load(settings);
  CHECK_THAT(sd.outputSingle({}, "y"), equalTo(f32({1, 3}, {1 + (3 * scale), 2, 3})));
  sd.mergeLora();
  CHECK_THAT(sd.getArrForVarName("model.fc.weight"), equalTo(f32({3, 2}, {1 + scale, scale, 0, 1, 1, 1})));
}

TEST_CASE_METHOD(SmallAdapter, "a folder that does not fit changes nothing", "[lora]") {
  const std::string before = sd.dump();
  CHECK_FAILS(sd.loadLora(path() / "none"), "adapter_config.json: cannot read the file");
  CHECK_FAILS(load(R"("r": 4)"), "it is no configuration of PEFT");
  CHECK_FAILS(load(R"("r": 2, "lora_alpha": 8)"), "it gives \"fc\" the rank 2, but its matrices have 4");
  CHECK_FAILS(load(R"("r": 4, "lora_alpha": 8, "use_dora": true)"), "the adapter needs \"use_dora\"");
  CHECK_FAILS(load(R"("r": 4, "lora_alpha": 8, "init_lora_weights": "pissa")"), "base weights that \"pissa\"");
  arrays["base_model.model.fc.bias"] = f32({1, 2, 3});
  CHECK_FAILS(load(), "the model has no weight \"fc.bias\"");
  arrays["base_model.model.fc.lora_A.weight"] = Tensor::ones(DType::f32, {4, 5});
  CHECK_FAILS(load(), "has an A of [4,5] and a B of [3,4], but weights of [3,2] need [4,2] and [3,4]");
  arrays["base_model.model.fd.lora_A.weight"] = Tensor::ones(DType::f32, {4, 2});
  CHECK_FAILS(load(), "the array \"fd.lora_A.weight\" is no part of a pair");
  arrays["base_model.model.fd.lora_B.weight"] = Tensor::ones(DType::f32, {3, 4});
  CHECK_FAILS(load(), "the model has no layer \"fd\"; did you mean \"model.fc\"?");
  CHECK(sd.dump() == before);
  CHECK(sd.trainableVariables().size() == 1);
}

TEST_CASE("addLora refuses what it cannot do", "[lora]") {
  SameDiff sd = network();
  CHECK_FAILS(sd.addLora({"embed", "*qproj*"}), "matches \"*qproj*\"; did you mean \"net.layers.0.q_proj\"?");
  CHECK_FAILS(sd.addLora({"embed"}, {.rank = 0}), "rank must be at least 1");
  CHECK_FAILS(sd.mergeLora(), "no adapter to merge");
  CHECK_FAILS(sd.saveLora("unused"), "no adapter to save");
  sd.addLora({"embed"});
  CHECK_FAILS(sd.addLora({"*"}), "\"net.embed\" has an adapter already");

  const SDVariable logits = sd.getVariable("logits");
  const SDVariable w = sd.var("inner.weight", DType::f32, {10, 10});
  ifCond(sum(logits) > 0, [&] { return mmul(logits, w); }, [&] { return logits; });
  CHECK_FAILS(sd.addLora({"inner*"}), "an adapter needs a layer outside of branches and loops");
  grad(square(logits), sd.getVariable("net.filter.weight"));
  CHECK_FAILS(sd.addLora({"q_proj"}), "the graph has gradients");
}
