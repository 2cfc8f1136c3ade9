#include "tests/ops/formats/onnx/known_results.h"

#include <cmath>

#include <fmt/ranges.h>

#include "graph/support/lists.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

using Rows = std::vector<KnownResult>;

Rows features() {
  const Tensor x = f32({2, 2}, {3, -4, 0, 0});
  return {
      {"{ y = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [2.0]>(x) }", x, f32({2, 2}, {4, -12, -2, -4})},
      {"{ y = ai.onnx.ml.Scaler<offset = [0.5], scale = [2.0]>(x) }", i64({1, 2}), f32({1, 3})},
      {R"({ y = ai.onnx.ml.Normalizer<norm = "L2">(x) })", x, f32({2, 2}, {0.6, -0.8, 0, 0})},
      {R"({ y = ai.onnx.ml.Normalizer<norm = "L1">(x) })", f32({1, -3}), f32({0.25, -0.75})},
      {"{ y = ai.onnx.ml.Normalizer(x) }", x, f32({2, 2}, {1, -4.0 / 3, 0, 0})},
      {"{ y = ai.onnx.ml.Binarizer<threshold = -0.5>(x) }", i64({-1, 0}), i64({0, 1})},
      {"{ y = ai.onnx.ml.Imputer<imputed_value_floats = [7.0, 8.0], replaced_value_float = nan>(x) }",
       f32({2, 2}, {kNan, 1, 2, kNan}), f32({2, 2}, {7, 1, 2, 8})},
      {"{ y = ai.onnx.ml.Imputer<imputed_value_int64s = [7], replaced_value_int64 = -1>(x) }", i64({-1, 2}),
       i64({7, 2})},
      {"<int64[2,1] i = {1, 0}> { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }", f32({5, 6}), f32({1, 2}, {6, 5})},
      {"{ y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [1, 3]>(x, x) }", i64({5, 6}), f32({1, 4}, {5, 5, 6, 0})},
      {"{ y = ai.onnx.ml.OneHotEncoder<cats_int64s = [4, 2]>(x) }", f32({2, 3, 4}), f32({3, 2}, {0, 1, 0, 0, 1, 0})},
      {"{ y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0, nan], values_int64s = [3, 4], default_int64 = 9>(x) }",
       f32({kNan, 2, 1}), i64({4, 9, 3})},
  };
}

/// The numbers of the probit and of the pairwise coupling are ONNX Runtime's.
Rows predictors() {
  const Tensor x = f32({2, 1}, {1, -1});
  const std::string linear = "ai.onnx.ml.LinearClassifier<classlabels_ints = [3, 7], ";
  const std::string svm = R"(ai.onnx.ml.SVMClassifier<classlabels_ints = [4, 5, 6], vectors_per_class = [1, 1, 1],
      support_vectors = [1.0, 2.0, 3.0], coefficients = [1.0, -1.0, -1.0, 2.0, 1.0, -2.0], rho = [0.5, 0.0, 1.0])";
  const std::string regressor = R"(ai.onnx.ml.SVMRegressor<n_supports = 2, support_vectors = [1.0, 2.0],
      coefficients = [1.0, -1.0], rho = [0.5], kernel_params = [1.0, 1.0, 2.0], )";
  const double e = std::exp(1);
  return {
      {"{ y = ai.onnx.ml.LinearRegressor<targets = 2, coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 1.0]>(x) "
       "}",
       f32({1, 10}), f32({1, 2}, {21, 44})},
      {R"({ y = ai.onnx.ml.LinearRegressor<coefficients = [1.0], post_transform = "PROBIT">(x) })",
       f32({2, 1}, {0.9, 0.3}), f32({2, 1}, {1.2817129, -0.5244459})},
      {"{ y, s = " + linear + "coefficients = [-1.0, 1.0], intercepts = [0.0, 0.0]>(x) }", x, i64({7, 3})},
      {"{ y, s = " + linear + "coefficients = [-1.0], intercepts = [0.0]>(x) }", x, i64({3, 7})},
      {"{ l, y = " + linear + "coefficients = [2.0], intercepts = [0.0]>(x) }", x, f32({2, 2}, {-1, 2, 3, -2})},
      {"{ l, s = " + linear + R"(coefficients = [0.0, 1.0], intercepts = [0.0, 0.0], post_transform = "SOFTMAX">(x)
           y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(s) })",
       f32({1, 1}, {1}), f32({1, 2}, {1 / (1 + e), e / (1 + e)})},
      {"{ l, y = " + linear + R"(coefficients = [0.0, 1.0], post_transform = "SOFTMAX_ZERO">(x) })", x,
       f32({2, 2}, {0, 1, 0, 1})},
      {"{ y, s = " + svm + ">(x) }", x, i64({6, 4})},
      {"{ l, y = " + svm + ">(x) }", x, f32({2, 3}, {-0.5, -1, -3, 1.5, 1, 5})},
      {"{ l, y = " + svm + ", prob_a = [-1.0, -1.0, -2.0], prob_b = [0.0, 0.5, 0.0]>(x) }", x,
       f32({2, 3}, {0.13387492, 0.03606338, 0.8300616, 0.64238614, 0.2148961, 0.14271773})},
      {"{ y = " + regressor + R"(kernel_type = "POLY">(x) })", x, f32({2, 1}, {-4.5, -0.5})},
      {"{ y = " + regressor + R"(kernel_type = "RBF">(x) })", f32({1}), f32({1, 1}, {1.5 - (1 / e)})},
      {"{ y = " + regressor + "one_class = 1>(x) }", x, f32({2, 1}, {-1, 1})},
  };
}

Rows firstOpsets() {
  const Tensor x = f32({2, 2}, {1, 2, 3, 4});
  const Tensor image = x.reshape({1, 1, 2, 2});
  return {
      {R"({ y = Cast<to = "INT64">(x) })", f32({1.5, 2}), i64({1, 2}), 1},
      {"{ y = Reshape<shape = [-1]>(x) }", x, f32({1, 2, 3, 4}), 4},
      {"{ y = Pad<paddings = [1, 0], value = 9.0>(x) }", f32({1, 2}), f32({9, 1, 2}), 1},
      {"<float n = {2}, float a = {1}> { y = Tile(x, n, a) }", x, f32({2, 4}, {1, 2, 1, 2, 3, 4, 3, 4}), 5},
      {"<float[2] s = {1, 2}> { a, y = Split(x, s) }", f32({1, 2, 3}), f32({2, 3}), 1},
      {"{ y = Selu(x) }", f32({-100, 1}), f32({-1.0507 * 1.6732, 1.0507}), 5},
      {"{ y = Concat(x, x) }", f32({1, 1}, {3}), f32({1, 2}, {3, 3}), 3},
      {"{ y = Upsample<height_scale = 1.0, width_scale = 2.0>(x) }", image, f32({1, 1, 2, 4}, {1, 1, 2, 2, 3, 3, 4, 4}),
       1},
      {"<float[1] s = {2}, float[1] m = {3}, float[1] v = {4}> { y = BatchNormalization<epsilon = 0.0>(x, s, s, m, v) "
       "}",
       f32({3, 5}), f32({2, 4})},
      {"{ y = ImageScaler<scale = 2.0, bias = [0.0, 1.0]>(x) }", x.reshape({1, 2, 1, 2}),
       f32({1, 2, 1, 2}, {2, 4, 7, 9}), 8},
      {"{ y = Crop<border = [1, 0, 0, 0]>(x) }", image, f32({1, 1, 2, 1}, {2, 4}), 8},
      {"{ y = Crop<border = [0, 1, 0, 0], scale = [1, 1]>(x) }", image, f32({1, 1, 1, 1}, {3}), 8},
      {"{ a = Affine<alpha = 2.0, beta = 1.0>(x)  y = Scale<scale = 3.0>(a) }", f32({1, 2}), f32({9, 15}), 8},
      {"{ y = ScaledTanh<alpha = 2.0, beta = 3.0>(x) }", f32({1}), f32({2 * std::tanh(3)}), 8},
      {"{ y = ParametricSoftplus<alpha = 2.0, beta = 3.0>(x) }", f32({1}), f32({2 * std::log1p(std::exp(3))}), 8},
      {"{ y = ConstantFill<input_as_shape = 1, extra_shape = [1], value = 7.0>(x) }", i64({2}), f32({2, 1}, {7, 7}), 8},
      {"<int64[1] b = {1}, int64[1] e = {2}> { y = DynamicSlice(x, b, e) }", x, f32({1, 2}, {3, 4}), 9},
  };
}

/// Mostly the queries are 0, so that attention is the mean of the values that it sees.
Rows attention() {
  const std::string heads = "com.microsoft.MultiHeadAttention<num_heads = 1>";
  const std::string beams = R"(<float[2,1,1] q = {0, 0}, float[2,1,3,1] p = {2, 4, 99, 20, 40, 99}, int32[1] n = {2},
                                int32[1,2,3] from = {1, 0, 0, 1, 1, 0}>)";
  const std::string grouped = "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, ";
  const std::string step =
      "<float[1,1,2] q = {0, 0}, int32[1] last = {0}, int32 n = {1}, float[1] s = {0.5}, "
      "float[2] g = {1, 2}>";
  const auto quantized = [&](const std::string& results, int bits) {
    return fmt::format(R"({} {{ {} = {} k_quant_type = "PER_TENSOR", v_quant_type = "PER_CHANNEL",
                                kv_cache_bit_width = {}>(q, x, x, , , last, n, , , , , , s, g) }})",
                       step, results, grouped, bits);
  };
  const Tensor pair = f32({1, 1, 2}, {1.2, -100});
  const Tensor perBeam = f32({2, 1, 1}, {6, 60});
  return {
      {"{ y = " + heads + "(x) }", f32({1, 2, 1, 3, 1}, {0, 1, 2, 0, 1, 6}), f32({1, 2, 1}, {4, 4})},
      {"<float[1,1,1] q = {0}, float[3] b = {0, 0, 10}> { y = " + heads + "(q, x, , b) }",
       f32({1, 2, 1, 2, 1}, {1, 2, 1, 6}), f32({1, 1, 1}, {14})},
      {"{ o, k, v, y = " + heads + "(x, x, x) }", f32({1, 2, 1}, {1, 2}), f32({1, 1, 2, 2}, {1, 2, 2, 4})},
      {beams + "{ y = " + heads + "(q, x, x, , , , p, p, n, from) }", perBeam, f32({2, 1, 1}, {10, 40})},
      {beams + "{ o, y = " + heads + "(q, x, x, , , , p, p, n, from) }", perBeam,
       f32({2, 1, 3, 1}, {2, 4, 6, 20, 40, 60})},
      {R"(<float[1,3] w = {0, 1, 1}, float[2,1,1,3,1] p = {0, 0, 0, 2, 99, 99}, int32[1] n = {1}>
          { y = com.microsoft.Attention<num_heads = 1, past_present_share_buffer = 1>(x, w, , , p, , n) })",
       f32({1, 1, 1}, {6}), f32({1, 1, 1}, {4})},
      {R"(<float[1,3] w = {0, 1, 1}, int32[1,1,3,3] m = {0, 1, 0, 1, 1, 0, 0, 0, 0}>
          { y = com.microsoft.Attention<num_heads = 1>(x, w, , m) })",
       f32({1, 2, 1}, {2, 6}), f32({1, 2, 1}, {6, 4})},
      {R"(<float[1,6] w = {0, 0, 1, 0, 0, 0}> { o, y = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, w) })",
       f32({1, 2, 1}, {1, 1}), f32({2, 1, 1, 2, 2}, {1, 0, std::cos(1), std::sin(1), 0, 0, 0, 0})},
      {step + "{ y = " + grouped + "smooth_softmax = 1>(q, x, x, , , last, n) }", pair, f32({1, 1, 2}, {0.6, -50})},
      {step + "{ o, k, v, y = " + grouped + "qk_output = 2>(q, x, x, , , last, n, , , , , s) }", pair,
       f32({1, 1, 1, 1}, {1 / (1 + std::exp(0.5))})},
      {step + "{ o, y = " + grouped + "qk_norm_epsilon = 0.0>(x, x, x, , , last, n, , , , , , , , g, g) }",
       f32({1, 1, 2}, {3, -3}), f32({1, 1, 1, 2}, {1, -2})},
      {quantized("o, y", 8), pair, tensorOf(DType::i8, {1, 1, 1, 2}, {2, -128})},
      {quantized("y", 8), pair, f32({1, 1, 2}, {1, -100})},
      {quantized("o, y", 4), pair, tensorOf(DType::u8, {1, 1, 1, 1}, {10})},
      {quantized("y", 4), pair, f32({1, 1, 2}, {1, -16})},
  };
}

Rows otherContrib() {
  return {
      {"{ y = com.microsoft.BiasAdd(x, x, x) }", f32({1, 2}), f32({3, 6})},
      {"<float[2] b = {1, 10}> { y = com.microsoft.BiasSplitGelu(x, b) }", f32({1, 2}, {1, 2}), f32({1, 1}, {24})},
      {"<float[1,1,1,2] w = {1, 10}> { y = com.microsoft.NhwcConv(x, w) }", f32({1, 1, 2, 2}, {1, 2, 3, 4}),
       f32({1, 1, 2, 1}, {21, 43})},
      {"<float[2] g = {1, 2}> { y = com.microsoft.GroupNorm<groups = 2, activation = 0, epsilon = 0.0>(x, g, g) }",
       f32({1, 1, 2, 2}, {1, 9, 3, 5}), f32({1, 1, 2, 2}, {0, 4, 2, 0})},
      {R"(<uint8[2] w = {53, 176}, float[2] s = {2, 10}>
          { y = com.microsoft.MatMulBnb4<N = 2, K = 2, block_size = 2, quant_type = 0>(x, w, s) })",
       f32({1, 2}, {1, 100}), f32({1, 2}, {102, -10})},
      {R"(<uint8[2] w = {53, 176}, float[2] s = {2, 10}>
          { y = com.microsoft.MatMulBnb4<N = 1, K = 3, block_size = 2, quant_type = 0>(x, w, s) })",
       f32({1, 3}, {1, 10, 100}), f32({1, 1}, {-988})},
      {R"(<float s = {1}, uint8 z = {0}> { q = QuantizeLinear(x, s, z)
          y = com.microsoft.QLinearAveragePool<kernel_shape = [2]>(q, s, z, s, z) })",
       f32({1, 1, 3}, {2, 4, 10}), tensorOf(DType::u8, {1, 1, 2}, {3, 7})},
  };
}

}  // namespace

std::string KnownResult::text() const {
  const std::vector<std::string> free(x.shape().size(), "?");
  return fmt::format("({}[{}] x) => (y) {}", x.dataType() == DType::f32 ? "float" : "int64", fmt::join(free, ","),
                     body);
}

std::vector<KnownResult> knownResults() {
  return joined(features(), predictors(), firstOpsets(), attention(), otherContrib());
}

}  // namespace dodiff::test
