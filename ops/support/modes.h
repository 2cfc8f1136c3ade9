#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// Whether a layer, such as dropout, acts as in training: a bool scalar. Outside a training step it is its operand.
/// In one it is true, unless the attribute `imported` is set and the user has not switched such layers.
extern const OpDef kTrainingMode;

/// The mode of an imported layer, which is `inFile` until the user switches it.
SDVariable importedMode(const SDVariable& inFile);

}  // namespace dodiff
