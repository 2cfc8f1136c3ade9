// Newton's method as one loop, and the implicit function theorem as the gradient of its result.

#include <numbers>

#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/grad.h>
#include <dodiff/linalg.h>
#include <dodiff/matmul.h>

#include "graph/transaction.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "passes/solvers/stopping.h"

namespace dodiff {
namespace {

/// The Jacobian of the equations at one point. Its arguments and results have the shape of that point. For one unknown
/// it is a number, which needs no factorization, and so fuses and exports.
class Linearization {
 public:
  Linearization(const SDVariable& residual, const SDVariable& x) {
    const std::optional<Shape>& sizes = typeOf(x).shape;
    isNumber_ = sizes && elementCount(*sizes) == 1;
    matrix_ = isNumber_ ? grad(residual, x) : reshape(jacobian(residual, x), joinSizes({size(x), size(x)}));
  }

  SDVariable isFinite() const { return all(dodiff::isFinite(matrix_)); }
  SDVariable times(const SDVariable& v) const { return multiply(matrix_, v); }
  /// |J| |v|: for each equation, the size of the terms that `times` adds up.
  SDVariable termsOf(const SDVariable& v) const { return multiply(abs(matrix_), abs(v)); }
  SDVariable solve(const SDVariable& v) const { return solveWith(matrix_, v); }
  /// With the identity in place of the Jacobian, unless `isUsable` holds.
  SDVariable solveTransposed(const SDVariable& v, const SDVariable& isUsable) const {
    if (isNumber_) return solveWith(where(isUsable, matrix_, 1), v);
    return solveWith(where(isUsable, matrixTranspose(matrix_), eye(size(v), size(v), v.dataType())), v);
  }

 private:
  SDVariable multiply(const SDVariable& matrix, const SDVariable& v) const {
    return isNumber_ ? matrix * v : reshape(mmul(matrix, flattened(v)), shape(v));
  }
  SDVariable solveWith(const SDVariable& matrix, const SDVariable& v) const {
    return isNumber_ ? v / matrix : reshape(linalg::solve(matrix, expandDims(flattened(v), {1})), shape(v));
  }

  bool isNumber_ = false;
  SDVariable matrix_;
};

/// The states of the loop. Each pass tries one point, `x + damping * step`, and either moves there or halves the
/// damping.
struct Search {
  static Search of(const Variables& s) { return {s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9]}; }
  Variables list() const {
    return {x, residual, rounding, step, neededStep, change, damping, iterations, status, goesOn};
  }

  SDVariable x;
  SDVariable residual;
  /// How much of each residual the rounding of its own terms may account for.
  SDVariable rounding;
  SDVariable step;
  /// The step against only those residuals that exceed their rounding.
  SDVariable neededStep;
  /// The Jacobian at x times the step.
  SDVariable change;
  SDVariable damping;
  /// -1 until the guess has been tried.
  SDVariable iterations;
  SDVariable status;
  SDVariable goesOn;
};

class Newton {
 public:
  Newton(const Closure& equations, DType dtype, const RootOptions& options)
      : equations_(equations),
        tolerances_((dtype == DType::f64 ? Tolerances{1e-8, 1e-12} : Tolerances{1e-4, 1e-6})
                        .overriddenBy(options.relativeTolerance, options.absoluteTolerance)),
        maxIterations_(options.maxIterations) {
    if (maxIterations_ < 0) fail("maxIterations must not be negative, but is {}", maxIterations_);
  }

  Search run(const SDVariable& guess) const {
    const Search start{.x = guess,
                       .residual = zerosLike(guess),
                       .rounding = zerosLike(guess),
                       .step = zerosLike(guess),
                       .neededStep = zerosLike(guess),
                       .change = zerosLike(guess),
                       .damping = scalarLike(guess, 1),
                       .iterations = constantBeside(guess, Tensor::scalar<int64_t>(-1)),
                       .status = statusBeside(guess, SolverStatus::stepLimit),
                       .goesOn = constantBeside(guess, Tensor::scalar(true))};
    return Search::of(whileLoop(
        start.list(), [](const Variables& states) { return Search::of(states).goesOn; },
        [&](const Variables& states) { return next(Search::of(states)).list(); }));
  }

 private:
  SDVariable isWithinTolerance(const SDVariable& step, const SDVariable& x) const {
    return all(abs(step) <= tolerances_.at(abs(x)));
  }

  /// Armijo's condition on the Euclidean norm. It leaves out each residual's rounding, which in a large equation would
  /// hide the progress of a small one. Scaling keeps the squares in range.
  static SDVariable meetsArmijo(const SDVariable& residual, const Search& s) {
    const auto excess = [&](const SDVariable& r) { return maximum(abs(r) - s.rounding, 0); };
    const SDVariable scale = normMax(excess(s.residual));
    return norm2(excess(residual) / scale) < norm2(excess(s.residual) / scale) * (1 - s.damping * 1e-4);
  }

  /// Steps are short near a pole or an infinite slope too. Near a root, however, each equation either keeps its slopes
  /// over the step or, at a multiple root, shrinks by more than a factor of e.
  static SDVariable isNearRoot(const SDVariable& residual, const Linearization& slopes, const Search& s) {
    const SDVariable keepsSlopes = abs(slopes.times(s.step) - s.change) <= slopes.termsOf(s.step) * 0.1;
    return all((keepsSlopes & slopes.isFinite()) | (abs(residual) <= abs(s.residual) / std::numbers::e));
  }

  Search next(const Search& s) const {
    const SDVariable trial = s.x + s.damping * s.step;
    const SDVariable residual = equations_(Graph::of(trial), {trial})[0];
    const Linearization slopes(residual, trial);
    const SDVariable step = -slopes.solve(residual);
    const SDVariable rounding = slopes.termsOf(trial * (16 * epsilonOf(trial.dataType())));
    const SDVariable neededStep = -slopes.solve(where(abs(residual) <= rounding, 0, residual));

    const SDVariable isFirst = s.iterations < 0;
    const SDVariable isDefined = all(isFinite(trial) & isFinite(residual));
    const SDVariable isSmooth = isDefined & slopes.isFinite();
    const SDVariable isShort =
        isWithinTolerance(s.damping * s.step, s.x) | isWithinTolerance(s.damping * s.neededStep, s.x);
    const SDVariable isLast = ~isFirst & isShort & (s.damping == 1) & isNearRoot(residual, slopes, s);
    const SDVariable converged = isDefined & (all(residual == 0) | isLast);
    const SDVariable moves = converged | (isSmooth & all(isFinite(step)) & (isFirst | meetsArmijo(residual, s)));
    const SDVariable iterations = s.iterations + castTo(moves | isFirst, DType::i64);

    const auto code = [&](SolverStatus status) { return statusBeside(trial, status); };
    const SDVariable failure =
        where(isSmooth, where(isFirst, code(SolverStatus::singular), code(SolverStatus::stalled)),
              code(SolverStatus::notFinite));
    const SDVariable givesUp = ~moves & (isFirst | isShort | (s.damping == 0));
    return {.x = where(moves, trial, s.x),
            .residual = where(moves, residual, s.residual),
            .rounding = where(moves, rounding, s.rounding),
            .step = where(moves, step, s.step),
            .neededStep = where(moves, neededStep, s.neededStep),
            .change = where(moves, slopes.times(step), s.change),
            .damping = where(moves, 1, s.damping * 0.5),
            .iterations = iterations,
            .status = where(converged, code(SolverStatus::converged), where(givesUp, failure, s.status)),
            .goesOn = ~(converged | givesUp) & (iterations < maxIterations_)};
  }

  const Closure& equations_;
  Tolerances tolerances_;
  int64_t maxIterations_;
};

/// All that does not depend on x stays outside, and is computed once.
Closure traceEquations(const std::function<SDVariable(const SDVariable&)>& function, const SDVariable& guess) {
  const Traced equations = [&](const Variables& x) {
    const SDVariable residual = function(x[0]);
    const Type& given = typeOf(guess);
    const Type& returned = typeOf(residual);
    const bool countsDiffer =
        given.shape && returned.shape && !unify(elementCount(*given.shape), elementCount(*returned.shape));
    if (given.dtype != returned.dtype || countsDiffer) {
      fail("the function must return as many elements as it takes, of the same type, but makes {} of {}", returned,
           given);
    }
    return Variables{reshape(residual, shape(x[0]))};
  };
  return trace(Graph::of(guess), {typeOf(guess)}, equations, [](const Node&) { return true; });
}

/// Since f(root, p) stays 0, a gradient g at the root reaches p as the vector-Jacobian product of f with -J⁻ᵀ g.
/// The rule reads the root, so higher derivatives apply it again.
SDVariable withImplicitGradient(const SDVariable& root, const Closure& equations, const SDVariable& converged) {
  return customGradient(root, floatsOf(equations.captures), [&](const SDVariable& x, const SDVariable& gradient) {
    // Copies make the derivatives partial ones: one captured value may be computed from another.
    Closure partial = equations;
    Variables copies;
    for (SDVariable& capture : partial.captures) {
      if (isFloat(capture.dataType())) copies.push_back(capture = identity(capture));
    }
    const SDVariable residual = partial(Graph::of(x), {x})[0];
    const SDVariable adjoint = Linearization(residual, x).solveTransposed(gradient, converged);
    // After a failure f may be NaN, which must not reach a caller who discards the root.
    return vjp(Variables{where(converged, residual, 0)}, copies, Variables{-adjoint});
  });
}

}  // namespace

Root findRoot(const std::function<SDVariable(const SDVariable&)>& function, const SDVariable& guess,
              const RootOptions& options) {
  Transaction transaction(Graph::of(guess));
  const auto build = [&] {
    checkSolvable("the guess", guess);
    const Closure equations = traceEquations(function, guess);
    const Search end = Newton(equations, guess.dataType(), options).run(guess);
    const SDVariable best = stopGradient(end.x);
    const SDVariable converged = end.status == statusBeside(guess, SolverStatus::converged);
    const SDVariable root = withImplicitGradient(best, equations, converged);
    return Variables{nanUnless(converged, root, floatsOf(equations.captures)), converged, end.status, end.iterations,
                     best};
  };
  const Variables results = transaction.commit(withContext([] { return "findRoot"; }, build));
  return {results[0], results[1], results[2], results[3], results[4]};
}

}  // namespace dodiff
