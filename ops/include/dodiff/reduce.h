#pragma once

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// Whether reduced axes stay, with size 1.
enum class KeepDims : uint8_t { no, yes };

DODIFF_API SDVariable sum(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
DODIFF_API SDVariable prod(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The mean of no floats is NaN. That of integers is truncated.
DODIFF_API SDVariable mean(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// NaN if any element is; -infinity, or the least integer, for none. Ties share the gradient equally.
DODIFF_API SDVariable max(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
DODIFF_API SDVariable min(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The Euclidean norm. Its gradient at the origin is 0.
DODIFF_API SDVariable norm2(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The sum of the absolute values.
DODIFF_API SDVariable norm1(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The sum of the squares.
DODIFF_API SDVariable squaredNorm(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// The largest absolute value; 0 for none.
DODIFF_API SDVariable normMax(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// log(sum(exp(x))) without overflow; -infinity for none. Where it is infinite, the elements that equal it share the
/// gradient.
DODIFF_API SDVariable logSumExp(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);

/// The sum of the squared distances from the mean, over the number of elements less `correction`.
/// A correction of 1 gives the unbiased estimate from a sample.
DODIFF_API SDVariable variance(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no,
                               double correction = 0);
/// The root of that. Its gradient is 0 where the variance is.
DODIFF_API SDVariable standardDeviation(const SDVariable& x, const Axes& axes = Axes::all(),
                                        KeepDims keep = KeepDims::no, double correction = 0);

/// Whether any element is not zero, as bool.
DODIFF_API SDVariable any(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// Whether no element is zero, as bool.
DODIFF_API SDVariable all(const SDVariable& x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);

/// Scales each slice along `axes` whose Euclidean norm exceeds `limit` down to that norm.
DODIFF_API SDVariable clipByNorm(const SDVariable& x, const Operand& limit, const Axes& axes = Axes::all());

}  // namespace dodiff
