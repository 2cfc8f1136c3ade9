// Graphs that call other graphs, and edits that replace and remove values.

#include <dodiff/dodiff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Names = std::vector<std::string>;

Names namesOf(const std::vector<SDVariable>& values) {
  Names names;
  for (const SDVariable& value : values) names.push_back(value.name());
  return names;
}

/// y = w * x + b, with b = 1.
SameDiff affine(double w = 3) {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  const SDVariable scaled = (sd.var("w", f32({}, {w})) * x).rename("scaled");
  (scaled + sd.var("b", f32({}, {1}))).rename("y");
  return sd;
}

struct Caller {
  SameDiff sd;
  SDVariable input = sd.placeHolder("input", DType::f32, {"batch"});
  TensorMap feeds = {{"input", f32({1, 2})}};
};

}  // namespace

TEST_CASE_METHOD(Caller, "a graph calls another, and gradients pass through", "[compose]") {
  const SameDiff callee = affine();
  const SDVariable y = sd.invoke(callee, {{"x", square(input)}}, {.scope = "net"}).at("y");
  CHECK(y.name() == "net/y");
  CHECK(y.getShape() == Shape{"batch"});
  CHECK(namesOf(sd.inputs()) == Names{"input"});
  CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({4, 13})));
  const TensorMap slopes = sd.calculateGradients(feeds, y, {input, "net/w"});
  CHECK_THAT(slopes.at("input"), equalTo(f32({6, 12})));
  CHECK_THAT(slopes.at("net/w"), equalTo(f32({}, {5})));

  sd.setTrainingConfig({Sgd{1}});
  sd.fitBatch(feeds);
  CHECK(sd.getArrForVarName("net/w").item<float>() == -2);
  CHECK(callee.getArrForVarName("w").item<float>() == 3);

  const ScratchFolder folder;
  for (const char* file : {"whole.ddg", "whole.onnx"}) {
    sd.save(folder / file);
    CHECK_THAT(SameDiff::load(folder / file).outputSingle(feeds, "net/y"), equalTo(f32({-3, -9})));
  }
}

TEST_CASE_METHOD(Caller, "calls with one scope share their weights", "[compose]") {
  const SDVariable first = sd.invoke(affine(), {{"x", input}}, {.scope = "a"}).at("y");
  const SDVariable second = sd.invoke(affine(), {{"x", input * 10}}, {.scope = "a"}).at("y");
  const SDVariable apart = sd.invoke(affine(), {{"x", input}}, {.scope = "b"}).at("y");
  CHECK(second.name() == "a_1/y");
  CHECK(namesOf(sd.trainableVariables()) == Names{"a/w", "a/b", "b/w", "b/b"});
  CHECK(sd.calculateGradients(feeds, first + second + apart, {"a/w"}).at("a/w").item<float>() == 33);

  CHECK_FAILS(sd.invoke(affine(4), {{"x", input}}, {.scope = "a"}), "the graph has another \"a/w\"");
  CHECK_FAILS(sd.invoke(affine(), {{"x", input}}, {.scope = "a", .frozen = true}), "cannot be frozen for one call");

  sd.setArrayForVariable("a/w", f32({}, {5}));
  const SDVariable again = sd.invoke(sd, {{"a/x", -input}}, {.scope = "again", .outputs = {first}}).at("a/y");
  CHECK_THAT(sd.outputSingle(feeds, again), equalTo(f32({-4, -9})));
  CHECK(sd.trainableVariables().size() == 4);
}

TEST_CASE_METHOD(Caller, "a call may begin and end at any value, and needs no scope", "[compose]") {
  CHECK_THAT(sd.outputSingle(feeds, sd.invoke(affine(), {{"scaled", input}}).at("y")), equalTo(f32({2, 3})));
  CHECK(namesOf(sd.trainableVariables()) == Names{"b"});
  const VariableMap results = sd.invoke(affine(), {{"x", input}, {"w", sum(input)}}, {.outputs = {"scaled"}});
  CHECK_THAT(sd.outputSingle(feeds, results.at("scaled")), equalTo(f32({3, 6})));
}

TEST_CASE_METHOD(Caller, "each call makes its own draws, and a frozen one drops nothing", "[compose]") {
  SameDiff noisy;
  const SDVariable x = noisy.placeHolder("x", DType::f32, {64});
  const SDVariable outside = nn::dropout(x * noisy.var("w", f32({}, {1})), {.rate = 0.5});
  (outside + ifCond(sum(x) > 0, [&] { return nn::dropout(x, {.rate = 0.5}); }, [&] { return x; })).rename("y");

  const SDVariable ones = sd.var("ones", Tensor::ones(DType::f32, {64}));
  const auto call = [&](const InvokeOptions& options) { return sd.invoke(noisy, {{"x", ones}}, options).at("y"); };
  const auto trainingLoss = [&](const SDVariable& loss) {
    sd.setLossVariables({loss});
    return sd.dup().fitBatch({});
  };
  CHECK(trainingLoss(abs(call({.scope = "a"}) - call({.scope = "a"}))) > 0);
  CHECK(trainingLoss(abs(call({.scope = "teacher", .frozen = true}) - 2)) == 0);
  CHECK(namesOf(sd.trainableVariables()) == Names{"ones", "a/w"});
}

TEST_CASE("the batch norms of a frozen import stay, even if the caller trains imported layers", "[compose]") {
  const SameDiff teacher = imported(R"(
    (float[N,1] x) => (float[N,1] y) <float[1] s = {1}, float[1] b = {0}, float[1] m = {2}, float[1] v = {1}> {
      y = BatchNormalization <epsilon = 0.0> (x, s, b, m, v)
    })");
  SameDiff sd;
  const SDVariable x = sd.var("x", f32({2, 1}, {10, 20}));
  sd.setLossVariables({sd.invoke(teacher, {{"x", x}}, {.scope = "teacher", .frozen = true}).at("y")});
  sd.setTrainingConfig({.trainImportedLayers = true});
  CHECK(sd.fitBatch({}) == 26);
  CHECK(sd.getArrForVarName("teacher/m").item<float>() == 2);
}

TEST_CASE_METHOD(Caller, "two calls do not share sizes that depend on the data", "[compose]") {
  SameDiff picker;
  nonzero(picker.placeHolder("x", DType::f32, {"batch"}) > 0).rename("y");
  const SDVariable all = sd.invoke(picker, {{"x", input}}).at("y");
  const SDVariable one = sd.invoke(picker, {{"x", input - 1}}).at("y");
  CHECK(sd.outputSingle(feeds, size(all) - size(one)).item<int64_t>() == 1);
}

TEST_CASE_METHOD(Caller, "a graph can be called within a transformation, once it has its weights", "[compose]") {
  const SameDiff callee = affine();
  const auto call = [&](const SDVariable& x) { return sd.invoke(callee, {{"x", x}}, {.scope = "net"}).at("y"); };
  const SDVariable rows = stack({input, -input});
  CHECK_FAILS(vmap(call, rows), "make a first call before it");
  call(input);
  CHECK_THAT(sd.outputSingle(feeds, vmap(call, rows)), equalTo(f32({2, 2}, {4, 7, -2, -5})));
}

TEST_CASE_METHOD(Caller, "a call that does not fit adds nothing", "[compose]") {
  SameDiff fixed = affine();
  const SDVariable pair = fixed.placeHolder("pair", DType::f32, {2});
  (fixed.getVariable("y") + sum(pair) + fixed.placeHolder("z", DType::f32, {"n"})).rename("out");
  const SDVariable two = sd.constant(f32({1, 2}));
  const SDVariable three = sd.constant(f32({1, 2, 3}));
  const SDVariable integers = castTo(input, DType::i32);
  const std::string before = sd.dump();
  CHECK_FAILS(sd.invoke(fixed, {{"x", input}}, {.scope = "s"}), "invoke \"s\": the input \"pair\" is not bound");
  CHECK_FAILS(sd.invoke(fixed, {{"par", input}}), "did you mean \"pair\"");
  CHECK_FAILS(sd.invoke(fixed, {{"x", integers}}), "input \"x\": it needs f32[n], but is given i32[batch]");
  CHECK_FAILS(sd.invoke(fixed, {{"pair", three}}), "it needs f32[2], but is given f32[3]");
  CHECK_FAILS(sd.invoke(fixed, {{"pair", input}}), "free them with LoadOptions::shapes");
  CHECK_FAILS(sd.invoke(fixed, {{"x", two}, {"z", three}}), "its size n is given as 3, and elsewhere as 2");
  CHECK_FAILS(sd.invoke(fixed, {{"pair", pair}}), "belongs to another graph");
  CHECK(sd.dump() == before);
}

TEST_CASE("a graph can be walked and searched", "[compose]") {
  const SameDiff sd = affine();
  const SDVariable scaled = sd.getVariable("scaled");
  const SDVariable total = sum(scaled, {0}, KeepDims::yes).rename("total");
  CHECK(scaled.op() == "mul");
  CHECK(namesOf(scaled.operands()) == Names{"w", "x"});
  CHECK(namesOf(scaled.users()) == Names{"y", "total"});
  CHECK(sd.getVariable("w").op() == "variable");
  CHECK(std::get<bool>(total.attributes().at("keepDims")));
  CHECK(namesOf(sd.find("[w-y]")) == Names{"x", "w", "y"});
  CHECK_FAILS(sd.find("*skale*"), "no value matches \"*skale*\"; did you mean \"scaled\"?");
}

TEST_CASE("a replacement may read the old value, takes its name, and leaves handles valid", "[compose]") {
  SameDiff sd = affine();
  const TensorMap feeds = {{"x", f32({1, 2})}};
  const SDVariable y = sd.getVariable("y");
  const SDVariable old = sd.getVariable("scaled");
  sd.setLossVariables({y});
  sd.freeze({"b"});
  const Executable earlier = sd.compile({y});
  sd.setTrainingConfig({Nesterovs{0, 0.5}});
  sd.fitBatch(feeds);

  const SDVariable extra = sd.var("extra", f32({}, {100}));
  sd.replace(old, (old + extra).rename("named"));
  CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({104, 107})));
  CHECK_THAT(sd.outputSingle(feeds, "scaled"), equalTo(f32({103, 106})));
  CHECK_THAT(sd.outputSingle(feeds, old), equalTo(f32({3, 6})));
  CHECK_THAT(earlier.run(feeds).at("y"), equalTo(f32({4, 7})));
  CHECK(namesOf(sd.trainableVariables()) == Names{"w", "extra"});
  CHECK(sd.fitBatch(feeds) == 211);
  CHECK(sd.getTrainingProgress().steps == 2);

  sd.replace(y, y * 2);
  CHECK(sd.fitBatch(feeds) == 422);
  CHECK(namesOf(sd.getLossVariables()) == Names{"y"});
}

TEST_CASE("replacing drops the ops that only the old value needed, and removeUnused the rest", "[compose]") {
  SameDiff sd = affine();
  const SDVariable old = sd.getVariable("scaled");
  const SDVariable w = sd.getVariable("w");
  sd.replace(old, -sd.placeHolder("other", DType::f32, {"n"}));
  CHECK_FAILS(old.name(), "its value is no longer in the graph");
  CHECK(namesOf(sd.outputs()) == Names{"y"});
  CHECK(namesOf(sd.inputs()) == Names{"x", "other"});
  CHECK(w.getArr().item<float>() == 3);

  sd.removeUnused();
  CHECK(namesOf(sd.inputs()) == Names{"other"});
  CHECK(namesOf(sd.variables(VariableType::variable)) == Names{"b"});
  CHECK_FAILS(w.getArr(), "its value is no longer in the graph");
  CHECK_THAT(sd.outputSingle({{"other", f32({5})}}, "y"), equalTo(f32({-4})));
}

TEST_CASE("the end of a graph that declares no outputs can be replaced", "[compose]") {
  SameDiff sd = affine();
  sd.replace("y", (sd.getVariable("y") * 2) + 1);
  CHECK(namesOf(sd.outputs()) == Names{"y"});
  CHECK_THAT(sd.outputSingle({{"x", f32({1})}}, "y"), equalTo(f32({9})));
  sd.replace("y", sd.getVariable("scaled"));
  CHECK_THAT(sd.outputSingle({{"x", f32({1})}}, "y"), equalTo(f32({3})));
}

TEST_CASE("each trainer's loss follows a replacement, and is kept", "[compose]") {
  SameDiff sd = affine();
  sd.setOutputs({"scaled"});
  const Trainer trainer = sd.trainer("y", {"b"}, {Sgd{0}});
  sd.replace("y", sd.getVariable("y") * 2);
  sd.removeUnused();
  CHECK(trainer.fitBatch({{"x", f32({1})}}) == 8);
}

TEST_CASE("a replaced leaf keeps its name, also where a loop reads it", "[compose]") {
  SameDiff sd;
  const SDVariable w = sd.var("w", f32({}, {2}));
  const SDVariable y = whileLoop(
      {sd.constant(f32({}, {1}))}, [](const auto& s) { return s[0] < 20; },
      [&](const auto& s) { return std::vector{s[0] * w}; })[0];
  sd.replace(w, w + 1);
  CHECK(sd.outputSingle({}, y).item<float>() == 27);
  CHECK(sd.calculateGradients({}, y, {"w"}).at("w").item<float>() == 27);
}

TEST_CASE("random ops stay independent after a replacement has moved one", "[compose]") {
  SameDiff sd;
  const SDVariable x = sd.constant("x", Tensor::ones(DType::f32, {64}));
  const auto noisy = [&] { return nn::dropout(x, {.rate = 0.5, .always = true}); };
  const SDVariable early = (x * 2).rename("early");
  const SDVariable reader = -early;
  noisy();
  sd.replace(early, noisy());
  CHECK(sd.outputSingle({}, sum(abs(reader + noisy()))).item<float>() > 0);
}

TEST_CASE("a replacement that does not fit changes nothing", "[compose]") {
  SameDiff sd = affine();
  const SDVariable y = sd.getVariable("y");
  const bool declaresOutputs = GENERATE(false, true);
  if (declaresOutputs) sd.setOutputs({y});
  const SDVariable wide = castTo(sd.getVariable("x"), DType::f64).rename("wide");
  const SDVariable column = expandDims(sd.getVariable("x"), {1});
  const SDVariable later = (y * 2).rename("later");
  const std::string before = sd.dump();
  CHECK_FAILS(sd.replace("scaled", wide),
              "cannot replace \"scaled\" by \"wide\": it needs f32[n], but is given f64[n]");
  CHECK_FAILS(sd.replace("scaled", column), "but is given f32[n,1]");
  CHECK_FAILS(sd.replace("scaled", later), "that would make a cycle: the replacement is computed from add \"y\"");
  CHECK_FAILS(sd.replace("scaled", y), "that would make a cycle");
  CHECK(sd.dump() == before);

  const auto editing = [&] {
    sd.removeUnused();
    return y;
  };
  CHECK_FAILS(ifCond(sd.getVariable("w") > 0, editing, editing), "removeUnused cannot be called while a branch");
}

TEST_CASE("gradients that would not follow refuse a replacement", "[compose]") {
  SameDiff sd = affine();
  const SDVariable slope = grad(square(sd.getVariable("y")), sd.getVariable("x"));
  CHECK_FAILS(sd.replace("scaled", tanh(sd.getVariable("scaled"))), "gradients that lead through \"scaled\"");
  sd.replace("w", sd.getVariable("w") - 1);
  CHECK_THAT(sd.outputSingle({{"x", f32({1})}}, slope), equalTo(f32({12})));
}
