#pragma once

// A row's graph, built for one choice of input values and one way of declaring them.

#include <vector>

#include <dodiff/samediff.h>

#include "tests/ops/case.h"
#include "tests/support/function.h"
#include "tests/support/size_values.h"

namespace dodiff::test {

/// Enough elements for a kernel to use vectors and threads.
inline constexpr int64_t kLargeCount = 70'000;

/// A value for each input, with small sizes for the names.
std::vector<Tensor> smallInputs(const Case& row);

/// The same, with sizes at which the largest value in the graph has `kLargeCount` elements or somewhat more.
/// Empty if the row names no size.
std::vector<Tensor> largeInputs(const Case& row);

/// The floating-point types that the row's f32 inputs are tried in, f32 first.
std::vector<DType> floatTypesOf(const Case& row);

/// The values, with those of the row's f32 inputs converted to `dtype`.
std::vector<Tensor> retyped(const Case& row, std::vector<Tensor> values, DType dtype);

/// How the inputs that are not constants enter the graph.
enum class Declaration : uint8_t {
  numbers,          ///< As placeholders whose sizes are numbers.
  nameForEachAxis,  ///< As placeholders with a name of its own for each axis.
  nameForEachSize,  ///< As placeholders in which equal sizes share a name.
  weights,          ///< The first as a placeholder, and the others as variables.
};

class Trial {
 public:
  Trial(const Case& row, const std::vector<Tensor>& values, Declaration declaration = Declaration::numbers);

  const SameDiff& sameDiff() const { return sameDiff_; }
  const SizeValues& sizeValues() const { return sizeValues_; }
  /// From the inputs that are fed to the builder's results.
  const Function& function() const { return function_; }
  /// The same, followed by the gradients for random incoming ones if it is differentiable.
  Function withGradients() const;
  /// Compiles and runs a function of this graph.
  std::vector<Tensor> runOptimized(const Function& function, Kernels kernels = Kernels::automatic) const;

 private:
  SDVariable declare(const Input& input, const Tensor& value, const std::string& name, Declaration declaration);

  mutable SameDiff sameDiff_;
  SizeValues sizeValues_;
  Function function_;
};

}  // namespace dodiff::test
