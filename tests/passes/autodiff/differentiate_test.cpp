#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE_METHOD(Sketch, "the gradients of all uses add up, to any order", "[passes]") {
  const SDVariable x = input(f64({1, 2}));
  const SDVariable first = grad(x * x * x + x, x);
  const SDVariable second = grad(first, x);
  CHECK_THAT(valueOf(first), CloseTo(f64({4, 13})));
  CHECK_THAT(valueOf(second), CloseTo(f64({6, 12})));
  CHECK_THAT(valueOf(grad(second, x)), CloseTo(f64({6, 6})));
}

TEST_CASE_METHOD(Sketch, "a value that the loss does not follow smoothly has a gradient of zeros", "[passes]") {
  const SDVariable x = input(f32({1, -2}));
  CHECK_THAT(valueOf(grad(exp(random({3})), x)), equalTo(f32({0, 0})));
  CHECK_THAT(valueOf(grad(castTo(castTo(x, DType::i32), DType::f32), x)), equalTo(f32({0, 0})));
}

TEST_CASE_METHOD(Sketch, "a gradient can be taken at a value and at what lies behind it", "[passes]") {
  const SDVariable x = input(f32({1, 2}));
  const SDVariable middle = x * 3;
  const Variables slopes = gradients(square(middle), {middle, x});
  CHECK_THAT(valueOf(slopes[0]), equalTo(f32({6, 12})));
  CHECK_THAT(valueOf(slopes[1]), equalTo(f32({18, 36})));
}

TEST_CASE_METHOD(Sketch, "whether a free size was broadcast is decided when it is known", "[passes]") {
  const SDVariable fixed = constant(f32({1, 2, 3}));
  const SDVariable one = input(f32({1}, {5}), Shape{"n"});
  const SDVariable three = input(f32({5, 5, 5}), Shape{"m"});
  CHECK_THAT(valueOf(grad(one * fixed, one)), equalTo(f32({1}, {6})));
  CHECK_THAT(valueOf(grad(three * fixed, three)), equalTo(f32({1, 2, 3})));
}

TEST_CASE_METHOD(Sketch, "only the gradients that are asked for are added", "[passes]") {
  const SDVariable w = random({3, 2});
  const SDVariable slope = grad(mmul(mmul(random({4, 3}), random({3, 3})), w), w);
  CHECK(countOf(Graph::of(slope), "mmul") == 3);
}

TEST_CASE_METHOD(Sketch, "all ops without a rule are named at once, and nothing is added", "[passes]") {
  const SDVariable x = random({2});
  const SDVariable factor = random({2});
  const SDVariable y = withoutRule(withoutRule(x, "first"), "second") * factor;
  const size_t nodes = Graph::of(y).nodes().size();
  CHECK_FAILS(grad(y, x), R"(first "first", second "second")");
  CHECK_FAILS(grad(y, input(i32({1, 2}))), "must be floating-point");
  CHECK(Graph::of(y).nodes().size() == nodes + 1);
  CHECK_THAT(valueOf(grad(y, factor)), equalTo(arguments()[0]));
}

TEST_CASE_METHOD(Sketch, "a branch that is not taken adds no NaN", "[passes]") {
  const SDVariable x = input(f64({-1, 0, 4}));
  const SDVariable root = sqrt(x);
  const auto slopeOf = [&](const SDVariable& y) { return valueOf(grad(y, x)); };
  CHECK_THAT(slopeOf(where(x > 0, root, x * 2)), CloseTo(f64({2, 2, 0.25})));
  CHECK_THAT(slopeOf(where(x <= 0, 0, log(root) * 2)), CloseTo(f64({0, 0, 0.25})));
  CHECK_THAT(slopeOf(where(x > 0, root * root + root, 0)), CloseTo(f64({0, 0, 1.25})));
  CHECK_THAT(slopeOf(where(x >= 0, where(x > 1, root, x), 0)), CloseTo(f64({0, 1, 0.25})));
  CHECK_THAT(slopeOf(where(x > 0, root, 0) + where(x > 1, root * 2, 0)), CloseTo(f64({0, 0, 0.75})));
  CHECK_THAT(slopeOf(grad(where(x > 0, root, 0), x)), CloseTo(f64({0, 0, -1.0 / 32})));
}

TEST_CASE_METHOD(Sketch, "the mask of a branch passes broadcasts, views and reductions", "[passes]") {
  const SDVariable x = input(f64({-1, 4}));
  const SDVariable taken = constant(bools({2, 2}, {0, 1, 0, 1}));
  CHECK_THAT(valueOf(grad(where(taken, sqrt(x), 0), x)), CloseTo(f64({0, 0.5})));
  const SDVariable reversed = stridedSlice(sqrt(x), {1}, {-3}, {-1});
  CHECK_THAT(valueOf(grad(where(constant(bools({1, 0})), reversed, 0), x)), CloseTo(f64({0, 0.25})));

  const SDVariable rows = input(f64({2, 2}, {0, 0, 3, 4}));
  const SDVariable squares = sum(square(rows), {1});
  CHECK_THAT(valueOf(grad(where(squares > 0, sqrt(squares), 0), rows)), CloseTo(f64({2, 2}, {0, 0, 0.6, 0.8})));
}

TEST_CASE_METHOD(Sketch, "a NaN on a path that is taken stays", "[passes]") {
  const SDVariable x = input(f64({-1, 4}));
  const SDVariable root = sqrt(x);
  CHECK_THAT(valueOf(grad(where(x < 9, root, 0), x)), CloseTo(f64({kNan, 0.25})));
  CHECK_THAT(valueOf(grad(root * 0, x)), CloseTo(f64({kNan, 0})));
  CHECK_THAT(valueOf(grad(where(x > 0, root, 0) + root, x)), CloseTo(f64({kNan, 0.5})));
}
