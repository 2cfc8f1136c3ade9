#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// A cotangent, with the mask of the `where` branches that it has come back through.
///
/// Outside the mask the true gradient is 0, whatever `value` holds there. Ordinary autodiff multiplies that 0 by the
/// derivative of the branch that was not taken, which gives NaN if that is not finite. So the mask travels with the
/// value, and is applied by selection, as late as possible: a chain of elementwise ops pays for it once.
struct MaskedGradient {
  explicit operator bool() const { return static_cast<bool>(value); }
  /// The true gradient: `value` within the mask, and 0 outside.
  SDVariable applied() const;
  /// Ones within the mask and zeros outside, in the value's type and shape.
  SDVariable indicator() const;
  /// Undoes the broadcast of `operand`: sums the value over those axes, and reduces the mask by `any`.
  MaskedGradient summedTo(const SDVariable& operand) const;
  /// The same for a value that has the operand's type only as long as assumed sizes hold, and then at no cost. With a
  /// mask, running throws if there was a broadcast after all.
  MaskedGradient summedToAssumed(const SDVariable& operand) const;

  SDVariable value;
  /// A bool array that broadcasts to the shape of the value. An empty handle means all true.
  SDVariable mask;
  /// Whether the mask may mark padding, and so drop whole rows. The gradient of a matmul looks for dropped rows only
  /// then; the mask of an activation or a dropout drops scattered elements, and is not worth that cost.
  bool mayDropRows = false;
  /// Whether the value is 0 outside the mask already.
  bool isApplied = false;
};

MaskedGradient operator+(const MaskedGradient& a, const MaskedGradient& b);

}  // namespace dodiff
