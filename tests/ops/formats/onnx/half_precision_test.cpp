// An imported op on halves rounds once, however many nodes it becomes.

#include <fmt/ranges.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Tensor f16(const Sizes& shape, const std::vector<double>& values) { return tensorOf(DType::f16, shape, values); }

/// `y = node`, on inputs a, b, c and so on that have these shapes and the element type of this name.
SameDiff modelOf(const std::string& node, const std::vector<Sizes>& shapes, std::string_view type) {
  std::string inputs;
  for (char name = 'a'; const Sizes& shape : shapes) {
    inputs += fmt::format("{}{}{} {}", inputs.empty() ? "" : ", ", type, shape, name++);
  }
  return imported("(" + inputs + ") => (y) { y = " + node + " }", 27);
}

}  // namespace

TEST_CASE("an op on halves gives the rounded result of the op on f32", "[onnx]") {
  const std::vector<std::pair<std::string, std::vector<Sizes>>> nodes = {
      {"Gemm<alpha = 0.3, beta = 0.7>(a, b, c)", {{4, 5}, {5, 6}, {6}}},
      {"Conv(a, b, c)", {{1, 2, 9}, {3, 2, 3}, {3}}},
      {"Mean(a, b, c)", {{30}, {30}, {30}}},
      {"Einsum<equation = \"ij,jk,kl->il\">(a, b, c)", {{4, 5}, {5, 5}, {5, 4}}},
      {"LeakyRelu<alpha = 0.3>(a)", {{60}}},
      {"Mish(a)", {{60}}},
      {"ReduceSumSquare<keepdims = 0>(a)", {{3}}},
      {"GRU<hidden_size = 3>(a, b, c)", {{5, 2, 2}, {1, 9, 2}, {1, 9, 3}}},
      {"CausalConvWithState<activation = \"silu\">(a, b, c)", {{1, 3, 8}, {3, 1, 2}, {3}}},
      {"com.microsoft.FusedMatMul<alpha = 0.3>(a, b)", {{4, 5}, {5, 6}}},
      {"com.microsoft.SkipLayerNormalization(a, b, c)", {{1, 4, 8}, {1, 4, 8}, {8}}},
  };
  for (const auto& [dtype, type] : {std::pair(DType::f16, "float16"), std::pair(DType::bf16, "bfloat16")}) {
    for (const auto& [given, shapes] : nodes) {
      CAPTURE(type, given);
      TensorMap halves;
      TensorMap singles;
      for (const Sizes& shape : shapes) {
        const std::string name(1, static_cast<char>('a' + halves.size()));
        halves[name] = randomTensor(dtype, shape, singles.size(), {-2, 2});
        singles[name] = halves[name].castTo(DType::f32);
      }
      // That op has a second result, which it cannot leave out.
      const std::string node = given.starts_with("Causal") ? "Identity(r)  r, state = " + given : given;
      SameDiff narrow = modelOf(node, shapes, type);
      SameDiff wide = modelOf(node, shapes, "float");
      for (const bool optimize : {true, false}) {
        for (SameDiff* model : {&narrow, &wide}) model->setCompileOptions({.optimize = optimize});
        CHECK_THAT(narrow.outputSingle(halves, "y"), equalTo(wide.outputSingle(singles, "y").castTo(dtype)));
      }
    }
  }
}

TEST_CASE("an op on halves does not overflow inside, and trains its weights as halves", "[onnx]") {
  // 0x5C00 is 256.
  const SameDiff model = imported(
      "(float16[1,2] a) => (float16[1,1] y) <float16[2,1] w = {23552, 23552}> { y = Gemm<alpha = 0.125>(a, w) }");
  const TensorMap feeds = {{"a", f16({1, 2}, {256, 128})}};
  CHECK_THAT(model.outputSingle(feeds, "y"), equalTo(f16({1, 1}, {12288})));
  CHECK(model.getVariable("w").getVariableType() == VariableType::variable);
  CHECK_THAT(model.calculateGradients(feeds, "y", {"w"}).at("w"), equalTo(f16({2, 1}, {32, 16})));
}

TEST_CASE("each op on halves rounds by itself, also in a branch", "[onnx]") {
  const SameDiff model = imported(R"((float16[1] x, bool c) => (float16[1] y) {
    y = If<then_branch = a() => (p) { s = Add(x, x)  p = Sub(s, x) }, else_branch = b() => (q) { q = Neg(x) }>(c) })");
  CHECK_THAT(model.outputSingle({{"x", f16({1}, {40960})}, {"c", bools({}, {1})}}, "y"), equalTo(f16({1}, {kInf})));
}

TEST_CASE("an op on halves still refuses operands of mixed types", "[onnx]") {
  CHECK_FAILS(imported("(float16[2] a, float[2] b) => (y) { y = Mean(a, a, b) }"), "cannot mix f16[2] and f32[2]");
}

TEST_CASE("halves that give only their shape and type leave a draw below its bound", "[onnx]") {
  const SameDiff model = imported(
      "(float16[64] x) => (y) { r = RandomUniformLike<low = 1024.0, high = 1025.0>(x)  y = ReduceMax<keepdims = 0>(r) "
      "}");
  CHECK_THAT(model.outputSingle({{"x", Tensor::zeros(DType::f16, {64})}}, "y"), equalTo(f16({}, {1024})));
}
