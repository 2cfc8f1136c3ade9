#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addContrib(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
