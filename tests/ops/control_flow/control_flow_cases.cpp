#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/settable.h"
#include "ops/control_flow/body.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using Vars = std::vector<SDVariable>;

const Tensor kTrue = bools({}, {1});
const Tensor kFalse = bools({}, {0});

Vars all(const ScanResult& result) { return joined(result.states, result.outputs); }

void branchRows(Table& t) {
  const auto rootOrSquare = [](Var c, Var x) { return ifCond(c, [&] { return sqrt(x); }, [&] { return x * x; }); };
  const auto fixedAt = [](double value) {
    return [value](Var x, Var n) {
      return x * castTo(applyOp(kFixed, {n}, {{"values", std::vector{value}}}), x.dataType());
    };
  };
  t.add("a fixed value", fixedAt(3), {f32({2}), constant(i64({3}))}).gives(f32({6}));
  t.add("a fixed value that has changed", fixedAt(4), {f32({2}), constant(i64({3}))}).fails("built for one value");
  t.add("the first branch", rootOrSquare, {kTrue, f32({4, 9})}).gives(f32({2, 3})).hasGradients({f32({0.25, 1.0 / 6})});
  t.add("a NaN that is not taken", rootOrSquare, {kFalse, f32({-4, 0})})
      .gives(f32({16, 0}))
      .hasGradients({f32({-8, 0})});
  t.add("a constant condition", rootOrSquare, {constant(kFalse), f32({3})}).gives(f32({9}));
  t.add("a condition with an axis", rootOrSquare, {bools({0}), random({"n", "m"})});
  t.add("each branch with its own value",
        [](Var c, Var a, Var b) { return ifCond(c, [&] { return a; }, [&] { return exp(b); }); },
        {kTrue, f32({1, 2}), f32({0, 0, 0})})
      .gives(f32({1, 2}))
      .hasGradients({f32({1, 1}), f32({0, 0, 0})});
  t.add("several results, by the data",
        [](Var a, Var b) {
          return ifCond(sum(a) > 0, [&] { return Vars{a * b, size(a)}; }, [&] { return Vars{sin(b), size(b) * 0}; });
        },
        {f32({1, 2}), f32({3, 4})})
      .gives({f32({3, 8}), i64({}, {2})});
  t.add("a branch by the data in a branch",
        [](Var c, Var x) {
          const auto inner = [&] { return ifCond(max(x) > 5, [&] { return x; }, [&] { return cube(x); }); };
          return ifCond(c, inner, [&] { return -x; });
        },
        {kTrue, f32({1, 2})})
      .gives(f32({1, 8}))
      .hasGradients({f32({3, 12})});
  t.add("sizes from the data in a branch",
        [](Var c, Var x) { return ifCond(c, [&] { return square(booleanMask(x, x > 0)); }, [&] { return x; }); },
        {kTrue, f32({1, -2, 3})})
      .gives(f32({1, 9}))
      .hasGradients({f32({2, 0, 6})});
  t.add("captured sizes",
        [](Var c, Var x, Var sizes) {
          return ifCond(c, [&] { return reshape(x, sizes); }, [&] { return reshape(x, sizes + 0); });
        },
        {kFalse, f32({1, 2}), withKnownSizes(i64({2, 1}))})
      .gives(f32({2, 1}, {1, 2}));
  t.add("a branch that gives sizes",
        [](Var x) {
          return reshape(x, ifCond(sizeAt(x, 0) > 1, [&] { return reverse(shape(x)); }, [&] { return shape(x); }));
        },
        {f32({2, 1}, {1, 2})})
      .gives(f32({1, 2}, {1, 2}));
  t.add("a vector of conditions", rootOrSquare, {bools({1, 0}), f32({1, 2})}).fails("must be one bool, but is bool[2]");
  t.add("a number as the condition", rootOrSquare, {f32({1}), f32({1})}).fails("must be one bool, but is f32[1]");
  t.add("branches of two types", [](Var c, Var x) { return ifCond(c, [&] { return x; }, [&] { return c; }); },
        {kTrue, f32({1})})
      .fails("which differ in number or element type");
}

void scanRows(Table& t) {
  const auto products = [](const ScanOptions& options) {
    const ScanBody body = [](const Vars& s, const Vars& x) { return ScanResult{{s[0] * x[0]}, {s[0] * x[0]}}; };
    return [=](Var first, Var xs) { return all(scan({first}, {xs}, body, options)); };
  };
  t.add("running products", products({}), {f32({}, {1}), f32({2, 3, 4})})
      .gives({f32({}, {24}), f32({2, 6, 24})})
      .hasGradients({f32({}, {56}), f32({28, 18, 12})});
  t.add("backwards", products({.reverse = true}), {f32({}, {1}), f32({2, 3, 4})})
      .gives({f32({}, {24}), f32({24, 12, 4})})
      .hasGradients({f32({}, {64}), f32({24, 20, 16})});
  t.add("no steps", products({}), {f32({5, 6}), random({0, 2})})
      .gives({f32({5, 6}), f32({0, 2}, {})})
      .hasGradients({f32({1, 1}), f32({0, 2}, {})});
  t.add("empty items", products({}), {random({0}), random({3, 0})}).gives({f32({0}, {}), f32({3, 0}, {})});
  t.add("a fed number of steps",
        [](Var x, Var w, Var n) {
          return scan({x}, {}, [&](const Vars& s, const Vars&) { return ScanResult{{s[0] * w}}; }, {.steps = n}).states;
        },
        {f32({1}), f32({2}), i32({}, {3})})
      .gives(f32({8}))
      .hasGradients({f32({8}), f32({12})});
  t.add("states that swap",
        [](Var a, Var b, Var xs) {
          return scan({a, b}, {xs}, [](const Vars& s, const Vars& x) { return ScanResult{{s[1], s[0] * x[0]}}; })
              .states[0];
        },
        {f32({}, {2}), f32({}, {3}), f32({5, 7, 11})})
      .gives(f32({}, {21}))
      .hasGradients({f32({}, {0}), f32({}, {7}), f32({0, 3, 0})});
  t.add("an unused state with an infinite slope",
        [](Var a, Var xs) {
          const ScanBody body = [](const Vars& s, const Vars& x) { return ScanResult{{s[0] + x[0], sqrt(s[0] * 0)}}; };
          return scan({a, a}, {xs}, body).states[0];
        },
        {f32({}, {1}), f32({1, 2})})
      .hasGradients({f32({}, {1}), f32({1, 1})});
  t.add("weights that are used twice and transposed",
        [](Var h, Var xs, Var w) {
          return all(scan({h}, {permute(xs, {1, 0, 2})}, [&](const Vars& s, const Vars& x) {
            const SDVariable next = tanh(mmul(s[0], w) / 8 + mmul(x[0], transpose(w)) / 8);
            return ScanResult{{next}, {sum(next, {1}) + mean(w)}};
          }));
        },
        {random({"n", 3}), random({"n", 4, 3}), random({3, 3})});
  t.add("a scan in a scan",
        [](Var first, Var rows) {
          const ScanBody inner = [](const Vars& s, const Vars& x) { return ScanResult{{sin(s[0]) + x[0]}, {s[0]}}; };
          return all(scan({first}, {rows}, [&](const Vars& s, const Vars& row) { return scan(s, row, inner); }));
        },
        {random({"n"}), random({2, 3, "n"})});
  t.add("a branch in a scan",
        [](Var xs) {
          return all(scan({}, {xs}, [](const Vars&, const Vars& x) {
            return ScanResult{{}, {ifCond(x[0] > 0, [&] { return sqrt(x[0]); }, [&] { return x[0] * 3; })}};
          }));
        },
        {f32({4, -1})})
      .gives(f32({2, -3}))
      .hasGradients({f32({0.25, 3})});
  t.add("sizes that differ within the steps",
        [](Var rows) {
          return all(scan({}, {rows}, [](const Vars&, const Vars& row) {
            return ScanResult{{}, {sum(exp(square(booleanMask(row[0], row[0] > 0)) - 1))}};
          }));
        },
        {f32({2, 2}, {1, 1, -1, 1})})
      .gives(f32({2, 1}))
      .hasGradients({f32({2, 2}, {2, 2, 0, 2})});
  t.add("a state that grows", products({}), {f32({1}), f32({1, 2}, {1, 2})})
      .fails("only whileLoop lets a shape change");
  t.add("a scalar as a sequence", products({}), {f32({1}), f32({}, {1})}).fails("a sequence needs an axis");
  const auto echo = [](const Vars& s, const Vars& x) { return ScanResult{s, x}; };
  t.add("unequal sequences", [=](Var a, Var b) { return all(scan({}, {a, b}, echo)); }, {f32({1}), f32({1, 2})})
      .fails("it has 1 steps, but a sequence is f32[2]");
  t.add("a negative number of steps", [=](Var x, Var n) { return all(scan({x}, {}, echo, {.steps = n})); },
        {f32({1}), i64({}, {-1})})
      .failsToRun("the number of steps must be one count, but is [-1]");
  t.add("nothing to count by", [=](Var x) { return all(scan({x}, {}, echo)); }, {f32({1})})
      .fails("scan needs a sequence or a number of steps");
}

void loopRows(Table& t) {
  const auto timesUntilTen = [](Var x, Var w) {
    return whileLoop({x}, [](const Vars& s) { return max(s[0]) < 10; }, [&](const Vars& s) { return Vars{s[0] * w}; });
  };
  t.add("a loop", timesUntilTen, {f32({1, 2}), f32({}, {2})})
      .gives(f32({8, 16}))
      .hasGradients({f32({8, 8}), f32({}, {36})});
  t.add("no steps", timesUntilTen, {f32({11}), f32({}, {2})}).gives(f32({11})).hasGradients({f32({1}), f32({}, {0})});
  t.add("a state that is also captured", [=](Var x) { return timesUntilTen(x, x); }, {f32({2})})
      .gives(f32({16}))
      .hasGradients({f32({32})});
  t.add("a state that broadcasts", timesUntilTen, {f32({}, {3}), f32({2, 1})})
      .gives(f32({12, 3}))
      .hasGradients({f32({}, {5}), f32({12, 6})});
  t.add("a state that grows",
        [](Var x, Var w) {
          return whileLoop(
              {x}, [](const Vars& s) { return size(s[0]) < 3; },
              [&](const Vars& s) { return Vars{concat({s[0], s[0] * w}, 0)}; });
        },
        {f32({3}), f32({}, {2})})
      .gives(f32({3, 6, 6, 12}))
      .hasGradients({f32({9}), f32({}, {18})});
  t.add("a loop in a loop",
        [=](Var x, Var w, Var n) {
          return whileLoop(
              {n, x}, [](const Vars& s) { return s[0] > 0; },
              [&](const Vars& s) { return Vars{s[0] - 1, timesUntilTen(s[1], w)[0] / 4}; });
        },
        {f32({3}), f32({}, {2}), i32({}, {2})})
      .gives({i32({}, {0}), f32({3})})
      .hasGradients({f32({1}), f32({}, {6})});
  t.add("a state that changes its type",
        [](Var x) {
          return whileLoop({x}, [&](const Vars&) { return x > 0; }, [](const Vars& s) { return Vars{s[0] > 0}; });
        },
        {f32({1})})
      .fails("state 0 is f32[1], but a step makes it bool[1]");
  t.add("a lost state",
        [](Var x) { return whileLoop({x}, [&](const Vars&) { return x > 0; }, [](const Vars&) { return Vars{}; }); },
        {f32({1})})
      .fails("there are 1 states, but the body returns 0");
}

void gradientRuleRows(Table& t) {
  t.add("stopGradient", [](Var x) { return x * stopGradient(x); }, {f32({2, 3})})
      .gives(f32({4, 9}))
      .hasGradients({f32({2, 3})})
      .atKink();
  t.add("a rule that reads the value",
        [](Var x, Var k) {
          return customGradient(exp(k * x), {x, k}, [&](Var y, Var g) { return Vars{g * y * k, g * y * x}; });
        },
        {random({"n"}), random({"n"})});
  t.add("a straight-through estimate",
        [](Var x) { return customGradient(floor(x), {x}, [](Var, Var g) { return Vars{g}; }); }, {f32({1.5, -0.5})})
      .gives(f32({1, -1}))
      .hasGradients(f32({3, 4}), {f32({3, 4})})
      .atKink();
  t.add("a gradient of another shape",
        [](Var x) { return customGradient(sum(x), {x}, [](Var, Var g) { return Vars{g}; }); }, {f32({1, 2})})
      .fails("input 0 is f32[2], but the rule gives it a gradient of f32[]");
  t.add("too few gradients", [](Var x) { return customGradient(x, {x}, [](Var, Var) { return Vars{}; }); }, {f32({1})})
      .fails("its rule gives 0 gradients, but there are 1 inputs");
  t.add("a rule for a value of another type",
        [](Var value, Var x) {
          const Closure rule = trace(Graph::of(x), {typeOf(x), typeOf(x)}, [](const Vars& p) { return Vars{p[1]}; });
          return applyAll(kCustomGradient, {value, x}, {{"inputs", int64_t{1}}}, {rule.region});
        },
        {f32({1}), f64({1})})
      .fails("its rule takes (f64[1], f64[1]), but would be given (f32[1], f32[1])");
}

}  // namespace

void controlFlowCases(Table& t) {
  branchRows(t);
  scanRows(t);
  loopRows(t);
  gradientRuleRows(t);
}

}  // namespace dodiff::test
