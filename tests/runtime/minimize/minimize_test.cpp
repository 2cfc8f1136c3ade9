#include <dodiff/dodiff.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using Var = const SDVariable&;

/// Minimizes the sum of the squared residuals.
using Method = Minimum (*)(SameDiff&, Var residuals, const VariableList&, const TensorMap&, int64_t maxIterations);

Minimum byLbfgs(SameDiff& sd, Var residuals, const VariableList& variables, const TensorMap& feeds, int64_t limit) {
  return sd.minimize(square(residuals), variables, feeds, {.maxIterations = limit});
}

Minimum byLeastSquares(SameDiff& sd, Var residuals, const VariableList& variables, const TensorMap& feeds,
                       int64_t limit) {
  return sd.leastSquares(residuals, variables, feeds, {.maxIterations = limit});
}

struct EitherMethod {
  Minimum solve(Var residuals, const VariableList& variables, const TensorMap& feeds = {}, int64_t limit = 1000) {
    const Method method = GENERATE(Method{byLbfgs}, Method{byLeastSquares});
    Minimum best = method(sd, residuals, variables, feeds, limit);
    UNSCOPED_INFO((method == byLbfgs ? "L-BFGS: " : "Levenberg-Marquardt: ") << best.reason);
    return best;
  }
  double sumOfSquares(Var residuals) const { return sd.outputSingle({}, squaredNorm(residuals)).item<double>(); }

  SameDiff sd;
};

SDVariable rosenbrock(Var x, Var y) { return stack({10 * (y - square(x)), 1 - x}); }

/// The identity, which counts its runs, and throws once none are left.
struct Meter {
  static SDVariable on(Var x) {
    static const CustomOp op({
        .name = "test.meter",
        .infer =
            [](std::span<const TensorType> inputs, const OpAttributes&) {
              ++inferences;
              return std::vector{inputs[0]};
            },
        .eval =
            [](std::span<const Tensor> inputs, std::span<Tensor> outputs, const OpAttributes&) {
              if (runsLeft-- <= 0) throw std::out_of_range("no runs are left");
              std::ranges::copy(inputs[0].bytes(), outputs[0].mutableBytes().begin());
            },
        .doDiff = [](const GradientArguments& c) { return c.gradients; },
    });
    return op({x})[0];
  }

  static inline int inferences = 0;
  static inline int runsLeft = 0;
};

}  // namespace

TEST_CASE_METHOD(EitherMethod, "the minimizers find the minimum of Rosenbrock's function", "[minimize]") {
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const int64_t pairs = GENERATE(1, 20);
  const SDVariable x = sd.var("x", Tensor::full(dtype, {pairs}, -1.2));
  const SDVariable y = sd.var("y", Tensor::ones(dtype, {pairs}));
  const SDVariable residuals = rosenbrock(x, y);
  const Minimum best = solve(residuals, {x, "y"});
  CHECK(best);
  CHECK(best.iterations < 60);
  CHECK(best.evaluations > best.iterations);
  const Tolerance tolerance{dtype == DType::f64 ? 1e-8 : 1e-4};
  CHECK_THAT(x.getArr(), CloseTo(Tensor::ones(dtype, {pairs}), tolerance));
  CHECK_THAT(y.getArr(), CloseTo(Tensor::ones(dtype, {pairs}), tolerance));
  CHECK(best.value < pairs * tolerance.relative * tolerance.relative);
}

TEST_CASE_METHOD(EitherMethod, "the minimizers move only the chosen variables, of any shape and type", "[minimize]") {
  const SDVariable w = sd.var("w", DType::f64, {2, 2});
  const SDVariable b = sd.var("b", DType::f32, {});
  const SDVariable fixed = sd.var("fixed", f64({}, {10}));
  const SDVariable unused = sd.var("unused", f64({7}));
  const SDVariable x = sd.placeHolder("x", DType::f64, {"n", 2});
  const SDVariable residuals = mmul(x, w) + castTo(b, DType::f64) + fixed - sd.placeHolder("y", DType::f64, {"n", 2});
  const TensorMap feeds = {{"x", f64({3, 2}, {0, 0, 1, 0, 0, 1})}, {"y", f64({3, 2}, {15, 15, 16, 17, 18, 19})}};
  CHECK(solve(residuals, {w, unused, b}, feeds));
  CHECK_THAT(w.getArr(), CloseTo(f64({2, 2}, {1, 2, 3, 4}), {1e-4}));
  CHECK_THAT(b.getArr(), CloseTo(f32({}, {5}), {1e-4}));
  CHECK_THAT(fixed.getArr(), equalTo(f64({}, {10})));
  CHECK_THAT(unused.getArr(), equalTo(f64({7})));
}

TEST_CASE_METHOD(EitherMethod, "the minimizers do not depend on the units of the loss", "[minimize]") {
  const double unit = GENERATE(1e-30, 1e30);
  const SDVariable x = sd.var("x", f64({-1.2}));
  const SDVariable y = sd.var("y", f64({1}));
  const SDVariable residuals = concat({rosenbrock(x, y), onesLike(expandDims(x, {0}))}, 0) * unit;
  CHECK(solve(residuals, {x, y}));
  CHECK_THAT(x.getArr(), CloseTo(f64({1}), {1e-6}));
  // From the minimum, it knows that it is there.
  const Minimum again = sd.minimize(square(residuals), {x, y});
  CHECK(again);
  CHECK_THAT(x.getArr(), CloseTo(f64({1}), {1e-6}));
}

TEST_CASE_METHOD(EitherMethod, "the minimizers converge where the Jacobian loses its rank", "[minimize]") {
  const SDVariable p = sd.var("p", f64({3, -1, 0, 1}));
  const std::vector<SDVariable> x = unstack(p);
  SECTION("Powell's singular function") {
    const SDVariable residuals = stack({x[0] + 10 * x[1], x[2] - x[3], square(x[1] - 2 * x[2]), square(x[0] - x[3])});
    CHECK(solve(residuals, {p}));
    CHECK(sumOfSquares(residuals) < 1e-12);
  }
  SECTION("fewer residuals than variables") {
    CHECK(solve(sum(p) - 7, {p}));
    CHECK_THAT(p.getArr(), CloseTo(f64({4, 0, 1, 2}), {1e-8, 1e-8}));
  }
  SECTION("a residual that cannot reach 0") {
    const Minimum best = solve(square(x[0] - 0.3) + 1, {p});
    CHECK(best);
    CHECK_THAT(f64({best.value}), CloseTo(f64({1})));
  }
}

TEST_CASE("Levenberg-Marquardt solves what the normal equations cannot", "[minimize]") {
  // A polynomial of degree 13 on [0, 1]. The condition number is above 1e9.
  SameDiff sd;
  const SDVariable points = linspace(sd.constant(f64({}, {0})), 1, 40);
  const SDVariable powers = pow(expandDims(points, {1}), range(sd.constant(f64({}, {14}))));
  const SDVariable c = sd.var("c", DType::f64, {14});
  CHECK(sd.leastSquares(mmul(powers, c) - sum(powers, {1}), {c}));
  CHECK_THAT(c.getArr(), CloseTo(Tensor::ones(DType::f64, {14}), {1e-5}));
}

TEST_CASE("large residuals do not hide the others from Levenberg-Marquardt", "[minimize]") {
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const double large = GENERATE(1e9, 1e30);
  CAPTURE(dtype, large);
  SameDiff sd;
  const SDVariable x = sd.var("x", tensorOf(dtype, {}, {-1.2}));
  const SDVariable y = sd.var("y", tensorOf(dtype, {}, {1}));
  const SDVariable z = sd.var("z", tensorOf(dtype, {}, {0}));
  SDVariable residuals;
  SECTION("a constant") { residuals = concat({stack({onesLike(x) * large}), rosenbrock(x, y)}, 0); }
  SECTION("of another variable") { residuals = concat({rosenbrock(x, y), stack({z - 1e9, z + 1e9})}, 0); }
  CHECK(sd.leastSquares(residuals, {x, y, z}, {}, {.maxIterations = 3}).status == SolverStatus::stepLimit);
  CHECK(x.getArr().item<double>() > -1.1);
  CHECK(sd.leastSquares(residuals, {x, y, z}));
  CHECK_THAT(sd.outputSingle({}, stack({x, y})), CloseTo(Tensor::ones(dtype, {2}), {1e-5}));
}

TEST_CASE_METHOD(EitherMethod, "a minimizer that meets NaN backs off", "[minimize]") {
  // The first step of either ends below 0.
  const SDVariable x = sd.var("x", f64({0.5}));
  CHECK(solve(log(x) + 9, {x}));
  CHECK_THAT(x.getArr(), CloseTo(f64({std::exp(-9)}), {1e-7}));
}

TEST_CASE_METHOD(EitherMethod, "a minimizer that cannot avoid NaN stops with the best point", "[minimize]") {
  const SDVariable x = sd.var("x", f64({1}));
  SECTION("on its way") {
    const SDVariable residuals = where(x < 2.5, x - 10, kNan);
    const Minimum best = solve(residuals, {x});
    CHECK(best.status == SolverStatus::notFinite);
    CHECK_THAT(x.getArr(), CloseTo(f64({2.5}), {1e-9}));
    CHECK(best.value == sumOfSquares(residuals));
  }
  SECTION("at the start") {
    const Minimum best = solve(GENERATE(0, 1) == 0 ? log(-x) : sqrt(x - 1) + 1, {x});
    CHECK(best.status == SolverStatus::notFinite);
    CHECK_THAT(best.reason, ContainsSubstring("at the start"));
    CHECK(best.iterations == 0);
    CHECK_THAT(x.getArr(), equalTo(f64({1})));
  }
}

TEST_CASE_METHOD(EitherMethod, "a minimizer does not call a wrong gradient convergence", "[minimize]") {
  const SDVariable x = sd.var("x", f64({1, 2}));
  const Minimum best = solve(customGradient(x, {x}, [](Var /*value*/, Var g) { return std::vector{-g}; }), {x});
  CHECK(best.status == SolverStatus::stalled);
  CHECK_THAT(x.getArr(), equalTo(f64({1, 2})));
}

TEST_CASE("L-BFGS does not converge on a loss without a lower bound", "[minimize]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f64({1, 2}));
  const Minimum best = sd.minimize(GENERATE(0, 1) == 0 ? -x : -square(x), {x});
  CHECK(!best);
  CHECK(best.value < -1e9);
}

TEST_CASE_METHOD(EitherMethod, "a minimizer stops at its limit of iterations", "[minimize]") {
  const int64_t limit = GENERATE(0, 3);
  const SDVariable x = sd.var("x", f64({-1.2}));
  const SDVariable y = sd.var("y", f64({1}));
  const SDVariable residuals = rosenbrock(x, y);
  const Minimum best = solve(residuals, {x, y}, {}, limit);
  CHECK(best.status == SolverStatus::stepLimit);
  CHECK(best.iterations == limit);
  CHECK((best.value < 24) == (limit > 0));
  CHECK_THAT(f64({best.value}), CloseTo(f64({sumOfSquares(residuals)})));
}

TEST_CASE_METHOD(EitherMethod, "an exception leaves the best point in the variables", "[minimize]") {
  const SDVariable x = sd.var("x", f64({-1.2}));
  const SDVariable y = sd.var("y", f64({1}));
  Meter::runsLeft = 5;
  CHECK_THROWS_AS(solve(Meter::on(rosenbrock(x, y)), {x, y}), std::out_of_range);
  // It begins at 24.2.
  CHECK(sumOfSquares(rosenbrock(x, y)) < 20);
}

TEST_CASE("a minimizer can be cancelled", "[minimize]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f64({3}));
  const SDVariable loss = square(x);
  const CancelScope scope(std::chrono::seconds(0));
  CHECK_THROWS_AS(sd.minimize(loss, {x}), Cancelled);
}

TEST_CASE("a further call of a minimizer compiles nothing, until the graph changes", "[minimize]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f64({0}));
  const SDVariable offset = sd.constant("offset", f64({0}));
  const SDVariable loss = square(Meter::on(x - sd.placeHolder("target", DType::f64, {1}) - offset));
  Meter::runsLeft = 1000;
  CHECK(sd.minimize(loss, {x}, {{"target", f64({2})}}));
  Meter::inferences = 0;
  CHECK(sd.minimize(loss, {x}, {{"target", f64({5})}}));
  CHECK(Meter::inferences == 0);
  CHECK_THAT(x.getArr(), CloseTo(f64({5})));
  sd.setArrayForVariable(offset, f64({1}));
  CHECK(sd.minimize(loss, {x}, {{"target", f64({5})}}));
  CHECK_THAT(x.getArr(), CloseTo(f64({6})));
}

TEST_CASE_METHOD(EitherMethod, "a minimizer sees one draw of the random numbers", "[minimize]") {
  const SDVariable x = sd.var("x", f64({5, 5}));
  const Minimum best = solve(x - random::uniform(shape(x), 0, 1, DType::f64), {x});
  CHECK(best);
  CHECK(best.value < 1e-18);
}

TEST_CASE_METHOD(EitherMethod, "a minimizer has nothing to do without data", "[minimize]") {
  const SDVariable x = sd.var("x", f64({5}));
  const SDVariable residuals = x - sd.placeHolder("data", DType::f64, {"n"});
  const Minimum best = solve(residuals, {x}, {{"data", Tensor::zeros(DType::f64, {0})}});
  CHECK(best);
  CHECK(best.iterations == 0);
  CHECK_THAT(x.getArr(), equalTo(f64({5})));
}

TEST_CASE("the minimizers refuse what they cannot minimize", "[minimize]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", f64({1}));
  const SDVariable other = sd.var("other", f64({1}));
  const SDVariable half = sd.var("half", DType::f16, {1});
  const SDVariable input = sd.placeHolder("input", DType::f64, {1});
  const SDVariable loss = square(x - input).rename("loss");
  const TensorMap feeds = {{"input", f64({2})}};
  CHECK_FAILS(sd.minimize(loss, {}, feeds), "minimize: no variables were chosen");
  CHECK_FAILS(sd.minimize(loss, {input}, feeds), R"("input" is not a variable)");
  CHECK_FAILS(sd.minimize(loss, {x, x}, feeds), R"("x" was chosen twice)");
  CHECK_FAILS(sd.minimize(loss, {x, half}, feeds), R"("half" must be f32 or f64)");
  CHECK_FAILS(sd.minimize(loss, {other}, feeds), R"("loss" depends on none of the chosen variables)");
  CHECK_FAILS(sd.minimize(x > 0, {x}), "must be f32 or f64, but is bool[1]");
  CHECK_FAILS(sd.minimize(loss, {x}), R"(input "input" was not given)");
  CHECK_FAILS(sd.minimize(loss, {x}, {{"input", f32({2})}}), R"(input "input" is f32[1])");
  CHECK_FAILS(sd.minimize(loss, {x}, {{"x", f64({2})}}), R"("x" is fed too)");
  CHECK_FAILS(sd.minimize(loss, {x}, feeds, {.history = 0}), "history must be at least 1");
  CHECK_FAILS(sd.minimize(loss, {x}, feeds, {.maxIterations = -1}), "maxIterations must not be negative");
  CHECK_FAILS(sd.leastSquares(loss, {x}, feeds, {.tolerance = kNan}), "leastSquares: tolerance must be finite");
  CHECK_THAT(x.getArr(), equalTo(f64({1})));
}
