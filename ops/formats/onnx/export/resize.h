#pragma once

#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {

// The rows of `resize` and `unresize`.
Variables resized(N n);
Variables unresized(N n);

}  // namespace dodiff::onnx_export
