#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addSignal(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
