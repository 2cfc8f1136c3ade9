#pragma once

#include "graph/graph.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// The instruction that writes to such an output.
Opcode writeFor(const Stream& output);

/// Translates a loop's body to the SSA program for one element. Its operands are the body's inputs, then its outputs.
Program translate(const Graph& body, std::span<const Stream> streams);

}  // namespace dodiff::jit
