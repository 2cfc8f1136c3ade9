#pragma once

#include <vector>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// Adds the gradient of `sum(loss)` with respect to `x` to their graph. The result is a variable like any other.
/// It has the type of x, and holds zeros if the loss does not depend on x.
/// Throws, and adds nothing, if either is not floating-point or an op between them has no gradient rule.
DODIFF_API SDVariable grad(const SDVariable& loss, const SDVariable& x);

/// The same for several variables, in one backward pass.
DODIFF_API std::vector<SDVariable> gradients(const SDVariable& loss, const VariableList& variables);

}  // namespace dodiff
