// The checks are given ops and rows that are wrong on purpose, and have to notice.

#include "tests/ops/checks.h"

#include <dodiff/activations.h>

#include "ops/support/elementwise.h"
#include "tests/ops/trial.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// x times x, in an op of its own with the given gradient rule.
OpDef squaring(UnaryGradient gradient) {
  return floatUnary("squaring", [](auto x) { return x * x; }, gradient);
}

Case rowOf(const OpDef& op) {
  return {"a row", [&op](Var x) { return applyOp(op, {x}); }, {random({"n"}, {1, 2})}};
}

}  // namespace

TEST_CASE("wrong values, gradients and messages are noticed", "[checks]") {
  const Case row{"a row", square, {f32({3})}};
  CHECK_FAILS(checkKnownValues(Case(row).gives(f32({9.001}))), "is 9, not 9.001");
  CHECK_FAILS(checkKnownValues(Case(row).hasGradients({f32({3})})), "is 6, not 3");
  CHECK_FAILS(checkFailure(Case(row).fails("anything")), "nothing was thrown");
  CHECK_FAILS(checkFailure(Case{"a row", nn::sigmoid, {i32({1})}}.fails("other words")), "lacks \"other words\"");
}

TEST_CASE("finite differences notice a rule that is wrong in either order", "[checks]") {
  const OpDef right = squaring([](const GradContext& c) { return c.grad() * 2 * c.arg(); });
  CHECK_NOTHROW(checkFiniteDifferences(rowOf(right)));

  const OpDef slightlyOff = squaring([](const GradContext& c) { return c.grad() * 2.0001 * c.arg(); });
  CHECK_FAILS(checkFiniteDifferences(rowOf(slightlyOff)), "order 1");

  const OpDef rightForPlainSums = squaring([](const GradContext& c) { return mean(c.grad()) * 2 * c.arg(); });
  CHECK_FAILS(checkFiniteDifferences(rowOf(rightForPlainSums)), "order 1");

  static const OpDef flatDouble = floatUnary("flat_double", [](auto x) { return 2 * x; }, nullptr);
  const OpDef rightOnce = squaring([](const GradContext& c) { return c.grad() * applyOp(flatDouble, {c.arg()}); });
  CHECK_FAILS(checkFiniteDifferences(rowOf(rightOnce)), "order 2");
}

TEST_CASE("a rule counts as covered only if finite differences reach it", "[checks]") {
  OpDef withoutRule = squaring(nullptr);
  withoutRule.traits.zeroGradient = false;
  Coverage coverage;
  coverage.add(rowOf(withoutRule));
  coverage.add(Case{"at a kink", nn::relu, {f32({0})}}.atKink());
  coverage.add({"on a constant", [](Var x, Var c) { return x + exp(c); }, {f32({1}), constant(f32({1}))}});
  for (const char* op : {"squaring", "relu", "exp"}) {
    CHECK(coverage.run.contains(op));
    CHECK(!coverage.differentiated.contains(op));
  }
  CHECK(coverage.differentiated.contains("add"));
}

TEST_CASE("a shape rule that is wrong for names is noticed", "[checks]") {
  OpDef op = squaring(nullptr);
  op.inferShapes = [](const InferContext& c) {
    const Dim& size = c.shape()[0];
    return Shapes{Shape{size.isNumber() ? size : (size + 5) / 2}};
  };
  CHECK_FAILS(checkSymbolicSizes(rowOf(op)), "it was inferred to be f32[(x0_0+5)/2], but is f32[2]");
}

TEST_CASE("an op that is wrong in one type is noticed", "[checks]") {
  const OpDef op = floatUnary("width", [](auto x) { return sizeof(x); }, nullptr);
  CHECK_FAILS(checkFloatTypes(rowOf(op)), "in f32");
}

TEST_CASE("named sizes grow until the largest value is large", "[checks]") {
  const std::vector<Tensor> inputs = largeInputs({"outer", add, {random({"n", 1}), random({"m"})}});
  REQUIRE(inputs.size() == 2);
  CHECK(inputs[0].size() * inputs[1].size() >= kLargeCount);
  CHECK(inputs[0].size() * inputs[1].size() < 2 * kLargeCount);
}
