#pragma once

#include "graph/print/drawing.h"

namespace dodiff {

/// A drawing of a large graph that shows each repeated layer once, and merges as many ops as legibility needs.
Drawing foldedDrawing(const View& view);

}  // namespace dodiff
