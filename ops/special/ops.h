#pragma once

#include "graph/op_registry.h"

namespace dodiff {

void registerSpecialFunctions(OpRegistry& registry);
void registerIncompleteFunctions(OpRegistry& registry);

}  // namespace dodiff
