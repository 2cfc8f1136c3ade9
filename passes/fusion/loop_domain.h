#pragma once

// The iteration domain of an elementwise node or a reduction.

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// The shape of the result, or of a reduction's operand.
const Shape& domainOf(const Graph& graph, const Node& node);

/// For each axis of the domain, whether the node reduces it.
std::vector<bool> reducedAxes(const Graph& graph, const Node& node);

/// Whether the node reads or writes 64-bit elements. All nodes of a fused loop have the same lane width, except for
/// those that `fitsAnyLanes`.
bool has64BitLanes(const Graph& graph, const Node& node);

/// Whether the node reads and writes only bools, which lanes of either width hold as masks.
bool fitsAnyLanes(const Graph& graph, const Node& node);

/// Whether a node of the loop's body needs 64-bit lanes.
bool has64BitLanes(const Graph& body);

}  // namespace dodiff
