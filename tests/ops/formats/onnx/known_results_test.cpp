#include "tests/ops/formats/onnx/known_results.h"

#include <dodiff/dodiff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("ops that the backend suite lacks give their known results", "[onnx][onnx-known]") {
  for (const KnownResult& row : knownResults()) {
    DYNAMIC_SECTION(row.body) {
      SameDiff model = imported(row.text(), row.opset);
      for (const bool optimize : {false, true}) {
        model.setCompileOptions({.optimize = optimize});
        CHECK_THAT(model.outputSingle({{"x", row.x}}, "y"), CloseTo(row.y));
      }
    }
  }
}

TEST_CASE("the coefficients of a linear model are trained, and a scaler's statistics are not", "[onnx][onnx-known]") {
  const SameDiff model = imported(R"((float[N,2] x) => (float y) {
    [scaler] s = ai.onnx.ml.Scaler<offset = [1.0, 1.0], scale = [2.0, 2.0]>(x)
    [linear] p = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0], intercepts = [3.0]>(s)
    y = ReduceSum<keepdims = 0>(p) })");
  CHECK(model.getVariable("scaler.offset").getVariableType() == VariableType::constant);
  const SDVariable coefficients = model.getVariable("linear.coefficients");
  CHECK(coefficients.getVariableType() == VariableType::variable);
  CHECK_THAT(model.outputSingle({{"x", f32({1, 2}, {2, 4})}}, grad(model.getVariable("y"), coefficients)),
             equalTo(f32({1, 2}, {2, 6})));
}

TEST_CASE("the output of ZipMap is the matrix of scores", "[onnx][onnx-known]") {
  const SameDiff model = imported(R"((float[N,2] x) => (seq(map(int64, float)) y) {
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x) })");
  CHECK_THAT(model.outputSingle({{"x", f32({1, 2}, {2, 4})}}, "y"), equalTo(f32({1, 2}, {2, 4})));
}

TEST_CASE("what is wrong with an op of ai.onnx.ml is named", "[onnx][onnx-known]") {
  const auto run = [](const std::string& node) {
    return imported("(float[N,2] x) => (y) { y = ai.onnx.ml." + node + "(x) }")
        .outputSingle({{"x", f32({1, 2}, {2, 4})}}, "y");
  };
  CHECK_FAILS(run("TreeEnsembleRegressor"), "not supported: ai.onnx.ml.TreeEnsembleRegressor");
  CHECK_FAILS(run(R"(LinearClassifier<classlabels_strings = ["a"], coefficients = [1.0, 2.0]>)"), "holds strings");
  CHECK_FAILS(run("LinearRegressor<targets = 2, coefficients = [1.0, 2.0, 3.0]>"), "3 coefficients do not make 2 rows");
  CHECK_FAILS(run("LinearRegressor<coefficients = [1.0, 2.0], intercepts = [1.0, 2.0]>"), "one number for each score");
  CHECK_FAILS(run("Scaler<offset = [1.0, 2.0, 3.0], scale = [1.0]>"), "as long as a row of f32[N,2]");
  CHECK_FAILS(run("SVMClassifier<classlabels_ints = [1, 2, 3], rho = [1.0]>"), "a rho for each pair of 3 classes");
  CHECK_FAILS(run("OneHotEncoder<cats_int64s = [2], zeros = 0>"), "out of range");
}

TEST_CASE("the first files do not state the kinds of their attributes", "[onnx][onnx-known]") {
  onnx::ModelProto model =
      onnxModel(R"((float[1] x) => (y) { y = Pad<paddings = [1, 0], value = 9.0, mode = "constant">(x) })", 1);
  for (onnx::AttributeProto& attribute : *model.mutable_graph()->mutable_node(0)->mutable_attribute())
    attribute.clear_type();
  CHECK_THAT(imported(model).outputSingle({{"x", f32({1})}}, "y"), equalTo(f32({9, 1})));
}

TEST_CASE("the weights of MatMulBnb4 stay as small as in the file", "[onnx][onnx-known]") {
  const SameDiff model = imported(fmt::format(
      R"((float[1,256] x) => (y) <uint8[32768] w = {{{}}}, float[1024] s = {{{}}}>
         {{ y = com.microsoft.MatMulBnb4<N = 256, K = 256, block_size = 64, quant_type = 1>(x, w, s) }})",
      fmt::join(std::views::iota(0, 32768) | std::views::transform([](int i) { return i % 251; }), ","),
      fmt::join(std::views::iota(0, 1024), ",")));
  const std::string plan = model.dump({.stage = DumpStage::plan});
  const std::string lead = "as the kernels read them: ";
  CHECK(std::stoll(plan.substr(plan.find(lead) + lead.size())) < 40'000);
}
