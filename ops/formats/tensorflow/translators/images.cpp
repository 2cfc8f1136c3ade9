// Ops that resample images [batch, height, width, channels] or change their colours. Positions are computed in f32 and
// in TensorFlow's order, since their rounding decides which pixel is the nearest, and which point lies outside.

#include <numbers>

#include <dodiff/image.h>
#include <dodiff/indexing.h>

#include "ops/formats/common/resize.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/image/interpolation_taps.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using image::Interpolation;

SDVariable asF32(V x) { return castTo(x, DType::f32); }

/// Input 0, with a rank.
SDVariable imagesIn(N n) {
  expectShape("the images", n[0], unknownShape(4), "[batch, height, width, channels]");
  return withRank(n[0], 4);
}

/// The new height, for the axis 0, or the new width.
SDVariable newLength(V sizes, int64_t axis) {
  expectShape("the sizes", sizes, {2}, "a height and a width");
  return component(asIndices("the sizes", withRank(asSizes(sizes), 1)), axis);
}

Translator resizing(Interpolation interpolation) {
  return [interpolation](N n) {
    const SDVariable x = interpolation == Interpolation::nearest ? n[0] : asF32(n[0]);
    return idioms::resized(x, asSizes(n[1]), interpolation, {n.flag("align_corners"), n.flag("half_pixel_centers")});
  };
}

/// Sums the pixels `sources`, [taps, new length], along an axis. One of no weight is not read.
SDVariable filtered(V x, int64_t axis, V sources, V weights) {
  const SDVariable inside = minimum(castTo(sources, DType::i64), sizeAt(x, axis) - 1);
  return resample(x, axis, {where(weights == 0, Taps::kNone, castTo(inside, DType::i32)), weights});
}

/// Each new pixel is the mean of the stretch that it covers.
SDVariable resizedByArea(N n) {
  SDVariable x = asF32(imagesIn(n));
  for (const int64_t axis : {0, 1}) {
    const SDVariable from = sizeAt(x, axis + 1);
    const SDVariable to = newLength(n[1], axis);
    const SDVariable corner = n.flag("align_corners") ? castTo(to > 1, DType::i64) : scalarLike(to, 0);
    const SDVariable scale = asF32(from - corner) / asF32(to - corner);
    const SDVariable starts = countingLike(x, to) * scale;
    const SDVariable ends = (countingLike(x, to) + 1) * scale;
    const SDVariable sources = floor(starts) + expandDims(countingLike(x, (from / (to - corner)) + 2), {1});
    x = filtered(x, axis + 1, sources, maximum(minimum(ends, sources + 1) - maximum(starts, sources), 0) / scale);
  }
  return x;
}

/// The weight of a pixel by its distance, which is 0 beyond the radius.
struct SamplingKernel {
  double radius;
  SDVariable (*weight)(V distance);
};

template <int radius>
SDVariable lanczos(V d) {
  const SDVariable angle = std::numbers::pi * d;
  return where(d > radius, 0, where(d <= 1e-3, 1, radius * sin(angle) * sin(angle / radius) / square(angle)));
}

/// Mitchell and Netravali's family of cubic splines.
SDVariable cubicSpline(V d, double b, double c) {
  const SDVariable near = ((((2 - (1.5 * b) - c) * d) + ((2 * b) + c - 3)) * square(d)) + (1 - (b / 3));
  const SDVariable far = square(2 - d) * ((((b / 6) + c) * (2 - d)) - c);
  return where(d < 1, near, where(d < 2, far, 0));
}

SamplingKernel samplingKernelOf(N n) {
  return n.choice<SamplingKernel>("kernel_type",
                                  {{"lanczos3", {3, lanczos<3>}},
                                   {"lanczos1", {1, lanczos<1>}},
                                   {"lanczos5", {5, lanczos<5>}},
                                   {"gaussian", {1.5, [](V d) { return where(d < 1.5, exp(-2 * square(d)), 0); }}},
                                   {"box", {1, [](V d) { return (sign(0.5 - d) + 1) / 2; }}},
                                   {"triangle", {1, [](V d) { return maximum(1 - d, 0); }}},
                                   {"keyscubic", {2, [](V d) { return cubicSpline(d, 0, 0.5); }}},
                                   {"mitchellcubic", {2, [](V d) { return cubicSpline(d, 1.0 / 3, 1.0 / 3); }}}});
}

/// What `tf.image.resize` runs with antialiasing or for its rarer methods. A pixel whose centre lies outside is 0.
SDVariable scaledAndTranslated(N n) {
  const SamplingKernel kernel = samplingKernelOf(n);
  SDVariable x = asF32(imagesIn(n));
  for (const int64_t axis : {0, 1}) {
    const SDVariable length = asF32(sizeAt(x, axis + 1));
    const SDVariable scale = component(withoutGradient(n[2]), axis);
    const SDVariable inverse = 1 / guarded(scale, assertAll(scale > 0, "a scale must be positive"));
    const SDVariable width = n.flag("antialias", true) ? maximum(inverse, 1) : scalarLike(x, 1);
    const SDVariable centres =
        ((countingLike(x, newLength(n[1], axis)) + 0.5) * inverse) - (inverse * component(withoutGradient(n[3]), axis));
    const SDVariable taps = castTo(minimum((2 * ceil(kernel.radius * width)) + 1, length), DType::i64);
    const SDVariable sources =
        maximum(ceil(centres - (kernel.radius * width) - 0.5), 0) + expandDims(countingLike(x, taps), {1});
    const SDVariable isRead = (sources < length) & (centres >= 0) & (centres <= length);
    const SDVariable weights = where(isRead, kernel.weight(abs((sources + 0.5 - centres) * (1 / width))), 0);
    const SDVariable totals = sum(weights, {0}, KeepDims::yes);
    x = filtered(x, axis + 1, sources, where(totals == 0, 0, weights / totals));
  }
  return x;
}

/// Reads x at the points in the images of these numbers. All three broadcast to `sizes`, and the channels follow.
SDVariable sampledAt(V x, V sizes, V numbers, const Variables& point, Interpolation interpolation) {
  const SDVariable count = productOf(sizes, lengthOf(sizes));
  const auto flat = [&](V values) { return reshape(broadcastTo(values, sizes), joinSizes({1, count})); };
  Taps taps{castTo(flat(numbers), DType::i32), {}};
  for (const int64_t axis : {0, 1}) {
    const SDVariable length = sizeAt(x, axis + 1);
    const SDVariable at = interpolation == Interpolation::nearest ? floor(point[axis] + 0.5) : point[axis];
    const Taps inner =
        tapsAround(expandDims(flat(at), {0}), length, {.interpolation = interpolation, .border = image::Border::edge});
    const Taps outer = rearranged(taps, [](V table) { return expandDims(table, {1}); });
    taps = rearranged(merged(outer, inner, length),
                      [&](V table) { return reshape(table, joinSizes({sizeAt(table, 0) * sizeAt(table, 1), count})); });
  }
  const SDVariable pixels = reshape(x, joinSizes({productOf(sizesOf(x, 0, 3), 3), sizeAt(x, 3)}));
  return reshape(resample(pixels, 0, taps), joinSizes({sizes, sizeAt(x, 3)}));
}

SDVariable croppedAndResized(N n) {
  expectShape("the boxes", n[1], {Dim::unknown(), 4}, "[boxes, 4]");
  const SDVariable x = asF32(imagesIn(n));
  const SDVariable boxes = withRank(n[1], 2);
  Variables point;
  SDVariable isInside = n.constant(Tensor::scalar(true));
  for (const int64_t axis : {0, 1}) {
    const SDVariable last = asF32(sizeAt(x, axis + 1) - 1);
    const SDVariable count = newLength(n[3], axis);
    const SDVariable from = beforeOnes(component(boxes, axis), 2);
    const SDVariable to = beforeOnes(component(boxes, axis + 2), 2);
    const SDVariable steps = beforeOnes(countingLike(x, count), 1 - axis);
    // The product is rounded by way of f64, so that it is not fused with the sum.
    const SDVariable offsets =
        asF32(castTo(steps, DType::f64) * castTo((to - from) * last / asF32(count - 1), DType::f64));
    const SDVariable start = asF32(castTo(from, DType::f64) * castTo(last, DType::f64));
    point.push_back(where(count > 1, start + offsets, 0.5 * (from + to) * last));
    isInside = isInside & (point.back() >= 0) & (point.back() <= last);
  }
  const SDVariable numbers = gather(iota(sizeAt(x, 0)), asNonNegative("the numbers of the images", withRank(n[2], 1)));
  const SDVariable sizes = joinSizes({sizeAt(n[1], 0), newLength(n[3], 0), newLength(n[3], 1)});
  const auto method =
      n.choice<Interpolation>("method", {{"bilinear", Interpolation::linear}, {"nearest", Interpolation::nearest}});
  return where(expandDims(isInside, {-1}), sampledAt(x, sizes, beforeOnes(numbers, 2), point, method),
               n.real("extrapolation_value", 0));
}

/// Where a position along an axis of that length is read, under the node's `fill_mode`.
SDVariable broughtInside(N n, V at, V length) {
  enum class Fill : uint8_t { constant, nearest, reflect, wrap };
  const auto mode = n.choice<Fill>(
      "fill_mode",
      {{"CONSTANT", Fill::constant}, {"NEAREST", Fill::nearest}, {"REFLECT", Fill::reflect}, {"WRAP", Fill::wrap}});
  if (mode == Fill::constant) return at;
  const SDVariable last = length - 1;
  SDVariable moved = at;
  if (mode == Fill::reflect) {
    const SDVariable phase = floorMod(at, 2 * length);
    moved = where(phase < length, phase, (2 * length) - 1 - phase);
  } else if (mode == Fill::wrap) {
    // TensorFlow counts the turns in steps of one pixel less than it goes back by.
    const SDVariable turns = floor(abs(at) / maximum(last, 1));
    moved = where(at < 0, at + (length * (turns + 1)), where(at > last, at - (length * turns), at));
  }
  return clipByValue(moved, 0, last);
}

/// Input 1 holds the first eight elements of the homography from each new pixel (column, row, 1) to the old ones.
SDVariable projected(N n) {
  expectShape("the transforms", n[1], {Dim::unknown(), 8}, "[batch or 1, 8]");
  const SDVariable x = asF32(imagesIn(n));
  const SDVariable filler = n.hasInput(3) ? asF32(castTo(n[3], n[0].dataType())) : scalarLike(x, 0);
  const SDVariable homography = nn::pad(withoutGradient(n[1]), {0}, {1}, {.value = 1, .axes = {1}});
  const SDVariable rows = expandDims(countingLike(x, newLength(n[2], 0)), {1});
  const SDVariable columns = countingLike(x, newLength(n[2], 1));
  const auto mappedBy = [&](int64_t row) {
    const auto element = [&](int64_t column) { return beforeOnes(component(homography, (3 * row) + column), 2); };
    return (element(0) * columns) + (element(1) * rows) + element(2);
  };
  const auto method = n.choice<Interpolation>(
      "interpolation", {{"BILINEAR", Interpolation::linear}, {"NEAREST", Interpolation::nearest}});
  Variables point;
  for (const int64_t axis : {0, 1}) {
    const SDVariable at = broughtInside(n, mappedBy(1 - axis) / mappedBy(2), asF32(sizeAt(x, axis + 1)));
    const SDVariable picked = method == Interpolation::nearest ? sign(at) * floor(abs(at) + 0.5) : at;
    point.push_back(where(mappedBy(2) == 0, 0, picked + 1));
  }
  // A frame of the filler stands for all that lies outside.
  const SDVariable framed = nn::pad(x, {1, 1}, {1, 1}, {.value = filler, .axes = {1, 2}});
  const SDVariable sizes = joinSizes({sizeAt(x, 0), newLength(n[2], 0), newLength(n[2], 1)});
  return castTo(sampledAt(framed, sizes, beforeOnes(iota(sizeAt(x, 0)), 2), point, method), n[0].dataType());
}

/// A hue does not wrap around: beyond 0 and 1 it is red.
SDVariable rgbOfHsv(N n) { return image::hsvToRgb(where(iota(sizeAt(n[0], -1)) == 0, clipByValue(n[0], 0, 1), n[0])); }

/// A pixel keeps its least and its greatest channel, also if they are negative.
SDVariable withHueTurned(N n) {
  const SDVariable least = min(n[0], {-1}, KeepDims::yes);
  return image::adjustHue(n[0] - least, n[1]) + least;
}

}  // namespace

void addImages(Translators& table) {
  table.add("ResizeNearestNeighbor", "gather", resizing(Interpolation::nearest));
  table.add("ResizeBilinear", "resample", resizing(Interpolation::linear));
  table.add("ResizeBicubic", "resample", resizing(Interpolation::cubic));
  table.add("ResizeArea", "resample", resizedByArea);
  table.add("ScaleAndTranslate", "resample", scaledAndTranslated);
  table.add("CropAndResize", "resample", croppedAndResized);
  for (const char* name : {"ImageProjectiveTransformV2", "ImageProjectiveTransformV3"}) {
    table.add(name, "resample", projected);
  }
  table.add("RGBToHSV", "", image::rgbToHsv);
  table.add("HSVToRGB", "", rgbOfHsv);
  table.add("AdjustHue", "", withHueTurned);
  table.add("AdjustSaturation", "", [](N n) { return image::adjustSaturation(n[0], n[1]); });
  table.add("AdjustContrastv2", "", [](N n) { return image::adjustContrast(n[0], n[1]); });
}

}  // namespace dodiff::tensorflow
