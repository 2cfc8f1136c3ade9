#pragma once

#include <functional>
#include <string>

#include "graph/model.h"

namespace dodiff {

/// A remark to show with a node, or nothing. It is also asked about the nodes inside regions.
using NodeNote = std::function<std::string(const Node&)>;

/// A listing with a line for each node, such as `y: f32[batch,10] = mmul(x, w)`, and regions indented below it.
std::string printText(const Graph& graph, const NodeNote& note = {});

/// A drawing for Graphviz, with types on the edges, regions as boxes, and gradient nodes in their own colour.
std::string printDot(const Graph& graph, const NodeNote& note = {});

/// The inputs, outputs, losses and counts of parameters and ops, and then a table of all values.
std::string printSummary(const Model& model);

}  // namespace dodiff
