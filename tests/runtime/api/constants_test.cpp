// All that was built from a constant follows when that is set, fed or made a variable, or else refuses the change.

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Values = std::vector<SDVariable>;

const Tensor kTrue = bools({}, {1});
const Tensor kFalse = bools({}, {0});

struct Change {
  std::string constant;
  Tensor value;
};

SameDiff savedAndLoaded(const SameDiff& model) {
  const ScratchFolder folder;
  model.save(folder / "model.ddg");
  return SameDiff::load(folder / "model.ddg");
}

/// Checks the value "y" before the change, and after it is made in each way.
void checkFollows(const SameDiff& original, const TensorMap& feeds, const Tensor& before, const Change& change,
                  const Tensor& after) {
  for (const bool optimize : {true, false}) {
    CAPTURE(optimize, change.constant);
    SameDiff model = optimize ? original.dup() : savedAndLoaded(original);
    model.setCompileOptions({.optimize = optimize});
    SameDiff converted = model.dup();
    TensorMap more = feeds;
    more[change.constant] = change.value;
    CHECK_THAT(model.outputSingle(more, "y"), CloseTo(after));
    CHECK_THAT(model.outputSingle(feeds, "y"), CloseTo(before));
    model.setArrayForVariable(change.constant, change.value);
    CHECK_THAT(model.outputSingle(feeds, "y"), CloseTo(after));

    converted.convertToVariables({change.constant});
    CHECK_THAT(converted.outputSingle(feeds, "y"), CloseTo(before));
    converted.setArrayForVariable(change.constant, change.value);
    CHECK_THAT(converted.outputSingle(feeds, "y"), CloseTo(after));
  }
}

void checkRefuses(SameDiff& model, TensorMap feeds, const Change& change, const std::string& reason) {
  const Tensor before = model.outputSingle(feeds, "y");
  CHECK_FAILS(model.setArrayForVariable(change.constant, change.value), reason);
  CHECK_FAILS(model.convertToVariables({change.constant}), "cannot change \"" + change.constant);
  CHECK_THAT(model.outputSingle(feeds, "y"), equalTo(before));
  feeds[change.constant] = change.value;
  CHECK_FAILS(savedAndLoaded(model).outputSingle(feeds, "y"), "cannot feed \"" + change.constant);
}

struct Settings {
  static SDVariable repeated(const SDVariable& first, const SDVariable& steps,
                             const std::function<SDVariable(const SDVariable&)>& step) {
    const ScanBody body = [&](const Values& states, const Values&) { return ScanResult{{step(states[0])}}; };
    return scan({first}, {}, body, {.steps = steps}).states[0];
  }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {2, 2});
  SDVariable flag = sd.constant("flag", kTrue);
  SDVariable count = sd.constant("count", i64({}, {2}));
  SDVariable axes = sd.constant("axes", i64({0}));
  TensorMap feeds = {{"x", f32({2, 2}, {1, 2, 3, 4})}};
};

}  // namespace

TEST_CASE_METHOD(Settings, "a branch and its gradient follow the condition", "[constants]") {
  const SDVariable total = sum(x);
  const SDVariable inner = ifCond(count > 1, [&] { return total * 2; }, [&] { return total * 3; });
  const SDVariable chosen = ifCond(flag, [&] { return inner; }, [&] { return -total; });
  (chosen + sum(grad(chosen, x))).rename("y");
  checkFollows(sd, feeds, f32({}, {28}), {"flag", kFalse}, f32({}, {-14}));
  checkFollows(sd, feeds, f32({}, {28}), {"count", i64({}, {1})}, f32({}, {42}));
}

TEST_CASE_METHOD(Settings, "a branch that a constant rules out needs no feeds, and hides no sizes", "[constants]") {
  const SDVariable other = sd.placeHolder("other", DType::i64, {1});
  const SDVariable y = reshape(x, ifCond(flag, [&] { return sd.constant(i64({4})); }, [&] { return other; }));
  CHECK(y.getShape() == Shape{4});
  CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({1, 2, 3, 4})));
  sd.setArrayForVariable(flag, kFalse);
  CHECK_FAILS(sd.outputSingle(feeds, y), "other");
}

TEST_CASE_METHOD(Settings, "a condition is fixed if the other branch does not fit", "[constants]") {
  const auto guarded = [&](const SDVariable& state) {
    return ifCond(flag & (count > 0), [&] { return state + 1; }, [&] { return reshape(state, {5}); });
  };
  (GENERATE(false, true) ? repeated(x, count, guarded) : guarded(x)).rename("y");
  CHECK(sd.outputs().back().name() == "y");
  checkRefuses(sd, feeds, {"flag", kFalse}, "the other one does not fit");
}

TEST_CASE_METHOD(Settings, "a condition without a name builds one branch, and is fixed", "[constants]") {
  const SDVariable unnamed = sd.constant(kTrue);
  ifCond(unnamed, [&] { return x; }, []() -> SDVariable { throw std::logic_error("called"); }).rename("y");
  CHECK(sd.outputs().size() == 1);
  checkRefuses(sd, feeds, {unnamed.name(), kFalse}, "a constant that has a name");
}

TEST_CASE_METHOD(Settings, "a scan follows its count, and the constants in its body", "[constants]") {
  const auto step = [&](const SDVariable& state) {
    return ifCond(flag, [&] { return state + sum(x, axes, KeepDims::yes); }, [&] { return state; });
  };
  const SDVariable last = repeated(x, count, step);
  (last + grad(last * sd.constant(f32({2, 2}, {0, 1, 0, 0})), x)).rename("y");
  const Tensor before = f32({2, 2}, {9, 17, 11, 18});
  checkFollows(sd, feeds, before, {"count", i64({}, {1})}, f32({2, 2}, {5, 10, 7, 11}));
  checkFollows(sd, feeds, before, {"axes", i64({1})}, f32({2, 2}, {9, 11, 17, 18}));
  checkFollows(sd, feeds, before, {"flag", kFalse}, f32({2, 2}, {1, 3, 3, 4}));
}

TEST_CASE_METHOD(Settings, "a loop follows its limit, and the sizes of what it makes", "[constants]") {
  const SDVariable sizes = sd.constant("sizes", i64({2, 2}));
  const auto goesOn = [&](const Values& s) { return s[0] < count * 2; };
  const auto step = [&](const Values& s) { return Values{s[0] + 1, reshape(s[1], sizes) * 2}; };
  const SDVariable last = whileLoop({sd.constant(i64({}, {0})), x}, goesOn, step)[1];
  CHECK(last.getShape() == Shape{2, 2});
  (last + castTo(sizeAt(last, 0), DType::f32)).rename("y");
  const Tensor before = f32({2, 2}, {18, 34, 50, 66});
  checkFollows(sd, feeds, before, {"count", i64({}, {1})}, f32({2, 2}, {6, 10, 14, 18}));
  checkFollows(sd, feeds, before, {"sizes", i64({1, 4})}, f32({1, 4}, {17, 33, 49, 65}));
}

TEST_CASE_METHOD(Settings, "sizes that were read off a value follow its constant", "[constants]") {
  const SDVariable rows = reshape(x, sd.constant("sizes", i64({2, 2})));
  const SDVariable halved =
      repeated(rows, count, [](const SDVariable& state) { return state / castTo(sizeAt(state, 1), DType::f32); });
  (halved + grad(square(mean(rows, {0})), rows)).rename("y");
  checkFollows(sd, feeds, f32({2, 2}, {2.25, 3.5, 2.75, 4}), {"sizes", i64({4, 1})},
               f32({4, 1}, {2.25, 3.25, 4.25, 5.25}));
}

TEST_CASE("ONNX's If and Loop follow their initializers", "[constants][onnx]") {
  const SameDiff model = imported(R"((float x, bool flag) => (float y)
      <bool flag = {1}, bool begins = {1}, bool again = {1}, int64 count = {3}> {
    z = If(flag) <then_branch = t () => (float a) { a = Add(x, x) }, else_branch = e () => (float b) { b = Neg(x) }>
    y = Loop(count, begins, z) <body = g (int64 i, bool c, float s) => (bool on, float next) {
      on = Identity(again)
      next = Add(s, s)
    }>
  })");
  const TensorMap feeds = {{"x", f32({}, {1})}};
  CHECK_THAT(model.summary(), Catch::Matchers::ContainsSubstring("1 scan"));
  checkFollows(model, feeds, f32({}, {16}), {"flag", kFalse}, f32({}, {-8}));
  checkFollows(model, feeds, f32({}, {16}), {"begins", kFalse}, f32({}, {2}));
  checkFollows(model, feeds, f32({}, {16}), {"again", kFalse}, f32({}, {4}));
  checkFollows(model, feeds, f32({}, {16}), {"count", i64({}, {1})}, f32({}, {4}));
  CHECK_THAT(exportedAndImported(model).outputSingle(feeds, "y"), equalTo(f32({}, {16})));
}

TEST_CASE("ONNX's Shape follows the default of an input", "[constants][onnx]") {
  const SameDiff model = imported(R"((float[6] x, int64[2] sizes) => (int64[2] y) <int64[2] sizes = {2, 3}> {
    matrix = Reshape(x, sizes)
    y = Shape(matrix)
  })");
  checkFollows(model, {{"x", Tensor::zeros(DType::f32, {6})}}, i64({2, 3}), {"sizes", i64({6, 1})}, i64({6, 1}));
}

TEST_CASE("a constant from which an importer made the graph's structure is fixed", "[constants][onnx]") {
  SameDiff model = imported(R"((float[2] a, float[2] b) => (float[2] y) <int64 position = {0}> {
    both = SequenceConstruct(a, b)
    y = SequenceAt(both, position)
  })");
  checkRefuses(model, {{"a", f32({1, 2})}, {"b", f32({3, 4})}}, {"position", i64({}, {1})}, "unrolled on import");

  SameDiff frozen = SameDiff::load(ScratchFolder().write("frozen.pbtxt", R"(
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
    node { name: 'axis' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 0 } } } }
    node { name: 'y' op: 'ConcatV2' input: 'x' input: 'x' input: 'axis' })"));
  checkRefuses(frozen, {{"x", f32({1, 1}, {1})}}, {"axis", i32({}, {1})}, "takes its axes or sizes from it");
}

TEST_CASE("a constant that format 1 built into a branch refuses to change", "[constants]") {
  SameDiff model = savedAndLoaded(SameDiff::load(sourceFolder() / "tests/graph/io/data/version1_branch.txtpb"));
  const TensorMap feeds = {{"x", i64({}, {1})}};
  CHECK_THAT(model.outputSingle(feeds, "y"), equalTo(i64({}, {14})));
  checkRefuses(model, feeds, {"step", i64({}, {4})}, "format 1 built it into the branches");
}
