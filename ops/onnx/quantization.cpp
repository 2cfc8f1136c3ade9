#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addQuantization(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
