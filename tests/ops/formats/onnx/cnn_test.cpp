// What the rows for convolution, pooling and the norms do beyond the cases of the standard's suite.

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Tensor resultOf(const std::string& text, const Tensor& x, int opset = 22) {
  return imported(text, opset).outputSingle({{"x", x}}, "y");
}

}  // namespace

TEST_CASE("ConvTranspose cuts its result to the sizes that are asked for", "[onnx]") {
  const auto with = [](const std::string& attributes) {
    return resultOf("(float[1,1,n] x) => (float[1,1,m] y) <float[1,1,3] w = {1, 10, 100}> { y = ConvTranspose<" +
                        attributes + ", strides = [2]>(x, w) }",
                    f32({1, 1, 2}, {1, 2}));
  };
  CHECK_THAT(with("output_shape = [4]"), equalTo(f32({1, 1, 4}, {10, 102, 20, 200})));
  CHECK_THAT(with(R"(output_shape = [4], auto_pad = "SAME_UPPER")"), equalTo(f32({1, 1, 4}, {1, 10, 102, 20})));
  CHECK_THAT(with("output_shape = [1, 1, 6]"), equalTo(f32({1, 1, 6}, {1, 10, 102, 20, 200, 0})));
  CHECK_THAT(with(R"(output_padding = [1], auto_pad = "SAME_UPPER")"), equalTo(f32({1, 1, 4}, {10, 102, 20, 200})));
  CHECK_THROWS_AS(with("output_shape = [9]"), Error);
}

TEST_CASE("a kernel_shape that contradicts the weights is refused", "[onnx]") {
  CHECK_FAILS(imported("(float[1,1,4] x, float[1,1,2] w) => (float[1,1,3] y) { y = Conv<kernel_shape = [3]>(x, w) }"),
              "kernel_shape is [3], but the weights are f32[1,1,2]");
}

TEST_CASE("pools and norms take an image whose rank is not known", "[onnx]") {
  const auto of = [](const std::string& node) {
    return resultOf("(float[] x) => (float[] y) <float[2] s = {4, 8}, float[2] b = {0, 1}> { y = " + node + " }",
                    f32({1, 2, 2}, {0, 6, 7, 1}));
  };
  CHECK_THAT(of("GlobalMaxPool(x)"), equalTo(f32({1, 2, 1}, {6, 7})));
  CHECK_THAT(of("GlobalLpPool<p = 1>(x)"), equalTo(f32({1, 2, 1}, {6, 8})));
  CHECK_THAT(of("AveragePool<kernel_shape = [2]>(x)"), equalTo(f32({1, 2, 1}, {3, 4})));
  CHECK_THAT(of("InstanceNormalization<epsilon = 7.0>(x, s, b)"), CloseTo(f32({1, 2, 2}, {-3, 3, 7, -5})));
  CHECK_THAT(of("LayerNormalization<axis = 2, epsilon = 7.0>(x, s, b)"), CloseTo(f32({1, 2, 2}, {-3, 7, 3, -5})));
}

TEST_CASE("norms of older opsets keep their meaning", "[onnx]") {
  const std::string start =
      "(float[1,1,2] x) => (float[1,1,2] y) <float[1,2] s = {4, 8}, float[1,2] b = {0, 1}, "
      "float[1,2] v = {3, 15}> { y = ";
  CHECK_THAT(
      resultOf(start + "BatchNormalization<spatial = 0, epsilon = 1.0>(x, s, b, b, v) }", f32({1, 1, 2}, {1, 3}), 7),
      CloseTo(f32({1, 1, 2}, {2, 5})));
  CHECK_THAT(resultOf("(float[1,2,1] x) => (float[1,2,1] y) <float[1] s = {4}, float[1] b = {1}> "
                      "{ y = GroupNormalization<num_groups = 1, epsilon = 7.0>(x, s, b) }",
                      f32({1, 2, 1}, {0, 6}), 18),
             CloseTo(f32({1, 2, 1}, {-2, 4})));
}

TEST_CASE("MaxUnpool counts its indices in an output_shape that is given", "[onnx]") {
  const std::string pool = "(float[1,2,n] x) => (float[] y) { p, i = MaxPool<kernel_shape = [2], strides = [2]>(x) ";
  const std::string unpool = "s = Shape(x)  y = MaxUnpool<kernel_shape = [2], strides = [2]>";
  CHECK_THAT(resultOf(pool + unpool + "(p, i, s) }", f32({1, 2, 3}, {2, 1, 0, 3, 4, 0})),
             equalTo(f32({1, 2, 3}, {2, 0, 0, 0, 4, 0})));
  CHECK_THAT(resultOf(pool + unpool + "(p, i) }", f32({1, 2, 2}, {2, 1, 3, 4})), equalTo(f32({1, 2, 2}, {2, 0, 0, 4})));
}

TEST_CASE("Resize spreads its pixels over the size that a scale gives once it is rounded", "[onnx]") {
  const auto with = [](const std::string& coordinates, const std::string& scale) {
    return resultOf("(float[n] x) => (float[] y) <float[2] r = {0.25, 0.75}, float[1] s = {" + scale +
                        R"(}> { y = Resize<mode = "linear", coordinate_transformation_mode = ")" + coordinates +
                        R"(">(x, r, s) })",
                    f32({0, 10, 20, 30, 40}));
  };
  CHECK_THAT(with("align_corners", "0.5"), equalTo(f32({0, 40})));
  CHECK_THAT(with("align_corners", "1.9"), CloseTo(f32({0, 5, 10, 15, 20, 25, 30, 35, 40})));
  CHECK_THAT(with("tf_crop_and_resize", "0.7"), CloseTo(f32({10, 20, 30})));
  CHECK_THAT(with("half_pixel", "1.1"), equalTo(f32({0, 10, 20, 30, 40})));
}
