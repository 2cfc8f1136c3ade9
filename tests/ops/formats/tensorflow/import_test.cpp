#include <fmt/format.h>

#include <dodiff/loss.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "ops/formats/tensorflow/translators.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/records.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

namespace {

SameDiff loaded(const std::string& bytes, const std::string& name = "frozen") {
  return SameDiff::load(ScratchFolder().write(name, bytes));
}

std::string node(const std::string& name, const std::string& op, const std::string& rest = "") {
  return fmt::format("node {{ name: '{}' op: '{}' {} }}\n", name, op, rest);
}

std::string attr(const std::string& key, const std::string& value) {
  return fmt::format(" attr {{ key: '{}' value {{ {} }} }}", key, value);
}

std::string constant(const std::string& name, int64_t length, const std::string& elements,
                     const std::string& type = "DT_FLOAT") {
  const std::string shape = length < 0 ? "" : fmt::format("tensor_shape {{ dim {{ size: {} }} }}", length);
  return node(name, "Const", attr("value", "tensor { dtype: " + type + " " + shape + elements + " }"));
}

const std::string kInput = node("x", "Placeholder", attr("dtype", "type: DT_FLOAT"));

/// A function from a to b, the result of one node.
std::string function(const std::string& name, const std::string& op) {
  return fmt::format(R"(function {{ signature {{ name: '{}' input_arg {{ name: 'a' }} output_arg {{ name: 'b' }} }}
                        node_def {{ name: 'n' op: '{}' input: 'a' }} ret {{ key: 'b' value: 'n:y:0' }} }})",
                     name, op);
}

std::vector<nlohmann::json> recordedGraphs() { return readRecords("tests/ops/formats/tensorflow/data/graphs.jsonl"); }

TensorMap feedsIn(const nlohmann::json& record) {
  TensorMap feeds;
  for (const auto& [name, value] : record["feeds"].items()) feeds[name] = recordedTensor(value);
  return feeds;
}

std::filesystem::path kerasFile() { return sourceFolder() / "tests/ops/formats/tensorflow/data/keras.pb"; }

std::vector<std::string> namesOf(const std::vector<SDVariable>& values) {
  std::vector<std::string> names;
  for (const SDVariable& value : values) names.push_back(value.name());
  return names;
}

}  // namespace

TEST_CASE("each mapped op gives what TensorFlow does, and stops where it does", "[tensorflow]") {
  // The ops on lists are run with the frames.
  std::string graphs = readFile(sourceFolder() / "tests/ops/formats/tensorflow/data/frames.jsonl");
  for (const nlohmann::json& record : recordedGraphs()) {
    INFO(record["label"]);
    const std::string graph = record["graph"];
    graphs += graph;
    for (const auto& [name, expected] : record["results"].items()) {
      Tensor actual;
      CHECK_NOTHROW(actual = loaded(graph).outputSingle(feedsIn(record), name));
      CHECK_THAT(actual, CloseTo(recordedTensor(expected)));
      if (!record.contains("stop")) continue;
      CHECK_FAILS(loaded(graph).outputSingle(feedsIn(record["stop"]), name),
                  record["stop"]["message"].get<std::string>());
    }
  }
  for (const auto& [name, row] : tensorflow::translators().rows()) {
    CAPTURE(name);
    CHECK(graphs.find("op: '" + name + "'") != std::string::npos);
  }
}

TEST_CASE("TensorFlow's ops have its gradients", "[tensorflow]") {
  for (const nlohmann::json& record : recordedGraphs()) {
    if (!record.contains("gradients")) continue;
    INFO(record["label"]);
    const SameDiff sd = loaded(record["graph"]);
    const SDVariable loss = squaredNorm(sd.getVariable(record["gradients"]["of"].get<std::string>()));
    for (const auto& [name, expected] : record["gradients"]["by"].items()) {
      INFO(name);
      Tensor actual;
      CHECK_NOTHROW(actual = sd.calculateGradients(feedsIn(record), loss, {name}).at(name));
      CHECK_THAT(actual, CloseTo(recordedTensor(expected), {1e-4, 1e-5}));
    }
  }
}

TEST_CASE("an export to ONNX keeps TensorFlow's pixels and its assertions", "[tensorflow]") {
  const ScratchFolder folder;
  for (const nlohmann::json& record : recordedGraphs()) {
    const std::string label = record["label"];
    if (!label.starts_with("Resize") && !label.starts_with("an assertion")) continue;
    INFO(label);
    loaded(record["graph"]).save(folder / "model.onnx");
    const SameDiff exported = SameDiff::load(folder / "model.onnx");
    for (const auto& [name, expected] : record["results"].items()) {
      CHECK_THAT(exported.outputSingle(feedsIn(record), name), CloseTo(recordedTensor(expected)));
      if (record.contains("stop")) CHECK_FAILS(exported.outputSingle(feedsIn(record["stop"]), name), "out of range");
    }
  }
}

TEST_CASE("a value that waits for an assertion has its gradient, and stops training", "[tensorflow]") {
  SameDiff sd = loaded(kInput + constant("w", 1, "float_val: 3") + node("holds", "Less", "input: ['x', 'w']") +
                       node("check", "Assert", "input: 'holds'") + node("y", "Mul", "input: ['x', 'w', '^check']") +
                       node("z", "Neg", "input: 'y'"));
  CHECK_FAILS(sd.outputSingle({{"x", f32({4})}}, "y"), R"(assert "check": the assertion failed)");
  sd.setLossVariables({sum(sd.getVariable("y"))});
  sd.setTrainingConfig({.updater = Sgd{1}});
  CHECK_FAILS(sd.fitBatch({{"x", f32({4})}}), "the assertion failed");
  sd.fitBatch({{"x", f32({2})}});
  CHECK_THAT(sd.getVariable("w").getArr(), equalTo(f32({1})));
}

TEST_CASE("an assertion that holds for a default checks a feed in its place", "[tensorflow]") {
  const SameDiff sd =
      loaded(kInput + constant("one", -1, "float_val: 1") + node("keep", "PlaceholderWithDefault", "input: 'one'") +
             node("holds", "LessEqual", "input: ['keep', 'one']") + node("check", "Assert", "input: 'holds'") +
             node("y", "Mul", "input: ['x', 'keep', '^check']"));
  CHECK_THAT(sd.outputSingle({{"x", f32({4})}}, "y"), equalTo(f32({4})));
  CHECK_THAT(sd.outputSingle({{"x", f32({4})}, {"keep", f32({}, {0.5})}}, "y"), equalTo(f32({2})));
  CHECK_FAILS(sd.outputSingle({{"x", f32({4})}, {"keep", f32({}, {2})}}, "y"), "the assertion failed");
}

TEST_CASE("the logits are found behind a softmax that is checked", "[tensorflow]") {
  const SameDiff sd = loaded(kInput + node("p", "Softmax", "input: 'x'") + node("y", "CheckNumerics", "input: 'p'"));
  const SDVariable logits = loss::logitsOf(sd.getVariable("y")).values;
  CHECK_THAT(sd.outputSingle({{"x", f32({0, -200})}}, logits), CloseTo(f32({0, -200})));
}

TEST_CASE("a text graph is recognized under any name, with comments and unknown fields", "[tensorflow]") {
  const std::string text =
      "\xEF\xBB\xBF\r\n# A comment.\r\n" + kInput + node("y", "Neg", "input: 'x:0' device: '/cpu'");
  for (const char* name : {"frozen.pb", "frozen.txtpb", "frozen.onnx"}) {
    CHECK_THAT(loaded(text, name).outputSingle({{"x", f32({1})}}, "y"), equalTo(f32({-1})));
  }
}

TEST_CASE("the outputs are the nodes that nothing reads, and weights are variables", "[tensorflow]") {
  const SameDiff sd =
      loaded(node("y", "Mul", "input: ['x', 'w', '^ready']") + kInput + constant("w", 4, "float_val: [1, 2]") +
             constant("half", -1, "float_val: 0.5") + constant("zeros", 2, "") +
             node("read", "Identity", "input: 'w'") + node("ready", "NoOp", "input: '^read'") +
             node("z", "Pow", "input: ['w', 'half']") + node("all", "NoOp", "input: ['^y', '^z']"));
  CHECK(namesOf(sd.outputs()) == std::vector{"y"s, "z"s});
  CHECK(namesOf(sd.variables(VariableType::variable)) == std::vector{"w"s, "zeros"s});
  CHECK_THAT(sd.getVariable("w").getArr(), equalTo(f32({1, 2, 2, 2})));
  CHECK_THAT(sd.getVariable("zeros").getArr(), equalTo(f32({0, 0})));
}

TEST_CASE("a frozen Keras model fuses, scans, trains and exports", "[tensorflow]") {
  SameDiff sd = SameDiff::load(kerasFile());
  REQUIRE(namesOf(sd.outputs()) == std::vector{"Identity"s});
  // Two for the convolution, two for the batch norm, whose statistics are constants, and three for the LSTM.
  CHECK(sd.variables(VariableType::variable).size() == 7);
  CHECK_THAT(sd.dump(), ContainsSubstring("scan(") && !ContainsSubstring("loop("));

  const TensorMap batch = {{"x", randomTensor(DType::f32, {5, 6, 6, 1}, 1)}};
  const ScratchFolder folder;
  sd.save(folder / "keras.onnx");
  CHECK_THAT(SameDiff::load(folder / "keras.onnx").outputSingle(batch, "Identity"),
             CloseTo(sd.outputSingle(batch, "Identity")));

  sd.setLossVariables({squaredNorm(sd.outputs()[0])});
  sd.setTrainingConfig({.updater = Sgd{0.1}});
  const double first = sd.fitBatch(batch);
  CHECK(sd.fitBatch(batch) < first);
}

TEST_CASE("what a TensorFlow graph holds and dodiff lacks is refused by name", "[tensorflow]") {
  const std::string library = "library {" + function("f", "BesselJ0") + function("unused", "BesselI0") + "}";
  CHECK_FAILS(loaded(kInput + node("a", "BesselJ0", "input: 'x'") + node("b", "FFT", "input: 'x'") +
                     node("c", "f", "input: 'x'") + library),
              R"(not supported: BesselJ0 (2 nodes, such as "a"), FFT (1 node: "b"))");
  CHECK_FAILS(loaded(node("w", "VarHandleOp")), R"(VarHandleOp "w" is an unfrozen variable)");
  CHECK_FAILS(loaded(node("w", "Placeholder", attr("dtype", "type: DT_RESOURCE"))),
              "convert_variables_to_constants_v2");
  CHECK_FAILS(loaded(node("s", "Placeholder", attr("dtype", "type: DT_STRING")) + node("y", "Size", "input: 's'")),
              R"(Placeholder "s": the element type DT_STRING is not supported)");
  CHECK_FAILS(loaded(kInput + node("y", "Relu", "input: 'x'" + attr("cutoff", "f: 1"))),
              R"(Relu "y": its attribute "cutoff" is not supported)");
  CHECK_FAILS(loaded(kInput + node("y", "BiasAdd", "input: ['x', 'x']" + attr("data_format", "s: 'NCHW_VECT_C'"))),
              "NCHW_VECT_C");
}

TEST_CASE("TensorFlow's other files are named, with the way to a frozen graph", "[tensorflow]") {
  CHECK_FAILS(loaded("\x08\x01\x12\x82\x01\x0a\x00"s), "SavedModel");
  CHECK_FAILS(loaded("saved_model_schema_version: 1"), "SavedModel");
  CHECK_FAILS(loaded("\x0a\x04\x12\x02\x0a\x00"s), "MetaGraph of a checkpoint");
  CHECK_FAILS(loaded("\x89HDF\r\n"), "as Keras writes it; load it in TensorFlow, freeze it");
  CHECK_FAILS(loaded("PK\3\4" + std::string(26, '\0') + "metadata.json"), "Keras archive; load it in TensorFlow");
  const ScratchFolder folder;
  folder.write("saved_model.pb", "");
  CHECK_FAILS(SameDiff::load(folder.path()), "the folder is a SavedModel");
}

TEST_CASE("a malformed TensorFlow graph is refused", "[tensorflow]") {
  CHECK_FAILS(loaded(readFile(kerasFile()).substr(0, 1000)), "cut off");
  CHECK_FAILS(loaded(kInput + "node { name: "), "line 2");
  CHECK_FAILS(loaded(kInput + kInput), R"("x" is defined twice)");
  CHECK_FAILS(loaded(node("y", "Neg", "input: 'x'")), R"(Neg "y": no node is named "x")");
  CHECK_FAILS(loaded(node("y", "Identity", "input: 'y'")), "depends on itself");
  CHECK_FAILS(loaded(kInput + node("y", "Neg", "input: 'x:1'")), R"(Placeholder "x" has no result 1)");
  CHECK_FAILS(loaded(kInput + node("y", "Neg", "input: 'x:one'")), "does not name a result");
  CHECK_FAILS(loaded(constant("w", 1, "float_val: [1, 2]")), "lists 2 elements");
  CHECK_FAILS(loaded(constant("w", 2, "tensor_content: 'four'")), "bytes");
  CHECK_FAILS(loaded(kInput + node("y", "PartitionedCall", attr("f", "func { name: 'g' }"))), R"(no function "g")");
}

TEST_CASE("a TensorFlow graph keeps to the limits", "[tensorflow]") {
  CHECK_FAILS(loaded(kInput + node("y", "f", "input: 'x'") + "library {" + function("f", "f") + "}"), "nesting");
  CHECK_FAILS(loaded(kInput + node("y", "Unpack", "input: 'x'" + attr("num", "i: 2000000000"))), "expandedNodes");
  const ScopedLimits limits({.unpackedBytes = 1000});
  CHECK_FAILS(loaded(constant("w", 300, "float_val: 1")), "unpackedBytes");
}

TEST_CASE("a large uniform weight is trained", "[tensorflow]") {
  constexpr int64_t kLength = 100'000;
  const std::map<std::string, double> sums = {
      {"", 0}, {"float_val: 2", 2 * kLength}, {"float_val: [9, 1]", kLength + 8}};
  for (const auto& [elements, total] : sums) {
    SameDiff sd = loaded(kInput + constant("w", kLength, elements) + node("y", "Mul", "input: ['x', 'w']"));
    sd.setLossVariables({sum(sd.getVariable("y"))});
    sd.setTrainingConfig({.updater = Sgd{1}});
    CHECK(sd.fitBatch({{"x", f32({1})}}) == total);
    CHECK(sd.fitBatch({{"x", f32({1})}}) == total - kLength);
  }
  CHECK_FAILS(loaded(constant("w", int64_t{1} << 35, "float_val: 2")), "unpackedBytes");
}

TEST_CASE("a Const that is no weight and repeats an element very often is not stored", "[tensorflow]") {
  const ScopedLimits limits({.unpackedBytes = 0});
  constexpr int64_t kLength = 100'000;
  const std::map<std::string, int64_t> sums = {{"", 0}, {"int_val: 2", 2 * kLength}, {"int_val: [9, 1]", kLength + 8}};
  for (const auto& [elements, total] : sums) {
    const Shape huge = {int64_t{1} << 35};
    CHECK(loaded(constant("w", huge[0].number(), elements, "DT_INT32")).getVariable("w").getShape() == huge);
    const SameDiff sd = loaded(constant("w", kLength, elements, "DT_INT32"));
    CHECK_THAT(sd.outputSingle({}, sum(sd.getVariable("w"))), equalTo(i32({}, {total})));
  }
  const std::string stray = attr("value", "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2000000000 } } }");
  CHECK_FAILS(loaded(kInput + node("y", "Neg", "input: 'x'" + stray)), "lists 0 elements");
}

TEST_CASE("absurd settings of TensorFlow's ops are refused", "[tensorflow]") {
  CHECK_FAILS(loaded(kInput + node("y", "LRN", "input: 'x'" + attr("depth_radius", "i: 9223372036854775807"))),
              "overflows");
  const std::string pairs = "dtype: DT_INT64 tensor_shape { dim { size: 1 } dim { size: 2 } } int64_val: [0, -1]";
  CHECK_FAILS(loaded(constant("w", 3, "") + node("pairs", "Const", attr("value", "tensor { " + pairs + " }")) +
                     node("y", "MirrorPad", "input: ['w', 'pairs']" + attr("mode", "s: 'SYMMETRIC'"))),
              "cannot be negative");
  const std::string band = constant("k", 2, "int64_val: [-9223372036854775808, 0]", "DT_INT64");
  CHECK_FAILS(loaded(kInput + band + node("y", "MatrixSetDiagV3", "input: ['x', 'x', 'k']")), "neither one diagonal");
  CHECK_FAILS(loaded(kInput + node("y", "FakeQuantWithMinMaxArgs", "input: 'x'" + attr("num_bits", "i: 64"))),
              "cannot quantize to 64 bits");
  CHECK_FAILS(
      loaded(kInput + node("y", "DynamicPartition", "input: ['x', 'x']" + attr("num_partitions", "i: 2000000000"))),
      "expandedNodes");
}

TEST_CASE("a TensorFlow op on halves rounds once", "[tensorflow]") {
  const SameDiff model = loaded(node("x", "Placeholder", attr("dtype", "type: DT_HALF")) +
                                node("m", "Neg", "input: 'x'") + node("y", "AddN", "input: ['x', 'x', 'm']"));
  const Tensor x = Tensor::full(DType::f16, {1}, 40960);
  CHECK_THAT(model.outputSingle({{"x", x}}, "y"), equalTo(x));
}
