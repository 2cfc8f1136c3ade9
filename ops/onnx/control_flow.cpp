#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addControlFlow(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
