#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>

#include "graph/evaluate.h"
#include "graph/tensor/random.h"
#include "tests/runtime/jit/body.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Floats = std::vector<float>;
using Limits = std::numeric_limits<float>;

constexpr uint64_t kSamples = 20'000;

Floats specialValues() {
  Floats values;
  for (const float size : {0.0F,
                           Limits::denorm_min(),
                           1e-40F,
                           Limits::min(),
                           0.5F,
                           0.99999994F,
                           1.0F,
                           1.0000001F,
                           2.0F,
                           2.5F,
                           3.0F,
                           88.7F,
                           88.8F,
                           103.5F,
                           176.0F,
                           0x1p17F,
                           0x1p23F + 1,
                           0x1p24F + 2,
                           0x1p127F,
                           Limits::max(),
                           Limits::infinity(),
                           Limits::quiet_NaN()}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

/// The special values, floats of every size, and many in the range where functions vary most.
Floats samples() {
  Floats values = specialValues();
  const RandomStream random(1);
  for (uint64_t i = 0; i < kSamples; ++i) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.bits(i))));
    values.push_back(static_cast<float>(random.normal(i) * (i % 4 == 0 ? 40 : 1.5)));
  }
  return values;
}

/// In units of the last place of the exact result. A wrong sign of zero, NaN or infinity is infinitely far.
double ulpError(float actual, double exact) {
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : kInf;
  if (std::signbit(actual) != std::signbit(exact)) return kInf;
  if (actual == static_cast<float>(exact)) return 0;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::abs(actual - exact) / std::ldexp(1.0, exponent - Limits::digits + 1);
}

/// Compares each backend with the reference in double precision. All backends have to give the same values.
void checkUlps(const std::vector<Floats>& arguments, double bound,
               const std::function<SDVariable(const Variables&)>& function) {
  Body narrow;
  Body wide;
  Variables narrowInputs;
  Variables wideInputs;
  std::vector<Tensor> wideValues;
  for (const Floats& argument : arguments) {
    const Tensor value = Tensor::from<float>({std::ssize(argument)}, argument);
    narrowInputs.push_back(narrow.input(value));
    wideInputs.push_back(wide.input(wideValues.emplace_back(value.castTo(DType::f64))));
  }
  narrow.setOutputs({function(narrowInputs)});
  wide.setOutputs({function(wideInputs)});
  const Tensor exact = evaluate(wide.graph(), wideValues)[0];
  const Tensor first = narrow.run(narrow.loop({.backend = jit::Backend::interpreter}))[0];

  for (const jit::Backend backend : loopBackends()) {
    const Tensor actual = narrow.run(narrow.loop({.backend = backend}))[0];
    std::vector<double> errors(actual.size());
    std::ranges::transform(actual.values<float>(), exact.values<double>(), errors.begin(), ulpError);
    const auto worst = std::ranges::max_element(errors) - errors.begin();
    CAPTURE(toString(backend), arguments.front()[worst], arguments.back()[worst], actual.values<float>()[worst]);
    CHECK(errors[worst] <= bound);
    CHECK_THAT(actual, equalTo(first));
  }
}

SDVariable power(const Variables& args) { return pow(args[0], args[1]); }

}  // namespace

TEST_CASE("Functions in loops are within a few ulp for all floats", "[fused]") {
  struct Row {
    const char* name;
    SDVariable (*function)(const SDVariable&);
    double ulps;
  };
  const std::vector<Row> rows = {
      {"sqrt", dodiff::sqrt, 0}, {"exp", dodiff::exp, 1.5},     {"expm1", dodiff::expm1, 2},
      {"log", dodiff::log, 1},   {"log1p", dodiff::log1p, 1.5}, {"sigmoid", nn::sigmoid, 3},
      {"tanh", dodiff::tanh, 3}, {"atanh", dodiff::atanh, 2.5}, {"erf", dodiff::erf, 2.5},
      {"sin", dodiff::sin, 2},   {"cos", dodiff::cos, 2},       {"tan", dodiff::tan, 3.5},
      {"atan", dodiff::atan, 2}, {"erfc", dodiff::erfc, 4},
  };
  const Floats x = samples();
  for (const Row& row : rows) {
    CAPTURE(row.name);
    checkUlps({x}, row.ulps, [&](const Variables& args) { return row.function(args[0]); });
  }
}

TEST_CASE("Functions on 64-bit lanes are within a few ulp", "[fused]") {
  std::vector<double> values = {0, -0.0, 1, -1, 709.7, 709.8, -745, -746, 5e-324, 1e-310, 1.7e308, kInf, -kInf, kNan};
  const RandomStream random(3);
  for (uint64_t i = 0; i < kSamples; ++i) {
    values.insert(values.end(), {std::bit_cast<double>(random.bits(i)), random.normal(i) * (i % 4 == 0 ? 300 : 1.5)});
  }
  Body body;
  const SDVariable x = body.input(f64(values));
  body.setOutputs({exp(x), expm1(x), log(x), log1p(x), nn::sigmoid(x), tanh(x), atanh(x)});
  body.check({.relative = 4 * std::numeric_limits<double>::epsilon(), .absolute = 1e-323});
}

TEST_CASE("fmod in loops is exact, and atan2 within a few ulp", "[fused]") {
  Floats x = samples();
  Floats y(x.rbegin(), x.rend());
  for (const float first : specialValues()) {
    for (const float second : specialValues()) {
      x.insert(x.end(), {first, std::nextafter(second * 7, 0.0F)});
      y.insert(y.end(), {second, second});
    }
  }
  // These pairs are of the same kind.
  for (const float sample : samples()) {
    y.push_back(x[x.size() - 2]);
    x.push_back(sample);
  }
  checkUlps({x, y}, 0, [](const Variables& args) { return fmod(args[0], args[1]); });
  checkUlps({x, y}, 2.5, [](const Variables& args) { return atan2(args[0], args[1]); });
}

TEST_CASE("pow in loops follows C for every pair of special values", "[fused]") {
  Floats bases;
  Floats exponents;
  for (const float base : specialValues()) {
    for (const float exponent : specialValues()) {
      bases.push_back(base);
      exponents.push_back(exponent);
    }
  }
  checkUlps({bases, exponents}, 3, power);
}

TEST_CASE("pow in loops stays accurate up to the limits of its results", "[fused]") {
  Floats bases = samples();
  Floats exponents;
  const RandomStream random(2);
  for (float& base : bases) {
    base = std::abs(base);
    exponents.push_back(static_cast<float>(((random.uniform(exponents.size()) * 190) - 103) / std::log(base)));
  }
  checkUlps({bases, exponents}, 4, power);
}

TEST_CASE("pow in loops is right for constant exponents", "[fused]") {
  const Floats x = samples();
  for (const double exponent : {0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -2.0, 0.5, -0.5, 1.5}) {
    CAPTURE(exponent);
    checkUlps({x}, 3, [&](const Variables& args) { return pow(args[0], exponent); });
  }
}
