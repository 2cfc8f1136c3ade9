#pragma once

#include "graph/graph.h"

namespace dodiff {

/// The decomposition of `mean` also takes a minimum and a maximum, so that the mean of equal values is exact. That
/// matters only if the mean is then subtracted from those values or their squares. Two kinds of mean are never used
/// that way, and become a sum and a division: that of a loss, and the mean square to which a norm adds its epsilon.
void rewriteMeansAsSums(Graph& graph);

}  // namespace dodiff
