#pragma once

// Picks values by a pattern with a shell's wildcards, such as "layer1.*". It applies to their names and their aliases.

#include <span>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace dodiff {

/// Whether the pattern is the name itself, or matches it as a glob.
bool matchesPattern(const std::string& pattern, const std::string& name);
/// The same for the value's name or one of its aliases.
bool matchesPattern(const std::string& pattern, const Graph& graph, ValueId value);

/// The end of a message about a pattern that matches none of `names`, such as `; the nearest are "a" and "b"`.
/// Empty if none is close.
std::string nearestNames(const std::string& pattern, std::span<const std::string> names);
/// The same among the chosen names and the aliases of these values.
std::string nearestNames(const std::string& pattern, const Graph& graph, std::span<const ValueId> values);

/// The candidates that match, in order. If none does, it throws with `kind`, such as "variable", and the nearest.
ValueIds valuesMatching(const std::string& pattern, const Graph& graph, std::span<const ValueId> candidates,
                        std::string_view kind);

}  // namespace dodiff
