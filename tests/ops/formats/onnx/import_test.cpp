#include <algorithm>

#include <dodiff/arithmetic.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using namespace std::string_literals;

namespace {

VariableType kindOf(const SameDiff& model, const std::string& name) {
  return model.getVariable(name).getVariableType();
}

}  // namespace

TEST_CASE("an imported graph can be edited, saved and differentiated", "[onnx]") {
  const SameDiff model = imported("(float[N,2] x) => (float[N,1] y) <float[2,1] w = {2, 3}> { y = MatMul(x, w) }");
  const SDVariable cost = square(model.getVariable("y")).rename("cost");
  const ScratchFolder folder;
  model.save(folder / "edited.ddg");
  const SameDiff again = SameDiff::load(folder / "edited.ddg");
  CHECK(again.getVariable("y").getShape() == Shape{"N", 1});
  CHECK_THAT(again.calculateGradients({{"x", f32({1, 2}, {1, 1})}}, cost.name(), {"w"}).at("w"),
             equalTo(f32({2, 1}, {10, 10})));
}

TEST_CASE("weights are variables, and what training must not change is constant", "[onnx]") {
  const SameDiff model = imported(R"((float[1,1] x) => (float[1,1] y)
    <float[1] scale = {2}, float[1] bias = {1}, float[1] mean = {0}, float[1] shared = {1}, float half = {0.5},
     int64[2] sizes = {1, 1}> {
      variance = Identity(shared)
      a = BatchNormalization(x, scale, bias, mean, variance)  b = Mul(a, half)  y = Reshape(b, sizes) })");
  for (const char* name : {"scale", "bias"}) CHECK(kindOf(model, name) == VariableType::variable);
  for (const char* name : {"mean", "shared", "half", "sizes"}) CHECK(kindOf(model, name) == VariableType::constant);
}

TEST_CASE("an input with an initializer needs no feed, and takes one", "[onnx]") {
  const SameDiff model = imported("(float x, float w = {3}) => (float y) { t = Mul(w, w)  y = Add(x, t) }");
  CHECK(model.inputs().size() == 1);
  CHECK(model.outputSingle({{"x", f32({}, {1})}}, "y").item<float>() == 10);
  CHECK(model.outputSingle({{"x", f32({}, {1})}, {"w", f32({}, {2})}}, "y").item<float>() == 5);
}

TEST_CASE("nodes may come in any order, and outputs may be inputs", "[onnx]") {
  const SameDiff model = imported(R"((float[2] x, bool c) => (float[2] y, float[2] x, float[2] same) {
    y = If(c) <then_branch = t () => (float[2] r) { r = Neg(late) }, else_branch = e () => (float[2] r) { r = Abs(x) }>
    same = Cast<to = 1>(x)
    late = Add(same, x) })");
  const TensorMap results = model.output({{"x", f32({1, -2})}, {"c", bools({}, {1})}}, model.outputs());
  CHECK_THAT(results.at("y"), equalTo(f32({-2, 4})));
  CHECK_THAT(results.at("x"), equalTo(f32({1, -2})));
  CHECK_THAT(results.at("same"), equalTo(f32({1, -2})));
}

TEST_CASE("free sizes stay symbolic through an exporter's shape arithmetic", "[onnx]") {
  const SameDiff model = imported(R"((float[batch,length,6] x) => (float[?,?,?,?] y, float[?,?] flat)
    <int64 zero = {0}, int64[1] front = {0}, int64[3] rest = {0, 2, -1}> {
      s = Shape(x)  b = Gather(s, zero)  u = Unsqueeze(b, front)  target = Concat<axis = 0>(u, rest)
      y = Reshape(x, target)  flat = Flatten<axis = 2>(y) })");
  CHECK(model.getVariable("y").getShape() == Shape{"batch", "length", 2, 3});
  CHECK(model.getVariable("flat").getShape() == Shape{Dim("batch") * "length", 6});
  CHECK(model.outputSingle({{"x", Tensor::zeros(DType::f32, {2, 5, 6})}}, "flat").shape() == Sizes{10, 6});
}

TEST_CASE("sizes written as -1 or ? are free and unrelated", "[onnx]") {
  onnx::ModelProto message = onnxModel("(float[1,1,1,1] x) => (float[?,?,?,?] y) { y = Neg(x) }");
  auto& sizes = *message.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->mutable_shape();
  sizes.mutable_dim(0)->set_dim_value(-1);
  sizes.mutable_dim(1)->set_dim_param("?");
  sizes.mutable_dim(2)->set_dim_param("?");
  sizes.mutable_dim(3)->clear_dim_value();
  CHECK(imported(message).outputSingle({{"x", Tensor::zeros(DType::f32, {2, 3, 0, 5})}}, "y").size() == 0);
}

TEST_CASE("a model's functions are expanded, with their attributes and defaults", "[onnx]") {
  const SameDiff model = imported(R"((float[2] x) => (float[2] y, float[2] z) {
      y = local.Twice<slope = 0.5>(x)  z = local.Twice(x) }
    <domain: "local", opset_import: ["": 22, "local": 1]>
    Twice <slope> (a) => (c) { b = local.Leak<alpha: float = @slope>(a)  c = local.Leak<alpha: float = @slope>(b) }
    <domain: "local", opset_import: ["": 22]>
    Leak <alpha: float = 3.0> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) })");
  const TensorMap results = model.output({{"x", f32({-4, 1})}}, model.outputs());
  CHECK_THAT(results.at("y"), equalTo(f32({-1, 1})));
  CHECK_THAT(results.at("z"), equalTo(f32({-36, 1})));
}

TEST_CASE("sequences of a fixed length are unrolled", "[onnx]") {
  const SameDiff model =
      imported(R"((float[N,3] x) => (float[N,3] y) <int64 two = {2}, int64 last = {-1}, int64 first = {0}> {
    parts = SplitToSequence<axis = 1>(x, two)  end = SequenceAt(parts, last)
    fewer = SequenceErase(parts)  turned = SequenceInsert(fewer, end, first)  y = ConcatFromSequence<axis = 1>(turned) })");
  CHECK_THAT(model.outputSingle({{"x", f32({1, 3}, {1, 2, 3})}}, "y"), equalTo(f32({1, 3}, {3, 1, 2})));
}

TEST_CASE("a sparse initializer becomes dense", "[onnx]") {
  onnx::ModelProto message = onnxModel("() => (float[2,2] w) <float[2] w = {5, 7}, int64[2,2] at = {0, 1, 1, 0}> {}");
  onnx::GraphProto& graph = *message.mutable_graph();
  onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
  *sparse.mutable_values() = graph.initializer(0);
  *sparse.mutable_indices() = graph.initializer(1);
  sparse.add_dims(2);
  sparse.add_dims(2);
  graph.clear_initializer();
  CHECK_THAT(imported(message).getVariable("w").getArr(), equalTo(f32({2, 2}, {0, 5, 7, 0})));
  sparse.mutable_indices()->set_int64_data(1, 2);
  CHECK_FAILS(imported(message), "its index 2 is out of range");
}

TEST_CASE("one message lists all unsupported ops", "[onnx]") {
  CHECK_FAILS(imported(R"((float x, bool c) => (float y) {
      a = Frobnicate(x)  b = Frobnicate(a)
      y = If(c) <then_branch = t () => (float r) { r = local.Outer(b) }, else_branch = e () => (float s) { s = Abs(b) }> }
    <domain: "local", opset_import: ["": 22]>
    Outer (p) => (q) { q = local.Inner(p) })"),
              R"(not supported: Frobnicate (2 nodes, such as "a"), local.Inner (1 node: "q"))");
}

TEST_CASE("a faulty graph is refused with the place and the cause", "[onnx]") {
  CHECK_FAILS(imported("(float x) => (float y) { a = Neg(y)  y = Neg(a) }"), "depends on itself");
  CHECK_FAILS(imported("(float x) => (float y) { y = Neg(x)  y = Abs(x) }"), "two nodes compute the value \"y\"");
  CHECK_FAILS(imported("(float x) => (float x) { x = Constant<value_float = 1.0>() }"), "defined twice");
  CHECK_FAILS(imported("(float x) => (float y) { y = Neg(z) }"),
              R"(Neg "y": no input, initializer or node defines "z")");
  CHECK_FAILS(imported("(float x) => (float y) { y = Add(x) }"), "its input 1 is missing");
  CHECK_FAILS(imported("(float x) => (float y) { y, z = Neg(x) }"), "it has no output 1");
  CHECK_FAILS(imported("(float x) => (float y) { y = Cast<to = 1.0>(x) }"), "\"to\" has the wrong type");
  CHECK_FAILS(imported("(float[2] x, float[3] z) => (float y) { y = Add(x, z) }"), "f32[2] and f32[3]");
  CHECK_FAILS(imported("(string x) => (string y) { y = Identity(x) }"), "input \"x\": the element type STRING");
  CHECK_FAILS(imported("(float x) => (float y) <float[3] w = {1, 2}> { y = Neg(x) }"), "2 elements for the shape [3]");
  CHECK_FAILS(imported("(float x) => (float y) { y = Neg(x) }", 99), "opset 99");
  CHECK_FAILS(imported(R"((float x) => (float y) { y = local.F(x) }
                          <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) })"),
              "calls itself");
}

TEST_CASE("a few nodes cannot demand more than the limits allow", "[onnx]") {
  CHECK_FAILS(imported("(float[2000000000] x) => (int64 y) { s = SplitToSequence(x)  y = SequenceLength(s) }"),
              "expandedNodes");
  CHECK_FAILS(
      imported("(float[2] x, int64[2000000000] n) => (int64 y) { s = SplitToSequence(x, n)  y = SequenceLength(s) }"),
      "expandedNodes");
  CHECK_FAILS(imported("(float[1,1,1] x, int64[2000000000] n) => (float[] y) { y = Col2Im(x, n, n) }"), "Limits::rank");
  const ScopedLimits limits({.unpackedBytes = 20});
  CHECK_FAILS(imported(R"((float[3] x) => (float[3] y) { t = local.F(x)  y = local.F(t) }
    <domain: "local", opset_import: ["": 22]>
    F (a) => (b) { c = Constant<value = float[3] {1, 2, 3}>()  b = Add(a, c) })"),
              "unpackedBytes");
}

TEST_CASE("an ONNX file is known by its contents, and refused if it is cut off", "[onnx]") {
  const ScratchFolder folder;
  const std::string bytes = onnxModel("(float x) => (float y) { y = Neg(x) }").SerializeAsString();
  CHECK(SameDiff::load(folder.write("0123abcd", bytes)).hasVariable("y"));
  const size_t graphEnd = bytes.rfind("B\x04\n\0\x10"s);
  REQUIRE(graphEnd != std::string::npos);
  for (size_t size = 1; size <= graphEnd; ++size) {
    CHECK_FAILS(SameDiff::load(folder.write("cut.onnx", bytes.substr(0, size))), "cut off");
  }
}

TEST_CASE("a file of another kind is named for what it is", "[onnx]") {
  const ScratchFolder folder;
  const auto load = [&](const std::string& bytes) { return SameDiff::load(folder.write("model.onnx", bytes)); };
  CHECK_FAILS(load("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"), "git lfs pull");
  CHECK_FAILS(load("PK\3\4" + std::string(26, '\0') + "model/data.pkl"), "PyTorch checkpoint");
  CHECK_FAILS(load("\x80\x02\x8a\x0a"), "torch.onnx.export");
  CHECK_FAILS(load("\2\0\0\0\0\0\0\0{}"s), "safetensors");
  CHECK_FAILS(load("<!DOCTYPE html>"), "web page");
  CHECK_FAILS(load(""), "empty");
}
