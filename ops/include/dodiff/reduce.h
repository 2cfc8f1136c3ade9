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

/// Scales each slice along `axes` whose Euclidean norm exceeds `limit` down to that norm.
DODIFF_API SDVariable clipByNorm(const SDVariable& x, const Operand& limit, const Axes& axes = Axes::all());

}  // namespace dodiff
