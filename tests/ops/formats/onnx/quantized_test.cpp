#include <dodiff/dodiff.h>

#include "graph/tensor/convert.h"
#include "graph/tensor/type.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

void addFourBits(onnx::ModelProto& model, const std::string& name, int type, const Sizes& sizes,
                 const std::string& bytes) {
  onnx::TensorProto& tensor = *model.mutable_graph()->add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(sizes.begin(), sizes.end());
  tensor.set_raw_data(bytes);
}

/// The model gives that, and gives it again from an export with these ops.
void checkRoundTrip(const SameDiff& model, const TensorMap& feeds, const Tensor& expected, const std::string& ops) {
  CHECK(identical(model.outputSingle(feeds, "y"), expected));
  CHECK(exportedOps(model) == ops);
  CHECK(identical(exportedAndImported(model).outputSingle(feeds, "y"), expected));
}

}  // namespace

TEST_CASE("weights of four bits are read and written packed", "[onnx][quantized]") {
  onnx::ModelProto message = onnxModel(R"((float[1, 3] x) => (float[1, 3] y) <float[2, 3] s = {1, 1, 1, 10, 20, 30}> {
    real = DequantizeLinear<axis = 0, block_size = 2>(w, s, z)
    y = MatMul(x, real)
  })");
  // Rows of three begin in the middle of a byte: 1 2 3, 4 5 6, 7 -8 -1.
  addFourBits(message, "w", onnx::TensorProto::INT4, {3, 3}, "\x21\x43\x65\x87\x0F");
  addFourBits(message, "z", onnx::TensorProto::INT4, {2, 3}, "\x11\xF1\x11");
  const TensorMap feeds = {{"x", f32({1, 3}, {1, 2, 1})}};
  checkRoundTrip(imported(message), feeds, f32({1, 3}, {86, -171, -48}), "DequantizeLinear MatMul");
  CHECK_THAT(exportedAndImported(imported(message)).dump(), ContainsSubstring("unpack_bits"));

  message.mutable_graph()->mutable_initializer(1)->mutable_raw_data()->resize(2);
  CHECK_THROWS_WITH(imported(message), ContainsSubstring("initializer \"w\""));
}

TEST_CASE("a table of four bits is gathered from", "[onnx][quantized]") {
  onnx::ModelProto message = onnxModel(R"((int64[1] x) => (float[1, 2] y) <float[2, 1] s = {1, 10}> {
    y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, x, s)
  })");
  addFourBits(message, "w", onnx::TensorProto::UINT4, {2, 2}, "\x21\xF3");
  checkRoundTrip(imported(message), {{"x", i64({1})}}, f32({1, 2}, {30, 150}), "GatherBlockQuantized");
}

TEST_CASE("a zero point keeps its four bits until it is cast", "[onnx][quantized]") {
  const auto [node, largest] = GENERATE(table<std::string, double>(
      {{"Identity(z)", 7}, {"Transpose(z)", 7}, {"Pad(z, none)", 7}, {"Cast<to = 3>(z)", 20}}));
  onnx::ModelProto message = onnxModel(
      "(float[1, 2] x) => (float[1, 2] y) <float[2] s = {1, 1}, int64[2] none = {0, 0}> {"
      "z = Constant<value = int8[2] {0, 0}>() zero = " +
      node + " q = QuantizeLinear(x, s, zero) y = DequantizeLinear(q, s, zero) }");
  onnx::TensorProto& zero = *message.mutable_graph()->mutable_node(0)->mutable_attribute(0)->mutable_t();
  zero.set_data_type(onnx::TensorProto::INT4);
  zero.mutable_int32_data()->RemoveLast();
  CHECK(identical(imported(message).outputSingle({{"x", f32({1, 2}, {-3, 20})}}, "y"), f32({1, 2}, {-3, largest})));
}

TEST_CASE("integers of 16 bits are written back quantized", "[onnx][quantized]") {
  checkRoundTrip(imported(R"((float[2] x) => (float[2] y) <float s = {0.5}, uint16 z = {1000}> {
                   q = QuantizeLinear(x, s, z)
                   y = DequantizeLinear(q, s, z)
                 })"),
                 {{"x", f32({2}, {-600, 300.2})}}, f32({2}, {-500, 300}), "QuantizeLinear DequantizeLinear");
}

TEST_CASE("scales that do not fit their weights are named", "[onnx][quantized]") {
  const auto checkRefusal = [](const std::string& input, const std::string& node, const std::string& cause) {
    CHECK_THROWS_WITH(imported("(" + input + R"( x) => (y) <float one = {1}, float[3] s = {1, 2, 3}, uint8 z = {0},
        uint8[2, 1] w = {1, 2}, uint8[2, 2, 1] filters = {1, 2, 3, 4}> { y = )" +
                               node + "}"),
                      ContainsSubstring(cause));
  };
  const std::string misfit = "the scale f32[3] does not fit u8[2,";
  checkRefusal("uint8[1, 2]", "QLinearMatMul(x, one, z, w, s, z, one, z)", misfit);
  checkRefusal("uint8[1, 2]", "com.microsoft.QGemm(x, one, z, w, s, z)", misfit);
  checkRefusal("uint8[1, 2]", "com.microsoft.MatMulIntegerToFloat(x, w, one, s)", misfit);
  checkRefusal("float[1, 2]", "com.microsoft.DynamicQuantizeMatMul(x, w, s)", misfit);
  checkRefusal("uint8[1, 2, 1]", "QLinearConv(x, one, z, filters, s, z, one, z)", misfit);
  checkRefusal("float[1, 4]", "com.microsoft.MatMulNBits<K = 4, N = 2, block_size = 4>(x, filters, s)",
               "the scales f32[3] do not fit 2 columns");
}

TEST_CASE("the QLinear products are written back whole", "[onnx][quantized]") {
  const std::string constants = R"(<float half = {0.5}, float[2] s = {1, 2}, uint8 z = {1}, int8[2] zeros = {0, 0},
      int32[2] bias = {2, -2}, int8[2, 2] w = {1, 2, 3, 4}, int8[2, 2, 1] filters = {1, 3, 2, 4}>)";
  const auto checkOp = [&](const Sizes& sizes, const std::string& node, const std::vector<double>& results) {
    const std::string type = "uint8" + toString(sizes);
    const std::string op = node.substr(0, node.find('('));
    checkRoundTrip(imported("(" + type + " x) => (" + type + " y) " + constants + "{ y = " + node + "}"),
                   {{"x", tensorOf(DType::u8, sizes, {3, 5})}}, tensorOf(DType::u8, sizes, results),
                   op.substr(op.rfind('.') + 1));
  };
  checkOp({1, 2}, "QLinearMatMul(x, half, z, w, s, zeros, half, z)", {15, 41});
  checkOp({1, 2}, "com.microsoft.QGemm(x, half, z, w, s, zeros, bias, half, z)", {17, 37});
  checkOp({1, 2, 1}, "QLinearConv(x, half, z, filters, s, zeros, half, z, bias)", {17, 37});
}
