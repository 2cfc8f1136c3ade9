#pragma once

#include "graph/print/dataflow.h"

namespace dodiff {

/// The dataflow in an order that shows its repeats. Exporters and passes may interleave the ops of different layers.
/// It ignores constants if only that makes it small, as with the indices of an unrolled loop or quantization scales.
Dataflow inLayerOrder(Dataflow flow);

}  // namespace dodiff
