#pragma once

// Rules that move what follows from sizes alone out of the graph, and into its size program. They need `Guards`.

#include "passes/rewrite/rewrite.h"

namespace dodiff {

/// Replaces a node whose elements inference has found, as expressions over sizes, by a `size_value`.
Variables foldSizeElements(const Site& site);

/// Has the size program compute a node whose operands follow from sizes, if it is small or `decidesShapes`. Integers
/// that do become symbols.
Variables foldSizeArithmetic(const Site& site, const std::vector<bool>& decidesShapes);

/// The condition of a branch and the axes of a reduction shape the graph itself. Where one follows from sizes, this
/// makes it a constant under a guard.
Variables fixControlOperand(const Site& site);

}  // namespace dodiff
