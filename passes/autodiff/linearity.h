#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// Whether the ops from `arguments` to `results` are linear in those, as far as their form shows. `transposed` are the
/// arguments' gradients, for some gradients of the results.
bool isLinear(const Variables& results, const Variables& arguments, const Variables& transposed);

}  // namespace dodiff
