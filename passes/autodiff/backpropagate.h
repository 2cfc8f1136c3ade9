#pragma once

#include <vector>

#include "passes/autodiff/masked_gradient.h"
#include "passes/autodiff/padding_tests.h"

namespace dodiff {

/// The vector-Jacobian product (VJP) of one node: given the cotangents of its results, returns those of its operands,
/// by the op's `doDiff`. It also propagates their masks, where the kind of op tells which operand elements reach the
/// unmasked results. At any other op, the masks are applied and end.
std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass,
                                          PaddingTests& paddingTests);

}  // namespace dodiff
