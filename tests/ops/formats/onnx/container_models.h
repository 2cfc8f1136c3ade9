#pragma once

// Small ONNX models with sequences and optionals, for tests and as seeds for fuzzing.

#include <string>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff::test {

struct ContainerModel {
  std::string name;
  /// For `onnxModel`. It takes x, f64[N,2], and the i64 scalar k, and gives y.
  std::string text;
  /// For x = [[1, 2], [3, 4], [5, 6]] and k = 1.
  Tensor expected;
};

const std::vector<ContainerModel>& containerModels();

/// The text of a model with these nodes. They may read `n`, which is N; `rows`, the sequence of x's rows; `empty`;
/// the scalars `zero`, `one`, `two` and `last`, which is -1; and the vectors `start` and `unit`, which are 0 and 1.
std::string containerModel(const std::string& nodes);

}  // namespace dodiff::test
