#pragma once

#include "graph/graph.h"

namespace dodiff::onnx_export {

/// Forgets the contents that are known only because axes of one name are assumed to be equal, such as the difference of
/// their sizes. The file then computes them, as it has to for a runtime that lets those axes differ.
void forgetAssumedConstants(Graph& graph);

}  // namespace dodiff::onnx_export
