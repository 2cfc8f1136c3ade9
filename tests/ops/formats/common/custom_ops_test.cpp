#include <dodiff/arithmetic.h>
#include <dodiff/custom_op.h>
#include <dodiff/grad.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Types = std::span<const TensorType>;
using Attrs = const OpAttributes&;

std::vector<TensorType> likeInput(Types inputs, Attrs /*attributes*/) { return {inputs[0]}; }

/// k x² and k x³.
const CustomOp kPowers({
    .name = "local.Powers",
    .attributes = {{"k", 1.0}},
    .infer =
        [](Types inputs, Attrs) {
          if (inputs[0].shape.size() != 1) throw Error("it needs a vector");
          return std::vector{inputs[0], inputs[0]};
        },
    .eval =
        [](std::span<const Tensor> inputs, std::span<Tensor> outputs, Attrs attributes) {
          const auto k = static_cast<float>(std::get<double>(attributes.at("k")));
          for (size_t i = 0; const float x : inputs[0].values<float>()) {
            outputs[0].mutableValues<float>()[i] = k * x * x;
            outputs[1].mutableValues<float>()[i++] = k * x * x * x;
          }
        },
    .doDiff =
        [](const GradientArguments& a) {
          const double k = std::get<double>(a.attributes.at("k"));
          return std::vector{(a.gradients[0] * 2 * k * a.inputs[0]) + (a.gradients[1] * 3 * a.outputs[0])};
        },
});

const TensorMap kFeeds = {{"x", f32({1, 2})}};

}  // namespace

TEST_CASE("a custom op runs, has derivatives of any order, and is saved", "[custom]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  const SDVariable cubes = kPowers({x}, {{"k", 2.0}})[1].rename("cubes");
  grad(grad(cubes, x), x).rename("curve");
  CHECK(cubes.getShape() == Shape{"n"});
  const ScratchFolder folder;
  for (const char* name : {"model.ddg", "model.txtpb"}) {
    sd.save(folder / name);
    const TensorMap results = SameDiff::load(folder / name).output(kFeeds, {"cubes", "curve"});
    CHECK_THAT(results.at("cubes"), equalTo(f32({2, 16})));
    CHECK_THAT(results.at("curve"), equalTo(f32({12, 24})));
  }
}

TEST_CASE("a custom kernel gets f32 in place of halves", "[custom]") {
  SameDiff sd;
  const SDVariable squares = kPowers({sd.placeHolder("x", DType::f16, {2})})[0];
  CHECK_THAT(sd.outputSingle({{"x", tensorOf(DType::f16, {2}, {1, 3})}}, squares),
             equalTo(tensorOf(DType::f16, {2}, {1, 9})));
}

TEST_CASE("an ONNX node of a custom op's domain and type becomes that op", "[custom]") {
  const SameDiff model = imported("(float[2] x) => (float[2] y) { y, z = local.Powers<k = 3.0>(x) }");
  CHECK_THAT(model.outputSingle(kFeeds, "y"), equalTo(f32({3, 12})));
}

TEST_CASE("faults in a custom op are named", "[custom]") {
  const auto shrink = [](std::span<const Tensor>, std::span<Tensor> outputs, Attrs) { outputs[0] = f32({1}); };
  CHECK_FAILS(CustomOp({.name = "plain", .infer = likeInput, .eval = shrink}), "needs a prefix");
  CHECK_FAILS(CustomOp({.name = "local.Powers", .infer = likeInput, .eval = shrink}), "already registered");
  CHECK_FAILS(CustomOp({.name = "local.Idle", .infer = likeInput}), "needs both");

  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  CHECK_FAILS(kPowers({sd.placeHolder("m", DType::f32, {2, 2})}), "it needs a vector; it was given f32[2,2]");
  CHECK_FAILS(kPowers({x}, {{"k", 2}}), "must be a real");
  CHECK_FAILS(kPowers({x, x}), "takes 1 operands");

  const SDVariable shrunk = CustomOp({.name = "local.Shrink", .infer = likeInput, .eval = shrink})({x})[0];
  CHECK_FAILS(sd.output(kFeeds, {shrunk}), "its kernel gave f32[1] as output 0, but its shape rule f32[2]");
  CHECK_FAILS(grad(shrunk, x), "no gradient rule for local.Shrink");
  const CustomOp forgetful(
      {.name = "local.Forgetful", .infer = likeInput, .eval = shrink, .doDiff = [](const GradientArguments&) {
         return std::vector<SDVariable>{};
       }});
  CHECK_FAILS(grad(forgetful({x})[0], x), "gave 0 gradients for 1 inputs");
}
