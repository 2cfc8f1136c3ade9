#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "tests/passes/sketch.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// x is (1, 2), with a free size.
struct Point {
  Tensor at(const SDVariable& value) const { return sd.outputSingle(feeds, value); }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f64, {"n"});
  SDVariable v = sd.placeHolder("v", DType::f64, {"m"});
  SDVariable matrix = sd.var("matrix", f64({3, 2}, {1, 2, 3, 4, 5, 6}));
  TensorMap feeds = {{"x", f64({1, 2})}, {"v", f64({1, -1})}};
};

}  // namespace

TEST_CASE_METHOD(Point, "vjp and jvp multiply by the Jacobian from either side", "[grad]") {
  const SDVariable y = mmul(matrix, square(x));
  CHECK_THAT(at(jacobian(y, x)), CloseTo(f64({3, 2}, {2, 8, 6, 16, 10, 24})));
  CHECK_THAT(at(jvp(y, x, v)), CloseTo(f64({-6, -10, -14})));
  CHECK_THAT(at(vjp(y, x, sd.constant(f64({1, 0, -1})))), CloseTo(f64({-8, -16})));
  CHECK_THAT(at(vjp(y, x, sd.constant(f64({}, {2})))), CloseTo(f64({36, 96})));
}

TEST_CASE_METHOD(Point, "a direction counts as a constant, but the product can be differentiated by it", "[grad]") {
  const SDVariable product = vjp(square(x), x, x);
  CHECK_THAT(at(product), CloseTo(f64({2, 8})));
  CHECK_THAT(at(grad(product, x)), CloseTo(f64({4, 8})));
  CHECK_THAT(at(grad(jvp(cube(x), x, v), v)), CloseTo(f64({3, 12})));
}

TEST_CASE_METHOD(Point, "jvp takes several values, and gives zeros for what does not move", "[grad]") {
  const Variables tangents = jvp({x * v, exp(matrix)}, {x, v}, {v, x});
  CHECK_THAT(at(tangents[0]), CloseTo(f64({2, 5})));
  CHECK_THAT(at(tangents[1]), equalTo(Tensor::zeros(DType::f64, {3, 2})));
}

TEST_CASE_METHOD(Point, "jvp passes through a loop", "[grad]") {
  const SDVariable power = whileLoop(
      {x}, [](const Variables& s) { return max(s[0]) < 5; },
      [&](const Variables& s) { return Variables{s[0] * x}; })[0];
  CHECK_THAT(at(jvp(power, x, v)), CloseTo(f64({3, -12})));
}

TEST_CASE_METHOD(Point, "the Hessian serves every size", "[grad]") {
  const SDVariable loss = square(sum(x)) + sum(cube(x));
  const SDVariable second = hessian(loss, x);
  CHECK(second.getShape() == Shape{"n", "n"});
  CHECK_THAT(at(second), CloseTo(f64({2, 2}, {8, 2, 2, 14})));
  CHECK_THAT(at(hvp(loss, x, v)), CloseTo(f64({6, -12})));
  CHECK_THAT(at(jacobian(second, x)), CloseTo(f64({2, 2, 2}, {6, 0, 0, 0, 0, 0, 0, 6})));
  feeds["x"] = f64({3});
  CHECK_THAT(at(second), CloseTo(f64({1, 1}, {20})));
  feeds["x"] = f64({0}, {});
  CHECK_THAT(at(second), CloseTo(f64({0, 0}, {})));
}

TEST_CASE_METHOD(Point, "an infinite slope stays in its own place of the Jacobian", "[grad]") {
  CHECK_THAT(at(jacobian(sqrt(x - 1), x)), CloseTo(f64({2, 2}, {kInf, 0, 0, 0.5})));
}

TEST_CASE_METHOD(Point, "a custom gradient survives a file, and is differentiated by its own rule", "[grad]") {
  // The value is that of x, and the rule is that of an exponential.
  customGradient(x, {x}, [](const SDVariable& y, const SDVariable& g) { return Variables{g * y * 3}; }).rename("y");
  const ScratchFolder folder;
  sd.save(folder / "rule.ddg");
  sd = SameDiff::load(folder / "rule.ddg");
  const SDVariable first = grad(sd.getVariable("y"), sd.getVariable("x"));
  CHECK_THAT(at(first), CloseTo(f64({3, 6})));
  CHECK_THAT(at(grad(first, sd.getVariable("x"))), CloseTo(f64({9, 18})));
}

TEST_CASE_METHOD(Point, "a custom gradient or stopGradient covers an op without a rule", "[grad]") {
  const SDVariable opaque = withoutRule(x, "opaque");
  const SDVariable ruled = customGradient(opaque, {x}, [](const auto&, const SDVariable& g) { return Variables{-g}; });
  CHECK_THAT(at(grad(ruled + (x * stopGradient(opaque)), x)), CloseTo(f64({-2, -3})));
}

TEST_CASE_METHOD(Point, "ops without a rule are listed together, also from within regions", "[grad]") {
  const SDVariable y = ifCond(
      sum(x) > 0, [&] { return withoutRule(withoutRule(x, "first"), "second"); },
      [&] { return withoutRule(v, "idle"); });
  const SDVariable loss = withoutRule(y, "third");
  const size_t before = Graph::of(x).valueCount();
  CHECK_THROWS_WITH(hessian(loss, x), ContainsSubstring("first") && ContainsSubstring("second") &&
                                          ContainsSubstring("third") && !ContainsSubstring("idle"));
  CHECK(Graph::of(x).valueCount() == before);
}

TEST_CASE_METHOD(Point, "directions that do not fit are refused", "[grad]") {
  CHECK_FAILS(vjp(matrix, x, sd.constant(f64({1, 2, 3}))), R"(f64[3] is no direction for "matrix", which is f64[3,2])");
  CHECK_FAILS(jvp(x, x, sd.constant(f32({1, 2}))), "the element types differ");
  CHECK_FAILS(vjp(Variables{x, x}, Variables{x}, Variables{v}), "2 values need as many directions, but there are 1");
  CHECK_FAILS(jacobian(castTo(x, DType::i32), x), "must be floating-point");
  feeds["v"] = f64({1, 2, 3});
  CHECK_FAILS(at(hvp(cube(x), x, v)), "cannot broadcast");
}

TEST_CASE_METHOD(Point, "checkGradients names each variable whose gradient is wrong", "[grad]") {
  const SDVariable middle = tanh(x);
  CHECK(checkGradients(sin(mmul(matrix, middle)), {x, "matrix", v}, feeds));
  CHECK(checkGradients(sin(mmul(matrix, middle)), {middle}, feeds));
  CHECK(checkGradients(exp(castTo(x, DType::f32)), {x}, feeds));

  const SDVariable wrong =
      customGradient(x * v, {x, v}, [&](const auto&, const SDVariable& g) { return Variables{g * v, g * x * 1.0001}; });
  const GradientCheck check = checkGradients(wrong, {x, v}, feeds);
  REQUIRE(check.mismatches.size() == 1);
  CHECK_THAT(check.mismatches[0], ContainsSubstring(R"(along a direction in "v")"));
  CHECK(checkGradients(wrong, {x, v}, feeds, {.tolerance = 1e-3}));
  CHECK_FALSE(checkGradients(sqrt(x - 1), {x}, feeds));
}

TEST_CASE_METHOD(Point, "checkGradients refuses what it cannot measure", "[grad]") {
  CHECK_FAILS(checkGradients(x * v, {x}, {{"x", f64({1})}}), R"(input "v" was not given)");
  CHECK_FAILS(checkGradients(x, {x}, {{"x", f32({1})}}), R"(input "x" needs f64[n], but is f32[1])");
  CHECK_FAILS(checkGradients(castTo(x, DType::f16), {x}, feeds), "too coarse");
  CHECK_FAILS(checkGradients(x, {x}, feeds, {.directions = 0}), "at least one direction");
  CHECK_FAILS(checkGradients(x, {x}, feeds, {.step = 0.0}), "cannot take a step of 0");
}
