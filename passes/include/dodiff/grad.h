#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <dodiff/sdvariable.h>

// Each of these adds ordinary ops to the graph of its arguments, so its result can be run, saved and differentiated
// again. Each throws, and adds nothing, if a value is not floating-point or an op on the way has no gradient rule.

namespace dodiff {

/// The gradient of `sum(loss)` with respect to `x`. It has the type of x, and holds zeros if the loss does not depend
/// on x.
DODIFF_API SDVariable grad(const SDVariable& loss, const SDVariable& x);

/// The same for several variables, in one backward pass.
DODIFF_API std::vector<SDVariable> gradients(const SDVariable& loss, const VariableList& variables);

/// The gradient of `sum(y * v)` with respect to x, where v counts as a constant. v broadcasts to the shape of y.
DODIFF_API SDVariable vjp(const SDVariable& y, const SDVariable& x, const SDVariable& v);
/// The same for the sum over several `ys`, with one of `vs` for each, and for each of `xs`.
DODIFF_API std::vector<SDVariable> vjp(const std::vector<SDVariable>& ys, const std::vector<SDVariable>& xs,
                                       const std::vector<SDVariable>& vs);

/// How y changes as x moves along v, which broadcasts to the shape of x. It has the type of y.
DODIFF_API SDVariable jvp(const SDVariable& y, const SDVariable& x, const SDVariable& v);
/// The same for each of `ys`, as each of `xs` moves along one of `vs`.
DODIFF_API std::vector<SDVariable> jvp(const std::vector<SDVariable>& ys, const std::vector<SDVariable>& xs,
                                       const std::vector<SDVariable>& vs);

/// The derivative of each element of y by each of x, with the axes of y and then those of x. It takes forward or
/// reverse mode, whichever needs fewer passes, and runs these as a batch. Throws if it is past the limit on memory.
DODIFF_API SDVariable jacobian(const SDVariable& y, const SDVariable& x);

/// The second derivatives of `sum(loss)`, with the axes of x twice, by forward mode over the gradient.
DODIFF_API SDVariable hessian(const SDVariable& loss, const SDVariable& x);

/// The Hessian of `sum(loss)` times v, at the cost of a few gradients. It has the type of x.
DODIFF_API SDVariable hvp(const SDVariable& loss, const SDVariable& x, const SDVariable& v);

/// The value of x, through which no gradient passes.
DODIFF_API SDVariable stopGradient(const SDVariable& x);

/// Given a value and the gradient that arrives at it, returns the gradient of each input, in that input's type.
using GradientRule = std::function<std::vector<SDVariable>(const SDVariable& value, const SDVariable& gradient)>;

/// `value`, but its gradient goes by `rule` to `inputs`, and nowhere else. The rule is called once, now. It may use any
/// value of the graph, as the functions of <dodiff/control_flow.h> do, and is saved with it.
DODIFF_API SDVariable customGradient(const SDVariable& value, const std::vector<SDVariable>& inputs,
                                     const GradientRule& rule);

struct GradientCheckOptions {
  /// How many random directions are tried for each variable.
  int directions = 2;
  /// The length of a step. By default 1e-5, or 5e-3 if any value is f32.
  std::optional<double> step = {};
  /// The error allowed, relative to 1 plus the gradient's norm. By default 1e-7, or 1e-3 if any value is f32.
  std::optional<double> tolerance = {};
  uint64_t seed = 0;
};

struct GradientCheck {
  explicit operator bool() const { return mismatches.empty(); }

  /// A line for each variable whose gradient is wrong, with both slopes.
  std::vector<std::string> mismatches;
};

/// Compares the gradients of a randomly weighted sum of y with central differences, at these feeds and the variables'
/// current values. y must be smooth there. It runs op by op, and changes nothing.
/// Throws if a feed is missing or does not fit, if an option is out of range, or if a value is f16 or bf16, which are
/// too coarse.
DODIFF_API GradientCheck checkGradients(const SDVariable& y, const VariableList& variables, const TensorMap& feeds = {},
                                        const GradientCheckOptions& options = {});

}  // namespace dodiff
