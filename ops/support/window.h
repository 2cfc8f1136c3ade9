#pragma once

// The geometry that convolution and pooling share: a window that slides over the spatial axes of an image.

#include <vector>

#include <dodiff/cnn.h>

#include "graph/op_def.h"

namespace dodiff {

/// The indices from `begin` up to `end`.
struct Interval {
  int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;

  int64_t begin;
  int64_t end;
};

/// How a window moves along one axis.
struct Slide {
  /// Where a tap of the window for one result lies in the image. It may lie outside.
  int64_t position(int64_t result, int64_t tap) const { return (result * stride) + (tap * dilation) - before; }
  /// The taps of one result's window that lie within `positions`.
  Interval tapsWithin(int64_t result, Interval positions) const;
  Interval tapsInside(int64_t result) const { return tapsWithin(result, {0, image}); }
  /// The results for which this tap lies inside the image.
  Interval resultsInside(int64_t tap) const;

  int64_t image = 1;
  int64_t results = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// The padding.
  int64_t before = 0;
  int64_t after = 0;
};

/// One for each spatial axis.
using Window = std::vector<Slide>;

/// One member of each slide, such as `&Slide::kernel`.
Sizes listOf(const Window& window, int64_t Slide::* member);

/// Neighbouring results of one channel, and what one tap reads for them. All three count in row-major order.
struct TapRun {
  int64_t tap;
  int64_t firstResult;
  int64_t firstPosition;
  int64_t length;
  /// From one position to the next.
  int64_t step;
};

/// All pairs of a result and a position that the window connects, by rising tap.
/// Throws if they would pass the limit on memory.
std::vector<TapRun> tapRunsOf(const Window& window);

/// What a node's attributes say about its window. It throws for any that make no sense.
class WindowRule {
 public:
  /// For images of that rank.
  WindowRule(const Attributes& attributes, size_t rank);

  /// Goes on over a last window that starts in the image and ends behind the padding.
  void allowOverhang(const Sizes& kernel);

  // These take and return spatial sizes.
  Shape resultSizes(const Shape& image, const Shape& kernel) const;
  /// The least image with these results; for "same" padding, the largest.
  Shape imageSizes(const Shape& results, const Shape& kernel) const;
  Window resolve(const Sizes& image, const Sizes& kernel) const;

 private:
  Dim spanOf(size_t axis, const Dim& kernel) const;

  cnn::Padding padding_;
  Window slides_;
  Sizes overhangs_;
};

/// The attributes that `WindowRule` reads. With empty lists they are the schema.
Attributes windowAttributes(const Sizes& strides, const Sizes& pads, cnn::Padding padding, const Sizes& dilations);

/// A list with an item for each axis, one for all, or none for `fallback`. Throws if it has others, or huge ones.
Sizes forEachAxis(std::string_view name, const Sizes& list, size_t axes, int64_t fallback);
/// The pads before each axis, then those after.
Sizes forEachSide(const Sizes& pads, size_t axes);

/// x itself. Throws if it is known to have another number of spatial axes.
const SDVariable& withSpatialAxes(const SDVariable& x, int64_t axes);

template <class List>
List spatialPart(const List& sizes) {
  return {sizes.begin() + 2, sizes.end()};
}

/// [batch, channels, spatial...].
Shape imageShape(const Dim& batch, const Dim& channels, Shape spatial);

}  // namespace dodiff
