#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// cost = sum(x * w * c), trained by steps of 1.
struct Product {
  Product() {
    sd.setLossVariables({cost});
    sd.setTrainingConfig({.updater = Sgd{.learningRate = 1}});
  }

  double costIn(const SameDiff& model) const { return model.outputSingle(feeds, "cost").item<double>(); }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  SDVariable w = sd.var("w", f32({}, {2}));
  SDVariable c = sd.constant("c", f32({}, {3}));
  SDVariable cost = sum(x * w * (c + 0)).rename("cost");
  TensorMap feeds = {{"x", f32({1})}};
};

}  // namespace

TEST_CASE_METHOD(Product, "variables and constants are read and set", "[edit]") {
  const Executable earlier = sd.compile({cost});
  CHECK(costIn(sd) == 6);
  sd.setArrayForVariable("w", f32({}, {5}));
  sd.setArrayForVariable(c, f32({}, {7}));
  CHECK_THAT(sd.getArrForVarName("w"), equalTo(f32({}, {5})));
  CHECK_THAT(sd.getArrForVarName("c"), equalTo(f32({}, {7})));
  CHECK(costIn(sd) == 35);
  CHECK(earlier.run(feeds).at("cost").item<double>() == 15);

  CHECK_FAILS(sd.setArrayForVariable("c", f32({1, 2})), "f32[2]");
  CHECK_FAILS(sd.setArrayForVariable("w", i32({}, {1})), "i32[]");
  CHECK_FAILS(sd.setArrayForVariable("x", f32({1})), "\"x\"");
  CHECK_FAILS(sd.getArrForVarName("cost"), "neither a variable nor a constant");
  CHECK_FAILS(sd.getArrForVarName("absent"), "absent");
  CHECK(costIn(sd) == 35);
}

TEST_CASE("shapes follow a new constant, and one that does not fit changes nothing", "[edit]") {
  SameDiff sd;
  const SDVariable matrix = reshape(sd.var("v", DType::f32, {6}), sd.constant("sizes", i64({2, 3})));
  sd.setArrayForVariable("sizes", i64({3, 2}));
  CHECK(matrix.getShape() == Shape{3, 2});
  CHECK_FAILS(sd.setArrayForVariable("sizes", i64({4, 2})), "reshape");
  CHECK_THAT(sd.getArrForVarName("sizes"), equalTo(i64({3, 2})));
  CHECK(sd.outputSingle({}, matrix).shape() == Sizes{3, 2});
}

TEST_CASE("an edit reaches the bodies of loops", "[edit]") {
  SameDiff sd;
  const SDVariable factor = sd.constant("factor", f32({}, {2}));
  const SDVariable derived = factor + 1;
  const ScanBody body = [&](const std::vector<SDVariable>& states, const std::vector<SDVariable>& /*items*/) {
    return ScanResult{{states[0] * (factor * 1) + derived}, {}};
  };
  const SDVariable last = scan({sd.constant(f32({}, {0}))}, {}, body, {.steps = sd.constant(i64({}, {2}))}).states[0];
  CHECK(sd.outputSingle({}, last).item<double>() == 9);
  sd.setArrayForVariable(factor, f32({}, {3}));
  CHECK(sd.outputSingle({}, last).item<double>() == 16);
  sd.convertToVariables({factor});
  CHECK(sd.calculateGradients({}, last, {factor}).at("factor").item<double>() == 8);
}

TEST_CASE_METHOD(Product, "conversion decides what is trained, and is saved", "[edit]") {
  sd.setTrainingConfig({.updater = Nesterovs{.learningRate = 1, .momentum = 0}});
  sd.fitBatch(feeds);
  CHECK(w.getArr().item<double>() == -1);
  sd.convertToConstants({w});
  sd.convertToVariables({"c"});
  CHECK(w.getVariableType() == VariableType::constant);
  sd.fitBatch(feeds);
  CHECK(w.getArr().item<double>() == -1);
  CHECK(c.getArr().item<double>() == 4);

  const ScratchFolder folder;
  sd.saveCheckpoint(folder / "model.ddg");
  const SameDiff loaded = SameDiff::load(folder / "model.ddg");
  CHECK(loaded.getVariable("w").getVariableType() == VariableType::constant);
  CHECK(costIn(loaded) == -4);

  CHECK_FAILS(sd.convertToConstants({c, x}), "neither a variable nor a constant");
  CHECK(c.getVariableType() == VariableType::variable);
}

TEST_CASE_METHOD(Product, "a frozen variable that was a constant in between is trained again", "[edit]") {
  sd.freeze({w});
  sd.convertToConstants({w});
  sd.convertToVariables({w});
  CHECK(sd.trainableVariables().size() == 1);
}

TEST_CASE_METHOD(Product, "runs and training follow a new name", "[edit]") {
  sd.setTrainingConfig({.updater = Sgd{.learningRate = 1}, .l2 = 1, .unregularized = {"w"}});
  sd.fitBatch(feeds);
  const NameScope scope = sd.withNameScope("ignored");
  sd.renameVariable("x", "input");
  sd.renameVariable(w, "weight");
  CHECK(x.name() == "input");
  CHECK_FALSE(sd.hasVariable("w"));
  CHECK(sd.getTrainingConfig().unregularized == std::vector<std::string>{"weight"});
  sd.fitBatch({{"input", f32({1})}});
  CHECK(sd.getArrForVarName("weight").item<double>() == -4);
  CHECK_FAILS(sd.renameVariable("c", "weight"), "weight");
  CHECK_FAILS(sd.renameVariable("c", ""), "empty");
}

TEST_CASE_METHOD(Product, "a loss is added once", "[edit]") {
  sd.fitBatch(feeds);
  const SDVariable penalty = square(w);
  sd.addLossVariable(penalty);
  sd.addLossVariable(penalty);
  CHECK(sd.getLossVariables().size() == 2);
  CHECK(sd.fitBatch(feeds) == -2);
}

TEST_CASE_METHOD(Product, "a duplicate goes its own way from the same state", "[edit]") {
  sd.setTrainingConfig({.updater = Adam{.learningRate = 0.5}});
  sd.fitBatch({{"x", f32({-5})}});
  SameDiff copy = sd.dup();
  const Tensor before = w.getArr();
  sd.fitBatch(feeds);
  CHECK_THAT(copy.getArrForVarName("w"), equalTo(before));
  copy.fitBatch(feeds);
  CHECK_THAT(copy.getArrForVarName("w"), equalTo(w.getArr()));
  CHECK_THAT(w.getArr(), !equalTo(before));

  copy.setArrayForVariable("c", f32({}, {0}));
  (copy.getVariable("cost") + 1).rename("more");
  CHECK(costIn(copy) == 0);
  CHECK(costIn(sd) != 0);
  CHECK_FALSE(sd.hasVariable("more"));
  CHECK_FAILS(copy.output(feeds, {cost}), "another");
}
