#pragma once

#include "graph/print/flowchart.h"

namespace dodiff {

/// The flowchart in an order that shows its repeats. Exporters and passes may interleave the ops of different layers.
/// It ignores constants if only that makes it small, as with the indices of an unrolled loop or quantization scales.
Flowchart inLayerOrder(Flowchart flow);

}  // namespace dodiff
