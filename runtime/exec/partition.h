#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// A subgraph that runs after the partitions before it.
struct Partition {
  /// False if the sizes of its results depend on the data. It then runs op by op.
  bool isPlannable;
  /// The values of the whole graph that it reads and computes.
  ValueIds inputs;
  ValueIds outputs;
};

/// Cuts a graph wherever a size depends on data, as it does after `nonZero` (a graph break). All sizes within a
/// plannable partition follow from the sizes of its inputs, and from the values of the inputs that it reads as sizes.
/// Most graphs are one partition.
std::vector<Partition> partitionGraph(const Graph& graph);

}  // namespace dodiff
