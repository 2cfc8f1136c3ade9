#pragma once

#include <dodiff/reduce.h>
#include <dodiff/sdvariable.h>

// Ops that depend on the order of the elements along one axis. The indices that they return are i64.

namespace dodiff {

/// NaN counts as larger than any number. In both orders, equal elements stay as they came.
enum class SortOrder : uint8_t { ascending, descending };

struct Sorted {
  SDVariable values;
  /// Where along the axis each value was.
  SDVariable indices;
};

DODIFF_API Sorted sort(const SDVariable& x, int64_t axis = -1, SortOrder order = SortOrder::ascending);
/// The first `k` of `sort`: by default the largest. `k` is one integer, and throws if the axis is shorter.
DODIFF_API Sorted topK(const SDVariable& x, const Operand& k, int64_t axis = -1,
                       SortOrder order = SortOrder::descending);

/// Which of several equal elements is meant.
enum class Tie : uint8_t { first, last };

/// Where `max` and `min` find their results: at a NaN, if there is one. They throw if the axis is empty.
DODIFF_API SDVariable argmax(const SDVariable& x, int64_t axis, KeepDims keep = KeepDims::no, Tie tie = Tie::first);
DODIFF_API SDVariable argmin(const SDVariable& x, int64_t axis, KeepDims keep = KeepDims::no, Tie tie = Tie::first);

struct CumulativeOptions {
  /// Leaves each element out of its own result, so the first is 0 for sums and 1 for products.
  bool exclusive = false;
  /// Runs from the end of the axis to its start.
  bool reverse = false;
};

/// Running sums along `axis`, which is one integer.
DODIFF_API SDVariable cumsum(const SDVariable& x, const Operand& axis, const CumulativeOptions& options = {});
/// Running products. Their derivatives divide by nothing, so they are right at zeros.
DODIFF_API SDVariable cumprod(const SDVariable& x, const Operand& axis, const CumulativeOptions& options = {});

}  // namespace dodiff
