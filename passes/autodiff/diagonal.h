#pragma once

// A linear map often keeps rows apart, as the examples of a batch or the residuals of a fit. Row i of a value then
// moves only with row i of the input, so one pass on the whole input serves all rows, until something sums over them.
// This is the compression of a block-diagonal Jacobian.

#include "ops/control_flow/trace.h"

namespace dodiff {

struct RowImages {
  /// For each row along axis 0: what the map makes of the input with all other rows zeroed.
  SDVariable images;
  /// The numbers of elements, for one row, of the values that had to be held for each row.
  std::vector<Dim> denseCounts;
  /// Those of the values that all rows share and that these were computed from, such as weights.
  std::vector<Dim> sharedCounts;
};

/// `map` has one parameter and one result, and takes zeros to zeros. `axis` of the input holds the rows. Throws if the
/// map has regions or sizes that are not known.
RowImages mapEachRow(const Closure& map, const SDVariable& input, int64_t axis);

}  // namespace dodiff
