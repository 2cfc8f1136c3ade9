// The special functions against mpmath, within the bounds of docs/special-functions.md.
// tests/peers/special_functions.py records the table.

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/samediff.h>
#include <dodiff/special.h>

#include "tests/support/matchers.h"
#include "tests/support/records.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Values = std::vector<SDVariable>;
using Row = std::vector<double>;

/// The error allowed in one result of a row, in units of the type's epsilon.
using Bound = std::function<double(const Row& row, double expected)>;

/// A row holds the arguments, and then the results.
void checkRecords(const std::string& function, size_t arity, const std::function<Values(const Values&)>& build,
                  const Bound& bound) {
  static const std::vector<nlohmann::json> records = readRecords("tests/ops/special/data/mpmath.jsonl");
  std::vector<Row> rows;
  for (const nlohmann::json& record : records) {
    if (record["function"] == function) rows.push_back(record["row"].get<Row>());
  }
  REQUIRE(rows.size() > 5);
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const bool optimize = GENERATE(false, true);
  const bool isWide = dtype == DType::f64;
  const double epsilon = isWide ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const double least = isWide ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();

  SameDiff sd;
  sd.setCompileOptions({.optimize = optimize});
  Values arguments;
  TensorMap feeds;
  for (size_t i = 0; i < arity; ++i) {
    Row column;
    for (const Row& row : rows) column.push_back(row[i]);
    arguments.push_back(sd.placeHolder("x" + std::to_string(i), dtype, {"n"}));
    feeds[arguments.back().name()] = f64(column).castTo(dtype);
  }
  for (size_t column = arity; const SDVariable& result : build(arguments)) {
    const Tensor actual = sd.outputSingle(feeds, result).castTo(DType::f64);
    for (size_t i = 0; const Row& row : rows) {
      const auto expected = f64({row[column]}).castTo(dtype).item<double>();
      const Tolerance tolerance{.absolute = (bound(row, expected) * epsilon) + least};
      CAPTURE(function, isWide, optimize, row, column);
      CHECK_THAT(f64({actual.values<double>()[i++]}), CloseTo(f64({expected}), tolerance));
    }
    ++column;
  }
}

/// Left of the poles there are zeros, around which only the absolute error is small.
double gammaBound(const Row& row, double expected) { return 6 * std::max(std::abs(expected), row[0] < 0 ? 2.0 : 0.0); }

/// A tail is the exponential of its logarithm, whose rounding it inherits.
double tailBound(const Row& /*row*/, double expected) {
  return expected == 0 ? 0 : (100 + (4 * std::abs(std::log(std::abs(expected))))) * std::abs(expected);
}

}  // namespace

TEST_CASE("lgamma is accurate", "[special]") {
  checkRecords("lgamma", 1, [](const Values& x) { return Values{lgamma(x[0])}; }, gammaBound);
}

TEST_CASE("digamma is accurate", "[special]") {
  checkRecords("digamma", 1, [](const Values& x) { return Values{digamma(x[0])}; }, gammaBound);
}

TEST_CASE("trigamma is accurate", "[special]") {
  checkRecords("trigamma", 1, [](const Values& x) { return Values{polygamma(1, x[0])}; }, gammaBound);
}

TEST_CASE("polygamma is accurate", "[special]") {
  checkRecords(
      "polygamma", 2, [](const Values& x) { return Values{polygamma(x[0], x[1])}; },
      [](const Row& row, double expected) { return (row[0] > 170 ? 2000 : 8) * std::abs(expected); });
}

TEST_CASE("erfinv is accurate", "[special]") {
  checkRecords(
      "erfinv", 1, [](const Values& x) { return Values{erfinv(x[0])}; },
      [](const Row& /*row*/, double expected) { return 4 * std::abs(expected); });
}

TEST_CASE("the incomplete gamma functions and their derivatives by the shape are accurate", "[special]") {
  const auto build = [](const Values& x) {
    const SDVariable lower = igamma(x[0], x[1]);
    return Values{lower, igammac(x[0], x[1]), grad(lower, x[0])};
  };
  checkRecords("igamma", 2, build, tailBound);
}

TEST_CASE("the incomplete beta function and its derivatives by the shapes are accurate", "[special]") {
  const auto build = [](const Values& x) {
    const SDVariable lower = betainc(x[0], x[1], x[2]);
    return Values{lower, grad(lower, x[0]), grad(lower, x[1])};
  };
  checkRecords("betainc", 3, build, tailBound);
}

TEST_CASE("the incomplete functions have derivatives by x at the ends of their domains", "[special]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f64({0, 0, 0, 0}));
  const SDVariable a = sd.constant(f64({1, 2, 3, 900}));
  const SDVariable gammaCurve = grad(grad(igamma(a, x), x), x);
  CHECK_THAT(sd.outputSingle({}, gammaCurve), CloseTo(f64({-1, 1, 0, 0})));
  CHECK_THAT(sd.outputSingle({}, grad(gammaCurve, x)), CloseTo(f64({1, -2, 1, 0})));
  // I_x(a, 2) = (a + 1) x^a - a x^(a + 1).
  CHECK_THAT(sd.outputSingle({}, grad(grad(betainc(a, 2, x), x), x)), CloseTo(f64({-2, 6, 0, 0})));
  CHECK_THAT(sd.outputSingle({}, grad(betainc(2000, 2000, 1 - x), x)), equalTo(f64({0, 0, 0, 0})));
}

TEST_CASE("the density of a large shape keeps its digits", "[special]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f32({1e8}));
  // By Stirling's formula it is 1 / sqrt(2 pi a) at x = a.
  CHECK_THAT(sd.outputSingle({}, grad(igamma(1e8, x), x) * 1e4), CloseTo(f32({0.39894228})));
}

TEST_CASE("a third derivative by a shape parameter is refused", "[special]") {
  SameDiff sd;
  const SDVariable a = sd.var("a", f64({2}));
  const SDVariable x = sd.var("x", f64({3}));
  const SDVariable second = grad(grad(igamma(a, x), a), a);
  CHECK(checkGradients(second, {x}).mismatches.empty());
  CHECK_FAILS(grad(second, a), "it has only 2 derivatives by its shape parameters");
}
