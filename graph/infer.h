#pragma once

#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Values up to this many elements are computed as their node is added, where their operands are known.
inline constexpr int64_t kMaxInferredElements = 256;

/// Throws if a size is negative, or if the shape is past a limit.
void checkShape(const Type& type);

/// Checks a node that is about to be added against its op, and returns all that can be known about its results.
std::vector<Value> inferResults(const Graph& graph, const Node& node);

/// True if inference cannot tell the two apart.
bool knowsTheSame(const Value& a, const Value& b);

}  // namespace dodiff
