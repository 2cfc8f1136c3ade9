// What a load and a save keep of a file, apart from what it computes.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/arithmetic.h>
#include <dodiff/reduce.h>

#include "graph/support/lists.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Lines = std::vector<std::string>;

template <class Message>
std::string textsOf(const Message& message) {
  std::string texts = message.doc_string();
  for (const onnx::StringStringEntryProto& entry : message.metadata_props()) {
    if (!entry.key().starts_with("dodiff.")) texts += " " + entry.key() + "=" + entry.value();
  }
  return texts;
}

Lines namesIn(const auto& messages) {
  return mapped(messages, [](const auto& message) { return message.name(); });
}

const auto& called(const std::string& name, const auto& messages) {
  const auto found = std::ranges::find_if(messages, [&](const auto& message) { return message.name() == name; });
  REQUIRE(found != messages.end());
  return *found;
}

/// What callers of the file see.
Lines outsideOf(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  Lines lines = {textsOf(model), model.domain(), std::to_string(model.model_version()), graph.name(), textsOf(graph)};
  for (const onnx::ValueInfoProto& value : graph.input()) lines.push_back(value.SerializeAsString());
  for (const onnx::ValueInfoProto& value : graph.output()) lines.push_back(value.SerializeAsString());
  return lines;
}

/// For `annotatedModel`.
Lines insideOf(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  Lines lines = {std::to_string(model.ir_version()), std::to_string(model.opset_import(0).version()),
                 textsOf(called("h", graph.value_info()))};
  for (const char* name : {"gain", "w"}) lines.push_back(textsOf(called(name, graph.initializer())));
  for (const char* name : {"project", "scale", "choose", "search"}) {
    const onnx::NodeProto& node = called(name, graph.node());
    lines.push_back(node.op_type() + textsOf(node));
    for (const onnx::AttributeProto& branch : node.attribute())
      lines.push_back(branch.g().name() + ':' + branch.g().node(0).name());
  }
  return lines;
}

std::string sizesOfOutput(const onnx::ModelProto& model, int output) {
  std::string text;
  for (const auto& size : model.graph().output(output).type().tensor_type().shape().dim())
    text += (size.has_dim_value() ? std::to_string(size.dim_value()) : size.dim_param()) + ';';
  return text;
}

}  // namespace

TEST_CASE("a load and a save keep what a file says about itself and its parts", "[export][metadata]") {
  const ScratchFolder folder;
  const auto between = folder / GENERATE("m.onnx", "m.ddg", "m.txtpb", "m.json");
  imported(annotatedModel()).dup().save(between);
  const onnx::ModelProto again = exported(SameDiff::load(between));
  CHECK(outsideOf(again) == outsideOf(annotatedModel()));
  CHECK(insideOf(again) == insideOf(annotatedModel()));
}

TEST_CASE("training and its checkpoints keep that too", "[export][metadata]") {
  SameDiff model = imported(annotatedModel());
  model.setLossVariables({sum(model.getVariable("y") * model.placeHolder("label", DType::f32, {}))});
  model.fitBatch({{"x", f32({1, 2}, {1, 2})}, {"flip", Tensor::scalar(false)}, {"label", f32({}, {1})}});
  const ScratchFolder folder;
  model.saveCheckpoint(folder / "run.ddg");
  const onnx::ModelProto again = exported(SameDiff::load(folder / "run.ddg"));
  CHECK(outsideOf(again) == outsideOf(annotatedModel()));
  CHECK(insideOf(again) == insideOf(annotatedModel()));
  CHECK(imported(again).getVariable("gain").getVariableType() == VariableType::constant);
}

TEST_CASE("edits keep the metadata, the inputs and the outputs", "[export][metadata]") {
  SameDiff model = imported(annotatedModel());
  SECTION("quantize") { CHECK(model.quantize({.scheme = Quantization::dynamicInt8}).weights == Lines{"w"}); }
  SECTION("replace") { model.replace("y", -model.getVariable("y")); }
  SECTION("LoRA") {
    model.renameVariable("w", "fc.weight");
    model.addLora({"fc"}, {.rank = 1});
    CHECK(outsideOf(exported(model)) == outsideOf(annotatedModel()));
    model.mergeLora();
  }
  const onnx::ModelProto again = exported(model);
  CHECK(outsideOf(again) == outsideOf(annotatedModel()));
  CHECK(called("search", again.graph().node()).op_type() == "NonZero");
}

TEST_CASE("what the user changes does change", "[export][metadata]") {
  const ScratchFolder folder;
  const auto path = folder.write("m.onnx", annotatedModel().SerializeAsString());
  const onnx::ModelProto fixed = exported(SameDiff::load(path, {.shapes = {{"x", {5, 2}}}}));
  CHECK(sizesOfOutput(fixed, 0) == "5;2;");
  CHECK(sizesOfOutput(fixed, 1) == "2;hits;");

  SameDiff model = SameDiff::load(path);
  model.getVariable("x").rename("image");
  CHECK(exported(model).graph().input(2).doc_string().starts_with("about x"));
  model.setOutputs({"h"});
  CHECK(namesIn(exported(model).graph().input()) == Lines{"spare", "image", "dead"});
  model.removeUnused();
  CHECK(namesIn(exported(model).graph().input()) == Lines{"image"});
}

TEST_CASE("metadata is read and set", "[metadata]") {
  SameDiff model = imported(annotatedModel());
  Metadata metadata = model.getMetadata();
  CHECK(metadata.name == "detector");
  CHECK(metadata.description == annotatedModel().doc_string());
  CHECK(metadata.domain == "org.example");
  CHECK(metadata.version == 7);
  CHECK(metadata.properties == std::map<std::string, std::string>{{"alpha", "the model"}, {"zeta", "the model"}});

  metadata.description = "new";
  metadata.properties["zeta"] = "z";
  metadata.properties["beta"] = "b";
  model.setMetadata(metadata);
  CHECK(textsOf(exported(model)) == "new zeta=z alpha=the model beta=b");
  model.setMetadata({});
  CHECK(textsOf(exported(model)).empty());
  CHECK(exported(model).graph().name() == "main");
}

TEST_CASE("nothing is computed in advance from an initializer that is an input", "[export][metadata]") {
  const SameDiff again = exportedAndImported(imported(R"((float[4] x, int64[2] sizes, float a)
      => (float[?,?] y) <int64[2] sizes = {2, 2}, float a = {1}> { n = Neg(a)  m = Mul(x, n)  y = Reshape(m, sizes) })"));
  const Tensor x = f32({1, 2, 3, 4});
  CHECK_THAT(again.outputSingle({{"x", x}}, "y"), equalTo(f32({2, 2}, {-1, -2, -3, -4})));
  CHECK_THAT(again.outputSingle({{"x", x}, {"sizes", i64({1, 4})}, {"a", f32({}, {-2})}}, "y"),
             equalTo(f32({1, 4}, {2, 4, 6, 8})));
}

TEST_CASE("a file of IR version 3 lists its initializers as long as it keeps that version", "[export][metadata]") {
  onnx::ModelProto old = onnxModel(R"((float[2] w, float[2] x, float a) => (float[2] y)
      <float[2] w = {1, 2}, float a = {3}> { m = Mul(x, w)  y = Add(m, a) })",
                                   7);
  old.set_ir_version(3);
  const onnx::ModelProto same = exported(imported(old));
  CHECK(same.ir_version() == 3);
  CHECK(outsideOf(same) == outsideOf(old));
  CHECK(namesIn(exported(imported(old), {.opset = 13}).graph().input()) == Lines{"x"});
}

TEST_CASE("two nodes of a file do not become one", "[export][metadata]") {
  const SameDiff model = imported(R"((float[N,2] x, float[2,2] w, float[2] b) => (float[N,2] y) {
    [product] p = MatMul(x, w)  [bias] y = Add(p, b) })");
  CHECK(namesIn(exported(model).graph().node()) == Lines{"product", "bias"});
}

TEST_CASE("annotations of a value that is not there are refused", "[io][metadata]") {
  const ScratchFolder folder;
  const auto path = folder.write("m.txtpb", R"(format_version: 2 annotations { inputs: 'z' }
    graph { nodes { op: 'placeholder' outputs: 'x' type: 'f32[]' } })");
  CHECK_FAILS(SameDiff::load(path), "annotations: the graph has no value named \"z\"");
}
