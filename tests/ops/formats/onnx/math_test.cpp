// What the standard's test suite leaves out of the rows for arithmetic, reductions, activations and attention.

#include <dodiff/grad.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The result of `y = node` for inputs a, b, c and so on, whose sizes are all free.
Tensor resultOf(const std::string& node, const std::vector<Tensor>& inputs, int opset = 24) {
  static const std::map<DType, std::string> types = {
      {DType::f32, "float"}, {DType::i32, "int32"}, {DType::i64, "int64"}, {DType::boolean, "bool"}};
  std::string declared;
  TensorMap feeds;
  for (const Tensor& input : inputs) {
    const std::string name(1, static_cast<char>('a' + feeds.size()));
    std::string sizes;
    for (int64_t axis = 0; axis < input.rank(); ++axis) sizes += axis == 0 ? "[?" : ",?";
    declared += (feeds.empty() ? "" : ", ") + types.at(input.dataType()) + sizes + (sizes.empty() ? " " : "] ") + name;
    feeds[name] = input;
  }
  return imported("(" + declared + ") => (y) { y = " + node + " }", opset).outputSingle(feeds, "y");
}

Tensor square() { return f32({2, 2}, {1, 2, 3, 4}); }

}  // namespace

TEST_CASE("old opsets broadcast along a given axis", "[onnx][onnx-math]") {
  CHECK_THAT(resultOf("Sub<broadcast = 1, axis = 0>(a, b)", {square(), f32({1, 3})}, 6),
             equalTo(f32({2, 2}, {0, 1, 0, 1})));
  CHECK_FAILS(resultOf("Add<broadcast = 1, axis = 1>(a, a)", {square()}, 6), "from axis 1 on");
  CHECK_THAT(resultOf("PRelu(a, b)", {f32({1, 2, 2}, {-1, -2, -3, 4}), f32({2, 3})}, 6),
             equalTo(f32({1, 2, 2}, {-2, -4, -9, 4})));
}

TEST_CASE("a missing bound of Clip holds nothing back", "[onnx][onnx-math]") {
  CHECK_THAT(resultOf("Clip<max = 1.0>(a)", {f32({-kInf, 2, kNan})}, 6), equalTo(f32({-kInf, 1, kNan})));
  CHECK_THAT(resultOf("Clip(a, b)", {i64({-5, INT64_MAX}), i64({}, {0})}), equalTo(i64({0, INT64_MAX})));
}

TEST_CASE("Pow keeps its base's type", "[onnx][onnx-math]") {
  CHECK_THAT(resultOf("Pow(a, b)", {i32({9, 10}), f32({}, {0.5})}), equalTo(i32({3, 3})));
  CHECK_THAT(resultOf("Pow(a, b)", {f32({-2}), i64({-1})}), CloseTo(f32({-0.5})));
}

TEST_CASE("a list of axes may turn out to be empty", "[onnx][onnx-math]") {
  const Tensor none = i64({0}, {});
  CHECK_THAT(resultOf("ReduceSum<keepdims = 0>(a, b)", {square(), none}), equalTo(f32({}, {10})));
  CHECK_THAT(resultOf("ReduceSum<keepdims = 0>(a, b)", {square(), i64({-1})}), equalTo(f32({3, 7})));
  CHECK_THAT(resultOf("ReduceL1<noop_with_empty_axes = 1>(a, b)", {f32({-1, 2}), none}), equalTo(f32({1, 2})));
}

TEST_CASE("real-valued reductions of integers truncate", "[onnx][onnx-math]") {
  CHECK_THAT(resultOf("ReduceL2(a)", {i32({30000, 40001})}), equalTo(i32({50000})));
  CHECK_THAT(resultOf("ReduceLogSumExp(a)", {i64({1000, 1000, 1000})}), equalTo(i64({1001})));
}

TEST_CASE("Attention hides the keys past its mask, its lengths and its window", "[onnx][onnx-math]") {
  const auto mean = [](const std::string& node, const Tensor& extra) {
    const Tensor values = f32({1, 1, 4, 1}, {2, 4, 12, 100});
    return resultOf(node, {f32({1, 1, 1, 1}, {0}), values, extra}, 25).reshape({});
  };
  CHECK_THAT(mean("Attention(a, b, b, c)", bools({1, 3}, {1, 0, 1})), CloseTo(f32({}, {7})));
  CHECK_THAT(mean(R"(Attention<is_causal = 1>(a, b, b, "", "", "", c))", i64({3})), CloseTo(f32({}, {6})));
  CHECK_THAT(mean(R"(Attention<left_window_size = 1>(a, b, b, "", "", "", c))", i64({3})), CloseTo(f32({}, {8})));
  CHECK_FAILS(mean("Attention<qk_matmul_output_mode = 4>(a, b, b)", i64({3})), "must be from 0 to 3");
}

TEST_CASE("ONNX Runtime's attention reads masks of lengths, of bounds and of keys", "[onnx][onnx-math]") {
  const auto mean = [](const Tensor& mask) {
    const std::string node = R"(com.microsoft.MultiHeadAttention<num_heads = 1>(a, b, b, "", c))";
    return resultOf(node, {f32({1, 1, 1}, {0}), f32({1, 3, 1}, {2, 4, 12}), mask}).reshape({});
  };
  CHECK_THAT(mean(i32({2})), CloseTo(f32({}, {3})));
  CHECK_THAT(mean(i32({3, 1})), CloseTo(f32({}, {8})));
  CHECK_THAT(mean(i32({1, 3}, {1, 0, 1})), CloseTo(f32({}, {7})));
  // The lengths, and then where the packed queries and keys begin.
  CHECK_THAT(mean(i32({2, 0, 1, 0, 3})), CloseTo(f32({}, {3})));
}

TEST_CASE("ONNX Runtime's fused products apply their activation and their scale", "[onnx][onnx-math]") {
  const std::string gemm = R"(com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.5>(a, b))";
  CHECK_THAT(resultOf(gemm, {square(), f32({2, 1}, {3, -2})}), CloseTo(f32({2, 1}, {-0.5, 1})));
  CHECK_THAT(resultOf("com.microsoft.FusedMatMul<transA = 1, alpha = 2.0>(a, b)", {square(), f32({1, 0})}),
             CloseTo(f32({2, 4})));
}

TEST_CASE("sizes of ONNX Runtime's ops that overflow are refused", "[onnx][onnx-math]") {
  CHECK_FAILS(
      resultOf("com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 9223372036854775807>(a)", {square()}),
      "overflows");
  CHECK_FAILS(
      resultOf("com.microsoft.MatMulNBits<K = 9223372036854775807, N = 1, block_size = 2>(a, a, a)", {square()}),
      "overflows");
}

TEST_CASE("settings of ONNX Runtime's ops that are not supported are refused", "[onnx][onnx-math]") {
  CHECK_FAILS(resultOf("com.microsoft.MultiHeadAttention<num_heads = 1>(a, a, a, , , , a, a, a)", {square()}),
              "past_sequence_length and cache_indirection must come together");
  CHECK_FAILS(resultOf("com.microsoft.FusedGemm<activation = \"Guess\">(a, a)", {square()}),
              "\"Guess\" is not supported");
}

TEST_CASE("either scale of MatMulIntegerToFloat may have an item for each column", "[onnx][onnx-math]") {
  const auto with = [](const std::string& scales) {
    const SameDiff model = imported(
        "(uint8[2,2] a) => (y) <int8[2,2] w = {1, 2, 3, 4}, float two = {2}, float[2] columns = {1, 10}, "
        "float[2,1] rows = {1, 10}> { y = com.microsoft.MatMulIntegerToFloat(a, w, " +
        scales + ") }");
    return model.outputSingle({{"a", Tensor::ones(DType::u8, {2, 2})}}, "y");
  };
  CHECK_THAT(with("columns, two"), equalTo(f32({2, 2}, {8, 120, 8, 120})));
  CHECK_THAT(with("two, columns"), equalTo(f32({2, 2}, {8, 120, 8, 120})));
  CHECK_THAT(with("rows, columns"), equalTo(f32({2, 2}, {4, 60, 40, 600})));
}

TEST_CASE("MeanVarianceNormalization of equal values is 0, and has a gradient", "[onnx]") {
  const SameDiff sd = imported("(float[1,7] x) => (y) { y = MeanVarianceNormalization<axes = [1]>(x) }");
  const TensorMap feeds = {{"x", Tensor::full(DType::f32, {1, 7}, 3.3)}};
  const Tensor zeros = Tensor::zeros(DType::f32, {1, 7});
  CHECK_THAT(sd.outputSingle(feeds, "y"), equalTo(zeros));
  CHECK_THAT(sd.outputSingle(feeds, grad(sd.getVariable("y"), sd.getVariable("x"))), equalTo(zeros));
}
