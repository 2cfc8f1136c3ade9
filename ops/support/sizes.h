#pragma once

// Sizes and axes as values of the graph.

#include <dodiff/int_list.h>

#include "graph/op_def.h"

namespace dodiff {

/// The sizes of x's axes from `begin` up to `end`, as an i64 vector. The bounds work as in a Python slice.
SDVariable sizesOf(const SDVariable& x, int64_t begin, int64_t end = INT64_MAX);

/// The list as a value in the graph of `x`. Symbolic sizes are read off x if it has them, else off placeholders.
SDVariable toVariable(const IntList& list, const SDVariable& x);

/// The items of a shape operand, for a decomposition.
Shape knownDims(const SDVariable& list);

/// The axes from `begin` up to `end`.
Sizes axisRange(int64_t begin, int64_t end);

/// The operands of an op along axes: x, and the axes unless they are all.
Variables withAxes(const SDVariable& x, const Axes& axes);

/// The axes of such an op, for its gradient or decomposition.
Axes axesOf(const BuildContext& c);

}  // namespace dodiff
