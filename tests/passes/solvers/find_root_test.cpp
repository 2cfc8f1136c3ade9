#include <dodiff/dodiff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Var = const SDVariable&;

struct Equations {
  SDVariable number(double value) { return sd.constant(f64({}, {value})); }
  Tensor valueOf(Var x) const { return sd.outputSingle({}, x); }
  SolverStatus statusOf(const Root& root) const { return toSolverStatus(valueOf(root.status)); }

  SameDiff sd;
};

}  // namespace

TEST_CASE_METHOD(Equations, "a root has the derivatives of the function that it defines", "[solvers]") {
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const SDVariable a = sd.var("a", tensorOf(dtype, {}, {8}));
  const SDVariable guess = sd.var("guess", tensorOf(dtype, {}, {50}));
  const Root root = findRoot([&](Var x) { return cube(x) - a; }, guess);
  const SDVariable first = grad(root.value, a);
  const SDVariable second = grad(first, a);
  const SDVariable all = stack({root.value, root.best, first, second, grad(second, a), grad(root.value, guess)});
  CHECK_THAT(valueOf(all), CloseTo(tensorOf(dtype, {6}, {2, 2, 1.0 / 12, -1.0 / 144, 10.0 / 27 / 256, 0})));
  CHECK(statusOf(root) == SolverStatus::converged);
  CHECK(valueOf(root.converged).item<bool>());
  CHECK(valueOf(root.iterations).item<int>() < 16);
}

TEST_CASE_METHOD(Equations, "the root of a system is differentiated by all that its function captures", "[solvers]") {
  const SDVariable w = sd.var("w", f64({3, 3}, {3, 1, 0, -1, 2, 0.5, 0.2, 0, 4}));
  const SDVariable b = sd.placeHolder("b", DType::f64, {"n"});
  // One captured value is computed from the others, and one holds integers.
  const SDVariable gain = sum(b) * mean(w);
  const SDVariable order = sd.constant(i64({2, 0, 1}));
  const auto equations = [&](Var x) { return mmul(w, x) + gain * tanh(gather(x, order)) - b; };
  const SDVariable root = findRoot(equations, zerosLike(b)).value;
  const TensorMap feeds = {{"b", f64({1, -2, 1.5})}};
  CHECK(sd.outputSingle(feeds, normMax(equations(root))).item<double>() < 1e-14);
  CHECK(checkGradients(root, {w, b}, feeds).mismatches.empty());
  CHECK(checkGradients(grad(square(root), b), {w, b}, feeds).mismatches.empty());
}

TEST_CASE_METHOD(Equations, "a root has a Jacobian and a Hessian", "[solvers]") {
  // The root is (sqrt(p q), sqrt(p / q)).
  const SDVariable p = sd.var("p", f64({8, 2}));
  const auto equations = [&](Var x) {
    const std::vector<SDVariable> parts = unstack(reshape(x, {2}));
    return stack({parts[0] * parts[1], parts[0] / parts[1]}) - p;
  };
  const SDVariable root = findRoot(equations, sd.constant(f64({2, 1}, {1, 1}))).value;
  const std::vector<SDVariable> given = unstack(p);
  const SDVariable exact = reshape(sqrt(stack({given[0] * given[1], given[0] / given[1]})), {2, 1});
  CHECK_THAT(valueOf(root), CloseTo(f64({2, 1}, {4, 2})));
  CHECK_THAT(valueOf(jacobian(root, p)), CloseTo(valueOf(jacobian(exact, p))));
  CHECK_THAT(valueOf(jvp(root, p, p)), CloseTo(valueOf(jvp(exact, p, p))));
  CHECK_THAT(valueOf(hessian(root, p)), CloseTo(valueOf(hessian(exact, p))));
}

TEST_CASE_METHOD(Equations, "damping finds the roots that plain Newton steps miss", "[solvers]") {
  const auto check = [&](SDVariable (*function)(Var), double guess, double expected, Tolerance tolerance = {1e-14}) {
    CAPTURE(guess);
    CHECK_THAT(valueOf(findRoot(function, number(guess)).value), CloseTo(f64({}, {expected}), tolerance));
  };
  check([](Var x) { return atan(x - 1); }, 30, 1);
  check([](Var x) { return tanh(x) - 0.5; }, 15, std::atanh(0.5));
  check([](Var x) { return log(x) + 5; }, 10, std::exp(-5));
  check([](Var x) { return (x - 3) * 1e200; }, 4, 3);
  check([](Var x) { return square(x) - 2; }, std::sqrt(2), std::sqrt(2));
  check([](Var x) { return square(x - 1); }, 2, 1, {1e-7});
  check([](Var x) { return square(x); }, 0, 0);
}

TEST_CASE_METHOD(Equations, "a large unknown does not loosen the tolerance of a small one", "[solvers]") {
  const auto [dtype, large] = GENERATE(table<DType, double>({{DType::f32, 1e6}, {DType::f64, 1e15}}));
  const SDVariable c = sd.var("c", dtype, {2});
  const SDVariable guess = sd.constant(tensorOf(dtype, {2}, {large, 2}));
  const Root root = findRoot([&](Var x) { return x * x - c; }, guess);
  // With the second factor, rounding keeps the large equation from reaching 0.
  for (const double factor : {1.0, 2.0, 3.0}) {
    c.setArray(tensorOf(dtype, {2}, {factor * large * large, 1e-4}));
    CHECK_THAT(valueOf(root.value), CloseTo(tensorOf(dtype, {2}, {std::sqrt(factor) * large, 0.01})));
    c.setArray(tensorOf(dtype, {2}, {factor * large * large, -1}));
    CHECK(statusOf(root) == SolverStatus::stalled);
  }
  const auto besidePole = [&](Var x) { return stack({square(unstack(x)[0]) - 2 * large * large, 1 / unstack(x)[1]}); };
  const SDVariable nearPole = sd.constant(tensorOf(dtype, {2}, {std::sqrt(2) * large, 1e-13}));
  CHECK(statusOf(findRoot(besidePole, nearPole, {.maxIterations = 5})) == SolverStatus::stepLimit);
}

TEST_CASE_METHOD(Equations, "a small unknown is as exact as the large ones in its equations allow", "[solvers]") {
  const SDVariable w = sd.constant(f32({3, 3}, {3.1, 1.3, 0.7, -1.7, 2.3, 0.9, 0.3, 1.1, 4.7}));
  const Tensor expected = f32({12345.678, 0, -7654.321});
  const SDVariable b = mmul(w, sd.constant(expected)) + 1e-3;
  const Root root = findRoot([&](Var x) { return mmul(w, x) + 1e-3 * cos(x) - b; }, onesLike(b));
  CHECK_THAT(valueOf(root.value), CloseTo(expected, {.absolute = 1e-2}));
}

TEST_CASE_METHOD(Equations, "a search that fails says why, and gives NaN and its best point", "[solvers]") {
  const SDVariable a = sd.var("a", f64({}, {1}));
  const auto check = [&](const Root& root, SolverStatus status, double best, double error = 0) {
    CAPTURE(toString(status), best);
    CHECK(statusOf(root) == status);
    const SDVariable fallback = where(root.converged, root.value, 3 * a);
    CHECK_THAT(valueOf(stack({jvp(root.value, a, a), jvp(fallback, a, a)})), CloseTo(f64({kNan, 3})));
    CHECK_THAT(
        valueOf(stack({hessian(root.value, a), hessian(square(fallback), a), grad(grad(square(fallback), a), a)})),
        CloseTo(f64({kNan, 18, 18})));
    CHECK_THAT(valueOf(stack({root.value, grad(root.value, a), grad(fallback, a), root.best})),
               CloseTo(f64({kNan, kNan, 3, best}), {.absolute = error}));
  };
  check(findRoot([&](Var x) { return square(x) + a; }, number(3)), SolverStatus::stalled, 0, 1e-6);
  check(findRoot([&](Var x) { return square(x) - a; }, number(0)), SolverStatus::singular, 0);
  check(findRoot([&](Var x) { return log(x) * a; }, number(-2)), SolverStatus::notFinite, -2);
  check(findRoot([&](Var x) { return sqrt(x) + a; }, number(3)), SolverStatus::notFinite, 0, 1e-9);
  check(findRoot([&](Var x) { return exp(x * a); }, number(0), {.maxIterations = 5}), SolverStatus::stepLimit, -5,
        1e-9);
  // The steps away from a pole are as short as those to a root.
  check(findRoot([&](Var x) { return a / x; }, number(1e-20), {.maxIterations = 3}), SolverStatus::stepLimit, 0, 1e-18);

  const SDVariable pair = sd.constant(f64({1, 1}));
  CHECK(statusOf(findRoot([&](Var x) { return sum(x) * pair - a; }, pair)) == SolverStatus::singular);
}

TEST_CASE_METHOD(Equations, "roots are mapped over a batch, each with its own status", "[solvers]") {
  const SDVariable batch = sd.placeHolder("batch", DType::f64, {"n"});
  const auto squareRoot = [&](Var a) { return findRoot([&](Var x) { return square(x) - a; }, number(3)); };
  const std::vector<SDVariable> each = vmap(
      [&](const std::vector<SDVariable>& a) {
        const Root root = squareRoot(a[0]);
        return std::vector{root.value, grad(root.value, a[0]), hessian(root.value, a[0]), root.converged};
      },
      {batch});
  const auto run = [&](Var y) { return sd.outputSingle({{"batch", f64({4, -1, 1e6})}}, y); };
  CHECK_THAT(run(each[0]), CloseTo(f64({2, kNan, 1e3})));
  CHECK_THAT(run(each[1]), CloseTo(f64({0.25, kNan, 5e-4})));
  CHECK_THAT(run(each[2]), CloseTo(f64({-1.0 / 32, kNan, -2.5e-10})));
  CHECK_THAT(run(each[3]), equalTo(bools({1, 0, 1})));
  const SDVariable found = where(each[3], each[0], 0);
  CHECK_THAT(run(grad(found, batch)), CloseTo(f64({0.25, 0, 5e-4})));
  CHECK_THAT(run(jacobian(found, batch)), CloseTo(f64({3, 3}, {0.25, 0, 0, 0, 0, 0, 0, 0, 5e-4})));
}

TEST_CASE_METHOD(Equations, "the roots of a batch of systems are differentiated by what they share", "[solvers]") {
  const SDVariable w = sd.var("w", f64({2, 2}, {3, 1, -1, 2}));
  const SDVariable batch = sd.var("batch", f64({3, 2}, {1, 2, -3, 0.5, 0, 9}));
  const auto solve = [&](Var b) {
    return findRoot([&](Var x) { return mmul(w, x) + tanh(x) - b; }, zerosLike(b)).value;
  };
  const SDVariable mapped = vmap(solve, batch);
  const std::vector<SDVariable> rows = unstack(batch);
  const SDVariable looped = stack({solve(rows[0]), solve(rows[1]), solve(rows[2])});
  CHECK_THAT(valueOf(jacobian(mapped, w)), CloseTo(valueOf(jacobian(looped, w))));
  CHECK_THAT(valueOf(hessian(mapped, w)), CloseTo(valueOf(hessian(looped, w))));
}

TEST_CASE_METHOD(Equations, "root finders nest", "[solvers]") {
  const SDVariable a = sd.var("a", f64({}, {3}));
  const auto squareRoot = [&](Var y) { return findRoot([&](Var x) { return square(x) - y; }, number(1)).value; };
  const SDVariable squared = findRoot([&](Var y) { return squareRoot(y) - a; }, number(1)).value;
  CHECK_THAT(valueOf(stack({squared, grad(squared, a)})), CloseTo(f64({9, 6})));
}

TEST_CASE_METHOD(Equations, "a root of the incomplete beta function is a quantile with derivatives", "[solvers]") {
  // I_x(a, 1) = x^a.
  const SDVariable a = sd.var("a", f64({}, {3}));
  const auto withDerivatives = [&](Var x) { return valueOf(stack({x, grad(x, a), hessian(x, a)})); };
  const Root quantile = findRoot([&](Var x) { return betainc(a, 1, x) - 0.9; }, number(0.1));
  CHECK_THAT(withDerivatives(quantile.value), CloseTo(withDerivatives(pow(0.9, 1 / a))));
}

TEST_CASE_METHOD(Equations, "a root of a trajectory is the time of an event", "[solvers]") {
  const SDVariable rate = sd.var("rate", f64({}, {2}));
  const auto amountAt = [&](Var time) {
    return odeint([&](Var /*t*/, Var y) { return -rate * y; }, number(1), stack({number(0), time})).lastState;
  };
  const SDVariable halfLife = findRoot([&](Var time) { return amountAt(time) - 0.5; }, number(0)).value;
  CHECK_THAT(valueOf(stack({halfLife, grad(halfLife, rate)})),
             CloseTo(f64({std::log(2) / 2, -std::log(2) / 4}), {1e-6}));
}

TEST_CASE_METHOD(Equations, "a scalar root and its gradient can be saved and exported", "[solvers]") {
  const SDVariable a = sd.placeHolder("a", DType::f64, {});
  const SDVariable root = findRoot([&](Var x) { return square(x) - a; }, a).value;
  sd.setOutputs({stack({root, grad(root, a)}).rename("both")});
  const ScratchFolder folder;
  for (const char* name : {"root.ddg", "root.onnx"}) {
    sd.save(folder / name);
    CHECK_THAT(SameDiff::load(folder / name).outputSingle({{"a", f64({}, {4})}}, "both"), CloseTo(f64({2, 0.25})));
  }
}

TEST_CASE_METHOD(Equations, "findRoot refuses what does not fit, and adds nothing", "[solvers]") {
  const SDVariable guess = sd.var("guess", f64({1, 2}));
  const SDVariable whole = sd.constant(i32({1}));
  const std::string before = sd.dump();
  const auto same = [](Var x) { return x; };
  CHECK_FAILS(findRoot([](Var x) { return sum(x); }, guess), "findRoot: the function must return as many elements");
  CHECK_FAILS(findRoot([](Var x) { return castTo(x, DType::f32); }, guess), "makes f32[2] of f64[2]");
  CHECK_FAILS(findRoot(same, whole), "the guess must be f32 or f64, but is i32[1]");
  CHECK_FAILS(findRoot(same, guess, {.relativeTolerance = -1}), "relativeTolerance must be finite and not negative");
  CHECK_FAILS(findRoot(same, guess, {.maxIterations = -1}), "maxIterations must not be negative");
  CHECK_FAILS(toSolverStatus(i32({9})), "is not the status of one solver");
  CHECK(sd.dump() == before);
}
