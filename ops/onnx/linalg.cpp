#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addLinalg(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
