#pragma once

#include "graph/op_registry.h"

namespace dodiff {

const OpRegistry& builtinOps();

// One for each family.
void registerActivations(OpRegistry& registry);
void registerArithmetic(OpRegistry& registry);
void registerFunctions(OpRegistry& registry);
void registerLogic(OpRegistry& registry);
void registerLosses(OpRegistry& registry);
void registerMatmul(OpRegistry& registry);
void registerReductions(OpRegistry& registry);
void registerShapes(OpRegistry& registry);
void registerSizes(OpRegistry& registry);
void registerSlicing(OpRegistry& registry);

}  // namespace dodiff
