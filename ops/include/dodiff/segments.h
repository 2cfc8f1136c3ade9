#pragma once

#include <vector>

#include <dodiff/sdvariable.h>

// Ops that sort the slices of x into numbered groups. `ids` holds an integer for each slice: its shape is that of the
// first axes of x. Running throws for one that is not the number of a group.

namespace dodiff {

// These reduce each of `count` groups, and list the results along axis 0. For an empty group the two means give 0,
// and the others what the reduction of that name gives for no elements.
DODIFF_API SDVariable unsortedSegmentSum(const SDVariable& x, const SDVariable& ids, const Operand& count);
DODIFF_API SDVariable unsortedSegmentProd(const SDVariable& x, const SDVariable& ids, const Operand& count);
DODIFF_API SDVariable unsortedSegmentMax(const SDVariable& x, const SDVariable& ids, const Operand& count);
DODIFF_API SDVariable unsortedSegmentMin(const SDVariable& x, const SDVariable& ids, const Operand& count);
DODIFF_API SDVariable unsortedSegmentMean(const SDVariable& x, const SDVariable& ids, const Operand& count);
/// The sum, over the root of the number of slices.
DODIFF_API SDVariable unsortedSegmentSqrtN(const SDVariable& x, const SDVariable& ids, const Operand& count);

// The sizes of the results below depend on the data, so what follows them is planned anew for each size that occurs.

// The same up to the largest id. The ids need not be sorted. An empty group gives 1 as its product, and else 0.
DODIFF_API SDVariable segmentSum(const SDVariable& x, const SDVariable& ids);
DODIFF_API SDVariable segmentProd(const SDVariable& x, const SDVariable& ids);
DODIFF_API SDVariable segmentMax(const SDVariable& x, const SDVariable& ids);
DODIFF_API SDVariable segmentMin(const SDVariable& x, const SDVariable& ids);
DODIFF_API SDVariable segmentMean(const SDVariable& x, const SDVariable& ids);

/// The slices of each of `count` groups, in their order, along axis 0.
DODIFF_API std::vector<SDVariable> dynamicPartition(const SDVariable& x, const SDVariable& ids, int64_t count);
/// Puts each slice of `parts[i]` at the place along axis 0 that `ids[i]` has for it. Of several for one place the last
/// stays, and a place without any holds zeros.
DODIFF_API SDVariable dynamicStitch(const std::vector<SDVariable>& ids, const std::vector<SDVariable>& parts);

}  // namespace dodiff
