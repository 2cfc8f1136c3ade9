// Both minimizers on NIST's nonlinear regression problems. data/README.md has their source.

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/samediff.h>
#include <dodiff/slicing.h>

#include "tests/support/matchers.h"
#include "tests/support/records.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Numbers = std::vector<double>;
using Parameters = const std::vector<SDVariable>&;
using Var = const SDVariable&;

SDVariable saturation(Parameters b, Var x) { return b[0] * (1 - exp(-b[1] * x)); }

const std::map<std::string, SDVariable (*)(Parameters, Var)> kModels = {
    // Of lower difficulty.
    {"Misra1a", saturation},
    {"DanWood", [](Parameters b, Var x) { return b[0] * pow(x, b[1]); }},
    {"Lanczos3",
     [](Parameters b, Var x) { return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x); }},
    // Average.
    {"MGH17", [](Parameters b, Var x) { return b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]); }},
    // Higher.
    {"BoxBOD", saturation},
    {"Eckerle4", [](Parameters b, Var x) { return b[0] / b[1] * exp(-0.5 * square((x - b[2]) / b[1])); }},
    {"MGH09", [](Parameters b, Var x) { return b[0] * x * (x + b[1]) / (x * (x + b[2]) + b[3]); }},
    {"MGH10", [](Parameters b, Var x) { return b[0] * exp(b[1] / (x + b[2])); }},
    {"Rat42", [](Parameters b, Var x) { return b[0] / (1 + exp(b[1] - b[2] * x)); }},
    {"Rat43", [](Parameters b, Var x) { return b[0] / pow(1 + exp(b[1] - b[2] * x), 1 / b[3]); }},
    {"Thurber",
     [](Parameters b, Var x) {
       return (b[0] + x * (b[1] + x * (b[2] + x * b[3]))) / (1 + x * (b[4] + x * (b[5] + x * b[6])));
     }},
};

struct Regression {
  Regression(const std::string& name, DType dtype) {
    static const std::vector<nlohmann::json> records = readRecords("tests/runtime/minimize/data/nist.jsonl");
    record = *std::ranges::find_if(records, [&](const nlohmann::json& entry) { return entry["name"] == name; });
    b = sd.var("b", dtype, {std::ssize(record["certified"])});
    const auto data = [&](const char* key) { return sd.constant(f64(record[key].get<Numbers>()).castTo(dtype)); };
    residuals = kModels.at(name)(unstack(b), data("x")) - data("y");
  }

  /// From each of the starts, to these relative errors of the parameters and the sum of squares.
  void check(const std::function<Minimum()>& minimize, double parameterError, double sumError) const {
    for (const nlohmann::json& start : record["starts"]) {
      b.setArray(f64(start.get<Numbers>()).castTo(b.dataType()));
      const Minimum best = minimize();
      CAPTURE(record["name"].dump(), start.dump(), best.reason, best.iterations);
      CHECK(best.status == SolverStatus::converged);
      CHECK_THAT(b.getArr().castTo(DType::f64), CloseTo(f64(record["certified"].get<Numbers>()), {parameterError}));
      CHECK_THAT(f64({best.value}), CloseTo(f64({record["sumOfSquares"].get<double>()}), {sumError}));
    }
  }

  nlohmann::json record;
  SameDiff sd;
  SDVariable b;
  SDVariable residuals;
};

}  // namespace

TEST_CASE("Levenberg-Marquardt reaches NIST's certified values from both starts", "[minimize]") {
  for (const auto& model : kModels) {
    Regression r(model.first, DType::f64);
    r.check([&] { return r.sd.leastSquares(r.residuals, {r.b}); }, 1e-6, 1e-9);
  }
}

TEST_CASE("Levenberg-Marquardt reaches NIST's certified values in f32", "[minimize]") {
  Regression r(GENERATE("Misra1a", "BoxBOD", "Rat42", "Eckerle4"), DType::f32);
  r.check([&] { return r.sd.leastSquares(r.residuals, {r.b}); }, 1e-3, 1e-3);
}

TEST_CASE("L-BFGS reaches NIST's certified values from both starts", "[minimize]") {
  Regression r(GENERATE("Misra1a", "DanWood", "MGH17", "Rat42", "Thurber"), DType::f64);
  const SDVariable loss = square(r.residuals);
  r.check([&] { return r.sd.minimize(loss, {r.b}); }, 1e-6, 1e-9);
}

TEST_CASE("L-BFGS in f32 does not stop where only the smallest variable is at rest", "[minimize]") {
  Regression r("Misra1a", DType::f32);
  const SDVariable loss = square(r.residuals);
  r.check([&] { return r.sd.minimize(loss, {r.b}); }, 1e-3, 1e-3);
}

TEST_CASE("a minimizer that runs out of precision far from the minimum says so", "[minimize]") {
  const auto [name, isLbfgs] =
      GENERATE(table<std::string, bool>({{"MGH10", false}, {"MGH17", false}, {"MGH17", true}}));
  Regression r(name, DType::f32);
  r.b.setArray(f64(r.record["starts"][0].get<Numbers>()).castTo(DType::f32));
  const Minimum best = isLbfgs ? r.sd.minimize(square(r.residuals), {r.b}) : r.sd.leastSquares(r.residuals, {r.b});
  CAPTURE(name, isLbfgs, best.reason, best.value);
  // How far it comes depends on the processor's rounding.
  const bool isAtMinimum = best.value < 1.01 * r.record["sumOfSquares"].get<double>();
  CHECK((best.status == SolverStatus::converged) == isAtMinimum);
}
