#pragma once

// The phrases that the printers share. Each is valid UTF-8 without control characters, whatever the graph's names are.

#include <string>
#include <string_view>
#include <vector>

#include "graph/print/print.h"

namespace dodiff {

/// The text, with escapes such as \n in place of what a terminal would not show.
std::string visible(std::string_view text);

/// The value's name, in quotes unless it is a plain word or path.
std::string printName(const Graph& graph, ValueId value);
/// Separated by commas.
std::string printNames(const Graph& graph, const ValueIds& values);
std::string printType(const Graph& graph, ValueId value);
/// Such as "alias fc.weight (transposed)". Empty if there is none.
std::string printAliases(const Graph& graph, ValueId value);

/// The attributes that differ from their defaults, or a constant's first elements. May be empty.
std::string printSettings(const Graph& graph, const Node& node);

/// The node's origin and its note, as far as it has them.
std::vector<std::string> printRemarks(const Node& node, const NodeNote& note);

}  // namespace dodiff
