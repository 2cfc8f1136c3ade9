// The bounds here are those of docs/accuracy.md.

#include "runtime/jit/functions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include <catch2/catch_template_test_macros.hpp>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/samediff.h>

#include "graph/tensor/random.h"
#include "tests/runtime/jit/body.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The type of the references. Where it is no wider than a double, as on Apple's processors, they are off by up to an
/// ulp or two themselves.
using Exact = long double;
template <class Real>
constexpr double kErrorOfReference = sizeof(Exact) > sizeof(Real) ? 0.01 : 2;

constexpr uint64_t kSamples = 8000;

template <class Real>
double forType(double f32, double f64) {
  return sizeof(Real) == sizeof(float) ? f32 : f64;
}

template <class Real>
std::vector<Real> specialValues() {
  using Limits = std::numeric_limits<Real>;
  const Real epsilon = Limits::epsilon();
  const Real overflow = std::log(Limits::max());
  const Real underflow = -std::log(Limits::denorm_min());
  const auto largestAngle = static_cast<Real>(forType<Real>(0x1p17, 0x1p40));
  std::vector<Real> values = {0,
                              Limits::denorm_min(),
                              Limits::min() / 99,
                              Limits::min(),
                              0.5,
                              1 - (epsilon / 2),
                              1,
                              1 + epsilon,
                              2,
                              2.5,
                              3,
                              overflow * (1 - epsilon),
                              overflow * (1 + epsilon),
                              underflow,
                              underflow + 1,
                              2 * overflow,
                              largestAngle,
                              (1 / epsilon) + 1,
                              (2 / epsilon) + 2,
                              std::ldexp(Real{1}, Limits::max_exponent - 1),
                              Limits::max(),
                              Limits::infinity(),
                              Limits::quiet_NaN()};
  for (const Real size : std::vector(values)) values.push_back(-size);
  return values;
}

/// The special values, floats of every size, many in the range where functions vary most, and some where they cancel:
/// next to 1, and to multiples of π/2.
template <class Real>
std::vector<Real> samples() {
  using Bits = std::conditional_t<sizeof(Real) == sizeof(float), uint32_t, uint64_t>;
  const std::array scales = {1.5, 1.5, 12.0, forType<Real>(40, 300)};
  std::vector<Real> values = specialValues<Real>();
  const RandomStream random(1);
  for (uint64_t i = 0; i < kSamples; ++i) {
    values.push_back(std::bit_cast<Real>(static_cast<Bits>(random.bits(i))));
    values.push_back(static_cast<Real>(random.normal(i) * scales.at(i % scales.size())));
    const double size = std::exp2(random.uniform(i + kSamples) * std::numeric_limits<Real>::digits);
    if (i % 4 == 0) values.push_back(static_cast<Real>(std::round(size) * std::numbers::pi_v<Exact> / 2));
    if (i % 4 == 1) values.push_back(static_cast<Real>(1 + (random.normal(i) / size)));
  }
  return values;
}

/// In units of the last place of the exact result. A wrong sign of zero, NaN or infinity is infinitely far.
template <class Real>
double ulpError(Real actual, Exact exact) {
  using Limits = std::numeric_limits<Real>;
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : kInf;
  if (std::signbit(actual) != std::signbit(exact)) return kInf;
  if (actual == static_cast<Real>(exact)) return 0;
  if (std::isinf(exact)) return kInf;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

/// Compares each backend with the reference. All backends have to give the same values.
template <class Real>
void checkUlps(const std::vector<Real>& x, const std::vector<Real>& y, double bound,
               const std::function<SDVariable(const SDVariable&, const SDVariable&)>& function,
               const std::function<Exact(Exact, Exact)>& reference) {
  SameDiff sd;
  const TensorMap feeds = {{"x", Tensor::from<Real>({std::ssize(x)}, x)},
                           {"y", Tensor::from<Real>({std::ssize(y)}, y)}};
  const SDVariable first = sd.placeHolder("x", dtypeOf<Real>(), {x.size()});
  const SDVariable result = function(first, sd.placeHolder("y", dtypeOf<Real>(), {y.size()}));
  const auto runOn = [&](jit::Backend backend) {
    const ScopedBackendLimit limit(backend);
    return sd.compile({result}).run(feeds).at(result.name());
  };
  const Tensor interpreted = runOn(jit::Backend::interpreter);
  const std::span actual = interpreted.values<Real>();
  std::vector<double> errors;
  for (size_t i = 0; i < x.size(); ++i) errors.push_back(ulpError(actual[i], reference(x[i], y[i])));
  const auto worst = std::ranges::max_element(errors) - errors.begin();
  CAPTURE(x[worst], y[worst], actual[worst]);
  CHECK(errors[worst] <= bound + kErrorOfReference<Real>);

  const auto isSame = [](Real a, Real b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  };
  for (const jit::Backend backend : loopBackends()) {
    CAPTURE(toString(backend));
    const Tensor compiled = runOn(backend);
    CHECK(std::ranges::equal(compiled.values<Real>(), actual, isSame));
  }
}

template <class Real>
void checkPower(const std::vector<Real>& bases, const std::vector<Real>& exponents) {
  checkUlps(
      bases, exponents, forType<Real>(4, 1.5), [](const SDVariable& x, const SDVariable& y) { return pow(x, y); },
      [](Exact x, Exact y) { return std::pow(x, y); });
}

}  // namespace

TEMPLATE_TEST_CASE("Functions in loops are within their bounds for all floats", "[fused][accuracy]", float, double) {
  struct Row {
    const char* name;
    SDVariable (*function)(const SDVariable&);
    Exact (*reference)(Exact);
    double f32Ulps;
    double f64Ulps;
  };
  const auto sigmoid = [](Exact x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); };
  const auto softplus = [](Exact x) { return std::max<Exact>(x, 0) + std::log1p(std::exp(-std::abs(x))); };
  const std::vector<Row> rows = {
      {"sqrt", dodiff::sqrt, sqrtl, 0.5, 0.5},
      {"exp", dodiff::exp, expl, 1.5, 1.5},
      {"expm1", dodiff::expm1, expm1l, 2, 2.5},
      {"log", dodiff::log, logl, 1, 1},
      {"log1p", dodiff::log1p, log1pl, 1.5, 1.5},
      {"sigmoid", nn::sigmoid, sigmoid, 3, 3},
      {"tanh", dodiff::tanh, tanhl, 3, 3},
      {"atanh", dodiff::atanh, atanhl, 2.5, 2.5},
      {"erf", dodiff::erf, erfl, 2.5, 2.5},
      {"sin", dodiff::sin, sinl, 2, 2},
      {"cos", dodiff::cos, cosl, 2, 2},
      {"tan", dodiff::tan, tanl, 3.5, 3.5},
      {"atan", dodiff::atan, atanl, 2, 2},
      {"erfc", dodiff::erfc, erfcl, 4, 4.5},
      {"asin", dodiff::asin, asinl, 3.5, 3.5},
      {"acos", dodiff::acos, acosl, 3.5, 3.5},
      {"sinh", dodiff::sinh, sinhl, 6, 6},
      {"cosh", dodiff::cosh, coshl, 4, 4},
      {"asinh", dodiff::asinh, asinhl, 2.5, 2.5},
      {"acosh", dodiff::acosh, acoshl, 3.5, 3.5},
      {"softplus", nn::softplus, softplus, 2.5, 2.5},
  };
  const std::vector values = samples<TestType>();
  for (const Row& row : rows) {
    CAPTURE(row.name);
    checkUlps(
        values, values, forType<TestType>(row.f32Ulps, row.f64Ulps),
        [&](const SDVariable& x, const SDVariable&) { return row.function(x); },
        [&](Exact x, Exact) { return row.reference(x); });
  }
}

TEMPLATE_TEST_CASE("fmod in loops is exact, and atan2 within its bound", "[fused][accuracy]", float, double) {
  std::vector x = samples<TestType>();
  std::vector<TestType> y(x.rbegin(), x.rend());
  for (const TestType first : specialValues<TestType>()) {
    for (const TestType second : specialValues<TestType>()) {
      x.insert(x.end(), {first, std::nextafter(second * 7, TestType{0})});
      y.insert(y.end(), {second, second});
    }
  }
  // Many of these pairs are of the same kind.
  for (const TestType sample : samples<TestType>()) {
    y.push_back(x[x.size() - 2]);
    x.push_back(sample);
  }
  checkUlps(x, y, 0, [](const SDVariable& a, const SDVariable& b) { return fmod(a, b); }, fmodl);
  checkUlps(x, y, 2.5, [](const SDVariable& a, const SDVariable& b) { return atan2(a, b); }, atan2l);
}

TEMPLATE_TEST_CASE("pow in loops follows C for every pair of special values", "[fused][accuracy]", float, double) {
  std::vector<TestType> bases;
  std::vector<TestType> exponents;
  for (const TestType base : specialValues<TestType>()) {
    for (const TestType exponent : specialValues<TestType>()) {
      bases.push_back(base);
      exponents.push_back(exponent);
    }
  }
  checkPower(bases, exponents);
}

TEMPLATE_TEST_CASE("pow in loops stays accurate up to the limits of its results", "[fused][accuracy]", float, double) {
  const double lowest = std::log(std::numeric_limits<TestType>::denorm_min());
  const double highest = std::log(std::numeric_limits<TestType>::max()) - 1;
  std::vector bases = samples<TestType>();
  std::vector<TestType> exponents;
  const RandomStream random(2);
  for (TestType& base : bases) {
    base = std::abs(base);
    exponents.push_back(
        static_cast<TestType>(std::lerp(lowest, highest, random.uniform(exponents.size())) / std::log(base)));
  }
  checkPower(bases, exponents);
}

TEMPLATE_TEST_CASE("pow in loops is right for constant exponents", "[fused][accuracy]", float, double) {
  const std::vector values = samples<TestType>();
  for (const double exponent : {0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -2.0, 0.5, -0.5, 1.5}) {
    CAPTURE(exponent);
    checkUlps(
        values, values, 3, [&](const SDVariable& x, const SDVariable&) { return pow(x, exponent); },
        [&](Exact x, Exact) { return std::pow(x, Exact{exponent}); });
  }
}

TEST_CASE("The sine and the cosine of one angle share their reduction and their polynomials", "[fused]") {
  for (const jit::Width width : {jit::Width::bits32, jit::Width::bits64}) {
    jit::ProgramBuilder builder(width, std::vector(3, jit::Access{.bytes = static_cast<uint8_t>(bytesOf(width))}));
    builder.write(jit::Opcode::store, 1, jit::sin(builder.load(0)));
    const int64_t alone = costOf(builder.finish());
    builder.write(jit::Opcode::store, 2, jit::cos(builder.load(0)));
    CHECK(costOf(builder.finish()) - alone <= 8);
  }
}
