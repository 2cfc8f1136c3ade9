#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addTensors(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
