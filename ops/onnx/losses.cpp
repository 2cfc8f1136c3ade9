#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addLosses(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
