#pragma once

#include <optional>

#include <dodiff/sdvariable.h>

// Indices are integers of any type. A negative one counts from the end, and one that is out of range throws when the
// graph runs. Where an element is picked more than once, its gradients add up.

namespace dodiff {

/// The slices of x at `indices` along `axis`, as NumPy's `take`. The axes of `indices` take the place of that axis.
DODIFF_API SDVariable gather(const SDVariable& x, const SDVariable& indices, int64_t axis = 0);
/// One element for each index: the one at the index's own position, but at the index along `axis`.
/// `indices` has the rank of x, and along the other axes at most its sizes.
DODIFF_API SDVariable gatherElements(const SDVariable& x, const SDVariable& indices, int64_t axis);
/// One slice for each vector along the last axis of `indices`, which indexes the first axes of x.
/// With `batchDims`, both start with that many equal axes, and the vectors index the axes after those.
DODIFF_API SDVariable gatherNd(const SDVariable& x, const SDVariable& indices, int64_t batchDims = 0);

/// How a scatter combines an element with the updates that are sent to it.
enum class ScatterMode : uint8_t {
  replace,  ///< The last update stays, and it alone gets a gradient.
  add,
  mul,
  max,  ///< NaN if any is. Ties share the gradient equally.
  min,
};

// Each returns x with `updates` sent to the places that the gather of the same name reads.
// `updates` has the shape of that gather's result.
DODIFF_API SDVariable scatter(const SDVariable& x, const SDVariable& indices, const SDVariable& updates,
                              int64_t axis = 0, ScatterMode mode = ScatterMode::replace);
DODIFF_API SDVariable scatterElements(const SDVariable& x, const SDVariable& indices, const SDVariable& updates,
                                      int64_t axis, ScatterMode mode = ScatterMode::replace);
DODIFF_API SDVariable scatterNd(const SDVariable& x, const SDVariable& indices, const SDVariable& updates,
                                ScatterMode mode = ScatterMode::replace);

// The sizes of the results below depend on the data, so what follows them is planned anew for each size that occurs.

/// The positions of the elements that are not 0, in row-major order, as i64[count, rank].
DODIFF_API SDVariable nonzero(const SDVariable& x);
/// The slices along `axis` for which the bool vector `keep` holds. Those past its end are dropped.
DODIFF_API SDVariable compress(const SDVariable& x, const SDVariable& keep, int64_t axis = 0);
/// NumPy's `x[mask]`, for a bool `mask` with the shape of the first axes of x. They become one axis.
DODIFF_API SDVariable booleanMask(const SDVariable& x, const SDVariable& mask);

struct UniqueOptions {
  /// Compares whole slices along this axis. Without one, x is taken as a vector of its elements.
  std::optional<int64_t> axis = std::nullopt;
  /// Ascending, with NaN last; otherwise in the order in which they first occur.
  bool sorted = true;
};

struct Unique {
  SDVariable values;
  /// For each value, where it first occurs in x. That element gets its gradient.
  SDVariable indices;
  /// For each element or slice of x, its place among the values.
  SDVariable inverse;
  /// For each value, how often it occurs.
  SDVariable counts;
};

/// The different elements or slices of x, and i64 vectors about them. All NaNs count as one value.
DODIFF_API Unique unique(const SDVariable& x, const UniqueOptions& options = {});

}  // namespace dodiff
