#include <dodiff/grad.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// The powers of x, for as many steps as `inputs` and `goesOn` allow.
SameDiff powers(const std::string& inputs, const std::string& goesOn) {
  return imported(
      "(int64 n, bool c, float[N] x) => (float[N] last, float[M,N] all) <float limit = {10}> {"
      "  last, all = Loop(" +
      inputs +
      ", x) <body = step(int64 i, bool on, float[N] s) => (bool go, "
      "float[N] t, float[N] row) { t = Mul(s, x)  row = Identity(s)  " +
      goesOn + " }> }");
}

TensorMap feedsOf(int64_t steps, int64_t begins) {
  return {{"n", i64({}, {steps})}, {"c", bools({}, {begins})}, {"x", f32({1, 2})}};
}

}  // namespace

TEST_CASE("a Loop ends by its count or its condition, whichever comes first", "[onnx]") {
  const std::string belowLimit = "m = ReduceMax<keepdims = 0>(t)  go = Less(m, limit)";
  const SameDiff model = powers("n, c", belowLimit);
  CHECK_THAT(model.outputSingle(feedsOf(2, 1), "last"), equalTo(f32({1, 8})));
  CHECK_THAT(model.outputSingle(feedsOf(9, 1), "all"), equalTo(f32({3, 2}, {1, 2, 1, 4, 1, 8})));
  CHECK_THAT(model.calculateGradients(feedsOf(9, 1), "all", {"x"}).at("x"), equalTo(f32({6, 17})));
  CHECK_THAT(powers(R"("", c)", belowLimit).outputSingle(feedsOf(1, 1), "last"), equalTo(f32({1, 16})));
  for (const TensorMap& feeds : {feedsOf(0, 1), feedsOf(-1, 1), feedsOf(3, 0)}) {
    CHECK_THAT(model.outputSingle(feeds, "last"), equalTo(f32({1, 2})));
    CHECK_THAT(model.outputSingle(feeds, "all"), equalTo(f32({0, 2}, {})));
    CHECK_THAT(model.calculateGradients(feeds, "last", {"x"}).at("x"), equalTo(f32({1, 1})));
  }
}

TEST_CASE("a Loop that only counts is a scan", "[onnx]") {
  const SameDiff model = powers(R"(n, "")", "go = Identity(on)");
  CHECK_THAT(model.dump(), ContainsSubstring("= scan(") && !ContainsSubstring("= loop("));
  CHECK_THAT(model.outputSingle(feedsOf(2, 0), "all"), equalTo(f32({2, 2}, {1, 2, 1, 4})));
  CHECK_THAT(model.outputSingle(feedsOf(-3, 0), "all"), equalTo(f32({0, 2}, {})));
}

TEST_CASE("a Loop's values may grow, but its scan outputs may not", "[onnx]") {
  const SameDiff model = imported(R"((int64 n, double[N] x) => (double[A] last, double[B] sums, double[C,D] all) {
    last, sums = Loop(n, "", x) <body = step(int64 i, bool on, double[K] s) => (bool on, double[L] t, double total) {
      squares = Mul(s, s)  t = Concat<axis = 0>(squares, x)  total = ReduceSum<keepdims = 0>(t) }>
    other, all = Loop(n, "", x) <body = step(int64 i, bool on, double[K] s) => (bool on, double[L] t, double[K] s) {
      t = Concat<axis = 0>(s, s) }> })");
  const TensorMap feeds = {{"n", i64({}, {2})}, {"x", f64({2})}};
  CHECK_THAT(model.outputSingle(feeds, "last"), equalTo(f64({16, 4, 2})));
  const SDVariable slope = grad(model.getVariable("sums"), model.getVariable("x"));
  // The sums add up to x^4 + 2 x^2 + 2 x.
  CHECK_THAT(model.outputSingle(feeds, slope), equalTo(f64({42})));
  CHECK_THAT(model.calculateGradients(feeds, slope, {"x"}).at("x"), equalTo(f64({52})));
  CHECK_FAILS(model.outputSingle(feeds, "all"), "is f64[1] in one step and f64[2] in another");
}

TEST_CASE("an If of known sizes builds only the branch that it takes", "[onnx]") {
  const SameDiff model = imported(R"((float[2,3] x) => (float[2,3] y) <int64[1] one = {1}> {
    size = Shape<start = 1>(x)  c = Equal(size, one)
    y = If(c) <then_branch = a() => (float[2] t) { t = Squeeze(x, one) }, else_branch = b() => (float[2,3] t) { t = Neg(x) }> })");
  CHECK(model.getVariable("y").getShape() == Shape{2, 3});
}

TEST_CASE("Scan takes any axes and directions", "[onnx]") {
  const auto model = [](const std::string& attributes) {
    return imported("(float[2] s, float[2,3] x) => (float[2] t, float[A,B] y) { t, y = Scan(s, x) <" + attributes +
                    ", body = step(float[2] a, float[2] b) => (float[2] c, float[2] c) { c = Add(a, b) }> }");
  };
  const TensorMap feeds = {{"s", f32({0, 0})}, {"x", f32({2, 3}, {1, 2, 3, 10, 20, 30})}};
  const std::string along = "num_scan_inputs = 1, scan_input_axes = [-1], ";
  CHECK_THAT(model(along + "scan_input_directions = [1]").outputSingle(feeds, "y"),
             equalTo(f32({3, 2}, {3, 30, 5, 50, 6, 60})));
  CHECK_THAT(model(along + "scan_output_axes = [1], scan_output_directions = [1]").outputSingle(feeds, "y"),
             equalTo(f32({2, 3}, {6, 3, 1, 60, 30, 10})));
  CHECK_FAILS(model("num_scan_inputs = 3"), "it cannot scan 3 of 2 inputs");
  CHECK_FAILS(model(along + "scan_output_axes = [0, 0]"), "needs 1 items, but has 2");
}

TEST_CASE("Scan of opset 8 has a batch, whose sequences may differ in length", "[onnx]") {
  const SameDiff model = imported(R"((int64[2] n, float[2] s, float[2,3] x) => (float[2] t, float[2,3] y) {
    t, y = Scan(n, s, x) <num_scan_inputs = 1, directions = [1],
                          body = step(float a, float b) => (float c, float c) { c = Add(a, b) }> })",
                                  8);
  const TensorMap feeds = {{"n", i64({3, 2})}, {"s", f32({0, 1})}, {"x", f32({2, 3}, {1, 2, 3, 10, 20, 30})}};
  CHECK_THAT(model.outputSingle(feeds, "t"), equalTo(f32({6, 31})));
  CHECK_THAT(model.outputSingle(feeds, "y"), equalTo(f32({2, 3}, {3, 5, 6, 21, 31, 0})));
}

TEST_CASE("each direction of a recurrent node has its own weights and activations", "[onnx]") {
  const auto model = [](const std::string& attributes) {
    return imported(
        "(float[2,1,1] x) => (float[2,2,1,1] y, float[2,1,1] h) <float[2,1,1] w = {1, -1}, "
        "float[2,1,1] r = {2, 3}> { y, h = RNN<hidden_size = 1, " +
        attributes + ">(x, w, r) }");
  };
  const SameDiff both = model(R"(direction = "bidirectional", activations = ["Affine", "LeakyRelu"],
                                 activation_alpha = [2.0, 0.5], activation_beta = [1.0])");
  const TensorMap feeds = {{"x", f32({2, 1, 1}, {1, 2})}};
  CHECK_THAT(both.outputSingle(feeds, "y"), equalTo(f32({2, 2, 1, 1}, {3, -2, 17, -1})));
  CHECK_THAT(both.outputSingle(feeds, "h"), equalTo(f32({2, 1, 1}, {17, -2})));
  CHECK_FAILS(model(R"(direction = "bidirectional", activations = ["Relu"])"), "needs 2 activations, but has 1");
  CHECK_FAILS(model(R"(direction = "bidirectional", activations = ["Relu", "Cube"])"), R"(unknown activation "cube")");
  CHECK_FAILS(model(R"(direction = "forward")"), "cannot remove axis 0 of f32[2,1,1]");
}
