#pragma once

#include "runtime/jit/scan/step_program.h"
#include "runtime/jit/scan/unroll.h"

namespace dodiff::jit {

/// The program for the states and outputs that have no batch axis, with the packing (packs.h) that promises the
/// shortest step. It has a cursor for each of the body's inputs, and then for each output. Their items are row-major.
StepProgram vectorize(const UnrolledBody& body, Backend backend);

}  // namespace dodiff::jit
