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
  /// Ones within the mask and zeros outside, in the value's type and shape.
  SDVariable indicator() const;
  /// Sums over the axes along which `operand` was broadcast, and narrows the mask with it.
  MaskedGradient summedTo(const SDVariable& operand) const;

  SDVariable value;
  /// A bool that broadcasts to the value's shape. Empty for everywhere.
  SDVariable mask;
  /// Whether the mask may be one of padding, which drops whole rows. Only such a mask is worth a matmul's search for
  /// those rows; that of an activation or a dropout drops scattered elements.
  bool mayDropRows = false;
  /// Whether the value is 0 outside the mask already.
  bool isApplied = false;
};

MaskedGradient operator+(const MaskedGradient& a, const MaskedGradient& b);

}  // namespace dodiff
