#pragma once

// When the solvers in the graph stop, and how they say why.

#include <optional>
#include <string_view>

#include <dodiff/solvers.h>

namespace dodiff {

/// Throws unless the value is f32 or f64. `what` names it in the message.
void checkSolvable(std::string_view what, const SDVariable& x);

/// The distance from 1 to the next number of f32 or f64.
double epsilonOf(DType dtype);

struct Tolerances {
  /// Those that are given replace these. Throws if the absolute one is not positive, or the relative one is negative.
  Tolerances overriddenBy(std::optional<double> newRelative, std::optional<double> newAbsolute) const;
  /// The error allowed at each of these magnitudes.
  SDVariable at(const SDVariable& magnitudes) const;

  double relative = 0;
  double absolute = 0;
};

/// The status as a constant in the graph of `neighbour`.
SDVariable statusBeside(const SDVariable& neighbour, SolverStatus status);

/// Those of the values that can have a gradient.
std::vector<SDVariable> floatsOf(std::vector<SDVariable> values);

/// x where `succeeded` holds. Elsewhere it is NaN, and so are its derivatives by all `inputs`, even if the solver
/// failed before x came to depend on them.
SDVariable nanUnless(const SDVariable& succeeded, const SDVariable& x, const std::vector<SDVariable>& inputs);

}  // namespace dodiff
