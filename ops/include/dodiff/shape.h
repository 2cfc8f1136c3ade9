#pragma once

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// The sizes of x, as an i64 vector.
DODIFF_API SDVariable shape(const SDVariable& x);
/// The size of one axis, as an i64 scalar.
DODIFF_API SDVariable sizeAt(const SDVariable& x, int64_t axis);
/// The number of elements, as an i64 scalar.
DODIFF_API SDVariable size(const SDVariable& x);

/// The same value under a new name.
DODIFF_API SDVariable identity(const SDVariable& x);
/// The same elements in row-major order. One size may be -1, for whatever is left.
DODIFF_API SDVariable reshape(const SDVariable& x, const IntList& sizes);
/// Inserts axes of size 1, at these positions in the result.
DODIFF_API SDVariable expandDims(const SDVariable& x, const IntList& axes);
/// Removes these axes, which must have size 1; by default, all that do.
DODIFF_API SDVariable squeeze(const SDVariable& x, const Axes& axes = Axes::all());
/// Axis i of the result is axis `axes[i]` of x.
DODIFF_API SDVariable permute(const SDVariable& x, const std::vector<int64_t>& axes);
/// Reverses the axes.
DODIFF_API SDVariable transpose(const SDVariable& x);
/// Repeats x to the shape that it and `sizes` broadcast to.
DODIFF_API SDVariable broadcastTo(const SDVariable& x, const IntList& sizes);

DODIFF_API SDVariable zerosLike(const SDVariable& x);
DODIFF_API SDVariable onesLike(const SDVariable& x);

}  // namespace dodiff
