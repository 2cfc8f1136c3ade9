#pragma once

#include <optional>
#include <vector>

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

// Ops that lay elements out anew, made of gathers, scatters and slices.

namespace dodiff {

/// The block of these sizes from `begin` on, along the first axes. A size of -1 takes the rest of its axis.
/// Throws unless the block is all there.
DODIFF_API SDVariable slice(const SDVariable& x, const IntList& begin, const IntList& sizes);

/// NumPy's `repeat`: each slice along `axis`, `counts` times in a row. That is one integer, or a vector with one for
/// each slice; then the result's size depends on the data. A negative count throws.
DODIFF_API SDVariable repeat(const SDVariable& x, const Operand& counts, int64_t axis);

/// A new last axis of size `length`, by default the largest of the integers, with 1 at the positions below each.
DODIFF_API SDVariable sequenceMask(const SDVariable& lengths, const std::optional<Operand>& length = {},
                                   DType dtype = DType::boolean);

/// `background` in a shape of these sizes, with `values`, which broadcast, at the positions in the rows of `indices`.
DODIFF_API SDVariable sparseToDense(const SDVariable& indices, const IntList& sizes, const SDVariable& values,
                                    const Operand& background = 0);

/// Where each of 0, 1, ... stands in the integer vector. Running throws unless each stands there once.
DODIFF_API SDVariable invertPermutation(const SDVariable& permutation);

struct ListDifference {
  SDVariable values;
  /// Where in the vector each value was, as i64.
  SDVariable indices;
};

/// The elements of the vector x that the vector `others` lacks, in their order. Their number depends on the data.
DODIFF_API ListDifference listDiff(const SDVariable& x, const SDVariable& others);

enum class GridIndexing : uint8_t {
  cartesian,  ///< The first vector runs along axis 1, and the second along axis 0.
  matrix,     ///< Vector i runs along axis i.
};

/// NumPy's `meshgrid`: each vector, repeated to the shape that has an axis for each.
DODIFF_API std::vector<SDVariable> meshgrid(const std::vector<SDVariable>& vectors,
                                            GridIndexing indexing = GridIndexing::cartesian);

namespace cnn {

/// Pads x, [batch, channels, spatial...], and moves the places within each block into the batch, where they count
/// slower than the examples. `blocks` has a size for each spatial axis, and `pads` is as in `ConvConfig`.
DODIFF_API SDVariable spaceToBatch(const SDVariable& x, const Sizes& blocks, const Sizes& pads = {});
/// The inverse of `spaceToBatch`.
DODIFF_API SDVariable batchToSpace(const SDVariable& x, const Sizes& blocks, const Sizes& crops = {});

}  // namespace cnn
}  // namespace dodiff
