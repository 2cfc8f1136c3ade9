#pragma once

#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>

// Images are [batch, channels, spatial...], with one or more spatial axes. How they lie in memory is the plan's choice.
// All these throw if the shapes do not fit, or if a window is larger than the padded image.

namespace dodiff::cnn {

enum class Padding : uint8_t {
  given,      ///< As `pads` says.
  same,       ///< The least that gives ceil(size / stride) results. An odd element goes at the end.
  sameLower,  ///< The same, with the odd element at the start.
};

/// A list has an item for each spatial axis, or one for all. Left empty, strides and dilations are 1 and pads 0.
struct ConvConfig {
  Sizes strides{};
  /// The zeros on both sides. Or twice as many items: those before each axis, then those after. Negative ones crop.
  Sizes pads{};
  Padding padding = Padding::given;
  Sizes dilations{};
  /// The channels form this many groups, each with filters of its own. One for each channel is a depthwise convolution.
  int64_t groups = 1;
  /// Sums the products themselves, so that whole numbers stay exact. Otherwise a plan may save multiplications by
  /// Winograd's method, whose rounding errors follow the largest weight of a 3x3 kernel.
  bool exact = false;
};

/// Cross-correlates x with the weights, [results, channels / groups, kernel...], and adds the bias, [results], if any.
DODIFF_API SDVariable conv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                           const ConvConfig& config = {});

/// The transpose of `conv` with the same weights, which here read [channels, results / groups, kernel...].
/// The result is the least image that `conv` turns into one of x's size, extended at its end by `outputPadding`.
/// With `Padding::same` it is `stride` times as large as x, and `outputPadding` throws.
DODIFF_API SDVariable deconv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                             const ConvConfig& config = {}, const Sizes& outputPadding = {});

/// The lists are as in `ConvConfig`, but strides that are left empty equal the kernel, and pads cannot be negative.
struct PoolConfig {
  Sizes kernel{};
  Sizes strides{};
  Sizes pads{};
  Padding padding = Padding::given;
  Sizes dilations{};
  /// Keeps a last window that overhangs the padding, unless it starts behind the image.
  bool ceilMode = false;
  /// Whether an average counts the padding as zeros.
  bool countIncludePad = false;
};

/// Padding never wins, and NaN always does. The first of equal maxima gets the gradient.
DODIFF_API SDVariable maxPooling(const SDVariable& x, const PoolConfig& config);
DODIFF_API SDVariable avgPooling(const SDVariable& x, const PoolConfig& config);
/// The p-norm of each window, for a finite p > 0. Its gradient at the origin is 0.
DODIFF_API SDVariable lpPooling(const SDVariable& x, double p, const PoolConfig& config);

struct Maxima {
  SDVariable values;
  /// i64 positions in the flattened x; -1 for a window that covers only padding.
  SDVariable indices;
};
DODIFF_API Maxima maxPoolWithArgmax(const SDVariable& x, const PoolConfig& config);

/// Zeros of these sizes, with each value at its index. Throws, when it runs, for an index that is out of range.
DODIFF_API SDVariable maxUnpooling(const Maxima& maxima, const IntList& sizes);

// These pool each channel whole. The spatial axes stay, with size 1.
DODIFF_API SDVariable globalAvgPooling(const SDVariable& x);
DODIFF_API SDVariable globalMaxPooling(const SDVariable& x);

// SameDiff's names. They also throw unless x has that many spatial axes.
DODIFF_API SDVariable conv1d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                             const ConvConfig& config = {});
DODIFF_API SDVariable conv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                             const ConvConfig& config = {});
DODIFF_API SDVariable conv3d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                             const ConvConfig& config = {});
DODIFF_API SDVariable maxPooling2d(const SDVariable& x, const PoolConfig& config);
DODIFF_API SDVariable avgPooling2d(const SDVariable& x, const PoolConfig& config);
DODIFF_API SDVariable maxPooling3d(const SDVariable& x, const PoolConfig& config);
DODIFF_API SDVariable avgPooling3d(const SDVariable& x, const PoolConfig& config);
DODIFF_API SDVariable deconv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                               const ConvConfig& config = {});
DODIFF_API SDVariable deconv3d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                               const ConvConfig& config = {});
/// `conv2d` with a group for each channel. The weights are [channels * multiplier, 1, height, width].
/// Throws unless the channels of x are a number.
DODIFF_API SDVariable depthWiseConv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias = {},
                                      const ConvConfig& config = {});
/// `depthWiseConv2d`, and then `conv2d` with `pointWeights`, [results, channels * multiplier, 1, 1], and the bias.
DODIFF_API SDVariable separableConv2d(const SDVariable& x, const SDVariable& depthWeights,
                                      const SDVariable& pointWeights, const SDVariable& bias = {},
                                      const ConvConfig& config = {});
/// Morphological dilation: the maximum of x + weights over each window, for weights [channels, height, width].
/// Padding never wins.
DODIFF_API SDVariable dilation2D(const SDVariable& x, const SDVariable& weights, const ConvConfig& config = {});

struct LrnConfig {
  /// How many channels the mean spans. Of an even number, more follow than precede.
  int64_t size = 5;
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;
};

/// x / (bias + alpha * m)^beta, where m is the mean of x² over the neighbouring channels, with zeros beyond the ends.
DODIFF_API SDVariable localResponseNormalization(const SDVariable& x, const LrnConfig& config = {});

}  // namespace dodiff::cnn
