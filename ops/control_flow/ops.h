#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// Operands: the condition, then the captured values. It has a region for either case.
extern const OpDef kIf;

/// Operands: the number of steps, the first states, the sequences, and the captured values. Its body returns the next
/// states and the outputs.
extern const OpDef kScan;

/// Operands: whether to begin, the first states, and the captured values. Its body returns the next states, the
/// outputs, and whether to go on. In the place of that, the node gives the number of steps.
extern const OpDef kLoop;

extern const OpDef kStopGradient;

/// Passes on operand 0. The next `inputs` operands get the gradients that its region makes of the result, the result's
/// gradient, and the remaining operands.
extern const OpDef kCustomGradient;

/// What the parameters of a scan's or a loop's body are: states, then items of sequences, then captured values.
/// The states also come first among its outputs.
struct BodyParts {
  explicit BodyParts(const Node& node);

  size_t firstCapture() const { return states + sequences; }

  size_t states = 0;
  size_t sequences = 0;
};

}  // namespace dodiff
