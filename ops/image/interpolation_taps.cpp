#include "ops/image/interpolation_taps.h"

#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff {
namespace {

using image::Border;
using image::Interpolation;

/// A number for each tap.
using Column = std::vector<double>;

/// A filter's taps, relative to the pixel before the position, and their weights as polynomials in the distance from
/// that pixel, with the highest power first.
struct Filter {
  Column offsets;
  std::vector<Column> coefficients;
};

Filter filterOf(Interpolation interpolation) {
  if (interpolation == Interpolation::linear) return {{0, 1}, {{-1, 1}, {1, 0}}};
  constexpr double kA = -0.75;
  return {{-1, 0, 1, 2},
          {{kA, kA + 2, -kA - 2, -kA}, {-2 * kA, -kA - 3, (2 * kA) + 3, kA}, {kA, 0, -kA, 0}, {0, 1, 0, 0}}};
}

SDVariable columnLike(const SDVariable& like, const Column& column) {
  return constantBeside(like, Tensor::from<double>({std::ssize(column), 1}, column).castTo(like.dataType()));
}

/// Reflection padding, about the centres of the outermost pixels with `alignCorners`, and else about their outer edges.
SDVariable reflected(const SDVariable& pixels, const SDVariable& size, const image::GridOptions& options) {
  const SDVariable period = maximum(2 * (options.alignCorners ? size - 1 : size), 1);
  const SDVariable phase = pixels - (period * floor(pixels / period));
  return minimum(phase, (options.alignCorners ? period : period - 1) - phase);
}

SDVariable indicesOf(const SDVariable& pixels, const SDVariable& size, const image::GridOptions& options) {
  if (options.border == Border::zeros) {
    return castTo(where((pixels < 0) | (pixels >= size), Taps::kNone, pixels), DType::i32);
  }
  const SDVariable near = options.border == Border::reflect ? reflected(pixels, size, options) : pixels;
  return castTo(clipByValue(near, 0, size - 1), DType::i32);
}

/// [batch, a, b, points] as [batch, a * b, points].
SDVariable withOneTapAxis(const SDVariable& table) {
  return reshape(table, joinSizes({sizeAt(table, 0), sizeAt(table, 1) * sizeAt(table, 2), sizeAt(table, 3)}));
}

}  // namespace

Taps tapsAround(const SDVariable& positions, const SDVariable& size, const image::GridOptions& options) {
  const SDVariable length = castTo(size, positions.dataType());
  // Positions beyond the filter's support all read the same. Clamping them makes an infinite one do so too.
  const SDVariable at = options.border == Border::reflect ? positions : clipByValue(positions, -3, length + 2);
  if (options.interpolation == Interpolation::nearest) return {indicesOf(round(at), length, options)};

  const Filter filter = filterOf(options.interpolation);
  const SDVariable before = floor(at);
  const SDVariable distance = at - before;
  SDVariable weights;
  for (const Column& coefficient : filter.coefficients) {
    weights = weights ? (weights * distance) + columnLike(at, coefficient) : columnLike(at, coefficient);
  }
  return {indicesOf(before + columnLike(at, filter.offsets), length, options), weights};
}

Taps merged(const Taps& outer, const Taps& inner, const SDVariable& innerSize) {
  const SDVariable indices = (outer.indices * castTo(innerSize, DType::i32)) + inner.indices;
  const SDVariable weights = outer.weights ? outer.weights * inner.weights : inner.weights;
  return {where((outer.indices < 0) | (inner.indices < 0), Taps::kNone, indices), weights};
}

Taps rearranged(const Taps& taps, const std::function<SDVariable(const SDVariable&)>& change) {
  return {change(taps.indices), taps.weights ? change(taps.weights) : SDVariable()};
}

SDVariable interpolate(const SDVariable& x, const Variables& positions, const image::GridOptions& options) {
  SDVariable pixels = sizeAt(x, 2);
  Taps taps = tapsAround(positions[0], pixels, options);
  for (int64_t axis = 1; axis < std::ssize(positions); ++axis) {
    const SDVariable size = sizeAt(x, axis + 2);
    const Taps outer = rearranged(taps, [](const SDVariable& table) { return expandDims(table, {2}); });
    const Taps inner = rearranged(tapsAround(positions[axis], size, options),
                                  [](const SDVariable& table) { return expandDims(table, {1}); });
    taps = rearranged(merged(outer, inner, size), withOneTapAxis);
    pixels *= size;
  }
  return resample(reshape(x, joinSizes({sizesOf(x, 0, 2), pixels})), 2, taps);
}

SDVariable countingLike(const SDVariable& like, const Operand& count) {
  return castTo(iota(integerBeside(like, count)), like.dataType());
}

}  // namespace dodiff
