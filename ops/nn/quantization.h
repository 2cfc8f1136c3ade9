#pragma once

// A quantized integer q stands for the number (q - zero) * scale. Gradients pass straight through the rounding: such an
// integer has a gradient in f32, and the rules of the ops that read it see it as f32.

#include "graph/op_def.h"

namespace dodiff {

/// (x, scale, zero point), with the attributes of `ScaleLayout`. The result has the zero point's type.
extern const OpDef kQuantize;
/// (integers, scale, zero point), with the same attributes, and the result's type in `to`.
extern const OpDef kDequantize;
/// (x). Gives u8 values, their scale and their zero point, for the range of x and 0.
extern const OpDef kDynamicQuantize;

/// Which elements share a scale and a zero point. A single number serves all. Otherwise a vector has one for each slice
/// along the axis or, with blocks, an array of the values' rank has one for each block along it.
struct ScaleLayout {
  int64_t axis = 1;
  int64_t blockSize = 0;
};

/// Rounds ties to even, and saturates.
SDVariable quantize(const SDVariable& x, const SDVariable& scale, const SDVariable& zero, const ScaleLayout& layout);
SDVariable dequantize(const SDVariable& integers, const SDVariable& scale, const SDVariable& zero,
                      const ScaleLayout& layout, DType to);

/// Whether a scale or a zero point is known to be one number.
bool isSingle(const SDVariable& parameter);
/// A scale or a zero point, shaped to broadcast against x.
SDVariable spreadOver(const SDVariable& parameter, const SDVariable& x, const ScaleLayout& layout);
/// Whether these integers are known, and all 0.
bool isAllZero(const SDVariable& integers);
/// The zero point or, for an empty handle, a 0 of that type beside x.
SDVariable zeroPointOr(const SDVariable& zero, const SDVariable& x, DType dtype);

/// The integers less a zero point that broadcasts against them, in f32.
SDVariable centred(const SDVariable& x, const SDVariable& zero);

/// The operands of a `dequantize` node.
struct Dequantized {
  /// Absent if x is no result of one.
  static std::optional<Dequantized> of(const SDVariable& x);

  SDVariable integers;
  SDVariable scale;
  SDVariable zero;
  /// Along which the scale or the zero point varies.
  std::optional<int64_t> axis;
  int64_t blockSize = 0;
};

/// A gradient rule: that of a formula which stands for the op, but does not round.
std::function<Variables(const GradContext&)> gradientOf(std::function<SDVariable(const BuildContext&)> formula);

}  // namespace dodiff
