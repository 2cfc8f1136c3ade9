#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addNorms(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
