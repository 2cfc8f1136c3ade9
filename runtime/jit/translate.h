#pragma once

#include "graph/graph.h"
#include "runtime/jit/program.h"
#include "runtime/jit/space.h"

namespace dodiff::jit {

/// The program for one element of a loop's body. Its operands are the space's streams.
Program translate(const Graph& body, const Space& space);

}  // namespace dodiff::jit
