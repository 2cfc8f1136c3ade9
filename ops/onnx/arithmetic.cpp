#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addArithmetic(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
