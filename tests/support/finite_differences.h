#pragma once

#include <string>
#include <vector>

#include "tests/support/function.h"

namespace dodiff::test {

/// Compares `gradient`, which `gradientOf` made from `function`, with central differences along a random direction in
/// each floating-point input. Empty if they agree; otherwise it says where they differ.
/// The function must be smooth around its arguments. One that passes through f32 gets a longer step than one in f64.
std::string finiteDifferenceMismatch(const Function& function, const Function& gradient);

/// Such differences say nothing where a value is NaN or infinite.
bool allFinite(const Tensor& tensor);

/// The diagonal of each matrix of a batch. Those of a triangular factor tell whether it is singular.
std::vector<double> diagonalsOf(const Tensor& matrices);

/// Whether such differences can be trusted there: all is in f64 and finite, no factorization has equal values or a
/// pivot of 0, and they show no kink, jump or sharp bend.
bool isSmoothInF64(const Function& function, const Function& gradient);

}  // namespace dodiff::test
