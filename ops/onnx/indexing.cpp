#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addIndexing(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
