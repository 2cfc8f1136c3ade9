#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

using Types = std::vector<Type>;
using Traced = std::function<Variables(const Variables& parameters)>;

/// A region whose last parameters stand for values of the enclosing graph.
struct Closure {
  /// Adds the region's nodes to that graph.
  Variables operator()(Graph& graph, const Variables& arguments) const;

  Region region;
  Variables captures;
  /// The places among them of the keys of the region's own random ops, which only the outermost graph can be given.
  std::vector<size_t> keys;
};

/// Calls `function` on new values of these types, and moves what it adds to the graph into a region. Nodes for which
/// `isHoisted` holds stay outside if they need no parameter. Throws if the function declares a variable or placeholder.
Closure trace(Graph& graph, const Types& parameters, const Traced& function,
              const std::function<bool(const Node&)>& isHoisted = {});

/// Names from inside a function are not the outer graph's to keep: the function may be traced or inlined again. This
/// frees those of the values from `first` on.
void releaseNames(Graph& graph, ValueId first);

/// Lets each step of a loop draw other random numbers: the body's keys become states, after those that it has.
/// Returns their first values.
Variables carryKeys(Closure& body, size_t states);

/// A region that takes `parameters`, which are all the placeholders that `results` need. It knows none of their values,
/// so that it still holds when a constant outside changes.
Region regionOf(const Graph& graph, const ValueIds& parameters, const ValueIds& results);

}  // namespace dodiff
