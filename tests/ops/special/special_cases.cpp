#include <numbers>

#include <dodiff/special.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using std::numbers::e;
using std::numbers::egamma;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double kZeta2 = pi * pi / 6;
constexpr double kZeta3 = 1.2020569;
constexpr double kLogRootPi = 0.57236494;

void gammaRows(Table& t) {
  const auto trigamma = [](Var x) { return polygamma(1, x); };
  const auto tetragamma = [](Var x) { return polygamma(2, x); };
  t.add("lgamma", lgamma, {f32({1, 3, 0.5, -0.5})})
      .gives(f32({0, ln2, kLogRootPi, kLogRootPi + ln2}))
      .hasGradients({f32({-egamma, 1.5 - egamma, -egamma - (2 * ln2), 2 - egamma - (2 * ln2)})});
  t.add("digamma", digamma, {f32({1, 2})}).gives(f32({-egamma, 1 - egamma})).hasGradients({f32({kZeta2, kZeta2 - 1})});
  t.add("trigamma", trigamma, {f32({1, -0.5})})
      .gives(f32({kZeta2, (3 * kZeta2) + 4}))
      .hasGradients({f32({-2 * kZeta3, 16 - (14 * kZeta3)})});
  t.add("polygamma of several orders", [](Var n, Var x) { return polygamma(n, x); }, {i32({0, 1, 2}), f32({1})})
      .gives(f32({-egamma, kZeta2, -2 * kZeta3}));

  for (const Domain domain : {Domain{0.5, 12}, Domain{-2.7, -2.3}}) {
    t.add("lgamma", lgamma, {random({"n"}, domain)});
    t.add("digamma", digamma, {random({"n"}, domain)});
  }
  t.add("trigamma", trigamma, {random({"n"}, {0.8, 12})});
  t.add("polygamma", tetragamma, {random({"n"}, {1, 12})});

  const Tensor edges = f32({kNan, kInf, -kInf, 0, -0.0, -2});
  t.add("lgamma at the edges", lgamma, {edges}).gives(f32({kNan, kInf, kInf, kInf, kInf, kInf}));
  t.add("digamma at the edges", digamma, {edges}).gives(f32({kNan, kInf, kNan, -kInf, kInf, kNan}));
  t.add("trigamma at the edges", trigamma, {edges}).gives(f32({kNan, 0, kNan, kInf, kInf, kInf}));
  t.add("polygamma at the edges", tetragamma, {edges}).gives(f32({kNan, 0, kNan, -kInf, kInf, kNan}));
  t.add("polygamma of no order", [](Var n, Var x) { return polygamma(n, x); }, {constant(f32({-1, 0.5})), f32({1})})
      .gives(f32({kNan, kNan}));
  t.add("polygamma of a negative order", [](Var x) { return polygamma(-1, x); }, {f32({1})})
      .fails("the order must be a whole number from 0 on, but is -1");
  t.add("lgamma of integers", lgamma, {i32({1})}).fails("floating-point");
}

void erfinvRows(Table& t) {
  t.add("erfinv", erfinv, {f32({0, -0.8427008})}).gives(f32({0, -1})).hasGradients({f32({0.8862269, 0.8862269 * e})});
  t.add("erfinv", erfinv, {random({"n"}, {-0.9, 0.9})});
  t.add("erfinv at the edges", erfinv, {f32({1, -1, 1.5, kInf, kNan})}).gives(f32({kInf, -kInf, kNan, kNan, kNan}));
}

void incompleteRows(Table& t) {
  const auto byX = [](auto function, double a) { return [=](Var x) { return function(a, x); }; };
  t.add("igamma", byX(igamma, 1), {f32({0, 1, kInf})})
      .gives(f32({0, 1 - (1 / e), 1}))
      .hasGradients({f32({1, 1 / e, 0})});
  t.add("igammac", byX(igammac, 2), {f32({0, 1, kInf})}).gives(f32({1, 2 / e, 0})).hasGradients({f32({0, -1 / e, 0})});
  // I_x(a, 1) = x^a.
  t.add("betainc", [](Var a, Var x) { return betainc(a, 1, x); }, {f32({2, 3, 1}), f32({0.5, 1, 0})})
      .gives(f32({0.25, 1, 0}))
      .hasGradients({f32({-ln2 / 4, 0, 0}), f32({1, 3, 1})})
      .atKink();

  for (const auto op : {igamma, igammac}) {
    t.add("incomplete gamma", op, {random({"n", 1}, {0.5, 6}), random({"m"}, {0.5, 8})});
    t.add("incomplete gamma at whole shapes", op, {f32({1, 2, 3}), f32({4, 0.5, 7})});
    t.add("incomplete gamma outside its domain", op, {f32({0, -1, kNan, 1, 1}), f32({1, 1, 1, -1, kNan})})
        .gives(f32({kNan, kNan, kNan, kNan, kNan}));
  }
  t.add("betainc", betainc, {random({"n"}, {0.5, 6}), random({"n"}, {0.5, 6}), random({2, 1}, {0.2, 0.8})});
  t.add("betainc at whole shapes", betainc, {f32({1, 2, 3}), f32({2, 1, 3}), f32({0.25, 0.5, 0.75})});
  t.add("betainc outside its domain", betainc, {f32({0, 1, 1, 1}), f32({1, -1, 1, 1}), f32({0.5, 0.5, 1.5, kNan})})
      .gives(f32({kNan, kNan, kNan, kNan}));
  t.add("igamma of two types", igamma, {f32({1}), f64({1})}).fails("f64");
}

}  // namespace

void specialCases(Table& t) {
  gammaRows(t);
  erfinvRows(t);
  incompleteRows(t);
}

}  // namespace dodiff::test
