#pragma once

#include "ops/formats/onnx/translators/containers.h"

namespace dodiff::onnx_ops {

Bindings translateIf(const ContainerNode& n);
Bindings translateLoop(const ContainerNode& n);
Bindings translateSequenceMap(const ContainerNode& n);

/// Throws unless a node's body has that many inputs, and no fewer outputs.
void checkBody(const Body& body, size_t inputs, size_t leastOutputs);

}  // namespace dodiff::onnx_ops
