// Weights that are shared, and weights that only look so.

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using Values = std::vector<SDVariable>;

const TensorMap kFeeds = {{"x", f32({1})}};

/// The values of the trainable variables, in order, after a step of SGD with the rate 1.
Tensor afterStep(SameDiff model) {
  model.setTrainingConfig({Sgd{1}});
  model.fitBatch(kFeeds);
  std::vector<double> values;
  for (const SDVariable& variable : model.trainableVariables()) values.push_back(variable.getArr().item<double>());
  return f32(values);
}

SameDiff savedAndLoaded(const SameDiff& model) {
  const ScratchFolder folder;
  model.saveCheckpoint(folder / "model.ddg");
  return SameDiff::load(folder / "model.ddg");
}

/// y = a·x + 2·b·x + 4·c·x, where b and c are aliases of a, which is 10.
SameDiff withAliases() {
  return imported(R"((float[1] x) => (float[1] y) <float[1] a = {10}> {
    b = Identity(a)
    c = Identity(b)
    twice = Add(x, x)
    fourfold = Add(twice, twice)
    p = Mul(a, x)
    q = Mul(b, twice)
    r = Mul(c, fourfold)
    y = Sum(p, q, r)
  })");
}

}  // namespace

TEST_CASE("aliases of an initializer train apart, and share memory until then", "[ties]") {
  const SameDiff model = withAliases();
  CHECK(model.getArrForVarName("c").bytes().data() == model.getArrForVarName("a").bytes().data());
  CHECK_THAT(savedAndLoaded(model).summary(), ContainsSubstring("Separated   b from a, c from a\n"));
  CHECK_THAT(model.summary(), !ContainsSubstring("Shared"));
  CHECK_THAT(afterStep(withAliases()), equalTo(f32({9, 8, 6})));
  CHECK_THAT(afterStep(exportedAndImported(model)), equalTo(f32({9, 8, 6})));
}

TEST_CASE("an alias within a branch trains apart, but a branch that returns a weight does not", "[ties]") {
  const auto model = [](const std::string& branch) {
    return imported(R"((float[1] x) => (float[1] y) <float[1] w = {10}> {
      same = Equal(x, x)
      z = If(same) <then_branch = t () => (float[1] a) { )" +
                    branch + R"( },
                    else_branch = e () => (float[1] b) { b = Neg(x) }>
      p = Mul(w, x)
      y = Sum(p, z, z)
    })");
  };
  CHECK_THAT(model("v = Identity(w) a = Mul(v, x)").summary(), ContainsSubstring("v from w"));
  CHECK_THAT(afterStep(model("v = Identity(w) a = Mul(v, x)")), equalTo(f32({9, 8})));
  CHECK_THAT(afterStep(model("a = Identity(w)")), equalTo(f32({7})));
}

TEST_CASE("an initializer that nodes read directly, or that is an input, stays one", "[ties]") {
  const SameDiff direct = imported(R"((float[1] x) => (float[1] y) <float[1] w = {10}> {
    p = Mul(w, x)
    y = Add(p, w)
  })");
  CHECK_THAT(direct.summary(), ContainsSubstring("Shared      w by 2 nodes\n"));
  CHECK_THAT(afterStep(exportedAndImported(direct)), equalTo(f32({8})));

  const SameDiff input = imported(R"((float[1] w) => (float[1] y) <float[1] w = {10}> {
    v = Identity(w)
    y = Add(v, w)
  })");
  CHECK_THAT(input.outputSingle({{"w", f32({1})}}, "y"), equalTo(f32({2})));
}

TEST_CASE("a fresh batch norm whose equal tensors were merged can be switched to training", "[ties]") {
  const std::string layer =
      GENERATE("y = BatchNormalization<momentum = 0.5>(x, ones, zeros, zeros, ones)",
               "m = Identity(zeros) v = Identity(ones) y = BatchNormalization<momentum = 0.5>(x, ones, zeros, m, v)");
  SameDiff model =
      imported("(float[2,1] x) => (float[2,1] y) <float[1] ones = {1}, float[1] zeros = {0}> {" + layer + "}");
  CHECK(model.trainableVariables().size() == 2);
  model.setTrainingConfig({.updater = Sgd{1}, .trainImportedLayers = true});
  model.fitBatch({{"x", f32({2, 1}, {1, 5})}});
  std::vector<double> values;
  for (const SDVariable& v : model.variables(VariableType::variable)) values.push_back(v.getArr().item<double>());
  std::ranges::sort(values);
  CHECK_THAT(f32(values), CloseTo(f32({-2, 1, 1.5, 2.5})));
}

TEST_CASE("tied variables train as one, in every format, until they are untied", "[ties]") {
  SameDiff model = withAliases();
  const SDVariable earlier = model.getVariable("y");
  CHECK(model.outputSingle(kFeeds, "y").item<double>() == 70);
  model.setArrayForVariable("c", f32({20}));
  model.tieVariables({"c", "a"});
  CHECK(model.outputSingle(kFeeds, "y").item<double>() == 120);
  CHECK(model.outputSingle(kFeeds, earlier).item<double>() == 120);
  CHECK_THAT(model.summary(), ContainsSubstring("Shared      c by 2 nodes\n"));
  CHECK_THAT(afterStep(savedAndLoaded(model)), equalTo(f32({15, 8})));
  CHECK_THAT(afterStep(exportedAndImported(model)), equalTo(f32({15, 8})));

  model.untieVariable(GENERATE("a", "c"));
  CHECK_THAT(afterStep(model.dup()), equalTo(f32({16, 19, 8})));
}

TEST_CASE("untying gives each reader a variable, also within loops and branches", "[ties]") {
  SameDiff model;
  const SDVariable x = model.placeHolder("x", DType::f32, {1});
  const SDVariable w = model.var("w", f32({10}));
  const SDVariable first = w * x;
  const ScanBody step = [&](const Values& states, const Values&) {
    const SDVariable sum = states[0] + w;
    return ScanResult{{sum + ifCond(x > 0, [&] { return w * 2; }, [&] { return w * 100; })}};
  };
  model.setLossVariables({scan({first}, {}, step, {.steps = model.constant(i64({}, {2}))}).states[0]});
  model.untieVariable(w);
  CHECK_THAT(model.summary(), !ContainsSubstring("Shared"));
  CHECK_THAT(afterStep(savedAndLoaded(model)), equalTo(f32({9, 8, 6, 10})));
}

TEST_CASE("tying and untying keep what training knows of the variables", "[ties]") {
  SameDiff model = withAliases();
  model.setTrainingConfig({Nesterovs{.learningRate = 1, .momentum = 0.5}});
  model.freeze({"a"});
  model.fitBatch(kFeeds);
  SameDiff untouched = model.dup();
  model.tieVariables({"a", "b"});
  model.untieVariable("b");
  for (SameDiff* each : {&model, &untouched}) each->fitBatch(kFeeds);
  CHECK_THAT(model.getArrForVarName("b"), equalTo(f32({10})));
  CHECK_THAT(model.getArrForVarName("c"), equalTo(untouched.getArrForVarName("c")));
}

TEST_CASE("what cannot be tied or untied changes nothing", "[ties]") {
  SameDiff model = withAliases();
  model.var("pair", f32({1, 2}));
  grad(model.getVariable("a") * model.getVariable("b"), model.getVariable("b"));
  const std::string before = model.dump();
  CHECK_FAILS(model.tieVariables({"a"}), "at least two");
  CHECK_FAILS(model.tieVariables({"a", "pair"}), R"(cannot tie "pair", which is f32[2], to "a", which is f32[1])");
  CHECK_FAILS(model.tieVariables({"a", "x"}), "neither a variable nor a constant");
  CHECK_FAILS(model.untieVariable("y"), "neither a variable nor a constant");
  CHECK_FAILS(model.untieVariable("a"), "untie first");
  CHECK(model.dump() == before);
}
