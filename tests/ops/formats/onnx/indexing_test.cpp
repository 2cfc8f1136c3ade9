// What ONNX's backend suite leaves out: earlier op sets, and what is known about free sizes.

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The result y of some nodes, for x = [[1, 4], [3, 2]].
Tensor resultOf(const std::string& nodes, int opset) {
  const SameDiff model = imported("(float[N,2] x) => (float[] y) {" + nodes + "}", opset);
  return model.outputSingle({{"x", f32({2, 2}, {1, 4, 3, 2})}}, "y");
}

}  // namespace

TEST_CASE("Pad, TopK and Split take attributes in early op sets", "[onnx]") {
  CHECK_THAT(resultOf("y = Pad<pads = [0, 1, -1, 0], value = 9.0>(x)", 7), equalTo(f32({1, 3}, {9, 1, 4})));
  CHECK_THAT(resultOf("y, i = TopK<k = 1, axis = 0>(x)", 9), equalTo(f32({1, 2}, {3, 4})));
  CHECK_THAT(resultOf("a, y, b = Split<split = [0, 1, 1], axis = 1>(x)", 11), equalTo(f32({2, 1}, {1, 3})));
}

TEST_CASE("Hardmax works on all axes from its own on before op set 13", "[onnx]") {
  CHECK_THAT(resultOf("y = Hardmax<axis = 0>(x)", 11), equalTo(f32({2, 2}, {0, 1, 0, 0})));
  CHECK_THAT(resultOf("y = Hardmax<axis = 0>(x)", 13), equalTo(f32({2, 2}, {0, 1, 1, 0})));
}

TEST_CASE("OneHot counts from the end from op set 11 on, and never wraps further", "[onnx]") {
  const std::string text =
      "(int64[3] i) => (float[3,2] y) <int64 depth = {2}, float[2] v = {5, 7}> { y = OneHot(i, depth, v) }";
  const TensorMap feeds = {{"i", i64({-1, -3, 2})}};
  CHECK_THAT(imported(text, 9).outputSingle(feeds, "y"), equalTo(f32({3, 2}, {5, 5, 5, 5, 5, 5})));
  CHECK_THAT(imported(text, 11).outputSingle(feeds, "y"), equalTo(f32({3, 2}, {5, 7, 5, 5, 5, 5})));
}

TEST_CASE("free sizes keep their names through Gather, Range, Split, Pad and Tile", "[onnx]") {
  const SameDiff model = imported(R"((float[past,length] x) => (int64[] positions, float[] padded, float[] tiled)
    <int64 zero = {0}, int64 one = {1}, int64[4] pads = {0, 1, 0, 2}> {
      sizes = Shape(x)  start = Gather(sizes, zero)  count = Gather(sizes, one)  end = Add(start, count)
      positions = Range(start, end, one)
      padded = Pad(x, pads)
      first, second = Split<num_outputs = 2>(sizes)  swapped = Concat<axis = 0>(second, first)
      tiled = Tile(x, swapped) })");
  const Dim area = Dim("past") * "length";
  CHECK(model.getVariable("positions").getShape() == Shape{"length"});
  CHECK(model.getVariable("padded").getShape() == Shape{"past", Dim("length") + 3});
  CHECK(model.getVariable("tiled").getShape() == Shape{area, area});
}

TEST_CASE("a backward Slice from before the first element starts at that element", "[onnx]") {
  const auto from = [](const std::string& start, const std::string& inputs) {
    return resultOf("b = Constant<value_ints = [" + start + "]>()  e = Constant<value_ints = [-9]>() " +
                        "a = Constant<value_ints = [-1]>()  s = Constant<value_ints = [-1]>()  y = Slice" + inputs,
                    13);
  };
  CHECK_THAT(from("-3", "(x, b, e, a, s)"), equalTo(f32({2, 1}, {1, 3})));
  CHECK_THAT(from("-9223372036854775807", "(x, b, e, , s)"), equalTo(f32({1, 2}, {1, 4})));
  CHECK_THAT(from("-2", "(x, b, e, a, s)"), equalTo(f32({2, 1}, {1, 3})));
  CHECK_THAT(from("7", "(x, b, e, a, s)"), equalTo(f32({2, 2}, {4, 1, 2, 3})));
}
