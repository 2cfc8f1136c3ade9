#include <dodiff/linalg.h>

#include "ops/formats/onnx/translators/translators.h"

namespace dodiff::onnx_ops {

void addLinalg(Translators& table) {
  table.add("Det", "determinant", linalg::matrixDeterminant);
  table.add("com.microsoft.Inverse", "solve", linalg::matrixInverse);
}

}  // namespace dodiff::onnx_ops
