#pragma once

#include "graph/graph.h"

namespace dodiff {

/// `mean` pays for being exact on equal values, which matters only where it cancels against them or their squares.
/// This turns two kinds of mean that cannot into a sum and a division: that of a loss, and the mean square to which a
/// norm adds its epsilon.
void usePlainMeans(Graph& graph);

}  // namespace dodiff
