#pragma once

#include <vector>

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// NumPy's `x[begin:end:stride]` along each of `axes`, by default the first ones.
/// Negative bounds count from the end, and bounds past either end are clamped.
DODIFF_API SDVariable stridedSlice(const SDVariable& x, const IntList& begin, const IntList& end,
                                   const IntList& strides, const Axes& axes = Axes::all());

/// `length` slices along `axis` from the integer scalar `start`, which counts from the end if it is negative.
/// Unlike `stridedSlice`, one plan serves every start, and running throws if the slices are not all there.
DODIFF_API SDVariable dynamicSlice(const SDVariable& x, const SDVariable& start, const Operand& length, int64_t axis);

/// The elements in the opposite order along each of `axes`.
DODIFF_API SDVariable reverse(const SDVariable& x, const Axes& axes = Axes::all());
/// Reverses the first `lengths[i]` steps of each sequence i, and leaves its other steps in place.
/// Running throws if a length exceeds the number of steps.
DODIFF_API SDVariable reverseSequence(const SDVariable& x, const SDVariable& lengths, int64_t timeAxis = 1,
                                      int64_t batchAxis = 0);

/// Joins values that differ only in their size along `axis`.
DODIFF_API SDVariable concat(const std::vector<SDVariable>& parts, int64_t axis);
/// Joins values of one shape along a new axis, which has this position in the result.
DODIFF_API SDVariable stack(const std::vector<SDVariable>& parts, int64_t axis = 0);

/// Cuts x into `count` equal parts along `axis`. If the size does not divide, it is rounded up and the last part is
/// what is left. Throws if the others need more than there is.
DODIFF_API std::vector<SDVariable> split(const SDVariable& x, int64_t count, int64_t axis = 0);
/// Cuts x into parts of these sizes, which add up to that of `axis`. Their number must be known.
DODIFF_API std::vector<SDVariable> splitV(const SDVariable& x, const IntList& sizes, int64_t axis = 0);
/// The inverse of `stack`. Throws unless the size of `axis` is a number.
DODIFF_API std::vector<SDVariable> unstack(const SDVariable& x, int64_t axis = 0);

/// `repeats[i]` copies of x, one after the other, along each axis i.
DODIFF_API SDVariable tile(const SDVariable& x, const IntList& repeats);

/// What `pad` adds. The examples put two elements before 1 2 3.
enum class PadMode : uint8_t {
  constant,  ///< 0 0 1 2 3
  reflect,   ///< 3 2 1 2 3
  edge,      ///< 1 1 1 2 3
  wrap,      ///< 2 3 1 2 3
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The scalar that `PadMode::constant` adds.
  Operand value = 0;
  Axes axes = Axes::all();
};

namespace nn {

/// Adds `before[i]` and `after[i]` elements at the two ends of each axis i of the options.
/// A negative number removes elements, before any are added.
DODIFF_API SDVariable pad(const SDVariable& x, const IntList& before, const IntList& after,
                          const PadOptions& options = {});

}  // namespace nn

/// How the channels of an image with depth are grouped.
enum class BlockOrder : uint8_t {
  blocksFirst,    ///< By the place in the block, then by channel. ONNX calls it DCR.
  channelsFirst,  ///< By channel, then by the place in the block, as PyTorch's `pixel_shuffle` has it.
};

namespace cnn {

/// Turns [n, c * block * block, h, w] into [n, c, h * block, w * block].
DODIFF_API SDVariable depthToSpace(const SDVariable& x, int64_t block, BlockOrder order = BlockOrder::blocksFirst);
/// The inverse of `depthToSpace`.
DODIFF_API SDVariable spaceToDepth(const SDVariable& x, int64_t block, BlockOrder order = BlockOrder::blocksFirst);

}  // namespace cnn
}  // namespace dodiff
