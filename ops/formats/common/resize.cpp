#include "ops/formats/common/resize.h"

#include <dodiff/indexing.h>

#include "ops/image/weighted_gather.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::idioms {
namespace {

using V = const SDVariable&;
using image::Interpolation;

constexpr int64_t kHeight = -3;
constexpr int64_t kWidth = -2;

/// How one axis changes its length. Both lengths are i64 scalars.
struct Stretch {
  /// Where each new pixel lies among the old ones, in f32. With `halfPixel`, old pixel i reaches from i to i + 1.
  SDVariable positions() const {
    const SDVariable corner = places.alignCorners ? castTo(to > 1, DType::i64) : scalarLike(to, 0);
    const SDVariable scale = castTo(from - corner, DType::f32) / castTo(to - corner, DType::f32);
    const SDVariable pixels = castTo(iota(to), DType::f32);
    return (places.halfPixel ? pixels + 0.5 : pixels) * scale;
  }

  SDVariable clamped(V pixels) const { return maximum(minimum(pixels, from - 1), 0); }

  SDVariable from;
  SDVariable to;
  PixelPlaces places;
};

SDVariable nearestPixels(const Stretch& stretch) {
  const SDVariable positions = stretch.positions();
  const SDVariable below = castTo(floor(positions), DType::i64);
  if (!stretch.places.alignCorners) return stretch.clamped(below);
  return stretch.clamped(below + castTo(positions - floor(positions) >= 0.5, DType::i64));
}

/// Keys' kernel, with the coefficient a.
SDVariable cubicKernel(V d, double a) {
  return where(d <= 1, (d - 1) * ((a + 2) * square(d) - d - 1), a * (d - 1) * square(d - 2));
}

/// The weights of the old pixels `sources`, which lie `offsets` after the start of the interval that holds a new one.
SDVariable cubicWeights(const Stretch& stretch, V fractions, V offsets, V sources) {
  // TensorFlow looks them up in a table.
  constexpr double kTableSteps = 1024;
  const SDVariable distances = abs(round(fractions * kTableSteps) / kTableSteps - offsets);
  if (!stretch.places.halfPixel) return cubicKernel(distances, -0.75);
  const SDVariable weights = where(sources == stretch.clamped(sources), cubicKernel(distances, -0.5), 0);
  return weights / sum(weights, {0}, KeepDims::yes);
}

Taps filterTaps(const Stretch& stretch, Interpolation interpolation, DType dtype) {
  const bool isLinear = interpolation == Interpolation::linear;
  const SDVariable positions = stretch.places.halfPixel ? stretch.positions() - 0.5 : stretch.positions();
  const SDVariable fractions = positions - floor(positions);
  const SDVariable steps = expandDims(toVariable(isLinear ? Sizes{0, 1} : Sizes{-1, 0, 1, 2}, positions), {1});
  const SDVariable sources = castTo(floor(positions), DType::i64) + steps;
  const SDVariable offsets = castTo(steps, DType::f32);
  const SDVariable weights =
      isLinear ? 1 - abs(fractions - offsets) : cubicWeights(stretch, fractions, offsets, sources);
  // A pixel of no weight is not read, so an infinity in it stays where it is.
  return {where(weights == 0, Taps::kNone, castTo(stretch.clamped(sources), DType::i32)), castTo(weights, dtype)};
}

}  // namespace

SDVariable resized(V x, V sizes, Interpolation interpolation, PixelPlaces places) {
  if (places.alignCorners && places.halfPixel) fail("it cannot both align the corners and centre the pixels");
  expectShape("the sizes", sizes, {2}, "a height and a width");
  const auto stretchOf = [&](int64_t axis) {
    return Stretch{sizeAt(x, axis), component(asIndices("the sizes", sizes), axis - kHeight), places};
  };
  // The width is the slower axis to resize, so its turn is when there are fewest rows.
  const Tensor* gainsRows = knownValue(stretchOf(kHeight).to > sizeAt(x, kHeight));
  SDVariable result = x;
  for (const int64_t axis :
       gainsRows != nullptr && gainsRows->item<bool>() ? Sizes{kWidth, kHeight} : Sizes{kHeight, kWidth}) {
    result = interpolation == Interpolation::nearest
                 ? gather(result, nearestPixels(stretchOf(axis)), axis)
                 : resample(result, axis, filterTaps(stretchOf(axis), interpolation, x.dataType()));
  }
  return result;
}

}  // namespace dodiff::idioms
