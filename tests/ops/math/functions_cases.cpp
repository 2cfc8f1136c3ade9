#include <numbers>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using std::numbers::e;
using std::numbers::ln2;
using std::numbers::pi;

void knownRows(Table& t) {
  t.add("sqrt", sqrt, {f32({4, 0.25})}).gives(f32({2, 0.5})).hasGradients({f32({0.25, 1})});
  t.add("exp", exp, {f32({0, 1, -ln2})}).gives(f32({1, e, 0.5})).hasGradients({f32({1, e, 0.5})});
  t.add("expm1", expm1, {f32({0, ln2})}).gives(f32({0, 1})).hasGradients({f32({1, 2})});
  t.add("log", log, {f32({1, 2, 0.5})}).gives(f32({0, ln2, -ln2})).hasGradients({f32({1, 0.5, 2})});
  t.add("log1p", log1p, {f32({0, 1, -0.5})}).gives(f32({0, ln2, -ln2})).hasGradients({f32({1, 0.5, 2})});
  t.add("sin", sin, {f32({0, pi / 6, -pi / 2})}).gives(f32({0, 0.5, -1})).hasGradients({f32({1, 0.8660254, 0})});
  t.add("cos", cos, {f32({0, pi / 3, pi})}).gives(f32({1, 0.5, -1})).hasGradients({f32({0, -0.8660254, 0})});
  t.add("tan", tan, {f32({0, pi / 4, -pi / 3})}).gives(f32({0, 1, -1.7320508})).hasGradients({f32({1, 2, 4})});
  t.add("atan", atan, {f32({0, 1, -1.7320508})}).gives(f32({0, pi / 4, -pi / 3})).hasGradients({f32({1, 0.5, 0.25})});
  t.add("tanh", tanh, {f32({0, ln2})}).gives(f32({0, 0.6})).hasGradients({f32({1, 0.64})});
  t.add("atanh", atanh, {f32({0, -0.6})}).gives(f32({0, -ln2})).hasGradients({f32({1, 1.5625})});
  t.add("erf", erf, {f32({0, 1})}).gives(f32({0, 0.8427008})).hasGradients({f32({1.1283792, 0.4151075})});
}

void randomRows(Table& t) {
  t.add("sqrt", sqrt, {random({"n"}, {0.1, 50})});
  t.add("exp", exp, {random({"n"}, {-5, 3})});
  t.add("expm1", expm1, {random({"n"}, {-3, 3})});
  t.add("log", log, {random({"n"}, {0.1, 50})});
  t.add("log1p", log1p, {random({"n"}, {-0.9, 5})});
  t.add("sin", sin, {random({"n"}, {-20, 20})});
  t.add("cos", cos, {random({"n"}, {-20, 20})});
  t.add("tan", tan, {random({"n"}, {-1.4, 1.4})});
  t.add("atan", atan, {random({"n"}, {-10, 10})});
  t.add("tanh", tanh, {random({"n"}, {-4, 4})});
  t.add("atanh", atanh, {random({"n"}, {-0.95, 0.95})});
  t.add("erf", erf, {random({"n"}, {-3, 3})});
}

void edgeRows(Table& t) {
  const Tensor edges = f32({kNan, kInf, -kInf, 0, -1});
  t.add("sqrt at the edges", sqrt, {edges}).gives(f32({kNan, kInf, kNan, 0, kNan}));
  t.add("exp at the edges", exp, {edges}).gives(f32({kNan, kInf, 0, 1, 1 / e}));
  t.add("expm1 at the edges", expm1, {edges}).gives(f32({kNan, kInf, -1, 0, (1 / e) - 1}));
  t.add("log at the edges", log, {edges}).gives(f32({kNan, kInf, kNan, -kInf, kNan}));
  t.add("log1p at the edges", log1p, {edges}).gives(f32({kNan, kInf, kNan, 0, -kInf}));
  t.add("sin at the edges", sin, {edges}).gives(f32({kNan, kNan, kNan, 0, -0.8414710}));
  t.add("cos at the edges", cos, {edges}).gives(f32({kNan, kNan, kNan, 1, 0.5403023}));
  t.add("tan at the edges", tan, {edges}).gives(f32({kNan, kNan, kNan, 0, -1.5574077}));
  t.add("atan at the edges", atan, {edges}).gives(f32({kNan, pi / 2, -pi / 2, 0, -pi / 4}));
  t.add("tanh at the edges", tanh, {edges}).gives(f32({kNan, 1, -1, 0, -0.7615942}));
  t.add("atanh at the edges", atanh, {edges}).gives(f32({kNan, kNan, kNan, 0, -kInf}));
  t.add("erf at the edges", erf, {edges}).gives(f32({kNan, 1, -1, 0, -0.8427008}));

  t.add("exp overflows", exp, {f32({88.5, 89, -200})}).gives(f32({2.7230878e38, kInf, 0})).onlyInF32();
  t.add("log of the least and greatest", log, {f32({0x1p-149, 0x1p127})})
      .gives(f32({-149 * ln2, 127 * ln2}))
      .onlyInF32()
      .atKink();
  t.add("sin of a large angle", sin, {f64({1e22})}).gives(f64({-0.8522008497671888})).atKink();
  for (const auto op : {expm1, log1p, sin, tan, asin, atan, sinh, tanh, asinh, atanh}) {
    t.add("tiny values keep their digits", [=](Var x) { return op(x) / x; }, {f32({1e-10, -1e-20})})
        .gives(f32({1, 1}))
        .onlyInF32()
        .atKink();
  }
  t.add("sqrt of integers", sqrt, {i32({4})}).fails("sqrt \"sqrt\": needs floating-point elements, but got i32[1]");
}

void inverseAndHyperbolicRows(Table& t) {
  t.add("rsqrt", rsqrt, {f32({4, 0.25})}).gives(f32({0.5, 2})).hasGradients({f32({-0.0625, -4})});
  t.add("asin", asin, {f32({0, -0.5})}).gives(f32({0, -pi / 6})).hasGradients({f32({1, 1.1547005})});
  t.add("acos", acos, {f32({0, -0.5})}).gives(f32({pi / 2, 2 * pi / 3})).hasGradients({f32({-1, -1.1547005})});
  t.add("sinh", sinh, {f32({0, -ln2})}).gives(f32({0, -0.75})).hasGradients({f32({1, 1.25})});
  t.add("cosh", cosh, {f32({0, -ln2})}).gives(f32({1, 1.25})).hasGradients({f32({0, -0.75})});
  t.add("asinh", asinh, {f32({0, -0.75})}).gives(f32({0, -ln2})).hasGradients({f32({1, 0.8})});
  t.add("acosh", acosh, {f32({1.25, 2.125})}).gives(f32({ln2, 2 * ln2})).hasGradients({f32({4 / 3.0, 8 / 15.0})});
  t.add("erfc", erfc, {f32({0, 1})}).gives(f32({1, 0.1572992})).hasGradients({f32({-1.1283792, -0.4151075})});
  for (const auto op : {asin, acos, sinh, cosh, asinh, erfc}) t.add("smooth", op, {random({"n"}, {-0.9, 0.9})});
  t.add("acosh", acosh, {random({"n"}, {1.1, 20})});

  const Tensor edges = f32({kNan, kInf, -kInf, 1, -1});
  t.add("asin at the edges", asin, {edges}).gives(f32({kNan, kNan, kNan, pi / 2, -pi / 2}));
  t.add("acos at the edges", acos, {edges}).gives(f32({kNan, kNan, kNan, 0, pi}));
  t.add("sinh at the edges", sinh, {edges}).gives(f32({kNan, kInf, -kInf, 1.1752012, -1.1752012}));
  t.add("cosh at the edges", cosh, {edges}).gives(f32({kNan, kInf, kInf, 1.5430806, 1.5430806}));
  t.add("asinh at the edges", asinh, {edges}).gives(f32({kNan, kInf, -kInf, 0.8813736, -0.8813736}));
  t.add("acosh at the edges", acosh, {edges}).gives(f32({kNan, kInf, kNan, 0, kNan}));
  t.add("erfc at the edges", erfc, {edges}).gives(f32({kNan, 0, 2, 0.1572992, 1.8427008}));
  t.add("cosh outlasts exp", cosh, {f32({-89, 90})}).gives(f32({2.2448064e38, kInf})).onlyInF32();
  for (const auto op : {asinh, acosh}) {
    t.add("huge values", op, {f32({0x1p127})}).gives(f32({128 * ln2})).onlyInF32().atKink();
  }
  t.add("erfc keeps its digits", [](Var x) { return erfc(x) * 1e12; }, {f32({5})})
      .gives(f32({1.5374598}))
      .onlyInF32()
      .atKink();
}

void atan2Rows(Table& t) {
  t.add("atan2", atan2, {f32({1, 1, -2}), f32({1, -1, 0})})
      .gives(f32({pi / 4, 3 * pi / 4, -pi / 2}))
      .hasGradients({f32({0.5, -0.5, 0}), f32({-0.5, -0.5, 0.5})});
  t.add("atan2 along its cut", atan2, {f32({0, 0, -0.0}), f32({0, -1, -1})})
      .gives(f32({0, pi, -pi}))
      .hasGradients({f32({0, -1, -1}), f32({0, 0, 0})})
      .atKink();
  t.add("atan2", atan2, {random({"n", "m"}, {0.2, 2}), random({"m"}, {-2, 2})});
}

}  // namespace

void functionsCases(Table& t) {
  knownRows(t);
  randomRows(t);
  edgeRows(t);
  inverseAndHyperbolicRows(t);
  atan2Rows(t);
}

}  // namespace dodiff::test
