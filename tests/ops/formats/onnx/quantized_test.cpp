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

  message.mutable_graph()->mutable_initializer(1)->set_raw_data("\x21\x43");
  CHECK_THROWS_WITH(imported(message), ContainsSubstring("initializer \"w\""));
}

TEST_CASE("a table of four bits is gathered from", "[onnx][quantized]") {
  onnx::ModelProto message = onnxModel(R"((int64[1] x) => (float[1, 2] y) <float[2, 1] s = {1, 10}> {
    y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, x, s)
  })");
  addFourBits(message, "w", onnx::TensorProto::UINT4, {2, 2}, "\x21\xF3");
  checkRoundTrip(imported(message), {{"x", i64({1})}}, f32({1, 2}, {30, 150}), "GatherBlockQuantized");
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
