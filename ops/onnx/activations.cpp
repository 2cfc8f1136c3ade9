#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addActivations(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
