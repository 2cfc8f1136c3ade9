#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

void addRandom(Translators& /*table*/) {}

}  // namespace dodiff::onnx_ops
