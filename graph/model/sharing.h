#pragma once

// Which nodes share a variable, and which variables an importer has told apart.

#include <map>
#include <string>

#include "graph/graph.h"

namespace dodiff {

/// Whether the node only gives its operand another name.
bool isIdentity(const Node& node);

/// The value that a chain of such nodes begins with.
ValueId behindIdentities(const Graph& graph, ValueId value);

/// Where a node stands, in terms of the nodes that the user wrote. The parts of one imported node have one place.
class Place {
 public:
  /// That of a node which lies here.
  Place of(const Graph& graph, const Node& node) const;
  /// That of a region of the node whose place this is.
  Place region(size_t index) const;

  auto operator<=>(const Place&) const = default;

 private:
  std::string node_;
  /// The branches and loops around it.
  std::string path_;
  std::string region_;
};

/// The variables whose elements several nodes read, with the number of those. Gradient nodes do not count.
std::map<ValueId, size_t> sharedVariables(const Graph& graph);

/// The leaves that were aliases of another in the imported file, each with that other one. Their origin names it.
std::map<ValueId, ValueId> separatedAliases(const Graph& graph);

}  // namespace dodiff
