#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// A gradient on its way back through a graph, with the mask of the `where` ops that it came through.
///
/// Outside the mask the true gradient is 0, whatever `value` holds there: a branch that was not taken may have made
/// it NaN. The mask is applied only when it has to be, so a chain of elementwise ops pays for it once.
struct MaskedGradient {
  explicit operator bool() const { return static_cast<bool>(value); }
  /// The true gradient.
  SDVariable applied() const;
  /// The part of it where `condition` holds.
  MaskedGradient within(const SDVariable& condition) const;
  /// Sums over the axes along which `operand` was broadcast, and narrows the mask with it.
  MaskedGradient summedTo(const SDVariable& operand) const;

  SDVariable value;
  /// A bool that broadcasts to the value's shape. Empty for everywhere.
  SDVariable mask;
};

MaskedGradient operator+(const MaskedGradient& a, const MaskedGradient& b);

/// The gradient for each operand of a node, by its `doDiff`, given those of its results.
std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass);

}  // namespace dodiff
