#pragma once

#include "graph/graph.h"

namespace dodiff {

/// Rewrites that have to come before differentiation, since they also shrink the gradient. They are for a copy of a
/// graph whose inner values nobody refers to.
///
/// A log-softmax and its negative log-likelihood become one cross-entropy, and then `hoistRowSelections` runs. So a
/// language model's logits exist once, however its exporter has shifted, flattened or transposed them.
void simplifyLoss(Graph& graph);

}  // namespace dodiff
