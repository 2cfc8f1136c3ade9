// No attribute and no input of a node is passed over, unless it changes nothing.

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The result y of some nodes, for an image x with the channels [1, 3] and [5, 11].
Tensor resultOf(const std::string& nodes, int opset, const std::string& functions = "") {
  const SameDiff model = imported("(float[1,2,1,2] x) => (float[] y) {" + nodes + "}" + functions, opset);
  return model.outputSingle({{"x", f32({1, 2, 1, 2}, {1, 3, 5, 11})}}, "y");
}

Tensor image(const std::vector<double>& values) { return f32({1, 2, 1, 2}, values); }

}  // namespace

TEST_CASE("an attribute that no translator reads is refused", "[onnx]") {
  CHECK_FAILS(resultOf("y = Relu<max = 6.0>(x)", 22), R"(Relu "y": its attribute "max" is not supported)");
  CHECK_FAILS(resultOf("y = Add<broadcast = 1, axis = 0>(x, x)", 7), R"(attribute "axis")");
  CHECK_FAILS(resultOf("y = com.microsoft.Gelu<fast = 1>(x)", 22), R"(attribute "fast")");
  CHECK_FAILS(resultOf("s = SequenceConstruct<reverse = 1>(x)  y = ConcatFromSequence<axis = 0>(s)", 22),
              R"(attribute "reverse")");
  CHECK_FAILS(resultOf("y = Softmax<axis = 1, axis = 2>(x)", 22), R"(attribute "axis" twice)");
  // It changes nothing in other ops.
  CHECK_FAILS(resultOf("y = Softmax<sorted = 1>(x)", 22), R"(attribute "sorted")");
}

TEST_CASE("an input that no translator reads is refused", "[onnx]") {
  CHECK_FAILS(resultOf("y = Add(x, x, x)", 22), "its input 2 is not supported");
  CHECK_FAILS(resultOf("y = RMSNormalization(x, x, x)", 23), "its input 2 is not supported");
  CHECK_FAILS(resultOf("s = Shape(x)  f = Cast<to = 1>(s)  y = Resize(x, , f, s)", 22), "both scales and sizes");
}

TEST_CASE("a function is given only attributes that it has", "[onnx]") {
  const std::string function =
      R"(<domain: "local", opset_import: ["": 22]> F<slope, unused>(a) => (b) { n = Neg(a)
           b = LeakyRelu<alpha: float = @slope>(n) })";
  CHECK_THAT(resultOf("y = local.F<slope = 2.0, unused = 1>(x)", 22, function), equalTo(image({-2, -6, -10, -22})));
  CHECK_FAILS(resultOf("y = local.F<slop = 2.0>(x)", 22, function), R"(the function has no attribute "slop")");
}

TEST_CASE("what changes nothing may stay unread", "[onnx]") {
  const Tensor x = image({1, 3, 5, 11});
  CHECK_THAT(resultOf("y = Relu<consumed_inputs = [0]>(x)", 1), equalTo(x));
  CHECK_THAT(resultOf("y = Cast<to = 1, saturate = 0>(x)", 22), equalTo(x));
  CHECK_THAT(resultOf("y = Dropout<seed = 3>(x)", 22), equalTo(x));
  CHECK_THAT(resultOf("y = MaxPool<kernel_shape = [1, 1], storage_order = 1>(x)", 22), equalTo(x));
  CHECK_THAT(resultOf(R"(y = MaxPool<kernel_shape = [1, 1], auto_pad = "VALID", pads = [1, 1, 1, 1]>(x))", 22),
             equalTo(x));
  CHECK_THAT(resultOf(R"(c = Constant<value = bool {1}>()
                         y = If<then_branch = a() => (p) { p = Relu(x) }, else_branch = b() => (q) { q = Neg(x) }>(c))",
                      22),
             equalTo(x));
}

TEST_CASE("MeanVarianceNormalization has two flags before opset 9", "[onnx]") {
  const auto with = [](const std::string& flags) {
    return resultOf("y = MeanVarianceNormalization" + flags + "(x)", 8);
  };
  CHECK_THAT(with(""), CloseTo(image({-1, 1, -1, 1})));
  CHECK_THAT(with("<normalize_variance = 0>"), equalTo(image({-1, 1, -3, 3})));
  CHECK_THAT(with("<across_channels = 1, normalize_variance = 0>"), equalTo(image({-4, -2, 0, 6})));
  CHECK_THAT(with("<across_channels = 1>"), CloseTo(image({-1.0690450, -0.5345225, 0, 1.6035675})));
}

TEST_CASE("is_test decides the mode of an old BatchNormalization", "[onnx]") {
  const auto with = [](const std::string& mode) {
    return resultOf(
        "one = Constant<value = float[2] {1, 1}>()  zero = Constant<value = float[2] {0, 0}>() "
        "y = BatchNormalization<epsilon = 0.0, is_test = " +
            mode + ">(x, one, zero, zero, one)",
        6);
  };
  CHECK_THAT(with("1"), equalTo(image({1, 3, 5, 11})));
  CHECK_THAT(with("0"), CloseTo(image({-1, 1, -1, 1})));
}
