#pragma once

#include "graph/graph.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// Translates a loop's body to the SSA program for one element. The program's operands are the space's streams.
Program translate(const Graph& body, const IterationSpace& space);

}  // namespace dodiff::jit
