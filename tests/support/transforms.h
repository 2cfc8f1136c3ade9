#pragma once

// Forward mode and vmap of a function, and what they have to agree with.

#include <string>
#include <vector>

#include "tests/support/function.h"

namespace dodiff::test {

/// Adds the tangent of each floating-point output, and returns these as a function of the inputs and then of a seeded
/// direction for each floating-point one.
Function tangentOf(const Function& function);
/// The same, after the function's own outputs.
Function withTangents(const Function& function);

/// Empty if <J v, u> = <v, J' u>, for what `tangentOf` and `gradientOf` made from one function.
std::string transposeMismatch(const Function& tangent, const Function& gradient);

struct Batch {
  /// The `vmap` of a function, in the same graph.
  Function function;
  /// Its results, by one evaluation for each example.
  std::vector<Tensor> expected;
};

/// Maps the inputs for which `isMapped` holds over a few examples. These differ from the function's arguments as far as
/// that leaves them valid, and the shapes of the results as they are.
Batch batchOf(const Function& function, const std::vector<bool>& isMapped);

}  // namespace dodiff::test
