#pragma once

#include "graph/graph.h"

namespace dodiff {

struct Tangents {
  Variables values;
  /// False if they pass a user's gradient rule that is not linear in the gradient, as one that clips it. Forward mode
  /// has only the rule's slope at 0, so reverse mode may give another Jacobian.
  bool matchReverseMode = true;
};

/// Forward-mode differentiation. Given the tangents of `wrt`, each of the type of its value, appends the nodes that
/// compute the tangents of `results`, and returns those. Throws, and adds nothing, if a value is not floating-point or
/// ops on the way lack a rule; the message lists all such ops.
Tangents pushForward(const Variables& results, const Variables& wrt, const Variables& tangents);

}  // namespace dodiff
