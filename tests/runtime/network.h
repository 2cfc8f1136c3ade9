#pragma once

#include <string>
#include <vector>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// A graph on seeded values, for tests of the kernels that plans choose.
struct Network {
  SDVariable input(const Sizes& sizes);
  SDVariable input(const Tensor& value);
  SDVariable weights(const Sizes& sizes);

  /// The result, and its gradients for a random incoming one.
  std::vector<SDVariable> withGradients(const SDVariable& result, const std::vector<SDVariable>& operands);

  /// Checks that plans for one, two and three threads give what the plain implementations do, up to rounding.
  void check(const std::vector<SDVariable>& outputs, CompileOptions options = {});
  /// The first word of each kernel's implementation, such as "Winograd copy oneDNN".
  std::string kernels(const std::vector<SDVariable>& outputs, const CompileOptions& options = {});
  /// The bytes of the weights in the form in which the plan keeps them.
  int64_t weightBytes(const std::vector<SDVariable>& outputs);

  /// Of the random inputs and weights.
  DType dtype = DType::f32;
  SameDiff sd;
  TensorMap feeds;
  uint64_t seed = 0;
};

}  // namespace dodiff::test
