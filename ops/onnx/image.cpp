#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addImage(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
