// The flags that cut a model, give it a head, or give it adapters.

#include <dodiff/dodiff.h>

#include "tests/runtime/training/models.h"
#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using Words = std::vector<std::string>;

namespace {

/// Also holds the classifier as net.ddg, and its data.
struct Adapting : Workbench {
  Adapting() {
    classifier({.batchSize = 8}).save(path() / "net.ddg");
    saveArrays(examples(64), path() / "train.npz");
  }

  static Words train(const std::string& model, Words flags) {
    flags.insert(flags.begin(), {"graph-train", model, "--data", "train.npz"});
    return flags;
  }

  /// The output that the flags give a model, before any training.
  Tensor outputWith(const SameDiff& model, const TensorMap& feeds, Words flags) const {
    model.save(path() / "base.ddg");
    saveArrays(feeds, path() / "train.npz");
    flags.insert(flags.end(), {"--loss=pooled", "--steps=0", "--save=out.ddg"});
    output(train("base.ddg", flags));
    const SameDiff result = SameDiff::load(path() / "out.ddg");
    return result.outputSingle(feeds, result.outputs().at(0));
  }
};

}  // namespace

TEST_CASE_METHOD(Adapting, "graph-train pools tokens, without their padding", "[tools]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", "length", 1});
  const SDVariable mask = sd.placeHolder("attention_mask", DType::i64, {"batch", "length"});
  sd.setOutputs({sum((x * sd.var("w", f32({1}))).rename("tokens")), mask});
  const TensorMap feeds = {{"x", f32({2, 4, 1}, {1, 5, 3, 100, 100, 100, -4, -2})},
                           {"attention_mask", i64({2, 4}, {1, 1, 1, 0, 0, 0, 1, 1})}};
  const auto [kind, expected] = GENERATE(table<std::string, std::vector<double>>(
      {{"mean", {3, -3}}, {"max", {5, -2}}, {"first", {1, -4}}, {"last", {3, -2}}}));
  CHECK_THAT(outputWith(sd, feeds, {"--cut=tokens", "--pool", kind}), equalTo(f32({2, 1}, expected)));
}

TEST_CASE_METHOD(Adapting, "graph-train pools pixels, wherever the channels lie", "[tools]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 1, 2, 2});
  const SDVariable maps = nn::relu(cnn::conv(x, sd.var("w", f32({2, 1, 1, 1}, {1, 10})))).rename("first");
  (permute(maps, {0, 2, 3, 1}) + 0).rename("last");
  const TensorMap feeds = {{"x", f32({1, 1, 2, 2}, {1, 2, 3, 6})}};
  const std::string cut = GENERATE("first", "last");
  CHECK_THAT(outputWith(sd, feeds, {"--cut", cut, "--pool=mean"}), equalTo(f32({1, 2}, {3, 30})));
}

TEST_CASE_METHOD(Adapting, "graph-train gives a cut model a new head", "[tools]") {
  const std::string features = SameDiff::load(path() / "net.ddg").find("head/w*")[0].users()[0].operands()[0].name();
  output(train("net.ddg", {"--cut", features, "--head=5", "--attach-loss=cross-entropy", "--lr=0.05", "--epochs=5",
                           "--freeze=hidden/*", "--save=out.ddg"}));
  const SameDiff tuned = SameDiff::load(path() / "out.ddg");
  CHECK(tuned.variables(VariableType::variable).size() == 4);
  CHECK(tuned.outputs().at(0).name() == "logits");
  CHECK(tuned.outputSingle(examples(64), "logits").shape() == Sizes{64, 5});
  TensorMap data = examples(64);
  data["label"] = data["label"].castTo(DType::i64);
  CHECK(tuned.outputSingle(data, tuned.getLossVariables().at(0)).item<double>() < 1.2);

  CHECK_THAT(complaint(train("net.ddg", {"--cut=logit"})), ContainsSubstring("did you mean \"logits\""));
  CHECK_THAT(complaint(train("net.ddg", {"--cut=logits", "--pool=mean"})), ContainsSubstring("no axis to pool over"));
  CHECK_THAT(complaint(train("net.ddg", {"--cut=loss", "--head=2"})), ContainsSubstring("holds no features"));
}

TEST_CASE_METHOD(Adapting, "graph-train trains an adapter, which the other tools load and merge", "[tools]") {
  output(train("net.ddg", {"--lora=hidden/*", "--lora-rank=2", "--lr=0.05", "--save-adapter=a/b", "--save=out.ddg"}));
  CHECK_THAT(readFile(path() / "a/b/adapter_config.json"), ContainsSubstring(R"("lora_alpha": 8,)"));
  output({"graph-convert", "net.ddg", "merged.ddg", "--adapter=a/b", "--merge-lora"});
  const auto logitsOf = [&](const char* file) {
    return SameDiff::load(path() / file).outputSingle(examples(4), "logits");
  };
  CHECK_THAT(logitsOf("merged.ddg"), CloseTo(logitsOf("out.ddg")));
  CHECK_THAT(logitsOf("merged.ddg"), !CloseTo(logitsOf("net.ddg")));
  CHECK(SameDiff::load(path() / "merged.ddg").variables(VariableType::variable).size() == 4);

  // A new head is trained beside the adapters, and goes on from the folder too.
  const auto tune = [&](const std::string& source, const std::string& steps, const std::string& target) {
    output(train("net.ddg", {"--cut=logits", "--head=3", "--attach-loss=cross-entropy", source, steps, target}));
  };
  tune("--lora=hidden/*", "--steps=3", "--save-adapter=headed");
  tune("--adapter=headed", "--steps=0", "--save=again.ddg");
  CHECK_THAT(complaint({"graph-dump", "net.ddg", "--adapter=headed"}), ContainsSubstring("such as a new head"));
  const Tensor head = SameDiff::load(path() / "again.ddg").getArrForVarName("head/weight");
  CHECK_THAT(head, !equalTo(Tensor::zeros(DType::f32, {3, 3})));

  CHECK_THAT(complaint(train("net.ddg", {"--save-adapter=c"})), ContainsSubstring("no adapter to save"));
  CHECK_THAT(complaint(train("net.ddg", {"--lora=hidden/*", "--save-adapter=net.ddg/c"})),
             ContainsSubstring("net.ddg"));
}

TEST_CASE_METHOD(Adapting, "a save that fails after merging leaves a checkpoint with the adapters", "[tools]") {
  SameDiff sd = classifier({.batchSize = 8});
  // ONNX has no such op.
  sd.setOutputs({igamma(2, square(sd.getVariable("logits")))});
  sd.save(path() / "odd.ddg");
  const auto tune = [](const std::string& last) {
    return train("odd.ddg", {"--lora=hidden/*", "--merge-lora", "--checkpoint=run.ddg", "--resume", last});
  };
  CHECK_THAT(run(tune("--save=out.onnx")).err, ContainsSubstring("the trained model is in run.ddg"));
  CHECK(SameDiff::load(path() / "run.ddg").find("*lora_*").size() >= 2);
  output(tune("--save=out.ddg"));
  CHECK_FAILS(SameDiff::load(path() / "out.ddg").find("*lora_*"), "lora_");
}

TEST_CASE_METHOD(Adapting, "the least memory budget that graph-train names is that of a step", "[tools]") {
  const std::string message = complaint(train("net.ddg", {"--memory-budget=1"}));
  CHECK_THAT(message, !ContainsSubstring("label"));
  const std::string lead = "at least ";
  output(train("net.ddg",
               {"--memory-budget", std::to_string(std::stoll(message.substr(message.find(lead) + lead.size())))}));
}
