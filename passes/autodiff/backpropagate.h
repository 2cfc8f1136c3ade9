#pragma once

#include <vector>

#include "passes/autodiff/masked_gradient.h"

namespace dodiff {

/// The gradient for each operand of a node, by its `doDiff`, given those of its results. Each has the mask of the
/// operand's elements that the results within their masks depend on, as far as the kind of op tells.
std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass);

}  // namespace dodiff
