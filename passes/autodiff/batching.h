#pragma once

// Batching, or vectorization: turns the nodes of a function for one example into nodes for a whole batch of them.

#include "graph/graph.h"
#include "graph/transform_rules.h"

namespace dodiff {

/// Leaves the batching of a function in which a value has no batch axis, since its sizes may differ between examples.
struct Ragged {};

/// Adds nodes that compute the region's results for each example, and returns those, all with a batch axis. `size` is
/// the number of examples, as an i64 vector of one element. If sizes within the region may differ from one example to
/// the next, all of it runs as a scan.
Variables mapOverBatch(const Region& region, const MappedValues& arguments, const SDVariable& size);

/// The same for one node of `source`. Only the node's ranks have to be those of an example. Throws `Ragged` if its
/// results' sizes depend on data.
MappedValues batchNode(const Graph& source, const Node& node, const MappedValues& operands, const SDVariable& size);

}  // namespace dodiff
