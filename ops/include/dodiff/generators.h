#pragma once

#include <dodiff/sdvariable.h>

// Values that are made from positions. At least one argument of each must be a variable, which says what graph is
// meant: `range(sizeAt(x, 0))`.

namespace dodiff {

/// The vector `start`, `start + step`, ... up to but not including `limit`. All three are scalars of one type.
/// Throws if `step` is 0 or any is not finite.
DODIFF_API SDVariable range(const Operand& start, const Operand& limit, const Operand& step = 1);
/// 0, 1, ... up to but not including `limit`.
DODIFF_API SDVariable range(const SDVariable& limit);
/// `count` evenly spaced floats, of which the first is `start` and, if there are more, the last is `stop`.
DODIFF_API SDVariable linspace(const Operand& start, const Operand& stop, const Operand& count);

/// One number, repeated to the shape in the integer vector `sizes`. Throws if `dtype` cannot hold it.
DODIFF_API SDVariable fill(const SDVariable& sizes, DType dtype, double value);
/// A matrix of zeros, with ones where the column is the row plus `diagonal`.
DODIFF_API SDVariable eye(const Operand& rows, const Operand& columns, DType dtype = DType::f32, int64_t diagonal = 0);
/// A new axis of size `depth`, with 1 at each index and 0 elsewhere. An index below 0 or from `depth` on gives zeros.
DODIFF_API SDVariable oneHot(const SDVariable& indices, const Operand& depth, int64_t axis = -1,
                             DType dtype = DType::f32);

namespace linalg {

/// The matrices in the last two axes, with zeros where the column is less than the row plus `diagonal`.
DODIFF_API SDVariable triu(const SDVariable& x, const Operand& diagonal = 0);
/// The same with zeros where it is greater.
DODIFF_API SDVariable tril(const SDVariable& x, const Operand& diagonal = 0);

}  // namespace linalg
}  // namespace dodiff
