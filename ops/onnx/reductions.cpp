#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addReductions(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
