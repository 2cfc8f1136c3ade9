#pragma once

// What drawings say about nodes.

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"

namespace dodiff {

/// False for constants and arithmetic on sizes.
bool isDrawn(const Graph& graph, const Node& node);

/// Whether the node only wraps its region, as a fused node does, and is no branch or loop.
bool isGroup(const Node& node);

/// The node's op and those in its regions, in order. A group has only the latter.
std::vector<std::string> opsOf(const Graph& graph, const Node& node);

/// The op with its scalar constants, such as "mul 2".
std::string printOp(const Graph& graph, const Node& node);

/// The commonest few, such as "4 mmul, 2 add".
std::string printCounts(std::span<const std::string> ops);

/// The first `depth` scopes of a name such as "/encoder/layer.0/MatMul". Empty if it has fewer.
std::string scopeOf(const std::string& name, int64_t depth);

/// The texts' common beginning and end, with `*` for what differs between them: "layers.*.key".
std::string commonPattern(std::span<const std::string> texts);

}  // namespace dodiff
