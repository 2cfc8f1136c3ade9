#pragma once

// What is known while a graph is built may change later: users set constants, feed them, and make variables of them.
// So a builder either adds ops that follow the value, or fixes it, which turns such a change into an error.

#include <string>

#include "graph/graph.h"

namespace dodiff {

/// Whether a known value may follow from a named constant.
bool valueMayChange(const SDVariable& x);
/// The same for the known sizes of x. Only a model can be edited, so this is false in the copies that passes work on.
bool sizesMayChange(const SDVariable& x);

/// Passes on its operand. Inference throws unless that is known to hold `values`, and gives the `reason`.
extern const OpDef kFixed;

/// From now on the known value of x cannot change. `reason` tells the user why not.
void fixValue(const SDVariable& x, const std::string& reason);

/// The values before `first` from which the later fixed ones follow, each with its reason.
std::map<ValueId, std::string> sourcesOfFixedValues(const Graph& graph, ValueId first);

/// Throws if feeding these values would change a fixed one.
void checkFeedable(const Graph& graph, std::span<const ValueId> fed);

}  // namespace dodiff
