#pragma once

#include "ops/formats/onnx/pytorch/wiring.h"

namespace dodiff::onnx_ops {

/// Whether an exporter, or a tool after it, has made the name up, as "onnx::MatMul_12".
bool isExportersName(std::string_view name);

/// The aliases that follow from the names of the nodes, and from those of the parameters beside a weight. They are
/// those of the floats, also for a weight that has been quantized.
AliasTable torchScriptAliases(const Wiring& wiring);

}  // namespace dodiff::onnx_ops
