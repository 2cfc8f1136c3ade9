#pragma once

// Rules that keep the masks of a backward pass as small as what they tell: one element for a row that is dropped whole.

#include "passes/rewrite/rewrite.h"

namespace dodiff {

/// x > 0 -> broadcast(mask), where x is made of a mask's ones and zeros by broadcasts, views and sums of repeats.
Variables narrowMask(const Site& site);

/// a | b -> a, where b is a, or is made of slices of a.
Variables absorbMask(const Site& site);

/// isNaN(softmax(x)) -> broadcast(isNaN(total)): the weights of a row are all NaN, or none is. A test that only
/// guards the weights themselves is left for flash attention to find.
Variables testSoftmaxByRows(const Site& site);

}  // namespace dodiff
