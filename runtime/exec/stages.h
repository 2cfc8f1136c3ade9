#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// A part of a graph that runs after the parts before it.
struct StageCut {
  /// If not, the sizes of its results depend on the data, and it runs op by op.
  bool isPlannable;
  /// The values of the whole graph that it reads and computes.
  ValueIds inputs;
  ValueIds outputs;
};

/// Cuts a graph wherever a size depends on data, so that all sizes within a plannable stage follow from the sizes of
/// its inputs and from the values of those that it reads as sizes. Most graphs are one stage.
std::vector<StageCut> cutIntoStages(const Graph& graph);

}  // namespace dodiff
