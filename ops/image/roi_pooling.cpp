#include "ops/image/roi_pooling.h"

#include <algorithm>
#include <cmath>

#include <dodiff/indexing.h>

#include "graph/tensor/convert.h"
#include "ops/image/interpolation_taps.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/window.h"

namespace dodiff {
namespace {

using image::Border;
using image::RoiOptions;

/// Regions of interest (ROIs): boxes in a batch of images, each divided into bins.
class RoiBatch {
 public:
  /// `x` has its channels last.
  RoiBatch(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows, int64_t columns)
      : x_(widened(x)), count_(sizeAt(boxes, 0)), rows_(rows), columns_(columns) {
    expectShape("the boxes", boxes, {Dim::unknown(), 4}, "[boxes, 4]");
    if (rows < 1 || columns < 1) fail("a box cannot have {} by {} bins", rows, columns);
    if (!isFloat(x.dataType())) fail("boxes are sampled from floats, not from {}", typeOf(x));
    boxes_ = reshape(castTo(boxes, x_.dataType()), joinSizes({count_, 1, 4}));
    images_ = castTo(gather(iota(sizeAt(x, 0)), reshape(images, joinSizes({count_, 1, 1}))), DType::i32);
  }

  /// One coordinate of each box: [boxes, 1].
  SDVariable coordinate(int64_t index) const { return component(boxes_, index); }
  SDVariable height() const { return sizeAt(x_, 1); }
  SDVariable width() const { return sizeAt(x_, 2); }

  /// All pairs of the taps `down`, [taps, boxes, rows], and `across`, [taps, boxes, columns].
  Taps crossed(const Taps& down, const Taps& across) const {
    const Taps rows = rearranged(down, [](const SDVariable& table) { return expandDims(table, {1, 4}); });
    const Taps columns = rearranged(across, [](const SDVariable& table) { return expandDims(table, {0, 3}); });
    const SDVariable sizes =
        joinSizes({sizeAt(down.indices, 0) * sizeAt(across.indices, 0), count_ * rows_ * columns_});
    return rearranged(merged(merged({images_}, rows, height()), columns, width()),
                      [&](const SDVariable& table) { return reshape(table, sizes); });
  }

  /// [boxes, rows, columns, channels].
  SDVariable sums(const Taps& taps) const { return reshape(read(taps), binSizes()); }
  SDVariable maxima(const Taps& taps) const {
    return max(reshape(read(separated(taps)), joinSizes({sizeAt(taps.indices, 0), binSizes()})), {0});
  }

 private:
  SDVariable binSizes() const { return joinSizes({count_, rows_, columns_, sizeAt(x_, 3)}); }
  SDVariable read(const Taps& taps) const {
    return resample(reshape(x_, joinSizes({sizeAt(x_, 0) * height() * width(), sizeAt(x_, 3)})), 0, taps);
  }

  SDVariable x_;
  SDVariable count_;
  SDVariable boxes_;
  SDVariable images_;
  int64_t rows_;
  int64_t columns_;
};

/// The taps [points * taps, boxes, bins] for the positions [points, boxes, bins]. A point that is not `used` gets none.
Taps tapsOfPoints(const SDVariable& positions, const SDVariable& used, const SDVariable& size,
                  image::Interpolation interpolation) {
  const SDVariable inside = clipByValue(positions, 0, castTo(size - 1, positions.dataType()));
  const auto flat = [&](const SDVariable& x) {
    return reshape(x, joinSizes({sizeAt(positions, 0), 1, sizeAt(positions, 1) * sizeAt(positions, 2)}));
  };
  Taps taps = tapsAround(flat(inside), size, {.interpolation = interpolation, .border = Border::edge});
  taps.indices = where(flat(used), taps.indices, Taps::kNone);
  const SDVariable sizes = joinSizes({sizeAt(positions, 0) * sizeAt(taps.indices, 1), sizesOf(positions, 1)});
  return rearranged(taps, [&](const SDVariable& table) { return reshape(table, sizes); });
}

/// The points that `roiAlign` samples along one axis.
class AlignedAxis {
 public:
  AlignedAxis(const SDVariable& from, const SDVariable& to, int64_t bins, SDVariable size, const RoiOptions& options)
      : size_(std::move(size)), bins_(countingLike(from, bins)) {
    if (options.samplingRatio < 0) fail("roiAlign: the sampling ratio {} is negative", options.samplingRatio);
    const double shift = options.halfPixel ? 0.5 : 0;
    start_ = (from * options.spatialScale) - shift;
    const SDVariable extent = (to * options.spatialScale) - shift - start_;
    binSize_ = (options.halfPixel ? extent : maximum(extent, 1)) / bins;
    counts_ = options.samplingRatio > 0 ? scalarLike(from, options.samplingRatio) : ceil(binSize_);
    numbers_ = beforeOnes(countingLike(from, maximum(max(castTo(counts_, DType::i64)), 1)), 2);
  }

  /// For the mean of each bin. A box that has fewer points than another leaves taps unused.
  Taps meanTaps() const {
    const Taps taps = tapsOf(numbers_);
    return {taps.indices, taps.weights / maximum(counts_, 1)};
  }
  /// For the maximum of each bin. A box that has fewer points than another repeats its last point.
  Taps repeatedTaps() const { return tapsOf(minimum(numbers_, counts_ - 1)); }

 private:
  Taps tapsOf(const SDVariable& numbers) const {
    const SDVariable positions = start_ + (bins_ * binSize_) + ((numbers + 0.5) * binSize_ / maximum(counts_, 1));
    const SDVariable isNear = (positions >= -1) & (positions <= castTo(size_, positions.dataType()));
    return tapsOfPoints(positions, isNear & (numbers >= 0) & (numbers < counts_), size_, image::Interpolation::linear);
  }

  SDVariable size_;
  SDVariable bins_;
  SDVariable start_;
  SDVariable binSize_;
  /// The number of points in a bin of each box, and 0, 1, ... up to the largest of those counts.
  SDVariable counts_;
  SDVariable numbers_;
};

struct AlignedRois {
  AlignedRois(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows, int64_t columns,
              const RoiOptions& options)
      : rois(permute(x, {0, 2, 3, 1}), boxes, images, rows, columns),
        down(rois.coordinate(1), rois.coordinate(3), rows, rois.height(), options),
        across(rois.coordinate(0), rois.coordinate(2), columns, rois.width(), options) {}

  RoiBatch rois;
  AlignedAxis down;
  AlignedAxis across;
};

/// The points of `cropAndResize` along one axis.
struct CroppedAxis {
  CroppedAxis(const SDVariable& from, const SDVariable& to, int64_t count, const SDVariable& size,
              image::Interpolation interpolation) {
    const SDVariable share = count > 1 ? countingLike(from, count) / (count - 1) : countingLike(from, 1) + 0.5;
    const SDVariable fractions = (from * (1 - share)) + (to * share);
    SDVariable positions = expandDims(fractions * castTo(size - 1, from.dataType()), {0});
    if (interpolation == image::Interpolation::nearest) positions = floor(positions + 0.5);
    isInside = (fractions >= 0) & (fractions <= 1);
    taps = tapsOfPoints(positions, isInside, size, interpolation);
  }

  SDVariable isInside;
  Taps taps;
};

/// The pixels of a bin, along an axis of `size`, for a box from the pixel `first` to the pixel `last`.
Interval binOf(int64_t bin, int64_t bins, int64_t first, int64_t last, int64_t size) {
  const int64_t extent = std::max<int64_t>(last - first + 1, 1);
  return {std::clamp<int64_t>(first + (bin * extent / bins), 0, size),
          std::clamp<int64_t>(first + ((((bin + 1) * extent) + bins - 1) / bins), 0, size)};
}

/// The index of the first maximum in the bin, where NaN counts as the largest value.
template <class T>
int32_t argmaxOf(const T* x, int64_t plane, int64_t width, Interval rows, Interval columns) {
  int64_t best = Taps::kNone;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t i = plane + (row * width) + columns.begin; i < plane + (row * width) + columns.end; ++i) {
      if (best == Taps::kNone || x[i] > x[best] || std::isnan(x[i])) best = i;
    }
  }
  return static_cast<int32_t>(best);
}

template <class T>
void findMaxima(const EvalContext& c) {
  const Sizes& sizes = c.input().shape();
  const auto& bins = c.attr<Sizes>("bins");
  const std::span<const T> boxes = c.input(1).values<T>();
  const T* x = c.input().values<T>().data();
  int32_t* result = c.output().mutableValues<int32_t>().data();
  if (c.input().size() > INT32_MAX) fail("{} is too large", Type::of(c.input()));
  for (size_t box = 0; box < boxes.size(); box += 5) {
    if (!(boxes[box] >= 0 && boxes[box] < sizes[0])) fail("a batch of {} has no image {}", sizes[0], boxes[box]);
    const auto pixel = [&, scale = static_cast<T>(c.attr<double>("spatialScale"))](size_t coordinate) {
      return convert<int32_t>(std::round(boxes[box + coordinate] * scale));
    };
    const Interval down{pixel(2), pixel(4)};
    const Interval across{pixel(1), pixel(3)};
    for (int64_t channel = 0; channel < sizes[1]; ++channel) {
      const int64_t plane = ((static_cast<int64_t>(boxes[box]) * sizes[1]) + channel) * sizes[2] * sizes[3];
      for (int64_t bin = 0; bin < bins[0] * bins[1]; ++bin) {
        *result++ = argmaxOf(x, plane, sizes[3], binOf(bin / bins[1], bins[0], down.begin, down.end, sizes[2]),
                             binOf(bin % bins[1], bins[1], across.begin, across.end, sizes[3]));
      }
    }
  }
}

Shapes roiArgmaxShape(const InferContext& c) {
  const auto& bins = c.attr<Sizes>("bins");
  if (bins.size() != 2 || std::ranges::min(bins) < 1) fail("a box cannot have the bins {}", toString(bins));
  if (c.rank() != 4 || !canMatch(c.shape(1), Shape{Dim::unknown(), 5})) {
    fail("needs an image [batch, channels, height, width] and boxes [boxes, 5]");
  }
  return {Shape{c.shape(1)[0], c.shape()[1], bins[0], bins[1]}};
}

}  // namespace

/// Where in the flattened image `maxRoiPool` finds its results.
const OpDef kRoiArgmax{
    .name = "roi_argmax",
    .traits = {.zeroGradient = true},
    .operands = {Role::data, Role::data},
    .attributes = {{"bins", Sizes{1, 1}}, {"spatialScale", 1.0}},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::floating);
          return DTypes{DType::i32};
        },
    .inferShapes = roiArgmaxShape,
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() { findMaxima<T>(c); });
        },
};

SDVariable maxRoiPool(const SDVariable& x, const SDVariable& boxes, const Sizes& bins, double spatialScale) {
  const SDVariable places = applyOp(kRoiArgmax, {x, boxes}, {{"bins", bins}, {"spatialScale", spatialScale}});
  return reshape(resample(reshape(x, {-1}), 0, {reshape(places, {1, -1})}), shape(places));
}

SDVariable roiAlignMax(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows,
                       int64_t columns, const RoiOptions& options) {
  const auto [rois, down, across] = AlignedRois(x, boxes, images, rows, columns, options);
  const SDVariable bins = rois.maxima(rois.crossed(down.repeatedTaps(), across.repeatedTaps()));
  return castTo(permute(bins, {0, 3, 1, 2}), x.dataType());
}

SDVariable image::roiAlign(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows,
                           int64_t columns, const RoiOptions& options) {
  const auto [rois, down, across] = AlignedRois(x, boxes, images, rows, columns, options);
  const SDVariable bins = rois.sums(rois.crossed(down.meanTaps(), across.meanTaps()));
  return castTo(permute(bins, {0, 3, 1, 2}), x.dataType());
}

SDVariable image::cropAndResize(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows,
                                int64_t columns, const CropOptions& options) {
  expectShape("cropAndResize: the image", x, unknownShape(4), "[batch, height, width, channels]");
  const RoiBatch rois(x, boxes, images, rows, columns);
  const CroppedAxis down(rois.coordinate(0), rois.coordinate(2), rows, rois.height(), options.interpolation);
  const CroppedAxis across(rois.coordinate(1), rois.coordinate(3), columns, rois.width(), options.interpolation);
  const SDVariable isInside = expandDims(down.isInside, {2, 3}) & expandDims(across.isInside, {1, 3});
  const SDVariable crops = rois.sums(rois.crossed(down.taps, across.taps));
  return castTo(where(isInside, crops, options.extrapolationValue), x.dataType());
}

}  // namespace dodiff
