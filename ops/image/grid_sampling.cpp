// Sampling an image at a grid of coordinates, as spatial transformer networks do.

#include "ops/image/interpolation_taps.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff {
namespace {

using image::GridOptions;

/// From a grid's coordinates to pixels.
SDVariable inPixels(const SDVariable& coordinates, const SDVariable& size, const GridOptions& options) {
  const SDVariable length = castTo(size, coordinates.dataType());
  return options.alignCorners ? (coordinates + 1) / 2 * (length - 1) : (((coordinates + 1) * length) - 1) / 2;
}

/// The grid's coordinates of the pixels along an axis.
SDVariable pixelCoordinates(const SDVariable& like, const SDVariable& size, const GridOptions& options) {
  const SDVariable length = castTo(size, like.dataType());
  const SDVariable doubled = 2 * countingLike(like, size);
  return (options.alignCorners ? doubled / maximum(length - 1, 1) : (doubled + 1) / length) - 1;
}

}  // namespace

SDVariable image::gridSample(const SDVariable& x, const SDVariable& grid, const GridOptions& options) {
  const int64_t axes = (x.hasRank() ? x.rank() : grid.rank()) - 2;
  if (axes < 1) fail("gridSample: {} is no image [batch, channels, spatial...]", typeOf(x));
  if (!isFloat(grid.dataType())) fail("gridSample: the grid must hold floats, but is {}", typeOf(grid));
  Shape expected = unknownShape(axes + 1);
  expected.emplace_back(axes);
  expectShape("gridSample: the grid", grid, expected, fmt::format("[batch, {0} sizes, {0}]", axes));

  const SDVariable data = isFloat(x.dataType()) ? widened(x) : castTo(x, DType::f64);
  const SDVariable sizes = sizesOf(grid, 1, -1);
  const SDVariable points =
      reshape(castTo(grid, data.dataType()), joinSizes({sizeAt(grid, 0), 1, productOf(sizes, axes), axes}));
  Variables positions;
  for (int64_t axis = 0; axis < axes; ++axis) {
    positions.push_back(inPixels(component(points, axes - 1 - axis), sizeAt(x, axis + 2), options));
  }
  return castTo(reshape(interpolate(data, positions, options), joinSizes({sizesOf(x, 0, 2), sizes})), x.dataType());
}

SDVariable image::affineGrid(const SDVariable& theta, const IntList& sizes, const GridOptions& options) {
  const SDVariable list = castTo(toVariable(sizes, theta), DType::i64);
  const int64_t axes = lengthOf(list);
  if (!isFloat(theta.dataType())) fail("affineGrid: theta must hold floats, but is {}", typeOf(theta));
  expectShape("affineGrid: theta", theta, {Dim::unknown(), axes, axes + 1},
              fmt::format("[batch, {}, {}]", axes, axes + 1));

  Shape lined(axes, 1);
  lined.insert(lined.end(), {axes, axes + 1});
  const SDVariable maps = reshape(widened(theta), joinSizes({sizeAt(theta, 0), toVariable(lined, theta)}));
  SDVariable grid = component(maps, axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const SDVariable coordinates = pixelCoordinates(maps, component(list, axis), options);
    grid += component(maps, axes - 1 - axis) * beforeOnes(coordinates, axes - axis);
  }
  return castTo(grid, theta.dataType());
}

}  // namespace dodiff
