#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addCnn(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
