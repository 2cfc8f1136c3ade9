#pragma once

#include "graph/op_registry.h"
#include "ops/formats/common/foreign_node.h"

namespace dodiff {

/// The built-in ops, and the custom ones that are registered by now.
OpRegistry registeredOps();

/// Null if there is none.
const OpDef* findCustomOp(std::string_view name);

/// Imports a foreign node as a custom op, with the attributes that the op has.
Variables applyCustomOp(const OpDef& op, const ForeignNode& node);

}  // namespace dodiff
