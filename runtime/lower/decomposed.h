#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// For a composite op whose decomposition needs the numbers, as that of a resize does for its tables. If its sizes are
/// free, it stays in the graph, and is compiled by itself for each binding.
Arrays lowerDecomposed(const LowerContext& c);

}  // namespace dodiff
