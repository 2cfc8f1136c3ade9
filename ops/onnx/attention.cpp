#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addAttention(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
