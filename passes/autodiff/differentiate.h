#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"

namespace dodiff {

/// Reverse-mode differentiation. Given the cotangents of `results`, each of the type of its result, appends the nodes
/// that compute the cotangents of `wrt`, and returns those. Throws, and adds nothing, if a value is not floating-point
/// or ops on the way lack a gradient rule; the message lists all such ops.
Variables pullBack(const Variables& results, const Variables& cotangents, const Variables& wrt);

/// The gradients of `sum(loss)`, by `pullBack` from a cotangent of ones.
ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt);

// What forward mode shares with it.

/// While the returned guard lives, new nodes are attributed to the gradient of `node` in messages and profiles.
ScopedValue<Origin> attributeToGradientOf(Graph& graph, const Node& node);

/// Throws unless all are floating-point.
void checkDifferentiable(const Variables& results, const Variables& wrt);

/// For the name of each op that lacks a gradient rule, one of its nodes.
using MissingRules = std::map<std::string, std::string>;
void checkNoneMissing(const MissingRules& missing, const SDVariable& result);

/// Each derivative as a value of its own, which the caller may name. An empty one becomes zeros like its value.
Variables ownValues(Variables derivatives, const Variables& values);

/// Whether an operand may be broadcast although it has the result's type, because that rests on assumed sizes.
bool mayBroadcastAtOtherSizes(const Graph& graph, const Node& node);

}  // namespace dodiff
