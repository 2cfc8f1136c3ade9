#include <dodiff/dodiff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Var = const SDVariable&;

constexpr Tolerance kDefaultAccuracy{1e-7, 1e-7};

struct Integration {
  Tensor valueOf(Var x) const { return sd.outputSingle({}, x); }
  SolverStatus statusOf(const Trajectory& path) const { return toSolverStatus(valueOf(path.status)); }

  SameDiff sd;
};

/// y' = rate t y, from y0 at times[0].
struct Gaussian : Integration {
  Trajectory path(Var rate, const OdeOptions& options = {}) const {
    return odeint([&](Var t, Var y) { return rate * t * y; }, y0, times, options);
  }
  SDVariable exact(Var rate) const {
    const SDVariable squares = expandDims(square(times), {1});
    return y0 * exp(rate * (squares - unstack(squares)[0]) / 2);
  }

  SDVariable k = sd.var("k", f64({-0.7, 0.4}));
  SDVariable y0 = sd.var("y0", f64({2, -1}));
  /// They rise, repeat and fall.
  SDVariable times = sd.var("times", f64({0.5, 2, 2, -1}));
};

}  // namespace

TEST_CASE_METHOD(Gaussian, "a trajectory has gradients by its start, its parameters and its times", "[solvers]") {
  const Trajectory found = path(k);
  CHECK(statusOf(found) == SolverStatus::converged);
  CHECK_THAT(valueOf(found.states), CloseTo(valueOf(exact(k)), kDefaultAccuracy));
  const SDVariable weights = sd.constant(randomTensor(DType::f64, {4, 2}, 1));
  const auto slopesOf = [&](Var states) { return valueOf(concat(gradients(states * weights, {k, y0, times}), 0)); };
  CHECK_THAT(slopesOf(found.states), CloseTo(slopesOf(exact(k)), {1e-6, 1e-6}));
}

TEST_CASE_METHOD(Gaussian, "a trajectory has a Jacobian and a Hessian", "[solvers]") {
  const SDVariable states = path(k).states;
  CHECK_THAT(valueOf(jacobian(states, k)), CloseTo(valueOf(jacobian(exact(k), k)), {1e-6, 1e-6}));
  CHECK_THAT(valueOf(jacobian(states, times)), CloseTo(valueOf(jacobian(exact(k), times)), {1e-5, 1e-5}));
  CHECK_THAT(valueOf(hessian(states, k)), CloseTo(valueOf(hessian(exact(k), k)), {1e-6, 1e-6}));
}

TEST_CASE_METHOD(Gaussian, "trajectories are mapped over a batch, inside and outside of derivatives", "[solvers]") {
  // Each example takes another number of steps.
  const SDVariable rates = sd.var("rates", f64({3, 2}, {-0.7, 0.4, 0, 0.01, -3, 1}));
  const auto check = [&](const std::function<SDVariable(const std::function<SDVariable(Var)>&)>& transform) {
    const SDVariable found = transform([&](Var rate) { return path(rate).states; });
    const SDVariable expected = transform([&](Var rate) { return exact(rate); });
    CHECK_THAT(valueOf(found), CloseTo(valueOf(expected), {1e-5, 1e-5}));
  };
  check([&](const auto& f) { return vmap(f, rates); });
  check([&](const auto& f) { return grad(vmap(f, rates), y0); });
  check([&](const auto& f) { return jacobian(vmap(f, rates), y0); });
  check([&](const auto& f) { return vmap([&](Var rate) { return grad(f(rate), y0); }, rates); });
  check([&](const auto& f) { return vmap([&](Var rate) { return hessian(f(rate), rate); }, rates); });
}

TEST_CASE_METHOD(Gaussian, "the steps of the integrator follow its tolerances, at the fifth order", "[solvers]") {
  const auto stepsFor = [&](double tolerance) {
    const Trajectory found = path(k, {.relativeTolerance = tolerance, .absoluteTolerance = tolerance});
    CHECK_THAT(valueOf(found.states), CloseTo(valueOf(exact(k)), {10 * tolerance, 10 * tolerance}));
    return valueOf(found.steps).item<double>();
  };
  const double growth = stepsFor(1e-13) / stepsFor(1e-8);
  CHECK(growth > 7);
  CHECK(growth < 11);
}

TEST_CASE_METHOD(Integration, "the integrator takes free sizes, in both types", "[solvers]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const SDVariable turn = sd.constant(tensorOf(dtype, {2, 2}, {0, 1, -1, 0}));
  const SDVariable start = sd.placeHolder("start", dtype, {"batch", 2});
  const SDVariable times = sd.placeHolder("times", dtype, {"times"});
  const SDVariable states = odeint([&](Var /*t*/, Var y) { return mmul(y, turn); }, start, times).states;
  const SDVariable slope = grad(squaredNorm(states), start);
  const Tolerance tolerance = dtype == DType::f64 ? kDefaultAccuracy : Tolerance{1e-4, 1e-4};
  const auto run = [&](const Tensor& first, const Tensor& at, Var output) {
    return sd.outputSingle({{"start", first.castTo(dtype)}, {"times", at.castTo(dtype)}}, output).castTo(DType::f64);
  };
  const Tensor two = f64({2, 2}, {1, 0, 0, 2});
  const double c = std::cos(2);
  const double s = std::sin(2);
  CHECK_THAT(run(two, f64({1000, 1002}), states),
             CloseTo(f64({2, 2, 2}, {1, 0, 0, 2, c, s, -2 * s, 2 * c}), tolerance));
  CHECK_THAT(run(two, f64({0, 1, 2}), slope), CloseTo(f64({2, 2}, {6, 0, 0, 12}), tolerance));
  CHECK_THAT(run(f64({1, 2}, {3, 4}), f64({5}), states), equalTo(f64({1, 1, 2}, {3, 4})));
  CHECK_FAILS(run(two, Tensor::zeros(dtype, {0}), states), "odeint got no initial time");
}

TEST_CASE_METHOD(Integration, "a step that meets NaN is shortened, and leaves the gradient alone", "[solvers]") {
  // y' = -k y, but NaN below 0, where the long steps that the loose tolerance allows end up. No mask passes `solve`.
  const SDVariable k = sd.var("k", f64({1, 1}, {1}));
  const auto dynamics = [&](Var /*t*/, Var y) { return -linalg::solve(1 / k, square(sqrt(y))); };
  const Trajectory path = odeint(dynamics, sd.constant(f64({1, 1}, {1})), sd.constant(f64({0, 1, 60})));
  CHECK(statusOf(path) == SolverStatus::converged);
  CHECK_THAT(valueOf(grad(path.states, k)), CloseTo(f64({1, 1}, {-std::exp(-1)}), kDefaultAccuracy));
  CHECK_THAT(valueOf(jvp(sum(path.states), k, k)), CloseTo(f64({}, {-std::exp(-1)}), kDefaultAccuracy));
}

TEST_CASE_METHOD(Integration, "maxStepSize resolves what the state does not show", "[solvers]") {
  const SDVariable rest = sd.var("rest", f64({}, {0}));
  const Trajectory path =
      odeint([](Var /*t*/, Var y) { return -y; }, rest, sd.constant(f64({0, 9})), {.maxStepSize = 0.1});
  CHECK_THAT(valueOf(grad(path.lastState, rest)), CloseTo(f64({}, {std::exp(-9)}), {1e-6}));
}

TEST_CASE_METHOD(Integration, "an integration that fails says why and where, and gives NaN from there on",
                 "[solvers]") {
  const SDVariable one = sd.var("one", f64({}, {1}));
  const SDVariable times = sd.var("times", f64({0, 0.5, 2, 0.5}));
  const auto check = [&](const Trajectory& path, SolverStatus status, double half, double end, double error) {
    CAPTURE(toString(status));
    CHECK(statusOf(path) == status);
    CHECK(!valueOf(path.converged).item<bool>());
    CHECK_THAT(valueOf(path.states), CloseTo(f64({1, half, kNan, kNan}), kDefaultAccuracy));
    CHECK_THAT(valueOf(path.lastTime), CloseTo(f64({}, {end}), {.absolute = error}));
    CHECK(std::isfinite(valueOf(path.lastState).item<double>()));
  };
  const Trajectory blowUp = odeint([](Var /*t*/, Var y) { return square(y); }, one, times);
  check(blowUp, SolverStatus::stalled, 2, 1, 1e-6);
  CHECK(std::isnan(valueOf(grad(blowUp.states, one)).item<double>()));
  const SDVariable reached = where(isNaN(blowUp.states), 0, blowUp.states);
  CHECK_THAT(valueOf(grad(reached, one)), CloseTo(f64({}, {5}), {1e-6}));

  check(odeint([](Var t, Var y) { return where(t < 1.5, y, kNan); }, one, times), SolverStatus::notFinite,
        std::exp(0.5), 1.5, 1e-12);
  const Trajectory limited = odeint([](Var /*t*/, Var y) { return y; }, one, times, {.maxSteps = 12});
  check(limited, SolverStatus::stepLimit, std::exp(0.5), 1.25, 0.75);
  CHECK(valueOf(limited.steps).item<int>() == 12);
  times.setArray(f64({0, 0.5, kInf, 1}));
  check(limited, SolverStatus::notFinite, std::exp(0.5), 0.5, 0);
}

TEST_CASE_METHOD(Integration, "a failure before the first step gives NaN derivatives too", "[solvers]") {
  const SDVariable rate = sd.var("rate", f64({}, {1}));
  const SDVariable start = sd.var("start", f64({}, {1}));
  const SDVariable times = sd.var("times", f64({0, kNan, 1}));
  const SDVariable states = odeint([&](Var /*t*/, Var y) { return -rate * y; }, start, times).states;
  CHECK_THAT(valueOf(states), CloseTo(f64({1, kNan, kNan})));
  CHECK_THAT(valueOf(jacobian(states, rate)), CloseTo(f64({0, kNan, kNan})));
  CHECK_THAT(valueOf(jvp(states, start, start)), CloseTo(f64({1, kNan, kNan})));
  CHECK_THAT(valueOf(jvp(states, times, sd.constant(f64({0, 1, -1})))), CloseTo(f64({0, kNan, kNan})));
  CHECK_THAT(valueOf(grad(states, times)), CloseTo(f64({kNan, kNan, kNan})));
  const SDVariable slope = grad(states, rate);
  CHECK_THAT(valueOf(stack({slope, grad(slope, rate), hessian(states, rate)})), CloseTo(f64({kNan, kNan, kNan})));
  const SDVariable reached = where(isNaN(states), 0, states);
  CHECK_THAT(valueOf(stack({grad(reached, rate), grad(reached, start)})), CloseTo(f64({0, 1})));
}

TEST_CASE_METHOD(Gaussian, "a trajectory can be saved and exported", "[solvers]") {
  sd.setOutputs({path(k).states.rename("states")});
  const ScratchFolder folder;
  for (const char* name : {"path.ddg", "path.onnx"}) {
    sd.save(folder / name);
    CHECK_THAT(SameDiff::load(folder / name).outputSingle({}, "states"), CloseTo(valueOf(exact(k)), kDefaultAccuracy));
  }
}

TEST_CASE_METHOD(Gaussian, "odeint refuses what does not fit, and adds nothing", "[solvers]") {
  const SDVariable narrow = sd.constant(f32({0, 1}));
  const SDVariable none = sd.constant(Tensor::zeros(DType::f64, {0}));
  const SDVariable half = sd.var("half", DType::f16, {2});
  const std::string before = sd.dump();
  const auto same = [](Var /*t*/, Var y) { return y; };
  CHECK_FAILS(odeint([](Var t, Var /*y*/) { return t; }, y0, times),
              "odeint: the state is f64[2], but its derivative is f64[]");
  CHECK_FAILS(odeint(same, y0, narrow), "the times must be a vector of f64");
  CHECK_FAILS(odeint(same, y0, none), "begins with the initial time, but are f64[0]");
  CHECK_FAILS(odeint(same, half, half), "the state must be f32 or f64");
  CHECK_FAILS(path(k, {.absoluteTolerance = 0}), "absoluteTolerance must be finite and positive");
  CHECK_FAILS(path(k, {.maxSteps = 0}), "maxSteps must be at least 1");
  CHECK_FAILS(path(k, {.maxStepSize = kNan}), "maxStepSize must be positive");
  CHECK(sd.dump() == before);
}
