#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addRecurrent(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
