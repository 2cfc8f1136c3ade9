// Which opset an export gets. The cases' results in each are in export_cases_test.cpp.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/arithmetic.h>
#include <dodiff/bitwise.h>
#include <dodiff/grad.h>
#include <dodiff/shape.h>

#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

int64_t opsetOf(const SameDiff& model, const SaveOptions& options = {}) {
  return exported(model, options).opset_import(0).version();
}

const std::string kRelu = "(float[N] x) => (float[N] y) { y = Relu(x) }";

}  // namespace

TEST_CASE("an export has the opset of its file, or the lowest later one that its ops allow", "[export][opsets]") {
  for (int opset = 6; opset <= 27; ++opset) CHECK(opsetOf(imported(kRelu, opset)) == std::max(opset, 7));

  SameDiff rounded = imported(kRelu, 9);
  rounded.setOutputs({round(rounded.getVariable("y"))});
  CHECK(opsetOf(rounded) == 11);

  SameDiff slope = imported("(float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }", 11);
  slope.setOutputs({grad(slope.getVariable("y"), slope.getVariable("x"))});
  CHECK(opsetOf(slope) == 16);

  SameDiff built;
  const SDVariable y = -built.placeHolder("x", DType::f32, {2});
  CHECK(opsetOf(built) == 20);
  bitwise::bitCast(y, DType::i32);
  CHECK(opsetOf(built) == 26);
}

TEST_CASE("a chosen opset comes with its IR version", "[export][opsets]") {
  const SameDiff model = imported(kRelu, 14);
  for (const auto& [opset, ir] : {std::pair{7, 4}, {11, 6}, {13, 7}, {17, 8}, {20, 9}, {21, 10}, {27, 13}}) {
    const onnx::ModelProto file = exported(model, {.opset = opset});
    CHECK(file.opset_import(0).version() == opset);
    CHECK(file.ir_version() == ir);
  }
  CHECK_FAILS(opsetOf(model, {.opset = 6}), "choose one from 7 to 27");
  CHECK_FAILS(opsetOf(model, {.opset = 28}), "choose one from 7 to 27");
}

TEST_CASE("an opset that cannot express some nodes is refused with their names", "[export][opsets]") {
  const SameDiff model = imported(R"((float[N] x, int64[1] axes) => (float[1] y) {
    [first] a = Round(x)  [second] b = Round(a)  [total] y = ReduceSum(b, axes) })");
  const ScratchFolder folder;
  CHECK_FAILS(model.save(folder / "m.onnx", {.opset = 10}),
              "opset 10 cannot express these nodes; the lowest that can is 13:\n"
              "  \"total\": ReduceSum takes \"axes\" only as an attribute\n"
              "  \"first\", \"second\": Round is not in that opset");
  CHECK(folder.fileNames().empty());
}

TEST_CASE("layers are spelled out for the opsets before them", "[export][opsets]") {
  const SameDiff model = imported(R"((float[N,2] x, float[2] g) => (float[N,2] y) {
    n = LayerNormalization(x, g, g)  y = Gelu(n) })");
  CHECK(exportedOps(model, {.opset = 20}) == "LayerNormalization Gelu");
  CHECK(exportedOps(model, {.opset = 17}) == "LayerNormalization Div Erf Add Mul Mul");
  CHECK(exportedOps(model, {.opset = 9}).starts_with("ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"));
}

TEST_CASE("the ops of early files stay as they are", "[export][opsets]") {
  const SameDiff seven = imported(R"((float[N,1,H,W] x) => (float[N,?] y) {
    p = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x)  u = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(p)
    c = Clip<min = 0.0, max = 6.0>(u)  m = MaxPool<kernel_shape = [2, 2]>(c)  d = Dropout(m)
    s = Slice<starts = [1], ends = [3], axes = [2]>(d)  r = ReduceMean<axes = [3], keepdims = 0>(s)
    q = Squeeze<axes = [1]>(r)  y = Softmax(q) })",
                                  7);
  CHECK(opsetOf(seven) == 7);
  CHECK(exportedOps(seven) == "Pad Upsample Clip MaxPool Dropout Slice ReduceMean Squeeze Softmax");
  const SameDiff ten =
      imported("(float[1,1,H,W] x) => (float[1,1,?,?] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, s) }", 10);
  CHECK(opsetOf(ten) == 10);
  CHECK(exportedOps(ten) == "Resize");
}

TEST_CASE("a reshape gives sizes of 0 in an opset without allowzero", "[export][opsets]") {
  SameDiff sd;
  reshape(sd.placeHolder("x", DType::f32, {"m", "n"}), sd.placeHolder("sizes", DType::i64, {3})).rename("y");
  const SameDiff again = imported(exported(sd, {.opset = GENERATE(7, 13)}));
  for (const auto& [from, to] : {std::pair<Sizes, Sizes>{{2, 3}, {3, 1, 2}}, {{2, 0}, {0, 5, 0}}}) {
    const Tensor x = randomTensor(DType::f32, from, 0);
    const Tensor sizes = Tensor::from<int64_t>({3}, to);
    CHECK_THAT(again.outputSingle({{"x", x}, {"sizes", sizes}}, "y"), equalTo(x.reshape(to)));
  }
}
