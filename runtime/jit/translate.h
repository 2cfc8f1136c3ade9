#pragma once

#include "graph/graph.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// The program for one element of a loop's body. Its operands are the space's streams.
Program translate(const Graph& body, const IterationSpace& space);

}  // namespace dodiff::jit
