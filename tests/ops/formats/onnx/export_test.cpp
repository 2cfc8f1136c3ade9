#include <dodiff/activations.h>
#include <dodiff/cnn.h>
#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/image.h>
#include <dodiff/limits.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/slicing.h>

#include "ops/formats/onnx/export/exporter.h"
#include "ops/support/elementwise.h"
#include "ops/support/registry.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using NameList = std::vector<std::string>;

namespace {

NameList namesOf(const Variables& values) {
  NameList names;
  for (const SDVariable& value : values) names.push_back(value.name());
  return names;
}

const OpDef kOpaque = floatUnary("opaque", [](auto x) { return x + 1; }, nullptr);
const OpDef kSpelledOut = composite(elementwiseOp("spelled_out", sameType(Kinds::floating), nullptr),
                                    [](const BuildContext& c) { return exp(c.arg()); });

}  // namespace

TEST_CASE("an export keeps names, free sizes, and which values are variables", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 2});
  const SDVariable w = sd.var("w", f32({2, 1}, {2, 3}));
  const SDVariable y = mmul(x, w) * sd.var("gain", f32({}, {2}));
  sd.setOutputs({(y + sd.constant("offset", f32({1}))).rename("y"), grad(y, x).rename("slope")});

  const SameDiff again = exportedAndImported(sd);
  CHECK(namesOf(again.inputs()) == NameList{"x"});
  CHECK(namesOf(again.outputs()) == NameList{"y", "slope"});
  CHECK(namesOf(again.variables(VariableType::variable)) == NameList{"w", "gain"});
  CHECK(again.getVariable("offset").getVariableType() == VariableType::constant);
  CHECK(again.getVariable("y").getShape() == Shape{"batch", 1});
  CHECK_THAT(again.outputSingle({{"x", f32({2, 2}, {1, 1, 1, 0})}}, "y"), equalTo(f32({2, 1}, {11, 5})));
  CHECK_THAT(again.outputSingle({{"x", f32({1, 2}, {1, 1})}}, "slope"), equalTo(f32({1, 2}, {4, 6})));
}

TEST_CASE("an exported gradient sums over the axes that turn out to be broadcast", "[export]") {
  SameDiff sd;
  const SDVariable a = sd.placeHolder("a", DType::f32, {"m"});
  const SDVariable b = sd.placeHolder("b", DType::f32, {"n"});
  sd.setOutputs({grad(a * b, a).rename("slope")});
  const SameDiff again = exportedAndImported(sd);
  CHECK_THAT(again.outputSingle({{"a", f32({1})}, {"b", f32({2, 3})}}, "slope"), equalTo(f32({5})));
  CHECK_THAT(again.outputSingle({{"a", f32({1, 1})}, {"b", f32({2, 3})}}, "slope"), equalTo(f32({2, 3})));
}

TEST_CASE("exported outputs may be inputs, variables, constants, equal or repeated", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {1});
  const SDVariable y = (-x).rename("y");
  sd.setOutputs({x, sd.var("w", f32({2})), (sd.constant(f32({3})) * 2).rename("six"), y, y, (-x).rename("twin"),
                 identity(x).rename("copy")});
  const SameDiff again = exportedAndImported(sd);
  REQUIRE(namesOf(again.outputs()) == NameList{"x", "w", "six", "y", "twin", "copy"});
  const TensorMap results = again.output({{"x", f32({1})}}, again.outputs());
  for (const auto& [name, value] : {std::pair{"x", 1}, {"w", 2}, {"six", 6}, {"y", -1}, {"twin", -1}, {"copy", 1}}) {
    CHECK(results.at(name).item<int>() == value);
  }
}

TEST_CASE("an export leaves out the inputs that serve only other values", "[export]") {
  SameDiff sd;
  const SDVariable y = -sd.placeHolder("x", DType::f32, {});
  square(y - sd.placeHolder("label", DType::f32, {}));
  sd.placeHolder("unread", DType::f32, {});
  sd.setOutputs({y});
  CHECK(namesOf(exportedAndImported(sd).inputs()) == NameList{"x", "unread"});
}

TEST_CASE("exported names are UTF-8, and stay distinct", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("a\xff", DType::f32, {"n\xfe"});
  sd.setOutputs({(x + sd.placeHolder("a%FF", DType::f32, {})).rename("größe 5%")});
  const SameDiff again = exportedAndImported(sd);
  CHECK(namesOf(again.inputs()) == NameList{"a%FF_1", "a%FF"});
  CHECK(again.getVariable("größe 5%").getShape() == Shape{"n%FE"});
}

TEST_CASE("an output without a rank is exported without one", "[export]") {
  SameDiff sd;
  sd.setOutputs({squeeze(sd.placeHolder("x", DType::f32, {"n"})).rename("y")});
  const SameDiff again = exportedAndImported(sd);
  CHECK(again.outputSingle({{"x", f32({1})}}, "y").shape().empty());
  CHECK(again.outputSingle({{"x", f32({1, 2})}}, "y").shape() == Sizes{2});
}

TEST_CASE("ops without a standard form are refused together, and nothing is written", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {2, 2});
  const SDVariable inner = ifCond(sum(x) > 0, [&] { return linalg::cholesky(x); }, [&] { return x; });
  sd.setOutputs({applyOp(kOpaque, {applyOp(kOpaque, {inner}).rename("mine")})});
  const ScratchFolder folder;
  const auto path = folder.write("model.onnx", "earlier");
  CHECK_FAILS(sd.save(path), "opaque \"mine\" and 1 more: it has no form in standard ONNX");
  CHECK_FAILS(sd.save(path), "\n  cholesky");
  CHECK(readFile(path) == "earlier");
  CHECK(folder.fileNames() == NameList{"model.onnx"});
  CHECK_FAILS(SameDiff().save(path), "no outputs");
}

TEST_CASE("a refusal names the op, and not the steps that plans take for it", "[export]") {
  for (const Dim& size : {Dim(2), Dim("n")}) {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("x", DType::f32, {size, size});
    sd.setOutputs({linalg::solve(x, x).rename("y")});
    const ScratchFolder folder;
    CHECK_THROWS_WITH(sd.save(folder / "model.onnx"),
                      Catch::Matchers::EndsWith("solve \"y\": it has no form in standard ONNX"));
  }
}

TEST_CASE("a cancelled export is no refusal of an op", "[export]") {
  SameDiff sd;
  exp(sd.placeHolder("x", DType::f32, {2}));
  const ScratchFolder folder;
  const CancelScope scope(std::chrono::seconds(0));
  CHECK_THROWS_AS(sd.save(folder / "model.onnx"), Cancelled);
}

TEST_CASE("a batch norm in f64 keeps all digits of its epsilon", "[export]") {
  SameDiff sd;
  const Tensor one = Tensor::ones(DType::f64, {1, 1});
  const SDVariable ones = sd.constant(one.reshape({1}));
  const SDVariable x = sd.placeHolder("x", DType::f64, {1, 1});
  nn::batchNorm(x, ones, ones * 0, ones * 0, ones * 0, {.epsilon = 0.01}).rename("y");
  const ScratchFolder folder;
  sd.save(folder / "model.onnx");
  const Tensor y = SameDiff::load(folder / "model.onnx").outputSingle({{"x", one}}, "y");
  CHECK(std::abs(y.item<double>() - 10) < 1e-14);
}

TEST_CASE("a user's op is exported as its decomposition", "[export]") {
  SameDiff sd;
  applyOp(kSpelledOut, {sd.placeHolder("x", DType::f32, {"n"})});
  CHECK(exportedOps(sd) == "Exp");
}

TEST_CASE("imported layers are exported as the ops that they were", "[export]") {
  const SameDiff cnn =
      imported(R"((float[N,2,H,W] x, float[2,2,3,3] w, float[2] b, float[2,1,1] s) => (float[N,2,1,1] y) {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w, b)  n = BatchNormalization(c, b, b, b, b)
    l = LeakyRelu(n)  i = Identity(l)  j = Identity(i)  d = ConvTranspose<strides = [2, 2]>(j, w, b)  p = PRelu(d, s)
    h = HardSwish(p)  m = MaxPool<kernel_shape = [2, 2]>(h)  g = HardSigmoid(m)  dead = Exp(g)
    y = GlobalAveragePool(g) })");
  CHECK(exportedOps(cnn) ==
        "Conv BatchNormalization LeakyRelu ConvTranspose PRelu HardSwish MaxPool HardSigmoid GlobalAveragePool");
  const SameDiff dense = imported(R"((float[N,2] x, float[2,2] w, float[2] b) => (float[N,2] y) {
    p = Gemm<transB = 1>(x, w, b)  g = Gelu<approximate = "tanh">(p)  n = LayerNormalization(g, b, b)  d = Dropout(n)
    m = LayerNormalization(d, b)  y = Softmax(m) })");
  CHECK(exportedOps(dense) == "Gemm Gelu LayerNormalization Dropout LayerNormalization Softmax");
  CHECK(exportedOps(imported("(float[2] x, float r, bool t) => (float[2] y) { y = Dropout(x, r, t) }")) == "Dropout");
}

TEST_CASE("what only looks like a layer is spelled out", "[export]") {
  SameDiff sd;
  const Variables halves = split(sd.placeHolder("x", DType::f32, {2}), 2);
  sd.setOutputs({where(halves[0] > 0, halves[1], halves[1] * 0.5).rename("y")});
  CHECK_THAT(exportedAndImported(sd).outputSingle({{"x", f32({-1, 4})}}, "y"), equalTo(f32({2})));

  // Each of these has 2^64 paths to the input.
  const auto doubled = [](SDVariable x) {
    for (int i = 0; i < 64; ++i) x = x + x;
    return x;
  };
  const SDVariable twin = doubled(halves[0]);
  sd.setOutputs({where(doubled(halves[0]) > 0, twin, twin * 0.5)});
  CHECK(exportedOps(sd).ends_with("Where"));
}

TEST_CASE("an export checks the windows that shape rules could not", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  const SDVariable unranked = squeeze(x);
  const auto exportOp = [&](const std::string& op, const Variables& operands, const Attributes& attributes) {
    sd.setOutputs({applyOp(*builtinOps().find(op), operands, attributes)});
    return exportedOps(sd);
  };
  CHECK_FAILS(exportOp("im2col", {x, castTo(unranked, DType::i64)}, {}), "an image needs axes");
  CHECK_FAILS(exportOp("col2im", {x, castTo(unranked, DType::i64)}, {}), "an image needs axes");
  CHECK_FAILS(exportOp("max_pool", {unranked}, {{"kernel", Sizes{}}}), "is not known until the graph is run");
}

TEST_CASE("a resize of no axes is exported as nothing", "[export]") {
  SameDiff sd;
  sd.setOutputs({-image::resize(sd.placeHolder("x", DType::f32, {1, 1, 2, 2}), Sizes{})});
  CHECK(exportedOps(sd) == "Neg");
}

TEST_CASE("an export computes what is constant, and what is not training", "[export]") {
  SameDiff sd;
  const SDVariable table = exp(transpose(sd.constant(Tensor::ones(DType::f32, {30, 30}))));
  nn::dropout(mmul(sd.placeHolder("x", DType::f32, {"n", 30}), table));
  CHECK(exportedOps(sd) == "MatMul");
}

TEST_CASE("exported draws differ from each other, and a gradient sees those of its forward pass", "[export]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {64});
  const auto noisy = [&] { return x * random::uniform(shape(x)); };
  const SDVariable branch = ifCond(sum(x) > 0, noisy, [&] { return x; }).rename("branch");
  sd.setOutputs({noisy().rename("a"), noisy().rename("b"), branch, grad(branch, x).rename("slope")});
  const SameDiff again = exportedAndImported(sd);
  const auto run = [&] { return again.output({{"x", Tensor::ones(DType::f32, {64})}}, again.outputs()); };
  const TensorMap first = run();
  CHECK_THAT(first.at("a"), !equalTo(first.at("b")));
  CHECK_THAT(first.at("slope"), equalTo(first.at("branch")));
  CHECK_THAT(first.at("branch"), CloseTo(Tensor::full(DType::f32, {64}, 0.5), {.absolute = 0.5}));
  CHECK_THAT(run().at("branch"), !equalTo(first.at("branch")));
}
