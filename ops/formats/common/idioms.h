#pragma once

// Forms of ops that TensorFlow has and that SameDiff took over from it.

#include <functional>

#include <dodiff/cnn.h>
#include <dodiff/slicing.h>

#include "ops/formats/common/foreign_node.h"

namespace dodiff::idioms {

/// The elements of a value that must not depend on the inputs. Throws if it does.
Sizes fixedIntegers(const SDVariable& list);
int64_t fixedInteger(const SDVariable& scalar);

enum class Channels : uint8_t { first, last };

inline int64_t axisOf(Channels channels) { return channels == Channels::first ? 1 : -1; }

/// Applies a builder for images with their channels first to one of that rank.
SDVariable onImage(const SDVariable& x, size_t rank, Channels channels,
                   const std::function<SDVariable(const SDVariable&)>& builder);
/// Turns weights [kernel..., a, b] of that rank into [b, a, kernel...].
SDVariable kernelLast(const SDVariable& weights, size_t rank);
/// For x with its channels first, and weights [multiplier, channels, kernel...].
SDVariable depthwiseConv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                         cnn::ConvConfig config);
/// x / (bias + alpha * s)^beta, where s is the sum of x² over `radius` channels to each side. The channels are last.
SDVariable localResponse(const SDVariable& x, int64_t radius, double bias, double alpha, double beta);

/// Bit i of each tells something about item i of a slice's bounds.
struct SliceMasks {
  /// That bound is left out.
  int64_t begin;
  int64_t end;
  /// The item is Python's `...`, `None`, or a single index.
  int64_t ellipsis;
  int64_t newAxis;
  int64_t shrink;
};
SDVariable maskedSlice(const SDVariable& x, const SDVariable& begin, const SDVariable& end, const Sizes& strides,
                       const SliceMasks& masks);
/// The node's last input is the axis, and the others are the parts.
SDVariable concatWithAxisLast(const ForeignNode& n);
/// One of the sizes may be -1, for all that is left.
Variables splitWithRest(const SDVariable& x, const SDVariable& sizes, int64_t axis);

/// `pairs` is [axes, 2]: how much to add before and after each.
SDVariable padByPairs(const SDVariable& x, const SDVariable& pairs, const PadOptions& options);
/// Mirrors at the edges, which repeats the outer elements.
SDVariable padSymmetrically(const SDVariable& x, const SDVariable& pairs);

/// `where`, except that a vector of conditions picks along the first axis.
SDVariable selectRows(const SDVariable& condition, const SDVariable& a, const SDVariable& b);
/// 0 where b is.
SDVariable divideOrZero(const SDVariable& a, const SDVariable& b);

}  // namespace dodiff::idioms
