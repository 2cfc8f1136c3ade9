#pragma once

// Where eigenvalues or singular values repeat, their vectors have no derivative. The gradient rules then leave out how
// the vectors turn into each other. That is right for a first derivative of what does not depend on the choice of the
// vectors, but a second one needs a limit that no rule of one op can know.

#include <dodiff/sdvariable.h>

namespace dodiff {

/// Where the `gaps`, in the last two axes, are within the rounding of the values with these `magnitudes`, in the last.
SDVariable isWithinRounding(const SDVariable& gaps, const SDVariable& magnitudes);

/// Whether a matrix has such a gap off the diagonal. The result keeps both axes.
SDVariable hasRepeats(const SDVariable& gaps, const SDVariable& magnitudes);

/// The `vectors` of x, for use in a gradient rule. Their derivative by each matrix for which `repeats` holds is NaN.
SDVariable withNanDerivative(const SDVariable& vectors, const SDVariable& x, const SDVariable& repeats);

}  // namespace dodiff
