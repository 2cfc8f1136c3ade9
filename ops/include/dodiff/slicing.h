#pragma once

#include <vector>

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// NumPy's `x[begin:end:stride]` along each of `axes`, by default the first ones.
/// Negative bounds count from the end, and bounds past either end are clamped.
DODIFF_API SDVariable stridedSlice(const SDVariable& x, const IntList& begin, const IntList& end,
                                   const IntList& strides, const Axes& axes = Axes::all());

/// Joins values that differ only in their size along `axis`.
DODIFF_API SDVariable concat(const std::vector<SDVariable>& parts, int64_t axis);

}  // namespace dodiff
