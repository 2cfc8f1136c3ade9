#include <fmt/format.h>

#include <dodiff/samediff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using Strings = std::vector<std::string>;

Strings aliasesIn(const SameDiff& sd, const std::string& name) { return sd.getVariable(name).aliases(); }

/// A chain of matmuls with these names. The weights are "onnx::MatMul_0" and so on.
SameDiff matmulsNamed(const Strings& names) {
  std::string weights = "float[2] \"model.decoder.norm.weight\" = {1, 2}";
  std::string nodes = R"(["/decoder/norm/Mul"] y0 = Mul(x, "model.decoder.norm.weight"))";
  for (size_t i = 0; i < names.size(); ++i) {
    weights += fmt::format(R"(, float[2,2] "onnx::MatMul_{0}" = {{{0}, 1, 2, 3}})", i);
    nodes += fmt::format(R"( ["{}"] y{} = MatMul(y{}, "onnx::MatMul_{}"))", names[i], i + 1, i, i);
  }
  return imported(fmt::format("(float[n,2] x) => (float[n,2] y{}) <{}> {{ {} }}", names.size(), weights, nodes));
}

TEST_CASE("ONNX parameters: scopes become module paths") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"/layers.0/attn/q_proj/MatMul", "layers.0.attn.q_proj.weight"},
      {"/mlp/mlp.1/mlp.1.0/MatMul", "mlp.1.0.weight"},
      {"/fc/MatMul", "fc.weight"},
      {"/fc_1/MatMul", "fc_1.weight"},
      {"/decoder/out/MatMul", "model.decoder.out.weight"},
      {"/two/MatMul", "two.MatMul:folded"},
      {"/two/MatMul_1", "two.MatMul_1:folded"},
      {"/layers.0/attn/MatMul", "layers.0.attn.MatMul:folded"},
  };
  Strings names;
  for (const auto& [name, alias] : cases) names.push_back(name);
  const SameDiff sd = matmulsNamed(names);
  for (size_t i = 0; i < cases.size(); ++i)
    CHECK(aliasesIn(sd, fmt::format("onnx::MatMul_{}", i)) == Strings{cases[i].second});
  CHECK(aliasesIn(sd, "model.decoder.norm.weight").empty());
  CHECK_THAT(sd.summary(), ContainsSubstring("alias fc.weight (transposed)"));
}

TEST_CASE("ONNX parameters: a bias tells the key of its matrix") {
  const SameDiff sd = imported(R"((float[n,1] x) => (float[n,1] y)
    <float[1,1] "71" = {1}, float[1,1] "onnx::MatMul_2" = {2}, float[1,1] "onnx::MatMul_3" = {3},
     float[1] "old.bias" = {1}, float[1] "mha.in_proj_bias" = {2}, float[1] "head.bias" = {3}> {
      ["MatMul_0"] a = MatMul(x, "71")
      ["Add_1"] b = Add("old.bias", a)
      ["/mha/MatMul"] c = MatMul(b, "onnx::MatMul_2")
      ["/mha/Add"] d = Add("mha.in_proj_bias", c)
      ["/head/decoder/MatMul"] e = MatMul(d, "onnx::MatMul_3")
      ["/head/decoder/Add"] y = Add("head.bias", e) })");
  CHECK(aliasesIn(sd, "71") == Strings{"old.weight"});
  CHECK(aliasesIn(sd, "onnx::MatMul_2") == Strings{"mha.in_proj_weight"});
  CHECK(aliasesIn(sd, "onnx::MatMul_3") == Strings{"head.decoder.weight"});
}

TEST_CASE("ONNX parameters: a second call shares its weight and an equal module does not") {
  const SameDiff sd = imported(R"((float[n,1] x) => (float[n,1] y) <float[1,1] "onnx::MatMul_1" = {2}> {
      "onnx::MatMul_2" = Identity("onnx::MatMul_1")
      "onnx::MatMul_3" = Identity("onnx::MatMul_1")
      ["/fc/MatMul"] a = MatMul(x, "onnx::MatMul_1")
      ["/fc_1/MatMul"] b = MatMul(a, "onnx::MatMul_2")
      ["/twin/MatMul"] y = MatMul(b, "onnx::MatMul_3") })");
  CHECK(sd.trainableVariables().size() == 2);
  CHECK(aliasesIn(sd, "onnx::MatMul_1") == Strings{"fc.weight"});
  CHECK(aliasesIn(sd, "onnx::MatMul_3") == Strings{"twin.weight"});
}

TEST_CASE("ONNX parameters: tied weights have both keys") {
  const SameDiff sd = imported(R"((int64[n] i) => (float[n,2] y) <float[2,1] "head.weight" = {1, 2}> {
      ["/embed/Gather"] a = Gather("head.weight", i)
      ["/head/Transpose"] t = Transpose("head.weight")
      ["/head/MatMul"] y = MatMul(a, t) })");
  CHECK(aliasesIn(sd, "head.weight") == Strings{"embed.weight", "head.weight"});
}

TEST_CASE("ONNX parameters: a folded convolution is marked and found by patterns") {
  SameDiff sd = imported(R"((float[n,1,4] x) => (float[n,1,4] y)
    <float[1,1,1] "onnx::Conv_1" = {2}, float[1] "onnx::Conv_2" = {1}> {
      ["/layer1/layer1.0/conv1/Conv"] y = Conv(x, "onnx::Conv_1", "onnx::Conv_2") })");
  CHECK(aliasesIn(sd, "onnx::Conv_1") == Strings{"layer1.0.conv1.weight:folded"});
  sd.freeze({"layer1.*.bias"});
  CHECK(sd.trainableVariables().size() == 1);
}

TEST_CASE("ONNX parameters: quantized weights have keys of their own") {
  const SameDiff sd = imported(R"((float[n,1] x) => (float[n,1] y)
    <int8[1,1] "onnx::MatMul_1_quantized" = {2}, float "onnx::MatMul_1_scale" = {0.5}> {
      w = DequantizeLinear("onnx::MatMul_1_quantized", "onnx::MatMul_1_scale")
      ["/fc/MatMul"] y = MatMul(x, w) })");
  CHECK(aliasesIn(sd, "onnx::MatMul_1_quantized") == Strings{"fc.qweight"});
  CHECK(aliasesIn(sd, "onnx::MatMul_1_scale") == Strings{"fc.scales"});

  SameDiff floats = matmulsNamed({"/fc/MatMul"});
  floats.quantize({.scheme = Quantization::dynamicInt8});
  CHECK(aliasesIn(floats, "onnx::MatMul_0_quantized") == Strings{"fc.qweight"});
}

TEST_CASE("ONNX parameters: aliases survive each format") {
  const ScratchFolder folder;
  for (const std::string name : {"model.onnx", "model.ddg"}) {
    matmulsNamed({"/fc/MatMul"}).save(folder / name);
    CHECK_THAT(SameDiff::load(folder / name).summary(), ContainsSubstring("alias fc.weight (transposed)"));
  }
}

void addMetadata(auto& message, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *message.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

TEST_CASE("ONNX parameters: dynamo's calls tell the parameters") {
  onnx::ModelProto model = onnxModel(R"((float[n,1,1] x) => (float[n,1,1] y)
    <float[1,1] val_0 = {2}, float[1] "ln1.weight" = {1}, float[1,1,1] "conv.weight" = {3}, float[1] zeros = {0}> {
      a = MatMul(x, val_0)
      b = LayerNormalization(a, "ln1.weight")
      c = LayerNormalization(b, "ln1.weight")
      d = Conv(c, "conv.weight")
      y = Add(d, zeros) })");
  onnx::GraphProto& graph = *model.mutable_graph();
  addMetadata(graph, "pkg.torch.export.ExportedProgram.graph_signature",
              "\n# inputs\np_w: PARAMETER target='mix.w'\np_1: PARAMETER target='ln1.weight'\n"
              "p_2: PARAMETER target='ln2.weight'\np_c: PARAMETER target='conv.weight'\nx: USER_INPUT\n");
  for (int i = 0; const std::string call :
                  {"linear.default](args = (%x, %p_w)", "layer_norm.default](args = (%a, [1, 1], %p_1)",
                   "layer_norm.default](args = (%b, [1], %p_2)", "batch_norm.default](args = (%conv1d, %p_bn)"}) {
    addMetadata(*graph.mutable_node(i++), "pkg.torch.onnx.fx_node",
                "%y = call_function[target=torch.ops.aten." + call + ", kwargs = {})");
  }
  onnx::ValueInfoProto& zeros = *graph.add_value_info();
  zeros.set_name("zeros");
  addMetadata(zeros, "pkg.onnxscript.optimizer.folded_from", "['val_1', 'val_2']");

  const SameDiff sd = imported(model);
  CHECK_THAT(sd.summary(), ContainsSubstring("alias mix.w (transposed)"));
  CHECK(aliasesIn(sd, "conv.weight") == Strings{"conv.weight:folded"});
  CHECK(sd.getVariable("ln2.weight").getVariableType() == VariableType::variable);
  CHECK(sd.getVariable("zeros").getVariableType() == VariableType::constant);
}

}  // namespace
