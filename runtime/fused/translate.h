#pragma once

#include "graph/graph.h"
#include "runtime/fused/program.h"
#include "runtime/fused/space.h"

namespace dodiff::fused {

/// The program for one element of a loop's body. Its operands are the space's streams.
Program translate(const Graph& body, const Space& space);

}  // namespace dodiff::fused
