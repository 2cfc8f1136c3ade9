#pragma once

// Small models for the ops that ONNX's backend suite leaves out. They are also seeds for fuzzing.

#include <string>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff::test {

struct KnownResult {
  /// For `onnxModel`. The only input is x, and the only output y.
  std::string text() const;

  /// May begin with initializers, in angle brackets.
  std::string body;
  Tensor x;
  Tensor y;
  int opset = 22;
};

/// The ops of ai.onnx.ml, of the first opsets, and of com.microsoft.
std::vector<KnownResult> knownResults();

}  // namespace dodiff::test
