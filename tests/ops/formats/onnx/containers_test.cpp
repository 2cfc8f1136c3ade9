#include <algorithm>

#include <dodiff/grad.h>

#include "tests/ops/formats/onnx/container_models.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

TensorMap rowsAnd(int64_t k) { return {{"x", f64({3, 2}, {1, 2, 3, 4, 5, 6})}, {"k", i64({}, {k})}}; }

SameDiff containerCase(const std::string& name) {
  const auto found = std::ranges::find(containerModels(), name, &ContainerModel::name);
  REQUIRE(found != containerModels().end());
  return imported(found->text);
}

Tensor outputOfNodes(const std::string& nodes, int64_t k = 1) {
  return imported(containerModel(nodes)).outputSingle(rowsAnd(k), "y");
}

}  // namespace

TEST_CASE("sequences and optionals run, save, export and have gradients", "[onnx][containers]") {
  const ScratchFolder folder;
  const TensorMap feeds = rowsAnd(1);
  for (const auto& [name, text, expected] : containerModels()) {
    DYNAMIC_SECTION(name) {
      const SameDiff model = imported(text);
      CHECK_THAT(model.outputSingle(feeds, "y"), equalTo(expected));
      CHECK_THAT(exportedAndImported(model).outputSingle(feeds, "y"), equalTo(expected));
      model.save(folder / "model.ddg");
      SameDiff saved = SameDiff::load(folder / "model.ddg");
      saved.setCompileOptions({.optimize = false});
      CHECK_THAT(saved.outputSingle(feeds, "y"), equalTo(expected));
      CHECK(checkGradients(model.getVariable("y"), {model.getVariable("x")}, feeds).mismatches.empty());
    }
  }
}

TEST_CASE("a loop does not carry a sequence to which it only appends", "[onnx][containers]") {
  CHECK_THAT(containerCase("rows appended").dump(), ContainsSubstring("= scan(") && !ContainsSubstring("= loop("));
  for (const char* name : {"growing items appended", "some rows appended", "products appended in two loops"}) {
    INFO(name);
    // The only state is the number of the step.
    CHECK_THAT(containerCase(name).dump(), ContainsSubstring("states=1") && !ContainsSubstring("states=2"));
  }
}

TEST_CASE("a loop whose sequences keep their lengths is a scan", "[onnx][containers]") {
  for (const char* name : {"a list of one length", "rows replaced"}) {
    INFO(name);
    CHECK_THAT(containerCase(name).dump(), ContainsSubstring("= scan(") && !ContainsSubstring("= loop("));
  }
}

TEST_CASE("a slice by any number of bounds keeps its rank, as in an EmbeddingBag", "[onnx][containers]") {
  const SameDiff model = imported(containerModel(R"(bounds = Range(one, k, one)  y = Slice(x, bounds, bounds))"));
  CHECK(model.getVariable("y").rank() == 2);
}

TEST_CASE("a loop of no steps appends nothing", "[onnx][containers]") {
  const TensorMap noRows = {{"x", f64({0, 2}, {})}, {"k", i64({}, {0})}};
  for (const char* name : {"some rows appended", "products appended in two loops", "all earlier items read"}) {
    INFO(name);
    CHECK_THAT(containerCase(name).outputSingle(noRows, "y"), equalTo(f64({0, 2}, {})));
  }
  CHECK_FAILS(containerCase("an optional that a step fills").outputSingle(noRows, "y"), "the optional has no element");
}

TEST_CASE("running refuses a bad position, size or shape in a sequence", "[onnx][containers]") {
  CHECK_FAILS(containerCase("a row at a position").outputSingle(rowsAnd(3), "y"), "index 3 is out of range");
  for (const char* name : {"pieces of two sizes", "a row inserted and one erased", "pieces of any number of sizes"}) {
    INFO(name);
    CHECK_FAILS(containerCase(name).outputSingle(rowsAnd(-4), "y"), "must lie in the sequence, but got -4");
  }
  CHECK_FAILS(containerCase("pieces of a size that is fed").outputSingle(rowsAnd(0), "y"), "must be positive");
  CHECK_FAILS(containerCase("an optional sequence").outputSingle(rowsAnd(0), "y"), "the optional has no element");
  CHECK_FAILS(outputOfNodes("sizes = Range(zero, k, one)  s = SplitToSequence(x, sizes)  y = SequenceAt(s, zero)", 2),
              "must add up to that of the axis");
  CHECK_FAILS(outputOfNodes("s = SplitToSequence(x, two)  y = ConcatFromSequence<axis = 1>(s)"), "must agree");
  CHECK_FAILS(outputOfNodes("s = SequenceInsert(rows, x)  y = ConcatFromSequence<axis = 0>(s)"), "must agree");
  CHECK_FAILS(
      outputOfNodes("s = SequenceErase(rows)  t = SequenceMap(s, rows) <body = f(p, q) => (z) { z = Add(p, q) }>"
                    "y = SequenceAt(t, zero)"),
      "must have one length");
}

TEST_CASE("a branch that reads an empty sequence fails only if it is taken", "[onnx][containers]") {
  const std::string nodes = R"(c = Equal(k, zero)
    y = If(c) <then_branch = yes() => (a) { a = SequenceAt(empty, k) }, else_branch = no() => (b) { b = Neg(k) }>)";
  CHECK_THAT(outputOfNodes(nodes, 2), equalTo(i64({}, {-2})));
  CHECK_FAILS(outputOfNodes(nodes, 0), R"(SequenceAt "a": the sequence is empty)");
}

TEST_CASE("a misused sequence or optional is refused with its node", "[onnx][containers]") {
  const auto load = [](const std::string& nodes) { return imported(containerModel(nodes)); };
  CHECK_FAILS(load("y = Neg(rows)"), R"(Neg "y": "rows" is a sequence)");
  CHECK_FAILS(load("y = Identity(rows)"), R"(outputs: "y" is a sequence)");
  CHECK_FAILS(load("y = SequenceLength(x)"), R"(SequenceLength "y": its input 0 is a tensor)");
  CHECK_FAILS(load("y = SequenceLength(rows, k)"), "its input 1 is not supported");
  CHECK_FAILS(load("y = SequenceAt(rows, x)"), "must be one integer");
  CHECK_FAILS(load("s = SequenceConstruct(x)  y = SequenceAt(s, two)"), "the position 2 is out of range for 1 items");
  CHECK_FAILS(load("y = ConcatFromSequence<axis = 0>(empty)"), R"(ConcatFromSequence "y": the sequence is empty)");
  CHECK_FAILS(load("y = ConcatFromSequence<axis = 1>(rows)"), "axis 1");
  CHECK_FAILS(load("s = SequenceInsert(rows, k)  y = SequenceLength(s)"), "one element type");
  CHECK_FAILS(load("o = Optional<type = double>()  y = OptionalGetElement(o)"), "the optional has no element");
  CHECK_FAILS(load(R"(y = Loop(k, "", rows) <body = step(int64 i, bool on, s) => (bool on, i) {}>)"),
              "a tensor in one branch or step, and a sequence in another");
}

TEST_CASE("the lists that a branch passes count towards the limit", "[onnx][containers]") {
  const ScopedLimits limits({.expandedNodes = 50});
  CHECK_FAILS(imported(R"((float[30] x, bool c) => (int64 y) {
    s = SplitToSequence(x)
    t, u = If(c) <then_branch = yes() => (s, s) {}, else_branch = no() => (s, s) {}>
    y = SequenceLength(t) })"),
              "the sequences that it passes would expand to");
}
