#pragma once

#include "graph/print/drawing.h"

namespace dodiff {

/// Lets inputs or outputs that are attached to the same boxes share a box. That is "past.*.key ×30" for at least
/// `fewest` of one type whose names differ only in numbers, and "x and 29 more" for a crowd of others.
void mergeTerminals(Drawing& drawing, size_t fewest);

}  // namespace dodiff
