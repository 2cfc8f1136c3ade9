#pragma once

#include "graph/print/dataflow.h"

namespace dodiff {

/// The dataflow in an order that shows its repeats. Exporters and passes may interleave the ops of different layers.
Dataflow inLayerOrder(const Dataflow& flow);

}  // namespace dodiff
